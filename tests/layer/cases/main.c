/* Self-checking MPI programs for the tests of the MPI layer.
 *
 *   cases CASE...    on 2 to 16 ranks; rank 0 prints "CASE: ok" for each */
#include "cases.h"

int me, np;
_Thread_local char step[4096];

static struct { const char *name; void (*run)(void); } cases[64];
static int case_count;

void add_case(const char *name, void (*run)(void)) { cases[case_count].name = name, cases[case_count++].run = run; }

void fail(const char *file, int line, const char *what) {
    fprintf(stderr, "FAILED on rank %d: %s:%d: %s\n%s\n", me, file, line, what, step);
    _Exit(1);
}

void sum_bits(MPI_Comm comm) {
    int rank, size, sum;
    MPI_Comm_rank(comm, &rank), MPI_Comm_size(comm, &size);
    NEED(MPI_Allreduce(&(int){1 << rank}, &sum, 1, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS && sum == (1 << size) - 1);
}

long number_from(const char *variable, long otherwise) { return getenv(variable) ? atol(getenv(variable)) : otherwise; }

int main(int argc, char **argv) {
    bool threads = false;
    int level = MPI_THREAD_SINGLE;
    for (int a = 1; a < argc; a++) threads |= !strcmp(argv[a], "threads");
    if (threads) MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
    else MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &me), MPI_Comm_size(WORLD, &np);
    NEED(np >= 2 && np <= MAX_RANKS && (!threads || level == MPI_THREAD_MULTIPLE));
    for (int a = 1; a < argc; a++) {
        int k = 0;
        STEP("%s", argv[a]);
        while (k < case_count && strcmp(argv[a], cases[k].name)) k++;
        NEED(k < case_count);
        cases[k].run();
        if (me == 0) printf("%s: ok\n", argv[a]), fflush(stdout);
    }
    return MPI_Finalize();
}

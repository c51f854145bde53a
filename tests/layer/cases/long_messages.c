/* Messages that are long enough to be copied only once. */
#include "cases.h"
#include <sys/wait.h>
#include <unistd.h>

enum { COUNT = 150001 };

static int value(int rank, long index, int round) { return rank * 7 + index * 3 + round; }

static void fill(int *data, int round) {
    for (long i = 0; i < (long)COUNT * np; i++) data[i] = value(me, i, round);
}

static void run_each_collective(int *in, int *out, int round) {
    int root = round % np;
    fill(in, round);
    MPI_Alltoall(in, COUNT, MPI_INT, out, COUNT, MPI_INT, WORLD);
    for (long i = 0; i < (long)COUNT * np; i++) NEED(out[i] == value(i / COUNT, (long)me * COUNT + i % COUNT, round));
    MPI_Gather(in, COUNT, MPI_INT, out, COUNT, MPI_INT, root, WORLD);
    for (long i = 0; me == root && i < (long)COUNT * np; i++) NEED(out[i] == value(i / COUNT, i % COUNT, round));
    MPI_Bcast(me == root ? in : out, COUNT, MPI_INT, root, WORLD);
    for (long i = 0; me != root && i < COUNT; i++) NEED(out[i] == value(root, i, round));
    MPI_Allreduce(in, out, COUNT, MPI_INT, MPI_MAX, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, in, COUNT, MPI_INT, MPI_MAX, WORLD);
    for (long i = 0; i < COUNT; i++) NEED(out[i] == value(np - 1, i, round) && in[i] == out[i]);
}

CASE(long_messages) {
    int *in = malloc(sizeof(int) * COUNT * np), *out = malloc(sizeof(int) * COUNT * np);
    for (int round = 0; round < 30; round++) run_each_collective(in, out, round);
    free(in), free(out);
}

/* How many ranges of any rank's shared heap this process has mapped with `access`. */
static int heap_mappings(const char *access) {
    char line[512];
    int count = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps)) count += strstr(line, "plenum-heap") && strstr(line, access);
    fclose(maps);
    return count;
}

/* Each rank chooses the kind of each buffer for itself. Peers must have read some in place. */
CASE(shared_heap) {
    MPI_Aint bytes = sizeof(int) * COUNT * np;
    int *shared[2], *ordinary[2] = {malloc(bytes), malloc(bytes)}, status;
    for (int i = 0; i < 2; i++) MPI_Alloc_mem(bytes, MPI_INFO_NULL, &shared[i]);
    for (int round = 0; round < 12; round++) {
        uint64_t kinds = round ? mix(round * MAX_RANKS + me) : 3;
        run_each_collective(kinds & 1 ? shared[0] : ordinary[0], kinds & 2 ? shared[1] : ordinary[1], round);
    }
    NEED((heap_mappings("r--s") > 0) == number_from("READS_IN_PLACE", 1));

    fill(shared[0], 0);
    pid_t child = fork();
    if (!child) {
        int inherited = shared[0][COUNT] == value(me, COUNT, 0);
        memset(shared[0], 0xff, bytes);
        _exit(inherited ? 0 : 1);
    }
    NEED(waitpid(child, &status, 0) == child && status == 0);
    for (long i = 0; i < (long)COUNT * np; i++) NEED(shared[0][i] == value(me, i, 0));
    for (int i = 0; i < 2; i++) NEED(MPI_Free_mem(shared[i]) == MPI_SUCCESS), free(ordinary[i]);
}

/* The memory serves the MPI's own calls too. */
CASE(heap_in_a_window) {
    int *block, next = (me + 1) % np;
    MPI_Win window;
    MPI_Alloc_mem(1 << 20, MPI_INFO_NULL, &block);
    MPI_Win_create(block, 1 << 20, sizeof(int), MPI_INFO_NULL, WORLD, &window);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, window);
    MPI_Put(&me, 1, MPI_INT, next, 1000, 1, MPI_INT, window);
    MPI_Win_unlock(next, window);
    MPI_Barrier(WORLD);
    MPI_Win_free(&window);
    NEED(block[1000] == (me + np - 1) % np);
    MPI_Free_mem(block);
}

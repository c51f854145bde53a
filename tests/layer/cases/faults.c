/* Erroneous programs, on a communicator that has a name. They hang or go wrong on a plain MPI. */
#include "cases.h"
#include <unistd.h>

/* Prints the error's text and ends the job. */
static void report(MPI_Comm *comm, int *code, ...) {
    char text[MPI_MAX_ERROR_STRING], name[MPI_MAX_OBJECT_NAME];
    int length;
    MPI_Error_string(*code, text, &length), MPI_Comm_get_name(*comm, name, &length);
    FILE *file = fopen("handled", "a");
    fprintf(file, "the handler of %s got: %s\n", name, text), fclose(file);
    _Exit(1);
}

/* It is named after its first use, when the layer already has a team for it. */
static MPI_Comm rows(void) {
    MPI_Errhandler handler;
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_create_errhandler(report, &handler), MPI_Comm_set_errhandler(comm, handler);
    sum_bits(comm);
    MPI_Comm_set_name(comm, "rows");
    sum_bits(comm);
    return comm;
}

CASE(mismatch) {
    int words[64] = {0};
    MPI_Allreduce(MPI_IN_PLACE, words, me == 1 ? 32 : 64, MPI_INT, MPI_SUM, rows());
    NEED(!"the call returned");
}

/* Rank 1 stays away until there is a file called `go`. Rank 0 leaves its process id in `waiting`. */
CASE(late_rank) {
    MPI_Comm comm = rows();
    if (me == 0) {
        FILE *file = fopen("waiting.new", "w");
        fprintf(file, "%d", getpid()), fclose(file), rename("waiting.new", "waiting");
    }
    while (me == 1 && access("go", F_OK)) {
        int arrived;
        MPI_Iprobe(0, 0, WORLD, &arrived, MPI_STATUS_IGNORE), usleep(10000);
    }
    sum_bits(comm);
    MPI_Comm_free(&comm);
}

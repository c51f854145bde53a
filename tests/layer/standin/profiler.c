/* Stands in for a profiler: it counts the program's allreduces, and sees it start and end. */
#include <mpi.h>
#include <stdio.h>

static int inits, allreduces;

int MPI_Init(int *argc, char ***argv) { return inits++, PMPI_Init(argc, argv); }

int MPI_Allreduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    return allreduces++, PMPI_Allreduce(in, out, count, type, op, comm);
}

int MPI_Finalize(void) {
    printf("the profiler saw %d init and %d allreduces\n", inits, allreduces);
    return PMPI_Finalize();
}

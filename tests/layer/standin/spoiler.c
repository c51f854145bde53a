/* Loaded after the layer, it makes the MPI get the first element of a result slightly wrong. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static int spoiled(int code, void *result, MPI_Datatype type) {
    if (type == MPI_INT) *(int *)result += 1;
    if (type == MPI_DOUBLE) *(double *)result += 1e-9;
    return code;
}

int PMPI_Allreduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    return spoiled(NEXT(PMPI_Allreduce)(in, out, count, type, op, comm), out, type);
}

int PMPI_Allgather(const void *in, int sent, MPI_Datatype sent_type, void *out, int count, MPI_Datatype type,
                   MPI_Comm comm) {
    return spoiled(NEXT(PMPI_Allgather)(in, sent, sent_type, out, count, type, comm), out, type);
}

/* An MPI has both names of each function, which tells it from a profiler. */
__typeof__(PMPI_Allreduce) MPI_Allreduce __attribute__((alias("PMPI_Allreduce")));
__typeof__(PMPI_Allgather) MPI_Allgather __attribute__((alias("PMPI_Allgather")));

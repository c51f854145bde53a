/* A wrong argument has the same effect through the layer as in a direct call to the MPI, and spoils nothing. */
#include "cases.h"
#include <dlfcn.h>

/* The classes that the handler got and that the call returned. Once a handler has run, MPICH returns success. */
typedef struct { int handler_calls, handled, returned; } Effect;
static Effect effect;
static int calls, refusals;

static void count_error(MPI_Comm *comm, int *code, ...) {
    (void)comm;
    effect.handler_calls++, MPI_Error_class(*code, &effect.handled);
}

/* A function of the MPI's own library, past whatever is preloaded. */
static void *of_the_mpi(const char *name) {
    Dl_info library;
    NEED(dladdr(dlsym(RTLD_DEFAULT, "PMPI_Comm_rank"), &library));
    return dlsym(dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD), name);
}

static Effect effect_of(int code) {
    Effect whole = effect;
    effect = (Effect){0};
    return MPI_Error_class(code, &whole.returned), whole;
}

/* An MPI may let a wrong argument pass. The layer must then do the same. */
#define REFUSED(name, ...) \
    do { \
        STEP("the MPI's own " #name "(" #__VA_ARGS__ "), call %d", ++calls); \
        Effect direct = effect_of(((__typeof__(&MPI_##name))of_the_mpi("PMPI_" #name))(__VA_ARGS__)); \
        STEP(#name "(" #__VA_ARGS__ "), call %d", calls); \
        Effect layered = effect_of(MPI_##name(__VA_ARGS__)); \
        NEED(!memcmp(&layered, &direct, sizeof direct)); \
        refusals += direct.handler_calls; \
        sum_bits(comm); \
    } while (0)

static int in[4 * MAX_RANKS], out[4 * MAX_RANKS], places[MAX_RANKS];

static void refuse_moves(MPI_Comm comm, MPI_Comm given, int count, MPI_Datatype type) {
    int counts[MAX_RANKS];
    MPI_Datatype types[MAX_RANKS];
    for (int r = 0; r < np; r++) counts[r] = count, types[r] = type;
    REFUSED(Bcast, out, count, type, 0, given);
    REFUSED(Gather, in, count, type, out, count, type, 0, given);
    REFUSED(Gatherv, in, count, type, out, counts, places, type, 0, given);
#ifdef OPEN_MPI /* Its allgather looks into the communicator before it checks it. */
    if (given != MPI_COMM_NULL)
#endif
        REFUSED(Allgather, in, count, type, out, count, type, given);
    REFUSED(Allgatherv, in, count, type, out, counts, places, type, given);
    REFUSED(Alltoall, in, count, type, out, count, type, given);
    REFUSED(Alltoallv, in, counts, places, type, out, counts, places, type, given);
    REFUSED(Alltoallw, in, counts, places, types, out, counts, places, types, given);
}

static void refuse_scatters(MPI_Comm comm, MPI_Comm given, int count, MPI_Datatype type, int root) {
    int counts[MAX_RANKS];
    for (int r = 0; r < np; r++) counts[r] = count;
    REFUSED(Scatter, in, count, type, out, count, type, root, given);
    REFUSED(Scatterv, in, counts, places, type, out, count, type, root, given);
}

static void refuse_reductions(MPI_Comm comm, MPI_Comm given, int count, MPI_Datatype type, MPI_Op op) {
    int counts[MAX_RANKS];
    for (int r = 0; r < np; r++) counts[r] = count;
    REFUSED(Reduce, in, out, count, type, op, 0, given);
    REFUSED(Allreduce, in, out, count, type, op, given);
    REFUSED(Reduce_scatter_block, in, out, count, type, op, given);
    REFUSED(Reduce_scatter, in, out, counts, type, op, given);
    REFUSED(Scan, in, out, count, type, op, given);
    REFUSED(Exscan, in, out, count, type, op, given);
}

static void refuse_everywhere(MPI_Comm comm, MPI_Comm given, int count, MPI_Datatype type) {
    refuse_moves(comm, given, count, type), refuse_scatters(comm, given, count, type, 0);
#ifndef OPEN_MPI /* MPICH's reductions crash on these. */
    if (count < 0 || type == MPI_DATATYPE_NULL) return;
#endif
    refuse_reductions(comm, given, count, type, MPI_SUM);
}

static void refuse_root(MPI_Comm comm, int root) {
    refuse_scatters(comm, comm, 1, MPI_INT, root);
    REFUSED(Bcast, out, 1, MPI_INT, root, comm);
    REFUSED(Reduce, in, out, 1, MPI_INT, MPI_SUM, root, comm);
    REFUSED(Gather, in, 1, MPI_INT, out, 1, MPI_INT, root, comm);
    REFUSED(Gatherv, in, 1, MPI_INT, out, places, places, MPI_INT, root, comm);
}

/* Each MPI looks for only some of these, and crashes on the rest. */
static void refuse_buffers(MPI_Comm comm) {
    REFUSED(Allreduce, in, MPI_IN_PLACE, 2, MPI_INT, MPI_SUM, comm);
    REFUSED(Allgather, in, 1, MPI_INT, MPI_IN_PLACE, 1, MPI_INT, comm);
    REFUSED(Alltoall, in, 1, MPI_INT, MPI_IN_PLACE, 1, MPI_INT, comm);
#ifdef OPEN_MPI
    REFUSED(Bcast, MPI_IN_PLACE, 1, MPI_INT, 0, comm);
    REFUSED(Alltoallv, in, NULL, places, MPI_INT, out, NULL, places, MPI_INT, comm);
    REFUSED(Reduce_scatter, in, out, NULL, MPI_INT, MPI_SUM, comm);
#else
    REFUSED(Allreduce, out, out, 2, MPI_INT, MPI_SUM, comm);
    REFUSED(Bcast, NULL, 1, MPI_INT, 0, comm);
    REFUSED(Allreduce, NULL, out, 1, MPI_INT, MPI_SUM, comm);
    REFUSED(Alltoall, in, 1, MPI_INT, NULL, 1, MPI_INT, comm);
#endif
}

CASE(wrong_arguments) {
    MPI_Errhandler handler;
    MPI_Datatype uncommitted;
    MPI_Comm comm;
    MPI_Comm_create_errhandler(count_error, &handler);
    MPI_Comm_set_errhandler(WORLD, handler), MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
    MPI_Comm_dup(WORLD, &comm);
    MPI_Type_vector(2, 1, 2, MPI_INT, &uncommitted);

    refuse_everywhere(comm, comm, -1, MPI_INT);
    refuse_everywhere(comm, comm, 1, MPI_DATATYPE_NULL);
    refuse_everywhere(comm, MPI_COMM_NULL, 1, MPI_INT);
    REFUSED(Barrier, MPI_COMM_NULL);
    REFUSED(Comm_free, &(MPI_Comm){MPI_COMM_NULL});
    REFUSED(Comm_set_name, MPI_COMM_NULL, "none");
    refuse_moves(comm, comm, 1, uncommitted);
    refuse_reductions(comm, comm, 1, MPI_INT, MPI_OP_NULL);
    refuse_reductions(comm, comm, 1, MPI_FLOAT, MPI_BAND);
    refuse_reductions(comm, comm, 1, MPI_INT, MPI_MINLOC);
    refuse_reductions(comm, comm, 1, MPI_2INT, MPI_SUM);
    refuse_root(comm, np), refuse_root(comm, -77);
    refuse_buffers(comm);
    NEED(refusals > calls * 3 / 4);
    for (int i = 0; i < LEN(out); i++) NEED(out[i] == 0);

    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL), MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL);
    MPI_Type_free(&uncommitted), MPI_Comm_free(&comm), MPI_Errhandler_free(&handler);
}

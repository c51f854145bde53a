/* The two ranks with which benches/instructions counts the MPI layer: instructions_mpi CALL...
 *
 * Rank 0 runs under callgrind, and dumps one count for each call. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

enum { WARM_UP = 32, SAMPLES = 48, PAGE_OF_DOUBLES = 512 };

static int me;
static double in[PAGE_OF_DOUBLES], out[2];

/* A blocking call cannot tell that it has sent its messages, so rank 0 gives the other rank time to. Every element that
 * a rank sends is its rank plus one, and `holds` is what rank 0 must then find. */
#define CALL(its_name, call, holds)                                                                                    \
    if (!strcmp(name, its_name)) {                                                                                     \
        for (int i = 0; i < PAGE_OF_DOUBLES; i++) in[i] = me + 1;                                                      \
        out[0] = out[1] = 0;                                                                                           \
        if (me == 0) usleep(2000);                                                                                     \
        CALLGRIND_TOGGLE_COLLECT;                                                                                      \
        call;                                                                                                          \
        CALLGRIND_TOGGLE_COLLECT;                                                                                      \
        CALLGRIND_DUMP_STATS_AT(label);                                                                                \
        return me != 0 || (holds);                                                                                     \
    }

static int is_right(const char *name, const char *label)
{
    const MPI_Comm world = MPI_COMM_WORLD;
    CALL("nothing", , 1)
    CALL("allreduce", MPI_Allreduce(in, out, 1, MPI_DOUBLE, MPI_SUM, world), out[0] == 3)
    CALL("bcast-root", MPI_Bcast(in, 1, MPI_DOUBLE, 0, world), in[0] == 1)
    CALL("bcast-receiver", MPI_Bcast(in, 1, MPI_DOUBLE, 1, world), in[0] == 2)
    CALL("bcast-4k-root", MPI_Bcast(in, PAGE_OF_DOUBLES, MPI_DOUBLE, 0, world), in[0] == 1)
    CALL("bcast-4k-receiver", MPI_Bcast(in, PAGE_OF_DOUBLES, MPI_DOUBLE, 1, world), in[PAGE_OF_DOUBLES - 1] == 2)
    CALL("barrier", MPI_Barrier(world), 1)
    CALL("alltoall", MPI_Alltoall(in, 1, MPI_DOUBLE, out, 1, MPI_DOUBLE, world), out[1] == 2)
    CALL("allgather", MPI_Allgather(in, 1, MPI_DOUBLE, out, 1, MPI_DOUBLE, world), out[1] == 2)
    CALL("reduce-root", MPI_Reduce(in, out, 1, MPI_DOUBLE, MPI_SUM, 0, world), out[0] == 3)
    CALL("reduce_scatter", MPI_Reduce_scatter_block(in, out, 1, MPI_DOUBLE, MPI_SUM, world), out[0] == 3)
    return 0;
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    for (char **name = argv + 1; *name; name++) {
        char label[64];
        snprintf(label, sizeof label, "%s 1", *name);
        for (int round = -WARM_UP; round < SAMPLES; round++) {
            /* Without it, the root of a series of bcasts would run ahead until it had no room left. */
            MPI_Barrier(MPI_COMM_WORLD);
            if (is_right(*name, round < 0 ? "warm-up" : label)) continue;
            fprintf(stderr, "rank %d: %s failed\n", me, *name);
            MPI_Abort(MPI_COMM_WORLD, 1);
        }
    }
    MPI_Finalize();
}

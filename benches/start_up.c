/* Times what the MPI layer could make slower, for comparison with the plain MPI: start_up [--once]
 *
 * Prints the milliseconds from the last rank's entry into MPI_Init to the last return, and those of MPI_Finalize on rank
 * 0. Then the median microseconds of making a communicator, one allreduce on it and freeing it, and of an allreduce that the
 * layer passes on; with --once, of one round. All ranks must be on one host. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { ROUNDS = 1001, BATCH = 100 };

static double now_us(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1e6 + t.tv_nsec / 1e3;
}

static void sum(MPI_Comm comm) { MPI_Allreduce(MPI_IN_PLACE, &(double){1}, 1, MPI_DOUBLE, MPI_SUM, comm); }

static void duplicate(void) {
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm), sum(comm), MPI_Comm_free(&comm);
}

static void split(void) {
    MPI_Comm comm;
    MPI_Comm_split(MPI_COMM_WORLD, 0, 0, &comm), sum(comm), MPI_Comm_free(&comm);
}

static void passed_on(void) {
    for (int i = 0; i < BATCH; i++) sum(MPI_COMM_SELF);
}

static int ascending(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

static double median_us(void (*step)(void), int rounds) {
    static double times[ROUNDS];
    for (int i = 0; i < rounds; i++) {
        double began = now_us();
        step();
        times[i] = now_us() - began;
    }
    qsort(times, rounds, sizeof *times, ascending);
    return times[rounds / 2];
}

int main(int argc, char **argv) {
    int rank, rounds = argc > 1 ? 1 : ROUNDS;
    double init[2] = {now_us()};
    MPI_Init(&argc, &argv);
    init[1] = now_us();
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Allreduce(MPI_IN_PLACE, init, 2, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    double dup_us = median_us(duplicate, rounds), split_us = median_us(split, rounds);
    double passed_us = median_us(passed_on, rounds) / BATCH, began = now_us();
    MPI_Finalize();
    if (rank == 0)
        printf("init %.1f finalize %.1f dup %.2f split %.2f passed_on %.4f\n", (init[1] - init[0]) / 1e3, (now_us() - began) / 1e3,
               dup_us, split_us, passed_us);
    return 0;
}

/* Solves a linear system by conjugate gradients: the MPI twin of core/examples/conjugate_gradient.rs.
 *
 *   mpicc -O3 conjugate_gradient.c -o cg -lm && plenum run -- mpirun -n 4 ./cg [UNKNOWNS...]
 *
 * Each step needs the whole search direction (an allgatherv) and two dot products (allreduces). For each
 * size it solves again and again, and prints "cg,unknowns,microseconds": the median time of a step.
 */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { SOLVES = 21 };

static int rank, ranks, unknowns, *counts, *firsts;

/* This rank's rows of A x, where A has 2.01 on its diagonal and -1 beside it. */
static void multiply(const double *x, double *image) {
    for (int i = 0, row = firsts[rank]; i < counts[rank]; i++, row++)
        image[i] = 2.01 * x[row] - (row > 0 ? x[row - 1] : 0) - (row + 1 < unknowns ? x[row + 1] : 0);
}

static double sum_over_ranks(double own) {
    double sum;
    MPI_Allreduce(&own, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return sum;
}

static double dot(const double *a, const double *b) {
    double sum = 0;
    for (int i = 0; i < counts[rank]; i++) sum += a[i] * b[i];
    return sum_over_ranks(sum);
}

static void *zeroes(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory) MPI_Abort(MPI_COMM_WORLD, 1);
    return memory;
}

/* Adds this rank's share of the solution to x, given its share of b in residual. Gives the number of steps. */
static int solve(double *x, double *residual) {
    double *whole = zeroes(unknowns, sizeof *whole), *direction = whole + firsts[rank];
    double *image = zeroes(counts[rank], sizeof *image), squares = dot(residual, residual), keep = 0;
    int steps = 0;
    for (; squares > 1e-24 && steps < unknowns; steps++) {
        for (int i = 0; i < counts[rank]; i++) direction[i] = residual[i] + keep * direction[i];
        MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_DOUBLE, whole, counts, firsts, MPI_DOUBLE, MPI_COMM_WORLD);
        multiply(whole, image);
        double length = squares / dot(direction, image);
        for (int i = 0; i < counts[rank]; i++) {
            x[i] += length * direction[i];
            residual[i] -= length * image[i];
        }
        double remaining = dot(residual, residual);
        keep = remaining / squares;
        squares = remaining;
    }
    free(whole);
    free(image);
    return steps;
}

/* Solves for a known answer, checks the result, and gives the microseconds of a step. */
static double timed_solve(const double *answer) {
    double *x = zeroes(counts[rank], sizeof *x), *b = zeroes(counts[rank], sizeof *b), error = 0;
    multiply(answer, b);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    int steps = solve(x, b);
    double each = (MPI_Wtime() - start) * 1e6 / steps;
    for (int i = 0; i < counts[rank]; i++) error += fabs(x[i] - answer[firsts[rank] + i]);
    if (!(sum_over_ranks(error) < 1e-9 * unknowns)) {
        fprintf(stderr, "the solution is wrong\n");
        MPI_Abort(MPI_COMM_WORLD, 3);
    }
    free(x);
    free(b);
    return each;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void report(const char *size) {
    unknowns = atoi(size);
    if (unknowns < 2) {
        if (rank == 0) fprintf(stderr, "%s is not a number of unknowns from 2 up\n", size);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    for (long r = 0; r < ranks; r++) {
        firsts[r] = r * unknowns / ranks;
        counts[r] = (r + 1) * unknowns / ranks - firsts[r];
    }
    double *answer = zeroes(unknowns, sizeof *answer), times[SOLVES];
    for (int row = 0; row < unknowns; row++) answer[row] = sin(sqrt(row));
    for (int i = 0; i < SOLVES; i++) times[i] = timed_solve(answer);
    qsort(times, SOLVES, sizeof *times, ascending);
    if (rank == 0) printf("cg,%d,%.3f\n", unknowns, times[SOLVES / 2]);
    free(answer);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    counts = zeroes(ranks, sizeof *counts);
    firsts = zeroes(ranks, sizeof *firsts);
    if (argc == 1) report("1000");
    for (int a = 1; a < argc; a++) report(argv[a]);
    MPI_Finalize();
    return 0;
}

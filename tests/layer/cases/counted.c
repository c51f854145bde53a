/* Programs whose calls the tests count. */
#include "cases.h"

/* Ten allreduces, three bcasts and two barriers. */
CASE(fifteen_calls) {
    for (int i = 0; i < 10; i++) sum_bits(WORLD);
    for (int i = 0; i < 3; i++) {
        int word = me;
        MPI_Bcast(&word, 1, MPI_INT, i % np, WORLD);
        NEED(word == i % np);
    }
    MPI_Barrier(WORLD), MPI_Barrier(WORLD);
}

static void add(void *in, void *out, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count; i++) ((int *)out)[i] += ((int *)in)[i];
}

/* One allreduce with an operation of the program's, two on one rank, and four on an intercommunicator. */
CASE(seven_for_the_mpi) {
    MPI_Comm half, between;
    MPI_Op op;
    int sum;
    MPI_Op_create(add, 1, &op);
    MPI_Allreduce(&(int){2}, &sum, 1, MPI_INT, op, WORLD);
    NEED(sum == 2 * np);
    sum_bits(MPI_COMM_SELF), sum_bits(MPI_COMM_SELF);
    MPI_Comm_split(WORLD, me == 0, me, &half);
    MPI_Intercomm_create(half, 0, WORLD, me == 0, 0, &between);
    for (int i = 0; i < 4; i++) {
        MPI_Allreduce(&(int){1}, &sum, 1, MPI_INT, MPI_SUM, between);
        NEED(sum == (me == 0 ? np - 1 : 1));
    }
    MPI_Comm_free(&between), MPI_Comm_free(&half), MPI_Op_free(&op);
}

/* Sums whose terms nearly cancel, so that another order of addition changes every digit of the result. */
CASE(cancelling_sums) {
    enum { LONGEST = 20000 };
    static float singles[LONGEST], single_sums[LONGEST];
    static double doubles[LONGEST];
    for (int count = 2; count <= LONGEST; count *= 10) {
        for (int i = 0; i < count; i++) {
            int role = (me + i) % np;
            double small = 1 + mix(i * MAX_RANKS + me) % 1000 / 1000., sign = role == 0 ? 1 : role == 1 ? -1 : 0;
            singles[i] = sign ? sign * 1e8 : small, doubles[i] = sign ? sign * 1e17 : small;
        }
        MPI_Allreduce(singles, single_sums, count, MPI_FLOAT, MPI_SUM, WORLD);
        MPI_Reduce(singles, single_sums, count, MPI_FLOAT, MPI_SUM, np - 1, WORLD);
        MPI_Reduce_scatter_block(singles, single_sums, count / np, MPI_FLOAT, MPI_SUM, WORLD);
        MPI_Scan(singles, single_sums, count, MPI_FLOAT, MPI_SUM, WORLD);
        MPI_Allreduce(singles, single_sums, count / 2, MPI_C_FLOAT_COMPLEX, MPI_SUM, WORLD);
        MPI_Allreduce(MPI_IN_PLACE, doubles, count, MPI_DOUBLE, MPI_SUM, WORLD);
    }
}

/* Prints three results, for a test that has the MPI get them wrong. */
CASE(printed_results) {
    int whole;
    double real, gathered[MAX_RANKS];
    MPI_Allreduce(&(int){1}, &whole, 1, MPI_INT, MPI_SUM, WORLD);
    MPI_Allreduce(&(double){1}, &real, 1, MPI_DOUBLE, MPI_SUM, WORLD);
    MPI_Allgather(&(double){1}, 1, MPI_DOUBLE, gathered, 1, MPI_DOUBLE, WORLD);
    if (me == 0) printf("results: %d %.9f %.9f\n", whole, real, gathered[0]);
}

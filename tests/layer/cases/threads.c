/* Threads make, use and free communicators and datatypes at once, so one's freed handle soon becomes another's. */
#include "cases.h"
#include <pthread.h>

enum { THREADS = 3, ROUNDS = 25, LONGEST = 30000, WIDEST = 4 };
typedef struct { pthread_t thread; int number; MPI_Comm parent; } Worker;

static void broadcast_column(MPI_Comm comm, int length, int stride, int mark) {
    MPI_Datatype column;
    int rank, *data = calloc(LONGEST * WIDEST, sizeof *data);
    MPI_Comm_rank(comm, &rank);
    MPI_Type_vector(length, 1, stride, MPI_INT, &column), MPI_Type_commit(&column);
    for (int i = 0; rank == 0 && i < length; i++) data[i * stride] = mark + i;
    MPI_Bcast(data, 1, column, 0, comm);
    for (int i = 0; i < length * stride; i++) NEED(data[i] == (i % stride ? 0 : mark + i / stride));
    MPI_Type_free(&column), free(data);
}

static void *work(void *argument) {
    const Worker *worker = argument;
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Comm comm;
        int mark = 1 + worker->number * ROUNDS + round, sum;
        STEP("thread %d, round %d", worker->number, round);
        if (mark % 2) MPI_Comm_dup(worker->parent, &comm);
        else MPI_Comm_split(worker->parent, 0, -me, &comm);
        broadcast_column(comm, round % 5 ? 5 : LONGEST, 1 + (mark + me) % WIDEST, mark);
        MPI_Allreduce(&mark, &sum, 1, MPI_INT, MPI_SUM, comm);
        NEED(sum == np * mark);
        sum_bits(worker->parent);
        MPI_Comm_free(&comm);
    }
    return NULL;
}

CASE(threads) {
    Worker workers[THREADS];
    for (int t = 0; t < THREADS; t++) workers[t].number = t, MPI_Comm_dup(WORLD, &workers[t].parent);
    for (int t = 0; t < THREADS; t++) NEED(!pthread_create(&workers[t].thread, NULL, work, &workers[t]));
    for (int t = 0; t < THREADS; t++) pthread_join(workers[t].thread, NULL);
    /* The communicators outlive the threads that first used them. */
    for (int t = 0; t < THREADS; t++) sum_bits(workers[t].parent), MPI_Comm_free(&workers[t].parent);
}

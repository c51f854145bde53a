/* Handles of which the ranks know different things. */
#include "cases.h"
#include <unistd.h>

/* Open MPI copies attributes to the communicator of a group, as it does to a duplicate. */
CASE(groups) {
    MPI_Group all, some;
    MPI_Comm comm;
    int reversed[MAX_RANKS];
    for (int rank = 0; rank < np; rank++) reversed[rank] = np - 1 - rank;
    MPI_Comm_group(WORLD, &all);
    for (int size = np; size >= np - 1; size--) {
        MPI_Group_incl(all, size, reversed, &some);
        if (me >= np - size) {
            int first = me;
            MPI_Comm_create_group(WORLD, some, 1, &comm);
            MPI_Bcast(&first, 1, MPI_INT, 0, comm);
            NEED(first == np - 1);
            MPI_Comm_free(&comm);
        }
        MPI_Comm_dup(WORLD, &comm);
        sum_bits(comm);
        MPI_Comm_free(&comm);
    }
}

CASE(renamed_type) {
    long sum;
    if (me == 0) MPI_Type_set_name(MPI_LONG, "index");
    MPI_Allreduce(&(long){1}, &sum, 1, MPI_LONG, MPI_SUM, WORLD);
    NEED(sum == np);
}

static int sum_on_delete(MPI_Comm comm, int key, void *value, void *state) {
    (void)key, (void)value, (void)state;
    int sum;
    MPI_Allreduce(&(int){1}, &sum, 1, MPI_INT, MPI_SUM, comm);
    NEED(sum == np);
    return MPI_SUCCESS;
}

/* On rank 0, MPICH runs the callback only when the receive has ended, long after MPI_Comm_free. */
CASE(late_delete) {
    MPI_Comm comm;
    MPI_Request request = MPI_REQUEST_NULL;
    int key, word = 0;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, sum_on_delete, &key, NULL);
    MPI_Comm_dup(WORLD, &comm);
    sum_bits(comm);
    MPI_Comm_set_attr(comm, key, NULL);
    if (me == 0) MPI_Irecv(&word, 1, MPI_INT, 1, 0, comm, &request);
    if (me == 1) usleep(50000), MPI_Send(&word, 1, MPI_INT, 0, 0, comm);
    MPI_Comm_free(&comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

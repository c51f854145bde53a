/* The even and the odd ranks each make a team. In both, team rank 1 stays away from an allreduce until the file `go`
 * exists. Then the job's rank 3 calls it with another count. */
#include <mpi.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, values[2] = {0};
    MPI_Comm half;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
    MPI_Barrier(half);
    while (rank >= 2 && access("go", F_OK) != 0) usleep(10000);
    MPI_Allreduce(MPI_IN_PLACE, values, rank == 3 ? 2 : 1, MPI_INT, MPI_SUM, half);
    MPI_Finalize();
}

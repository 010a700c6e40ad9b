/* usage: long_transfer COMMAND
 *
 * Rank 0 sends rank 1 a checked gibibyte. When a quarter has come, rank 1 runs COMMAND. */
#include <mpi.h>

#include "check.h"

int main(int argc, char **argv) {
    enum { SIZE = 1 << 30 };
    int rank, done = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    char *message = allocate(SIZE);
    if (rank == 0) {
        fill(message, SIZE, 1);
        MPI_Send(message, SIZE, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    } else if (rank == 1) {
        MPI_Request receive;
        MPI_Irecv(message, SIZE, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &receive);
        while (*(volatile uint64_t *)(message + SIZE / 4) == 0)
            MPI_Test(&receive, &done, MPI_STATUS_IGNORE);
        CHECK(!done && argc == 2 && system(argv[1]) == 0);
        MPI_Wait(&receive, MPI_STATUS_IGNORE);
        CHECK(is_filled(message, SIZE, 1));
    }
    return MPI_Finalize();
}

/* Rank 0 sends rank 1 several partitioned messages at once, in a few rounds. */
#include <mpi.h>

#include "check.h"

enum { MESSAGES = 3, PARTITIONS = 4, ROUNDS = 3 };

int main(int argc, char **argv) {
    int rank, bytes = atoi(argv[1]);
    char *messages[MESSAGES];
    MPI_Request requests[MESSAGES];
    MPI_Status statuses[MESSAGES];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 0; i < MESSAGES; i++) {
        messages[i] = allocate(bytes);
        if (rank == 0)
            MPI_Psend_init(messages[i], PARTITIONS, bytes / PARTITIONS, MPI_BYTE, 1, i,
                           MPI_COMM_WORLD, MPI_INFO_NULL, &requests[i]);
        else
            MPI_Precv_init(messages[i], PARTITIONS, bytes / PARTITIONS, MPI_BYTE, 0, i,
                           MPI_COMM_WORLD, MPI_INFO_NULL, &requests[i]);
    }
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Startall(MESSAGES, requests);
        for (int i = 0; rank == 0 && i < MESSAGES; i++) {
            fill(messages[i], bytes, round * MESSAGES + i);
            MPI_Pready_range(0, PARTITIONS - 1, requests[i]);
        }
        MPI_Waitall(MESSAGES, requests, statuses);
        for (int i = 0; i < MESSAGES; i++)
            CHECK(is_filled(messages[i], bytes, round * MESSAGES + i));
    }
    for (int i = 0; i < MESSAGES; i++) MPI_Request_free(&requests[i]);
    MPI_Finalize();
    return 0;
}

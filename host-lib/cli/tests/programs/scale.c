/* Exchanges checked messages of SIZE bytes with `all` other ranks or with four `neighbours`, and
 * prints the most address space that any rank has had, in KiB.
 *
 *     scale all|neighbours SIZE
 */
#include <mpi.h>

#include "check.h"

static long peak_address_space(void) {
    char line[256];
    long kib = 0;
    FILE *status = fopen("/proc/self/status", "r");
    CHECK(status != NULL);
    while (fgets(line, sizeof line, status)) sscanf(line, "VmPeak: %ld", &kib);
    fclose(status);
    return kib;
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    CHECK(argc == 3);
    int size = atoi(argv[2]), with_all = strcmp(argv[1], "all") == 0;
    int count = with_all ? ranks - 1 : 4, neighbours[] = {1, 2, ranks - 2, ranks - 1};
    char *sent = allocate(size), *received = allocate((size_t)count * size);
    MPI_Request *requests = (MPI_Request *)allocate(2 * count * sizeof *requests);
    MPI_Status *ignore = MPI_STATUSES_IGNORE;

    fill(sent, size, rank);
    for (int i = 0; i < count; i++) {
        int peer = (rank + (with_all ? i + 1 : neighbours[i])) % ranks;
        MPI_Irecv(received + i * size, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[2 * i]);
        MPI_Isend(sent, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[2 * i + 1]);
    }
    MPI_Waitall(2 * count, requests, ignore);
    for (int i = 0; i < count; i++)
        CHECK(is_filled(received + i * size, size,
                        (rank + (with_all ? i + 1 : neighbours[i])) % ranks));

    long own = peak_address_space(), most;
    MPI_Reduce(&own, &most, 1, MPI_LONG, MPI_MAX, 0, MPI_COMM_WORLD);
    if (rank == 0) printf("peak %ld\n", most);
    MPI_Finalize();
    return 0;
}

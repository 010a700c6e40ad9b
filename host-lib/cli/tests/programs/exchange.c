/* usage: exchange REPEATS SIZE...
 *
 * Every rank sends every other a checked message of each size, and then repeats that REPEATS
 * times. Rank 0 prints how many bytes that came to. */
#include <mpi.h>

#include "check.h"

static int rank, ranks;

static uint64_t seed(int round, int from, int to) {
    return ((uint64_t)round * ranks + from) * ranks + to;
}

static void exchange(int round, size_t size) {
    char *out = allocate(size * ranks), *in = allocate(size * ranks);
    MPI_Request receives[ranks], sends[ranks];
    MPI_Status statuses[ranks];
    receives[rank] = sends[rank] = MPI_REQUEST_NULL;

    /* Half of the ranks post late, so that messages arrive both expected and not. */
    for (int pass = 0; pass < 2; pass++) {
        for (int step = 1; step < ranks; step++) {
            int peer = (rank + step) % ranks;
            if (pass == (rank + round) % 2) {
                MPI_Irecv(in + size * peer, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD,
                          &receives[peer]);
            } else {
                fill(out + size * peer, size, seed(round, rank, peer));
                MPI_Isend(out + size * peer, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &sends[peer]);
            }
        }
    }
    MPI_Waitall(ranks, receives, statuses);
    for (int peer = 0; peer < ranks; peer++) {
        int length;
        if (peer == rank) continue;
        MPI_Get_count(&statuses[peer], MPI_BYTE, &length);
        CHECK((size_t)length == size && statuses[peer].MPI_SOURCE == peer);
        CHECK(is_filled(in + size * peer, size, seed(round, peer, rank)));
    }
    MPI_Waitall(ranks, sends, statuses);
    free(out);
    free(in);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    CHECK(argc > 2);
    MPI_Barrier(MPI_COMM_WORLD);

    size_t bytes = 0;
    for (int round = 0, repeats = atoi(argv[1]); repeats >= 0; repeats--) {
        for (int i = 2; i < argc; i++) {
            size_t size = atol(argv[i]);
            exchange(round++, size);
            bytes += size * ranks * (ranks - 1);
        }
    }
    if (rank == 0) printf("exchanged %zu\n", bytes);
    return MPI_Finalize();
}

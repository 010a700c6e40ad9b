/* A few kilobytes of point-to-point and collective traffic. Rank 0 prints a checksum of all that
   each rank received, so the output is the same on any transport that works. */

#include <mpi.h>
#include <stdint.h>
#include <stdio.h>

enum { MOST_RANKS = 16, LARGEST = 3000 };

static uint32_t fold(uint32_t sum, const uint8_t *bytes, int count) {
    for (int i = 0; i < count; i++) sum = (sum ^ bytes[i]) * 16777619u;
    return sum;
}

int main(int argc, char **argv) {
    static const int sizes[] = {0, 1, 511, LARGEST};
    static uint8_t out[LARGEST], in[LARGEST];
    uint32_t sum = 2166136261u, sums[MOST_RANKS], all;
    int rank, ranks, count;
    MPI_Status status;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks > MOST_RANKS) MPI_Abort(MPI_COMM_WORLD, 2);

    for (int step = 0; step < 4; step++) {
        for (int i = 0; i < sizes[step]; i++)
            out[i] = (uint8_t)(i * 7 + i / 256 + rank * 31 + step);
        MPI_Sendrecv(out, sizes[step], MPI_BYTE, (rank + 1) % ranks, step, in, LARGEST, MPI_BYTE,
                     MPI_ANY_SOURCE, step, MPI_COMM_WORLD, &status);
        MPI_Get_count(&status, MPI_BYTE, &count);
        sum = fold(sum + (uint32_t)status.MPI_SOURCE, in, count);
    }
    MPI_Allreduce(&sum, &all, 1, MPI_UINT32_T, MPI_BXOR, MPI_COMM_WORLD);
    MPI_Gather(&sum, 1, MPI_UINT32_T, sums, 1, MPI_UINT32_T, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        for (int i = 0; i < ranks; i++) printf("rank %d %08x\n", i, sums[i]);
        printf("all %08x\n", all);
    }
    return MPI_Finalize();
}

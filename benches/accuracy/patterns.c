/* Three patterns of traffic, for comparing predictions with real networks.
 *
 *     patterns all-to-all|pipeline|many-to-one BYTES ROUNDS WORK
 *
 * WORK is how many thousand steps of arithmetic a rank does in a round. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The other stages may share a core, so they must not keep each other waiting. */
enum { HEAVY_STAGE = 40 };

static int rank, ranks, bytes;
static char *outgoing, *incoming;

/* A fixed amount of work, and not of time, so that sharing a core does not shorten it. */
static void compute(long thousands) {
    static volatile unsigned long result;
    unsigned long state = result;
    for (long step = 0; step < 1000 * thousands; step++) state = (state ^ state >> 7) * 31 + 1;
    result = state;
}

static void all_to_all(long work) {
    compute(work);
    MPI_Alltoall(outgoing, bytes, MPI_CHAR, incoming, bytes, MPI_CHAR, MPI_COMM_WORLD);
}

/* Each stage passes its result on to the next. The second has most of the work. */
static void pipeline(long work) {
    if (rank > 0)
        MPI_Recv(incoming, bytes, MPI_CHAR, rank - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    compute(rank == 1 ? HEAVY_STAGE * work : work);
    if (rank + 1 < ranks) MPI_Send(outgoing, bytes, MPI_CHAR, rank + 1, 0, MPI_COMM_WORLD);
}

/* Rank 0 collects from all the others at once. */
static void many_to_one(long work) {
    compute(work);
    if (rank > 0) {
        MPI_Send(outgoing, bytes, MPI_CHAR, 0, 0, MPI_COMM_WORLD);
        return;
    }
    MPI_Request requests[ranks];
    for (int from = 1; from < ranks; from++)
        MPI_Irecv(incoming + (size_t)from * bytes, bytes, MPI_CHAR, from, 0, MPI_COMM_WORLD,
                  &requests[from]);
    for (int from = 1; from < ranks; from++) MPI_Wait(&requests[from], MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    void (*pattern)(long) = NULL;
    if (argc == 5 && strcmp(argv[1], "all-to-all") == 0) pattern = all_to_all;
    if (argc == 5 && strcmp(argv[1], "pipeline") == 0) pattern = pipeline;
    if (argc == 5 && strcmp(argv[1], "many-to-one") == 0) pattern = many_to_one;
    if (!pattern) {
        fputs("usage: patterns all-to-all|pipeline|many-to-one BYTES ROUNDS WORK\n", stderr);
        return 2;
    }
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    bytes = atoi(argv[2]);
    outgoing = calloc(ranks, bytes + 1);
    incoming = calloc(ranks, bytes + 1);
    if (!outgoing || !incoming) MPI_Abort(MPI_COMM_WORLD, 3);
    for (int round = atoi(argv[3]); round > 0; round--) pattern(atol(argv[4]));
    MPI_Finalize();
    return 0;
}

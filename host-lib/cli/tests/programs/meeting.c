/* Jobs that meet: `spawn CHILDREN TIMES`, or `accept TIMES` in one job and `connect` in others,
 * which find its port in a file. At a meeting, each rank swaps a message with every rank of the
 * other job. */
#include <mpi.h>

#include "check.h"

enum { BYTES = 1 << 18 };

static void meet(MPI_Comm *other) {
    int rank, peers;
    char *out = allocate(BYTES), *in = allocate(BYTES);
    MPI_Comm_rank(*other, &rank);
    MPI_Comm_remote_size(*other, &peers);
    for (int peer = 0; peer < peers; peer++) {
        fill(out, BYTES, 100 * rank + peer);
        MPI_Sendrecv(out, BYTES, MPI_BYTE, peer, 0, in, BYTES, MPI_BYTE, peer, 0, *other,
                     MPI_STATUS_IGNORE);
        CHECK(is_filled(in, BYTES, 100 * peer + rank));
    }
    MPI_Comm_disconnect(other);
    free(out);
    free(in);
}

/* Rank 0 swaps a message with each other rank of its own job. */
static void gather(int rank) {
    MPI_Comm half, other;
    MPI_Comm_split(MPI_COMM_WORLD, rank == 0, rank, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, rank == 0, 0, &other);
    meet(&other);
}

int main(int argc, char **argv) {
    MPI_Comm other;
    char port[MPI_MAX_PORT_NAME] = "";
    FILE *file;
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_get_parent(&other);
    if (other != MPI_COMM_NULL) {
        meet(&other);
    } else if (strcmp(argv[1], "gather") == 0) {
        gather(rank);
    } else if (strcmp(argv[1], "spawn") == 0) {
        for (int times = atoi(argv[3]); times > 0; times--) {
            MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, atoi(argv[2]), MPI_INFO_NULL, 0, MPI_COMM_WORLD,
                           &other, MPI_ERRCODES_IGNORE);
            meet(&other);
        }
    } else if (strcmp(argv[1], "accept") == 0) {
        if (rank == 0) {
            MPI_Open_port(MPI_INFO_NULL, port);
            CHECK((file = fopen("draft", "w")) && fputs(port, file) >= 0);
            CHECK(fclose(file) == 0 && rename("draft", "port") == 0);
        }
        for (int times = atoi(argv[2]); times > 0; times--) {
            MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other);
            meet(&other);
        }
    } else {
        AWAIT(file = fopen("port", "r"));
        CHECK(fgets(port, sizeof port, file) && fclose(file) == 0);
        MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other);
        meet(&other);
    }
    MPI_Finalize();
    return 0;
}

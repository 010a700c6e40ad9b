/* The calls beyond send and receive that reach the provider in ways of their own. Three ranks or
 * more. */
#include <mpi.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD
enum { LARGE = 1 << 20 };

static int rank, ranks, next, previous;

static void wildcards_keep_each_senders_order(void) {
    enum { EACH = 200 };
    char *message = allocate(LARGE);
    int seen[ranks];
    memset(seen, 0, sizeof seen);
    for (int i = 0; rank != 0 && i < EACH; i++)
        MPI_Send(message, i % 7 == 0 ? 100000 : i, MPI_BYTE, 0, i, WORLD);
    for (int i = 0; rank == 0 && i < EACH * (ranks - 1); i++) {
        MPI_Status status;
        MPI_Recv(message, LARGE, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        CHECK(status.MPI_TAG == seen[status.MPI_SOURCE]++);
    }
    free(message);
}

static void probe_describes_and_claims(int size) {
    char *out = allocate(size), *in = allocate(size);
    MPI_Request send;
    MPI_Status status;
    MPI_Message claimed;
    int length, found;
    fill(out, size, rank);
    MPI_Isend(out, size, MPI_BYTE, next, 5, WORLD, &send);
    MPI_Probe(MPI_ANY_SOURCE, 5, WORLD, &status);
    MPI_Get_count(&status, MPI_BYTE, &length);
    CHECK(length == size && status.MPI_SOURCE == previous);
    MPI_Mprobe(previous, 5, WORLD, &claimed, &status);
    MPI_Iprobe(previous, 5, WORLD, &found, &status);
    CHECK(!found);
    MPI_Mrecv(in, size, MPI_BYTE, &claimed, &status);
    CHECK(is_filled(in, size, previous));
    MPI_Wait(&send, &status);
    MPI_Barrier(WORLD);
    free(out);
    free(in);
}

static void cancelled_receive_takes_no_message(void) {
    MPI_Request receive;
    MPI_Status status;
    int first = -1, second = -1, cancelled;
    MPI_Irecv(&first, 1, MPI_INT, previous, 6, WORLD, &receive);
    MPI_Cancel(&receive);
    MPI_Wait(&receive, &status);
    MPI_Test_cancelled(&status, &cancelled);
    MPI_Barrier(WORLD);
    MPI_Sendrecv(&rank, 1, MPI_INT, next, 6, &second, 1, MPI_INT, previous, 6, WORLD, &status);
    CHECK(cancelled && first == -1 && second == previous);
}

static void synchronous_send_waits_for_its_receive(void) {
    MPI_Request send;
    int done, from;
    MPI_Issend(&rank, 1, MPI_INT, next, 7, WORLD, &send);
    MPI_Barrier(WORLD);
    MPI_Test(&send, &done, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    MPI_Recv(&from, 1, MPI_INT, previous, 7, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    CHECK(!done && from == previous);
}

static void rank_sends_to_itself(void) {
    char *out = allocate(LARGE), *in = allocate(LARGE);
    fill(out, LARGE, 8);
    MPI_Sendrecv(out, LARGE, MPI_BYTE, rank, 8, in, LARGE, MPI_BYTE, rank, 8, WORLD,
                 MPI_STATUS_IGNORE);
    CHECK(is_filled(in, LARGE, 8));
    free(out);
    free(in);
}

/* Enough small puts that MPICH's multi-receive buffers each fill and are posted again. */
static void one_sided_calls_reach_the_window(void) {
    enum { PIECE = 8192, PASSES = 10, INCREMENTS = 50 };
    char *memory = allocate(LARGE + sizeof(long)), *local = allocate(LARGE);
    long one = 1, before;
    MPI_Win window;
    MPI_Win_create(memory, LARGE + sizeof(long), 1, MPI_INFO_NULL, WORLD, &window);
    for (int pass = 0; pass < PASSES; pass++) {
        fill(local, LARGE, rank + pass);
        MPI_Win_fence(0, window);
        for (int at = 0; at < LARGE; at += PIECE)
            MPI_Put(local + at, PIECE, MPI_BYTE, next, at, PIECE, MPI_BYTE, window);
        MPI_Win_fence(0, window);
        CHECK(is_filled(memory, LARGE, previous + pass));
    }
    memset(local, 0, LARGE);
    MPI_Get(local, LARGE, MPI_BYTE, next, 0, LARGE, MPI_BYTE, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    CHECK(is_filled(local, LARGE, rank + PASSES - 1));
    for (int i = 0; i < INCREMENTS; i++) {
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
        MPI_Fetch_and_op(&one, &before, MPI_LONG, 0, LARGE, MPI_SUM, window);
        MPI_Win_unlock(0, window);
    }
    MPI_Win_free(&window);
    CHECK(rank != 0 || *(long *)(memory + LARGE) == INCREMENTS * ranks);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    next = (rank + 1) % ranks;
    previous = (rank + ranks - 1) % ranks;
    wildcards_keep_each_senders_order();
    MPI_Barrier(WORLD);
    probe_describes_and_claims(3);
    probe_describes_and_claims(LARGE);
    cancelled_receive_takes_no_message();
    synchronous_send_waits_for_its_receive();
    rank_sends_to_itself();
    one_sided_calls_reach_the_window();
    return MPI_Finalize();
}

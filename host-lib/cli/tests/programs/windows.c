/* Makes a window of each flavour that the arguments name. In a shared one, each rank reads what its
 * neighbour on the node has stored. In the others it writes, reads back and counts at the next
 * rank. */
#include <mpi.h>

#include "check.h"

enum { BYTES = 1 << 20, COUNTS = 100 };
static int rank, size;

static void share(void) {
    MPI_Comm node;
    MPI_Win window;
    MPI_Aint bytes;
    int place, places, unit, *own, *next;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &place);
    MPI_Comm_size(node, &places);
    MPI_Win_allocate_shared(sizeof *own, sizeof *own, MPI_INFO_NULL, node, &own, &window);
    MPI_Win_shared_query(window, (place + 1) % places, &bytes, &unit, &next);
    MPI_Win_fence(0, window);
    *own = 100 + place;
    MPI_Win_fence(0, window);
    CHECK(*next == 100 + (place + 1) % places);
    if (rank == 0) printf("shared by %d\n", places);
    MPI_Win_free(&window);
    MPI_Comm_free(&node);
}

/* The window has a counter at `start` on the next rank, and a message behind that. */
static void use(MPI_Win window, char *own, MPI_Aint start) {
    int next = (rank + 1) % size;
    int64_t one = 1, before;
    char *message = allocate(BYTES);
    memset(own, 0, sizeof one);
    fill(message, BYTES, rank);
    MPI_Win_fence(0, window);
    MPI_Put(message, BYTES, MPI_BYTE, next, start + sizeof one, BYTES, MPI_BYTE, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    CHECK(is_filled(own + sizeof one, BYTES, (rank + size - 1) % size));

    memset(message, 0, BYTES);
    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, window);
    MPI_Get(message, BYTES, MPI_BYTE, next, start + sizeof one, BYTES, MPI_BYTE, window);
    for (int i = 0; i < COUNTS; i++)
        MPI_Accumulate(&one, 1, MPI_INT64_T, next, start, 1, MPI_INT64_T, MPI_SUM, window);
    MPI_Fetch_and_op(&one, &before, MPI_INT64_T, next, start, MPI_SUM, window);
    MPI_Win_unlock(next, window);
    CHECK(before == COUNTS && is_filled(message, BYTES, rank));
    MPI_Barrier(MPI_COMM_WORLD);
    free(message);
}

static void try_flavour(const char *flavour) {
    MPI_Win window;
    MPI_Aint bytes = BYTES + sizeof(int64_t), start = 0, address;
    char *memory = allocate(bytes), *own = memory;
    int is_dynamic = strcmp(flavour, "dynamic") == 0;
    if (is_dynamic) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
        MPI_Win_attach(window, own, bytes);
        MPI_Get_address(own, &address);
        MPI_Sendrecv(&address, 1, MPI_AINT, (rank + size - 1) % size, 0, &start, 1, MPI_AINT,
                     (rank + 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else if (strcmp(flavour, "allocate") == 0) {
        MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &own, &window);
    } else {
        MPI_Win_create(own, bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    }
    use(window, own, start);
    if (is_dynamic) MPI_Win_detach(window, own);
    MPI_Win_free(&window);
    free(memory);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "shared") == 0)
            share();
        else
            try_flavour(argv[i]);
    }
    MPI_Finalize();
    return 0;
}

/* Checked collectives, short and long, and a send from memory that cannot be written. */
#include <mpi.h>
#include <sys/mman.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD
enum { LONG = 300000 };

static int rank, ranks;

static void all_to_all(size_t size) {
    char *out = allocate(size * ranks), *in = allocate(size * ranks);
    for (int peer = 0; peer < ranks; peer++) fill(out + size * peer, size, rank * ranks + peer);
    MPI_Alltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, WORLD);
    for (int peer = 0; peer < ranks; peer++)
        CHECK(is_filled(in + size * peer, size, peer * ranks + rank));
    free(out);
    free(in);
}

static void all_reduce(int count) {
    long *numbers = (long *)allocate(count * sizeof(long));
    for (int i = 0; i < count; i++) numbers[i] = i + rank;
    MPI_Allreduce(MPI_IN_PLACE, numbers, count, MPI_LONG, MPI_SUM, WORLD);
    for (int i = 0; i < count; i++) CHECK(numbers[i] == (long)i * ranks + ranks * (ranks - 1) / 2);
    free(numbers);
}

static void broadcast(size_t size) {
    char *message = allocate(size);
    if (rank == 1) fill(message, size, 9);
    MPI_Bcast(message, size, MPI_BYTE, 1, WORLD);
    CHECK(is_filled(message, size, 9));
    free(message);
}

static void send_from_read_only_memory(void) {
    char *out = mmap(NULL, LONG, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *in = allocate(LONG);
    int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    CHECK(out != MAP_FAILED);
    fill(out, LONG, rank);
    CHECK(mprotect(out, LONG, PROT_READ) == 0);
    MPI_Sendrecv(out, LONG, MPI_BYTE, next, 0, in, LONG, MPI_BYTE, previous, 0, WORLD,
                 MPI_STATUS_IGNORE);
    CHECK(is_filled(in, LONG, previous));
    free(in);
}

int main(int argc, char **argv) {
    static const size_t SIZES[] = {8, 5000, LONG};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    for (size_t i = 0; i < COUNT(SIZES); i++) {
        all_to_all(SIZES[i]);
        all_reduce(SIZES[i] / sizeof(long));
        broadcast(SIZES[i]);
    }
    send_from_read_only_memory();
    return MPI_Finalize();
}

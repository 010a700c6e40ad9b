/* Rank r uses (r + 1) x 50 ms of processor time between its first message and its last. Rank 0 also
 * sleeps for 100 ms, and the last rank tests a request as it works. */
#include <mpi.h>
#include <time.h>
#include <unistd.h>

enum { ROUNDS = 10, WORDS = 1 << 16 };

static double processor_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

static void work(double seconds) {
    for (double end = processor_seconds() + seconds; processor_seconds() < end;) continue;
}

int main(int argc, char **argv) {
    static int words[WORDS];
    int rank, ranks, done;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Request request;
        MPI_Irecv(NULL, 0, MPI_INT, rank, 0, MPI_COMM_WORLD, &request);
        for (int slice = 0; slice < 10 * (rank + 1); slice++) {
            work(0.0005);
            if (rank == ranks - 1) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        }
        MPI_Cancel(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (rank == 0) usleep(10000);
        MPI_Bcast(words, WORDS, MPI_INT, ranks - 1, MPI_COMM_WORLD);
    }
    MPI_Finalize();
    return 0;
}

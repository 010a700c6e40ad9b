/* Passes checked messages around a ring of ranks: a few rounds, or with an argument, until the
 * file of that name exists. Each rank leaves its process id in the file rankN.pid. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

enum { WORDS = 4096, LEAST_ROUNDS = 4 };

int main(int argc, char **argv) {
    static int sent[WORDS], received[WORDS];
    int rank, ranks, done = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;

    char draft[32], name[32];
    snprintf(draft, sizeof draft, "rank%d.draft", rank);
    snprintf(name, sizeof name, "rank%d.pid", rank);
    FILE *file = fopen(draft, "w");
    if (!file) MPI_Abort(MPI_COMM_WORLD, 3);
    fprintf(file, "%d", getpid());
    fclose(file);
    rename(draft, name);

    for (int round = 1; !done; round++) {
        for (int i = 0; i < WORDS; i++) sent[i] = round * ranks + rank + i;
        MPI_Sendrecv(sent, WORDS, MPI_INT, next, 0, received, WORDS, MPI_INT, previous, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < WORDS; i++)
            if (received[i] != round * ranks + previous + i) MPI_Abort(MPI_COMM_WORLD, 4);
        done = round >= LEAST_ROUNDS && (argc < 2 || access(argv[1], F_OK) == 0);
        MPI_Allreduce(MPI_IN_PLACE, &done, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
        /* Nothing waits for this: it only leaves the cores to the tests that run meanwhile. */
        usleep(5000);
    }
    if (rank == 0) printf("%d ranks agree\n", ranks);
    MPI_Finalize();
    return 0;
}

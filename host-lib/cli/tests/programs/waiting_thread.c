/* Rank 0 waits in MPI_Recv, first as its only thread and then beside another. Rank 1 watches the
 * waiting thread's state: it may sleep only the first time, since it holds the MPI's lock. */
#define _GNU_SOURCE
#include <mpi.h>
#include <pthread.h>

#include "check.h"

enum { LOOKS = 300 };

static int is_asleep(int thread) {
    char path[64], state = 0;
    snprintf(path, sizeof path, "/proc/%d/stat", thread);
    FILE *file = fopen(path, "r");
    CHECK(file != NULL && fscanf(file, "%*d (%*[^)]) %c", &state) == 1);
    fclose(file);
    return state == 'S';
}

static void *wait_for_rank_1(void *unused) {
    int thread = gettid();
    MPI_Send(&thread, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
    MPI_Recv(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return unused;
}

int main(int argc, char **argv) {
    int rank, level, thread, sleeps = 0;
    pthread_t second;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    CHECK(level == MPI_THREAD_MULTIPLE);
    if (rank == 0) {
        wait_for_rank_1(NULL);
        CHECK(pthread_create(&second, NULL, wait_for_rank_1, NULL) == 0);
        pthread_join(second, NULL);
    } else {
        MPI_Recv(&thread, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        AWAIT(is_asleep(thread));
        MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD);
        MPI_Recv(&thread, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < LOOKS; i++, usleep(1000)) sleeps += is_asleep(thread);
        MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD);
        /* The kernel may block it now and then, as on a page fault. */
        CHECK(sleeps < LOOKS / 10);
    }
    MPI_Finalize();
    return 0;
}

/* usage: warm STRETCHES TURNS
 *
 * Two ranks take turns to send each other a few messages. Waiting makes system calls, as many as
 * the scheduler decides, so here no rank waits inside MPI: each says through a named pipe that it
 * has sent. In a trace, the file name "mark" stands before and after each stretch of turns. */
#include <fcntl.h>
#include <mpi.h>
#include <sys/stat.h>
#include <unistd.h>

#include "check.h"

enum { LONGEST = 512, WARM_UP = 20 };
static const int LENGTHS[] = {0, 8, 100, LONGEST};
static int rank, pipes[2];

static void send_turn(int turn) {
    char message[LONGEST];
    for (size_t i = 0; i < COUNT(LENGTHS); i++) {
        fill(message, LENGTHS[i], turn);
        MPI_Send(message, LENGTHS[i], MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD);
    }
    CHECK(write(pipes[1 - rank], "", 1) == 1);
}

static void receive_turn(int turn) {
    char message[LONGEST];
    CHECK(read(pipes[rank], message, 1) == 1);
    for (size_t i = 0; i < COUNT(LENGTHS); i++) {
        MPI_Recv(message, LONGEST, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(is_filled(message, LENGTHS[i], turn));
    }
}

static void take_turns(int turns) {
    for (int turn = 0; turn < turns; turn++) (turn % 2 == rank ? send_turn : receive_turn)(turn);
}

int main(int argc, char **argv) {
    const char *names[] = {"turn0", "turn1"};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    CHECK(argc == 3 && mkfifo(names[rank], 0600) == 0);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < 2; i++) CHECK((pipes[i] = open(names[i], O_RDWR)) >= 0);
    take_turns(WARM_UP);
    access("mark", F_OK);
    for (int stretch = 0; stretch < atoi(argv[1]); stretch++) {
        take_turns(atoi(argv[2]));
        access("mark", F_OK);
    }
    MPI_Finalize();
    return 0;
}

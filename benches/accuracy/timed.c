/* Linked into a program, this pins its ranks to the cores in turn, and prints the time from its
 * first message to its last, which is what `pioneer predict` predicts. */
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <stdio.h>

static int rank;
static double began;

static void pin(void) {
    cpu_set_t allowed, own;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
    int core = -1;
    for (int left = rank % CPU_COUNT(&allowed); left >= 0; left -= !!CPU_ISSET(core, &allowed))
        core++;
    CPU_ZERO(&own);
    CPU_SET(core, &own);
    sched_setaffinity(0, sizeof own, &own);
}

int MPI_Init(int *argc, char ***argv) {
    int status = PMPI_Init(argc, argv);
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    pin();
    PMPI_Barrier(MPI_COMM_WORLD);
    began = PMPI_Wtime();
    return status;
}

int MPI_Finalize(void) {
    PMPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) printf("timed %.6f\n", PMPI_Wtime() - began);
    return PMPI_Finalize();
}

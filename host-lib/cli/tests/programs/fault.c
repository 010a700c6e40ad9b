/* Linked into an MPI program, runs the shell command in FAULT_COMMAND while messages are in flight:
 * just after rank 0 has started its 40th MPI_Isend. It uses MPI's profiling interface, so the
 * program's own source is unchanged. */
#include <mpi.h>

#include "check.h"

enum { SENDS_BEFORE_FAULT = 40 };

int MPI_Isend(const void *buffer, int count, MPI_Datatype type, int to, int tag,
              MPI_Comm communicator, MPI_Request *request) {
    static int sends;
    int rank, status = PMPI_Isend(buffer, count, type, to, tag, communicator, request);
    const char *command = getenv("FAULT_COMMAND");
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (command && rank == 0 && ++sends == SENDS_BEFORE_FAULT) CHECK(system(command) == 0);
    return status;
}

/* MM5's Fortran does not start MPI itself: a layer in C does, and the two hand communicators to
 * each other. This is that layer, at its smallest. */
#include <mpi.h>
#include <stddef.h>

/* Starts MPI, unless a coupled program already has, and returns the world's Fortran handle. */
MPI_Fint weather_start(void) {
    int started;
    MPI_Initialized(&started);
    if (!started) MPI_Init(NULL, NULL);
    return MPI_Comm_c2f(MPI_COMM_WORLD);
}

/* Waits for every rank of a Fortran communicator, and ends MPI. */
void weather_finish(MPI_Fint communicator) {
    MPI_Barrier(MPI_Comm_f2c(communicator));
    MPI_Finalize();
}

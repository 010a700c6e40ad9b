//! The libfabric provider through which MPICH and Open MPI run on Pioneer.

!> Every rank sends every other a checked message of each size from nothing to 4 MiB, through the
!> Fortran 2008 binding. Rank 0 prints how many bytes that came to.
program exchange
  use mpi_f08
  implicit none
  integer, parameter :: sizes(*) = [0, 1, 129, 4096, 1048576]
  integer, allocatable :: outgoing(:, :), incoming(:, :)
  integer :: rank, ranks, round, peer, i

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  do round = 1, size(sizes)
    allocate (outgoing(sizes(round), 0:ranks - 1), incoming(sizes(round), 0:ranks - 1))
    do concurrent (peer=0:ranks - 1, i=1:sizes(round))
      outgoing(i, peer) = word(rank, peer, i)
    end do
    call MPI_Alltoall(outgoing, sizes(round), MPI_INTEGER, incoming, sizes(round), MPI_INTEGER, &
                      MPI_COMM_WORLD)
    do peer = 0, ranks - 1
      do i = 1, sizes(round)
        if (incoming(i, peer) /= word(peer, rank, i)) error stop 'a message is wrong'
      end do
    end do
    deallocate (outgoing, incoming)
  end do
  if (rank == 0) print '(a, i0)', 'exchanged ', 4*sum(sizes)*ranks*(ranks - 1)
  call MPI_Finalize()

contains

  pure integer function word(from, to, i)
    integer, intent(in) :: from, to, i

    word = ((i + round)*ranks + from)*ranks + to
  end function

end program

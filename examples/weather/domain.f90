!> Shares a grid among the ranks as a 2-D array of patches, and moves fields between them.
!>
!> A rank's fields are one array, (west to east, south to north, field), indexed by the whole
!> grid's coordinates, with a halo around its patch.
module domain
  use, intrinsic :: iso_fortran_env, only: dp => real64
  use mpi
  implicit none
  private
  public :: box, patches, halo, with_halo, decompose, scatter, exchange_halos, collect

  integer, parameter :: halo = 2
  integer, parameter :: halo_tag = 1, output_tag = 2

  !> A rectangle of cells, its edges included.
  type :: box
    sequence
    integer :: west, east, south, north
  end type

  type :: neighbour
    integer :: rank
    type(box) :: sent, received
    real(dp), allocatable :: outgoing(:, :, :), incoming(:, :, :)
  end type

  type :: patches
    integer :: communicator, rank, ranks
    integer :: nx, ny, columns, rows
    type(box) :: mine
    type(box), allocatable :: of_rank(:)
    type(neighbour), allocatable :: neighbours(:)
  end type

contains

  !> `fits` is false if the grid is too small for so many ranks.
  subroutine decompose(grid, communicator, nx, ny, fields, fits)
    type(patches), intent(out) :: grid
    integer, intent(in) :: communicator, nx, ny, fields
    logical, intent(out) :: fits
    integer :: rows, column, row, error

    grid%communicator = communicator
    grid%nx = nx
    grid%ny = ny
    call MPI_Comm_rank(communicator, grid%rank, error)
    call MPI_Comm_size(communicator, grid%ranks, error)
    do rows = 1, floor(sqrt(real(grid%ranks)))
      if (mod(grid%ranks, rows) == 0) grid%rows = rows
    end do
    grid%columns = grid%ranks/grid%rows
    fits = nx >= halo*grid%columns .and. ny >= halo*grid%rows
    if (.not. fits) return

    column = mod(grid%rank, grid%columns)
    row = grid%rank/grid%columns
    grid%mine = box(1 + nx*column/grid%columns, nx*(column + 1)/grid%columns, &
                    1 + ny*row/grid%rows, ny*(row + 1)/grid%rows)
    allocate (grid%of_rank(0:grid%ranks - 1))
    call MPI_Allgather(grid%mine, 4, MPI_INTEGER, grid%of_rank, 4, MPI_INTEGER, communicator, error)
    call find_neighbours(grid, fields)
  end subroutine

  !> A neighbour is a rank whose patch reaches into our halo: up to eight, with the corners.
  subroutine find_neighbours(grid, fields)
    type(patches), intent(inout) :: grid
    integer, intent(in) :: fields
    type(neighbour) :: found(8)
    type(box) :: sent, received
    integer :: rank, n

    n = 0
    do rank = 0, grid%ranks - 1
      received = overlap(with_halo(grid%mine), grid%of_rank(rank))
      if (rank == grid%rank .or. cells(received) == 0) cycle
      sent = overlap(grid%mine, with_halo(grid%of_rank(rank)))
      n = n + 1
      found(n)%rank = rank
      found(n)%sent = sent
      found(n)%received = received
      allocate (found(n)%outgoing(sent%west:sent%east, sent%south:sent%north, fields))
      allocate (found(n)%incoming(received%west:received%east, received%south:received%north, fields))
    end do
    grid%neighbours = found(:n)
  end subroutine

  !> Gives each rank its patch of rank 0's `whole`, halo and all.
  subroutine scatter(grid, whole, fields, state)
    type(patches), intent(in) :: grid
    real(dp), allocatable, intent(in) :: whole(:, :, :)
    integer, intent(in) :: fields
    real(dp), allocatable, intent(out) :: state(:, :, :)
    real(dp), allocatable :: parcels(:, :), parcel(:)
    type(box) :: b
    integer :: rank, largest, error

    largest = fields*maxval(cells(with_halo(grid%of_rank)))
    allocate (parcel(largest), parcels(largest, 0:merge(grid%ranks - 1, 0, grid%rank == 0)), source=0.0_dp)
    if (grid%rank == 0) then
      do rank = 0, grid%ranks - 1
        b = with_halo(grid%of_rank(rank))
        parcels(:fields*cells(b), rank) = pack(whole(b%west:b%east, b%south:b%north, :), .true.)
      end do
    end if
    call MPI_Scatter(parcels, largest, MPI_DOUBLE_PRECISION, parcel, largest, MPI_DOUBLE_PRECISION, &
                     0, grid%communicator, error)
    b = with_halo(grid%mine)
    allocate (state(b%west:b%east, b%south:b%north, fields))
    state = reshape(parcel, shape(state))
  end subroutine

  !> Fills the halo from the neighbours, unpacking their messages in the order they come.
  subroutine exchange_halos(grid, state)
    type(patches), intent(inout), asynchronous :: grid
    real(dp), allocatable, intent(inout) :: state(:, :, :)
    integer :: receives(size(grid%neighbours)), sends(size(grid%neighbours))
    integer :: n, arrived, error

    do n = 1, size(grid%neighbours)
      associate (other => grid%neighbours(n), b => grid%neighbours(n)%sent)
        call MPI_Irecv(other%incoming, size(other%incoming), MPI_DOUBLE_PRECISION, other%rank, &
                       halo_tag, grid%communicator, receives(n), error)
        other%outgoing(:, :, :) = state(b%west:b%east, b%south:b%north, :)
        call MPI_Isend(other%outgoing, size(other%outgoing), MPI_DOUBLE_PRECISION, other%rank, &
                       halo_tag, grid%communicator, sends(n), error)
      end associate
    end do
    do n = 1, size(receives)
      call MPI_Waitany(size(receives), receives, arrived, MPI_STATUS_IGNORE, error)
      associate (b => grid%neighbours(arrived)%received)
        state(b%west:b%east, b%south:b%north, :) = grid%neighbours(arrived)%incoming
      end associate
    end do
    do n = 1, size(sends)
      call MPI_Wait(sends(n), MPI_STATUS_IGNORE, error)
    end do
  end subroutine

  !> Writes every rank's patch into rank 0's `whole`, in the order they come.
  subroutine collect(grid, state, whole)
    type(patches), intent(in) :: grid
    real(dp), allocatable, intent(in) :: state(:, :, :)
    real(dp), allocatable, intent(inout) :: whole(:, :, :)
    real(dp), allocatable :: parcel(:)
    type(box) :: b
    integer :: n, status(MPI_STATUS_SIZE), error

    b = grid%mine
    allocate (parcel(size(state, 3)*maxval(cells(grid%of_rank))))
    parcel(:size(state, 3)*cells(b)) = pack(state(b%west:b%east, b%south:b%north, :), .true.)
    if (grid%rank /= 0) then
      call MPI_Send(parcel, size(state, 3)*cells(b), MPI_DOUBLE_PRECISION, 0, output_tag, &
                    grid%communicator, error)
      return
    end if
    do n = 0, grid%ranks - 1
      if (n > 0) then
        call MPI_Recv(parcel, size(parcel), MPI_DOUBLE_PRECISION, MPI_ANY_SOURCE, output_tag, &
                      grid%communicator, status, error)
        b = grid%of_rank(status(MPI_SOURCE))
      end if
      associate (patch => whole(b%west:b%east, b%south:b%north, :))
        patch = reshape(parcel, shape(patch))
      end associate
    end do
  end subroutine

  elemental type(box) function with_halo(b)
    type(box), intent(in) :: b

    with_halo = box(b%west - halo, b%east + halo, b%south - halo, b%north + halo)
  end function

  type(box) function overlap(a, b)
    type(box), intent(in) :: a, b

    overlap = box(max(a%west, b%west), min(a%east, b%east), max(a%south, b%south), min(a%north, b%north))
  end function

  elemental integer function cells(b)
    type(box), intent(in) :: b

    cells = max(0, b%east - b%west + 1)*max(0, b%north - b%south + 1)
  end function

end module

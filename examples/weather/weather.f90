!> Forecasts a jet stream breaking into storms, and communicates as the MM5 model does.
program weather
  use, intrinsic :: iso_c_binding, only: c_int
  use, intrinsic :: iso_fortran_env, only: dp => real64, error_unit
  use mpi
  use domain
  use model
  use picture, only: draw_chart
  use png, only: crc32
  implicit none

  interface
    integer(c_int) function weather_start() bind(c)
      import :: c_int
    end function
    subroutine weather_finish(communicator) bind(c)
      import :: c_int
      integer(c_int), value :: communicator
    end subroutine
  end interface

  character(*), parameter :: usage = 'usage: weather [--size 360x160] [--steps 1600] [--picture FILE.png]'
  integer, parameter :: steps_between_checks = 10
  !> Cells west to east, cells south to north, and steps.
  integer :: settings(3) = [360, 160, 1600]
  character(4096) :: chart = '', problem = ''
  type(patches) :: grid
  type(forecast) :: run
  real(dp), allocatable :: whole(:, :, :)
  real(dp) :: first_mass, mass_drift, began, elapsed, strongest_wind
  integer :: world, rank, n, error
  logical :: fits

  world = weather_start()
  call MPI_Comm_rank(world, rank, error)
  if (rank == 0) call read_arguments()
  call stop_on_problem()
  call MPI_Bcast(settings, size(settings), MPI_INTEGER, 0, world, error)

  call decompose(grid, world, settings(1), settings(2), fields, fits)
  if (.not. fits) problem = 'the grid is too small for so many ranks: raise --size'
  call stop_on_problem()
  if (rank == 0) call analysis(grid%nx, grid%ny, whole)
  call scatter(grid, whole, fields, run%state)
  call start(run, grid)

  first_mass = total_mass()
  call check_winds()
  began = MPI_Wtime()
  do n = 1, settings(3)
    call step(run, grid)
    if (mod(n, steps_between_checks) == 0 .or. n == settings(3)) call check_winds()
  end do
  elapsed = MPI_Wtime() - began
  mass_drift = total_mass() - first_mass

  call collect(grid, run%state, whole)
  if (rank == 0) call report()
  if (rank == 0 .and. chart /= '') call draw()
  call stop_on_problem()
  call weather_finish(world)

contains

  subroutine read_arguments()
    character(len(chart)) :: option, value
    integer :: i, x

    do i = 1, command_argument_count(), 2
      call get_command_argument(i, option)
      call get_command_argument(i + 1, value)
      select case (option)
      case ('--size')
        x = index(value, 'x')
        settings(1:2) = [number(value(:x - 1)), number(value(x + 1:))]
        if (any(settings(1:2) < 8 .or. settings(1:2) > 16384)) &
          problem = '--size takes two numbers from 8 to 16384, as in 360x160'
      case ('--steps')
        settings(3) = number(value)
        if (settings(3) < 0) problem = '--steps takes a whole number'
      case ('--picture')
        chart = value
        if (chart == '') problem = '--picture takes the name of a file'
      case default
        problem = usage
      end select
    end do
  end subroutine

  !> The whole number that `text` spells, or -1.
  integer function number(text)
    character(*), intent(in) :: text

    number = -1
    if (len_trim(text) < 1 .or. len_trim(text) > 9 .or. verify(trim(text), '0123456789') /= 0) return
    read (text, *) number
  end function

  !> Ends every rank if rank 0 has a problem.
  subroutine stop_on_problem()
    logical :: failed

    failed = problem /= ''
    call MPI_Bcast(failed, 1, MPI_LOGICAL, 0, world, error)
    if (.not. failed) return
    if (rank == 0) write (error_unit, '(2a)') 'weather: ', trim(problem)
    call weather_finish(world)
    stop 2, quiet=.true.
  end subroutine

  !> The sum of every cell's depth, on rank 0.
  real(dp) function total_mass()
    real(dp) :: mine, of_rank(grid%ranks)

    associate (b => grid%mine)
      mine = sum(sum(run%state(b%west:b%east, b%south:b%north, depth), dim=1))
    end associate
    of_rank = 0
    call MPI_Gather(mine, 1, MPI_DOUBLE_PRECISION, of_rank, 1, MPI_DOUBLE_PRECISION, 0, world, error)
    total_mass = sum(of_rank)
  end function

  !> A wind that crosses a whole cell in one step means that the forecast has blown up.
  subroutine check_winds()
    real(dp) :: mine

    mine = maxval(abs(run%state(:, :, east_wind:north_wind)))
    call MPI_Allreduce(mine, strongest_wind, 1, MPI_DOUBLE_PRECISION, MPI_MAX, world, error)
    if (strongest_wind*run%dt < run%dx) return
    problem = 'the forecast became unstable'
    call stop_on_problem()
  end subroutine

  subroutine report()
    print '(a, 5(i0, a))', 'grid ', grid%nx, 'x', grid%ny, ' in ', grid%columns, 'x', grid%rows, &
      ' patches, ', settings(3), ' steps'
    print '(a, i0, a, i0, a)', 'forecast ', nint(settings(3)*run%dt/3600), ' hours, winds to ', &
      nint(strongest_wind), ' m/s'
    print '(a, z8.8)', 'checksum ', crc32(transfer(whole, ['x']))
    print '(a, es8.2)', 'mass drift ', abs(mass_drift)/first_mass
    print '(a, i0, a, i6.6, a)', 'elapsed ', int(elapsed), '.', int(1e6_dp*mod(elapsed, 1.0_dp)), ' s'
  end subroutine

  !> Potential vorticity, which the air carries with it, under a contour for every 15 m of depth.
  subroutine draw()
    real(dp), allocatable :: q(:, :)
    integer :: rim

    allocate (q(1 - halo:grid%nx + halo, 1 - halo:grid%ny + halo))
    call potential_vorticity(whole, run%dx, q)
    ! As on any regional chart, the rim that only blends into the outside is left off.
    rim = min(grid%nx, grid%ny)/10
    associate (east => grid%nx - rim, north => grid%ny - rim)
      call draw_chart(trim(chart), tanh(0.75_dp*(q(1 + rim:east, 1 + rim:north)*mean_depth/coriolis - 1)), &
                      whole(1 + rim:east, 1 + rim:north, depth)/15, problem)
    end associate
    if (problem == '') print '(2a)', 'picture ', trim(chart)
  end subroutine

end program

!> A limited-area model of one layer of rotating air: the shallow-water equations, in
!> vector-invariant form, on an Arakawa C grid, stepped by third-order Runge-Kutta.
!>
!> Cell (i, j) has its depth at the centre, u on its west face, v on its south face, and its
!> potential vorticity at the south-west corner. Every sum is taken in an order that does not
!> depend on the patches, so any number of ranks gives the same bits.
module model
  use, intrinsic :: iso_fortran_env, only: dp => real64
  use domain, only: box, patches, halo, with_halo, exchange_halos
  implicit none
  private
  public :: fields, depth, east_wind, north_wind, coriolis, mean_depth
  public :: forecast, analysis, start, step, potential_vorticity

  integer, parameter :: depth = 1, east_wind = 2, north_wind = 3, fields = 3

  real(dp), parameter :: pi = acos(-1.0_dp), gravity = 9.81_dp, coriolis = 1e-4_dp
  !> In metres and seconds, as is everything here.
  real(dp), parameter :: area_length = 8e6_dp, mean_depth = 1000, jet_speed = 42, jet_width = 1.9e5_dp
  !> Within this distance of an edge, the winds relax to the analysis.
  real(dp), parameter :: sponge_width = 4e5_dp, sponge_rate = 2e-4_dp

  type :: forecast
    real(dp) :: dx, dt
    real(dp), allocatable :: state(:, :, :)
    real(dp), allocatable, private :: outside(:, :, :), before(:, :, :), sponge(:, :)
    real(dp), allocatable, private :: flux_x(:, :), flux_y(:, :), q(:, :), head(:, :)
  end type

contains

  !> The starting state of the whole area and a halo around it: a jet stream in geostrophic
  !> balance, with a meander that will grow and break into storms.
  subroutine analysis(nx, ny, whole)
    integer, intent(in) :: nx, ny
    real(dp), allocatable, intent(out) :: whole(:, :, :)
    real(dp) :: dx, x, y
    integer :: i, j

    dx = area_length/max(nx, ny)
    allocate (whole(1 - halo:nx + halo, 1 - halo:ny + halo, fields), source=0.0_dp)
    do j = 1 - halo, ny + halo
      do i = 1 - halo, nx + halo
        x = (i - 1)*dx
        y = (j - 1)*dx
        whole(i, j, depth) = mean_depth + coriolis/gravity*stream(x + dx/2, y + dx/2)
        whole(i, j, east_wind) = (stream(x, y) - stream(x, y + dx))/dx
        if (j > 1 .and. j <= ny) whole(i, j, north_wind) = (stream(x + dx, y) - stream(x, y))/dx
      end do
    end do

  contains

    real(dp) function stream(x, y)
      real(dp), intent(in) :: x, y
      real(dp) :: meander

      meander = 0
      if (x > 0 .and. x < 0.8_dp*nx*dx) meander = 9e4_dp*sin(pi*x/(0.8_dp*nx*dx))**0.5_dp &
        *(sin(2*pi*x/1.5e6_dp) + 0.5_dp*sin(2*pi*x/2.3e6_dp))
      stream = -jet_speed*jet_width*tanh((y - ny*dx/2 - meander)/jet_width)
    end function

  end subroutine

  !> Readies a forecast whose `state` holds this rank's patch of the analysis.
  subroutine start(run, grid)
    type(forecast), intent(inout) :: run
    type(patches), intent(in) :: grid
    type(box) :: b
    real(dp) :: to_edge
    integer :: i, j

    run%dx = area_length/max(grid%nx, grid%ny)
    ! The fastest gravity wave sets the time step.
    run%dt = run%dx/(2*sqrt(gravity*mean_depth) + jet_speed)
    run%outside = run%state
    run%before = run%state
    b = with_halo(grid%mine)
    allocate (run%sponge(b%west:b%east, b%south:b%north))
    allocate (run%flux_x, run%flux_y, run%q, run%head, mold=run%sponge)
    do j = b%south, b%north
      do i = b%west, b%east
        to_edge = run%dx*min(i - 1, grid%nx - i, j - 1, grid%ny - j)
        run%sponge(i, j) = min(sponge_rate, 0.5_dp/run%dt)*max(0.0_dp, 1 - to_edge/sponge_width)**2
      end do
    end do
  end subroutine

  subroutine step(run, grid)
    type(forecast), intent(inout) :: run
    type(patches), intent(inout) :: grid
    integer :: stage

    run%before(:, :, :) = run%state
    do stage = 3, 1, -1
      call diagnose(run, grid)
      call advance(run, grid%mine, run%dt/stage)
      call exchange_halos(grid, run%state)
    end do
  end subroutine

  !> Finds the mass fluxes, the potential vorticity and the Bernoulli head.
  subroutine diagnose(run, grid)
    type(forecast), intent(inout) :: run
    type(patches), intent(in) :: grid
    integer :: i, j

    associate (b => grid%mine, s => run%state, h => depth, u => east_wind, v => north_wind)
      do j = b%south - 1, b%north + 2
        do i = b%west - 1, b%east + 2
          run%flux_x(i, j) = s(i, j, u)*(s(i - 1, j, h) + s(i, j, h))/2
          run%flux_y(i, j) = s(i, j, v)*(s(i, j - 1, h) + s(i, j, h))/2
        end do
      end do
      call potential_vorticity(run%state, run%dx, run%q)
      do j = b%south - 1, b%north
        do i = b%west - 1, b%east
          run%head(i, j) = gravity*s(i, j, h) &
            + ((s(i, j, u)**2 + s(i + 1, j, u)**2) + (s(i, j, v)**2 + s(i, j + 1, v)**2))/4
        end do
      end do
      ! The air outside says what crosses the edges: as much leaves as enters, so mass is conserved.
      if (b%west == 1) run%flux_x(1, :) = s(1, :, u)*s(0, :, h)
      if (b%east == grid%nx) run%flux_x(b%east + 1, :) = s(b%east + 1, :, u)*s(b%east + 1, :, h)
    end associate
  end subroutine

  !> Fills `q`, which has the shape of one field, but for its first row and column.
  subroutine potential_vorticity(state, dx, q)
    real(dp), intent(in), contiguous :: state(:, :, :)
    real(dp), intent(in) :: dx
    real(dp), intent(inout), contiguous :: q(:, :)
    real(dp) :: spin, column
    integer :: i, j

    do j = 2, size(q, 2)
      do i = 2, size(q, 1)
        spin = (state(i, j, north_wind) - state(i - 1, j, north_wind)) &
          - (state(i, j, east_wind) - state(i, j - 1, east_wind))
        column = (state(i - 1, j - 1, depth) + state(i, j - 1, depth)) &
          + (state(i - 1, j, depth) + state(i, j, depth))
        q(i, j) = 4*(coriolis*dx + spin)/(dx*column)
      end do
    end do
  end subroutine

  !> Moves the patch on from the start of the step by `dt`, at the rates of the last diagnosis.
  subroutine advance(run, b, dt)
    type(forecast), intent(inout) :: run
    type(box), intent(in) :: b
    real(dp), intent(in) :: dt
    real(dp) :: per_metre, flux, rate
    integer :: i, j

    per_metre = 1/run%dx
    associate (s => run%state, fx => run%flux_x, fy => run%flux_y, q => run%q, head => run%head, &
               h => depth, u => east_wind, v => north_wind)
      do j = b%south, b%north
        do i = b%west, b%east
          rate = -((fx(i + 1, j) - fx(i, j)) + (fy(i, j + 1) - fy(i, j)))*per_metre
          s(i, j, h) = run%before(i, j, h) + dt*rate
        end do
        ! The winds on the area's own edges stay as they are.
        do i = max(b%west, 2), b%east
          flux = ((fy(i - 1, j) + fy(i, j)) + (fy(i - 1, j + 1) + fy(i, j + 1)))/4
          rate = carried(flux, q(i, j - 1), q(i, j), q(i, j + 1), q(i, j + 2)) &
            - (head(i, j) - head(i - 1, j))*per_metre - run%sponge(i, j)*(s(i, j, u) - run%outside(i, j, u))
          s(i, j, u) = run%before(i, j, u) + dt*rate
        end do
        if (j == 1) cycle
        do i = b%west, b%east
          flux = ((fx(i, j - 1) + fx(i + 1, j - 1)) + (fx(i, j) + fx(i + 1, j)))/4
          rate = -carried(flux, q(i - 1, j), q(i, j), q(i + 1, j), q(i + 2, j)) &
            - (head(i, j) - head(i, j - 1))*per_metre - run%sponge(i, j)*(s(i, j, v) - run%outside(i, j, v))
          s(i, j, v) = run%before(i, j, v) + dt*rate
        end do
      end do
    end associate
  end subroutine

  !> What `flux` carries between `b` and `c`: third order and upwind, which damps only the
  !> shortest waves.
  pure real(dp) function carried(flux, a, b, c, d)
    real(dp), value :: flux, a, b, c, d

    carried = (flux*(7*(b + c) - (a + d)) + abs(flux)*((d - a) - 3*(c - b)))*(1/12.0_dp)
  end function

end module

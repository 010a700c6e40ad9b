!> Draws a weather chart: one field in colour, under the contours of another.
module picture
  use, intrinsic :: iso_fortran_env, only: dp => real64
  use png, only: write_png
  implicit none
  private
  public :: draw_chart

  integer, parameter :: longest_side = 1200
  !> The palette holds each colour at several depths of ink, which smooths the contours.
  integer, parameter :: colours = 64, inks = 4
  real(dp), parameter :: ink(3) = [30, 35, 50], strongest_ink = 0.55_dp
  real(dp), parameter :: ramp(3, 0:6) = reshape([ &
    150, 35, 40, 232, 115, 65, 252, 208, 150, 246, 244, 236, &
    160, 208, 226, 58, 132, 190, 24, 42, 104], [3, 7])

contains

  !> `shade` runs from -1 (red) to 1 (blue). A contour is drawn at each whole number of `level`.
  !> Both fields run west to east, then south to north.
  subroutine draw_chart(path, shade, level, problem)
    character(*), intent(in) :: path
    real(dp), intent(in) :: shade(:, :), level(:, :)
    character(*), intent(out) :: problem
    integer, allocatable :: pixels(:, :)
    real(dp) :: cell, x, y, here, slope, distance
    integer :: i, j, colour

    cell = real(maxval(shape(shade)), dp)/longest_side
    allocate (pixels(ceiling(size(shade, 1)/cell - 0.5_dp), ceiling(size(shade, 2)/cell - 0.5_dp)))
    do j = 1, size(pixels, 2)
      do i = 1, size(pixels, 1)
        x = 0.5_dp + (i - 0.5_dp)*cell
        y = 0.5_dp + (size(pixels, 2) - j + 0.5_dp)*cell
        colour = max(0, min(colours - 1, floor((sample(shade, x, y) + 1)*colours/2)))
        here = sample(level, x, y)
        slope = hypot(sample(level, x + cell, y) - here, sample(level, x, y + cell) - here)
        distance = abs(here - anint(here))/max(slope, 1e-9_dp)
        pixels(i, j) = colour*inks + nint((inks - 1)*max(0.0_dp, 1 - distance))
      end do
    end do
    call write_png(path, pixels, palette(), problem)
  end subroutine

  !> Interpolates between the four nearest cells.
  real(dp) function sample(field, x, y)
    real(dp), intent(in) :: field(:, :), x, y
    real(dp) :: edges(2)
    integer :: i, j

    i = max(1, min(size(field, 1) - 1, floor(x)))
    j = max(1, min(size(field, 2) - 1, floor(y)))
    edges = mix(field(i, j:j + 1), field(i + 1, j:j + 1), x - i)
    sample = mix(edges(1), edges(2), y - j)
  end function

  function palette()
    integer :: palette(3, 0:colours*inks - 1), colour, depth, below
    real(dp) :: along, pure_colour(3)

    do colour = 0, colours - 1
      along = (colour + 0.5_dp)/colours*ubound(ramp, 2)
      below = floor(along)
      pure_colour = mix(ramp(:, below), ramp(:, below + 1), along - below)
      do depth = 0, inks - 1
        palette(:, colour*inks + depth) = nint(mix(pure_colour, ink, strongest_ink*depth/(inks - 1)))
      end do
    end do
  end function

  elemental real(dp) function mix(from, to, share)
    real(dp), intent(in) :: from, to, share

    mix = from + share*(to - from)
  end function

end module

!> Writes a paletted PNG file, with no library.
module png
  use, intrinsic :: iso_fortran_env, only: int64
  implicit none
  private
  public :: write_png, crc32

  !> A deflate stream in the making.
  type :: bit_stream
    character, allocatable :: bytes(:)
    integer :: length = 0
    integer :: pending = 0, pending_bits = 0
  end type

contains

  !> `pixels` runs left to right, then top to bottom, and indexes `palette` (red, green, blue).
  subroutine write_png(path, pixels, palette, problem)
    character(*), intent(in) :: path
    integer, intent(in) :: pixels(:, :), palette(:, 0:)
    character(*), intent(out) :: problem
    integer, allocatable :: rows(:, :)
    integer :: unit, status

    ! Each row starts with its filter: 0, for none.
    allocate (rows(0:size(pixels, 1), size(pixels, 2)), source=0)
    rows(1:, :) = pixels

    problem = ''
    open (newunit=unit, file=path, access='stream', status='replace', iostat=status, iomsg=problem)
    if (status /= 0) return
    write (unit, iostat=status, iomsg=problem) char([137, 80, 78, 71, 13, 10, 26, 10]), &
      chunk('IHDR', [big_endian(size(pixels, 1, int64)), big_endian(size(pixels, 2, int64)), &
                     char([8, 3, 0, 0, 0])]), &
      chunk('PLTE', char(pack(palette, .true.))), &
      chunk('IDAT', zlib(pack(rows, .true.), size(rows, 1))), &
      chunk('IEND', char([integer ::]))
    close (unit)
  end subroutine

  function chunk(name, body) result(bytes)
    character(4), intent(in) :: name
    character, intent(in) :: body(:)
    character, allocatable :: bytes(:)

    bytes = [transfer(name, 'x', 4), body]
    bytes = [big_endian(size(body, kind=int64)), bytes, big_endian(crc32(bytes))]
  end function

  function big_endian(word) result(bytes)
    integer(int64), intent(in) :: word
    character :: bytes(4)

    bytes = char(ibits(word, [24, 16, 8, 0], 8))
  end function

  !> The CRC-32 of PNG, gzip and Fibre Channel.
  function crc32(bytes) result(crc)
    character, intent(in) :: bytes(:)
    integer(int64), parameter :: ones = int(z'FFFFFFFF', int64), polynomial = int(z'EDB88320', int64)
    integer(int64) :: crc
    integer :: i, bit

    crc = ones
    do i = 1, size(bytes)
      crc = ieor(crc, ichar(bytes(i), int64))
      do bit = 1, 8
        crc = ieor(shiftr(crc, 1), polynomial*iand(crc, 1_int64))
      end do
    end do
    crc = ieor(crc, ones)
  end function

  !> One block of deflate's fixed code. A map repeats the pixel to the left or the row above, so
  !> those are the only matches worth looking for.
  function zlib(values, row) result(bytes)
    integer, intent(in) :: values(:), row
    character, allocatable :: bytes(:)
    type(bit_stream) :: stream
    integer(int64) :: low, high
    integer :: i, left, above

    allocate (stream%bytes(2*size(values) + 8))
    call put_bits(stream, 3, 3)
    i = 1
    do while (i <= size(values))
      left = match_length(values, i, 1)
      above = match_length(values, i, row)
      if (max(left, above) < 3) then
        call put_symbol(stream, values(i))
        i = i + 1
      else
        call put_match(stream, max(left, above), merge(1, row, left >= above))
        i = i + max(left, above)
      end if
    end do
    call put_symbol(stream, 256)
    call put_bits(stream, 0, 7)

    low = 1
    high = 0
    do i = 1, size(values)
      low = mod(low + values(i), 65521_int64)
      high = mod(high + low, 65521_int64)
    end do
    bytes = [char([120, 1]), stream%bytes(:stream%length), big_endian(65536*high + low)]
  end function

  integer function match_length(values, at, distance) result(length)
    integer, intent(in) :: values(:), at, distance

    length = 0
    if (distance >= at .or. distance > 32768) return
    do while (length < 257 .and. at + length <= size(values))
      if (values(at + length) /= values(at + length - distance)) exit
      length = length + 1
    end do
  end function

  !> Both numbers go out as in floating point: a code for the leading bits, then the rest.
  subroutine put_match(stream, length, distance)
    type(bit_stream), intent(inout) :: stream
    integer, intent(in) :: length, distance
    integer :: extra

    extra = max(0, bit_size(length) - leadz(length - 3) - 3)
    call put_symbol(stream, 257 + 4*extra + shiftr(length - 3, extra))
    call put_bits(stream, length - 3, extra)
    extra = max(0, bit_size(distance) - leadz(distance - 1) - 2)
    call put_code(stream, 2*extra + shiftr(distance - 1, extra), 5)
    call put_bits(stream, distance - 1, extra)
  end subroutine

  subroutine put_symbol(stream, symbol)
    type(bit_stream), intent(inout) :: stream
    integer, intent(in) :: symbol

    select case (symbol)
    case (:143); call put_code(stream, symbol + 48, 8)
    case (144:255); call put_code(stream, symbol + 256, 9)
    case (256:279); call put_code(stream, symbol - 256, 7)
    case default; call put_code(stream, symbol - 88, 8)
    end select
  end subroutine

  !> Huffman codes go highest bit first, unlike every other number in the stream.
  subroutine put_code(stream, code, bits)
    type(bit_stream), intent(inout) :: stream
    integer, intent(in) :: code, bits
    integer :: bit

    do bit = bits - 1, 0, -1
      call put_bits(stream, shiftr(code, bit), 1)
    end do
  end subroutine

  subroutine put_bits(stream, value, bits)
    type(bit_stream), intent(inout) :: stream
    integer, intent(in) :: value, bits

    stream%pending = ior(stream%pending, shiftl(ibits(value, 0, bits), stream%pending_bits))
    stream%pending_bits = stream%pending_bits + bits
    do while (stream%pending_bits >= 8)
      stream%length = stream%length + 1
      stream%bytes(stream%length) = char(iand(stream%pending, 255))
      stream%pending = shiftr(stream%pending, 8)
      stream%pending_bits = stream%pending_bits - 8
    end do
  end subroutine

end module

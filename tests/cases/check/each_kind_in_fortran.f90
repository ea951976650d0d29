! Each kind of bug in Fortran, beside a run that has none.
! RUN: clean
! RUN: unwritten FAILS: fortran\.f90:44: a kernel reads uninitialized.*'field.*mapped at each_kind_in_fortran\.f90:44
! RUN: stale FAILS: kernel reads a stale copy of 'field
! RUN: dropped FAILS: host reads its stale copy of 'field
! RUN: past FAILS: out of bounds, just past the end of 'field.*\(first:last\)
! RUN: module FAILS: stale copy of the global 'gravity'
! RUN: global FAILS: out of bounds, just past the end of the global 'tides'
! RUN: unmapped FAILS: never mapped
module planet
  real(8) :: gravity = 9.81d0, tides(8)
  !$omp declare target(gravity, tides)
end module

program each_kind
  use planet
  implicit none
  integer, parameter :: n = 500
  type column
    real(8), pointer :: cells(:)
  end type
  real(8), allocatable :: field(:)
  real(8) :: total
  type(column) :: sounding
  character(16) :: bug
  integer :: i

  call get_command_argument(1, bug)
  allocate(field(n), source=1d0)
  total = 0
  select case (bug)
  case ('clean')
    !$omp target data map(tofrom: field)
    field(2) = 2
    !$omp target update to(field)
    call add_up(field)
    !$omp target teams distribute parallel do
    do i = 1, n
      field(i) = 2 * field(i)
    end do
    !$omp end target data
    if (total /= n + 1 .or. sum(field) /= 2 * n + 2) stop 1
  case ('unwritten')
    !$omp target map(alloc: field) map(tofrom: total)
    total = field(7)
    !$omp end target
  case ('stale')
    !$omp target data map(to: field)
    field(2) = 2
    call add_up(field)
    !$omp end target data
  case ('dropped')
    !$omp target map(to: field)
    field(7) = 2
    !$omp end target
    print *, field
  case ('past')
    !$omp target map(to: field(1:n - 1)) map(tofrom: total)
    do i = 1, n
      total = total + field(i)
    end do
    !$omp end target
  case ('module')
    gravity = 1.62d0
    !$omp target map(from: total)
    total = gravity
    !$omp end target
  case ('global')
    !$omp target
    do i = 1, size(field) - n + 9
      tides(i) = i
    end do
    !$omp end target
  case ('unmapped')
    allocate(sounding%cells(n), source=1d0)
    !$omp target map(to: sounding) map(from: total)
    total = sounding%cells(3)
    !$omp end target
  end select
contains
  subroutine add_up(values)
    real(8) :: values(:), part
    integer :: j
    part = 0
    !$omp target teams distribute parallel do reduction(+: part) map(to: values) map(tofrom: part)
    do j = 1, n
      part = part + values(j)
    end do
    total = part
  end subroutine
end program

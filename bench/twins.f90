! The work of twins.c, on allocatables. Usage: twins name
program twins
  use omp_lib
  implicit none
  character(32) :: name

  call get_command_argument(1, name)
  select case (name)
  case ('triad')
    call triad(2**24, 30)
  case ('triad_in_cache')
    call triad(2**16, 10000)
  case ('present_4')
    call present_4(1000000)
  case default
    error stop 'no such workload'
  end select
contains
  subroutine triad(n, repeats)
    integer, intent(in) :: n, repeats
    real(8), allocatable :: a(:), b(:), c(:)
    real(8) :: started, ended
    integer :: round, i

    allocate(a(n), b(n), c(n), source=1d0)
    !$omp target data map(from: a) map(to: b, c)
    do round = 0, repeats
      if (round == 1) started = omp_get_wtime()
      !$omp target teams distribute parallel do
      do i = 1, n
        a(i) = b(i) + 3 * c(i)
      end do
      ended = omp_get_wtime()
    end do
    !$omp end target data
    if (any(a /= 4)) error stop 'wrong result'
    print '(a, f16.1)', trim(name), (ended - started) * 1d9 / repeats
  end subroutine

  subroutine present_4(repeats)
    integer, intent(in) :: repeats
    real(8), allocatable :: a(:), b(:), c(:), d(:)
    real(8) :: started, ended
    integer :: round

    allocate(a(64), b(64), c(64), d(64), source=0d0)
    !$omp target data map(a, b, c, d)
    started = omp_get_wtime()
    do round = 1, repeats
      !$omp target map(a, b, c, d)
      a(1) = a(1) + 1 + b(1) + c(1) + d(1)
      !$omp end target
    end do
    ended = omp_get_wtime()
    !$omp end target data
    if (a(1) /= repeats) error stop 'wrong result'
    print '(a, f16.1)', trim(name), (ended - started) * 1d9 / repeats
  end subroutine
end program

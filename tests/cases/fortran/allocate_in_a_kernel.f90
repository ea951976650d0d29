! Allocations in a kernel come from the device's heap, and go back to it.
! ENV: LIBOMPTARGET_HEAP_SIZE=1M LIBOMPTARGET_DEVICE_RTL_DEBUG=8
! SAYS: 0 failures.* 0 at the end
module work
  implicit none
contains
  integer function triangle(n)
    !$omp declare target
    integer, value :: n
    integer, allocatable :: terms(:)
    integer :: i, status
    allocate(terms(n), stat=status)
    do i = 1, n
      terms(i) = i
    end do
    triangle = sum(terms)
  end function
end module

program allocate_in_a_kernel
  use work
  implicit none
  integer :: sums(2000), i

  !$omp target teams distribute parallel do map(from: sums) thread_limit(8) num_teams(2)
  do i = 1, 2000
    sums(i) = triangle(i)
  end do
  if (any(sums /= [(i * (i + 1) / 2, i = 1, 2000)])) error stop 1
end program

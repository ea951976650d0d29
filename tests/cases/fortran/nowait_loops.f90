! A chain of short nowait loops, which run without libomp on the CPU device.
program nowait_loops
  implicit none
  integer, parameter :: n = 50
  integer :: grid(n, 3), total(1), i, j, step

  grid = 0
  !$omp target data map(grid)
  do step = 1, 20
    !$omp target teams distribute parallel do collapse(2) depend(inout: total) nowait
    do j = 1, 3
      do i = 1, n
        grid(i, j) = grid(i, j) + i * j
      end do
    end do
    !$omp target teams distribute depend(inout: total) nowait
    do i = 1, n
      grid(i, 1) = grid(i, 1) + 1
    end do
  end do
  !$omp taskwait
  !$omp end target data
  if (sum(grid) /= 20 * (6 * n * (n + 1) / 2 + n)) error stop 'wrong result'
end program

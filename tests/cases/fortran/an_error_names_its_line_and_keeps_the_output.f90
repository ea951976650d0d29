! RUN: region FAILS: output\.f90:18: .*extends beyond
! RUN: data FAILS: output\.f90:22: .*extends beyond
! SAYS: buffered output survives
program errors
  implicit none
  real :: sea(100)
  character(8) :: way

  call get_command_argument(1, way)
  call log_progress()
  sea = 0
  !$omp target enter data map(to: sea(1:10))
  !$omp target map(sea(1:10))
  sea(1) = 1
  !$omp end target

  if (way == 'region') then
    !$omp target map(sea)
    sea(1) = 2
    !$omp end target
  end if
  !$omp target enter data map(to: sea)
contains
  subroutine log_progress()
    open(10, file='/dev/stderr', action='write', access='stream', form='formatted')
    write(10, '(a)', advance='no') 'buffered output survives'
  end subroutine
end program

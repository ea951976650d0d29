! Allocatables that no clause names are mapped both ways in every step. flang passes neither names nor the line.
! SAYS: duplicate transfer: rain at fortran_implicit.f90:12 [^\n]* 4 times
! SAYS: round trip: level at fortran_implicit.f90:12 [^\n]* 4 times
! NEVER: : unknown|unused
program lake
  real(8), allocatable :: level(:), rain(:)
  integer :: i, step
  allocate(level(1000), rain(1000))
  level = 1
  rain = 2
  do step = 1, 5
    !$omp target teams distribute parallel do
    do i = 1, 1000
      level(i) = level(i) + rain(i)
    end do
  end do
  if (level(7) /= 11) stop 1
end program

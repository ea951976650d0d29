program main
  integer :: i, squares(10)
  !$omp target teams distribute parallel do map(from: squares)
  do i = 1, 10
    squares(i) = i * i
  end do
  print '(i0)', sum(squares)
end program

! One region runs many times on present data, while its pointer moves and its bounds change.
program descriptors_change_between_launches
  implicit none
  integer, target :: first(10), second(10)
  integer, pointer :: view(:)
  integer :: round, seen(2)

  first = 0
  second = 0
  view => first
  !$omp target data map(first, second, seen)
  !$omp target enter data map(to: view)
  do round = 1, 24
    if (mod(round / 4, 2) == 0) then
      view(round:) => first
    else
      view(round:) => second
    end if
    !$omp target map(view)
    view(round) = view(round) + 1
    seen = [lbound(view, 1), ubound(view, 1)]
    !$omp end target
    !$omp target update from(seen)
    if (any(seen /= [round, round + 9])) error stop 1
  end do
  !$omp target exit data map(release: view)
  !$omp end target data
  if (first(1) /= 12 .or. second(1) /= 12 .or. sum(first + second) /= 24) error stop 2
end program

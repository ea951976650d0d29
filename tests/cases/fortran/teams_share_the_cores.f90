! Loops use every thread, and a league has the teams and threads that it asks for.
! ENV: OMP_NUM_THREADS=4 OUTBOARD_CPU_THREAD_LIMIT=64
! flang cannot build a nowait region with debug information.
! FLAGS: -g0
program teams_share_the_cores
  use omp_lib
  implicit none
  integer, parameter :: n = 1000
  integer :: who(n), sizes(n), i, j, total, team

  !$omp target teams distribute parallel do map(from: who, sizes)
  do i = 1, n
    who(i) = omp_get_thread_num()
    sizes(i) = omp_get_num_threads() * omp_get_num_teams()
  end do
  if (any(sizes /= 4) .or. any([(count(who == j), j = 0, 3)] /= n / 4)) error stop 1

  !$omp target teams distribute map(from: who)
  do i = 1, n
    who(i) = omp_get_team_num()
  end do
  if (any([(count(who == j), j = 0, 3)] /= n / 4)) error stop 2

  !$omp target teams distribute parallel do num_teams(10) thread_limit(2) map(from: who, sizes)
  do i = 1, n
    who(i) = omp_get_team_num() * 2 + omp_get_thread_num()
    sizes(i) = omp_get_num_teams() * 100 + omp_get_thread_limit() * 10 + omp_get_level()
  end do
  if (any(sizes /= 1021) .or. any([(count(who == j), j = 0, 19)] /= n / 20)) error stop 3

  do team = 1, 200
    total = 0
    !$omp target teams distribute reduction(+: total) num_teams(team)
    do i = 1, n
      total = total + i
    end do
    !$omp target teams distribute parallel do reduction(+: total) num_teams(team) thread_limit(2)
    do i = 1, n
      total = total + i
    end do
    if (total /= n * (n + 1)) error stop 4
  end do

  who = 0
  !$omp target teams distribute map(who)
  do i = 0, 1
    !$omp parallel do num_threads(3)
    do j = 1, n / 2
      who(i * n / 2 + j) = who(i * n / 2 + j) + omp_get_num_threads()
    end do
  end do
  if (any(who /= 3)) error stop 5

  !$omp parallel num_threads(2)
  call offload_from_a_thread()
  !$omp end parallel
end program

! Each of the host's threads gets the whole of its own loop.
recursive subroutine offload_from_a_thread()
  use omp_lib
  implicit none
  integer, parameter :: n = 1000
  integer :: who(n), i, device
  logical :: on_host

  !$omp target teams distribute parallel do map(from: who) nowait
  do i = 1, n
    who(i) = i
  end do
  !$omp taskwait
  !$omp target map(from: on_host, device) device(1)
  on_host = omp_is_initial_device()
  device = omp_get_device_num()
  !$omp end target
  if (sum(who) /= n * (n + 1) / 2 .or. on_host .or. device /= 1) error stop 6
end subroutine

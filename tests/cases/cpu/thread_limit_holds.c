// However a kernel asks for 32,768 threads, it runs with fewer, under a limit on processes that so
// many would break. The host's own settings stay as they were.
#include <assert.h>
#include <omp.h>
#include <sys/resource.h>
#include <unistd.h>

enum { MANY = 32768 };

int main(void) {
  int asked = 0, set = 0, inherited = 0, nested = 0, league = 0, limit = 0;
#pragma omp target map(from : limit)
  limit = omp_get_thread_limit();
  // The system does not hold root to the limit.
  setrlimit(RLIMIT_NPROC, &(struct rlimit){4096, 4096});
  assert(geteuid() != 0 || setuid(65534) == 0);
  int host_threads = omp_get_max_threads(), host_limit = omp_get_thread_limit();
  int host_levels = omp_get_max_active_levels();

#pragma omp target parallel num_threads(MANY) reduction(+ : asked)
  asked += 1;
#pragma omp target map(tofrom : set, nested)
  {
    omp_set_num_threads(MANY);
#pragma omp parallel reduction(+ : set)
    set += 1;
    omp_set_max_active_levels(2);
#pragma omp parallel num_threads(8) reduction(+ : nested)
#pragma omp parallel num_threads(MANY) reduction(+ : nested)
    nested += 1;
  }
#pragma omp target teams num_teams(MANY) thread_limit(MANY) reduction(+ : league)
#pragma omp parallel reduction(+ : league)
  league += 1;
  assert(omp_get_max_threads() == host_threads && omp_get_thread_limit() == host_limit);
  assert(omp_get_max_active_levels() == host_levels);

  omp_set_num_threads(MANY);
#pragma omp target parallel reduction(+ : inherited)
  inherited += 1;
  assert(omp_get_max_threads() == MANY);
  assert(limit < MANY && asked == limit && set == limit && inherited == limit);
  assert(nested > 8 && nested <= limit && league <= limit);
}

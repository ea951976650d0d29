// RUN: prints
// RUN: asserts FAILS: kernels_print_and_assert.cpp:\d+.*is_fine
// SAYS: team 1 of 2: +-3 10000000000 2.50 text x\n.*plain\n
#include <assert.h>
#include <omp.h>
#include <stdio.h>
#include <unistd.h>

#pragma omp declare target
struct Shape {
  virtual int corners() const = 0;
  virtual ~Shape() {}
};
struct Square : Shape {
  int corners() const override { return 4; }
};
#pragma omp end declare target

int main(int, char **argv) {
  dup2(2, 1);
  setvbuf(stdout, nullptr, _IONBF, 0);
#pragma omp target teams num_teams(2)
  printf("team %d of %d: %4d %ld %.2f %s %c\n", omp_get_team_num(), omp_get_num_teams(), -3, 10000000000L, 2.5, "text", 'x');
#pragma omp target
  printf("plain\n");
  bool is_fine = argv[1][0] == 'p';
#pragma omp target
  {
    double before = omp_get_wtime();
    Shape *volatile shape = new Square;
    assert(shape->corners() == 4);
    delete shape;
    assert(before > 0 && omp_get_wtime() >= before && omp_get_wtick() > 0 && !omp_is_initial_device());
    assert(is_fine);
  }
}

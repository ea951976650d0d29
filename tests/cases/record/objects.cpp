// Objects that kernels make with `new` and leave for later ones, with virtual and indirect calls, the
// C++ library's containers, OpenMP's allocator and a lock.
#include <omp.h>

#include <cassert>
#include <cmath>
#include <cstdlib>
#include <vector>

#pragma omp begin declare target
struct Shape {
  virtual double area(double size) = 0;
};
struct Circle : Shape {
  double (*round)(double) = floor;
  double area(double size) override { return round(M_PI * size * size); }
};
#pragma omp end declare target

double halve(double x) { return x / 2; }
#pragma omp declare target enter(halve) indirect

struct State {
  Shape *shape;
  std::vector<int> *rows;
  long *count;
  char *text;
};

int main() {
  State state;
  double area = 2;
#pragma omp target map(from : state)
  state = {new Circle, new std::vector<int>[4], (long *)omp_calloc(1, 8, omp_default_mem_alloc), (char *)calloc(3, 1)};
#pragma omp target teams distribute parallel for map(state)
  for (int row = 0; row < 4; row++) {
    for (int i = 0; i < 50; i++) state.rows[row].push_back(i);
#pragma omp critical
    ++*state.count;
  }
  double (*function)(double) = halve;
#pragma omp target map(state, area) nowait
  {
#pragma omp critical
    state.count = (long *)omp_realloc(state.count, 400, omp_default_mem_alloc, omp_default_mem_alloc);
    state.text = (char *)realloc(realloc(state.text, 100), 200);
    area = function(state.shape->area(area)) + *state.count + state.rows[3].back();
  }
#pragma omp taskwait
  assert(area == 6 + 4 + 49);
}

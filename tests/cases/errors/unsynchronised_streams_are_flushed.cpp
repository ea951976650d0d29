// FAILS: extends beyond
// SAYS: buffered output survives
#include <iostream>
#include <unistd.h>

int main() {
  int sea[100];
  dup2(2, 1);
  std::ios::sync_with_stdio(false);
  std::cout << "buffered output survives\n";
#pragma omp target enter data map(to : sea[:10])
#pragma omp target enter data map(to : sea)
}

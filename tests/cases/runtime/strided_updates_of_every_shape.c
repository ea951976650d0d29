// Strided sections with offsets and steps in each dimension, lengths known only at run time, and
// elements of one byte, move exactly the elements that they name.
// SINCE: 22, before which clang drops a stride in one dimension
#include <assert.h>
#include <string.h>

static int selected(int index, int lower, int count, int step) {
  return index >= lower && (index - lower) % step == 0 && (index - lower) / step < count;
}

int main(int argc, char **argv) {
  int n = argc + 2;
  short cube[4][7][9] = {0};
  char bytes[6][10] = {0};
  double line[20] = {0}, *pointer = line;
#pragma omp target data map(to : cube, bytes, line)
  {
    memset(cube, 1, sizeof cube), memset(bytes, 1, sizeof bytes), memset(line, 1, sizeof line);
#pragma omp target update from(cube[1 : 2 : 2][2 : 2 : 3][1 : n : 2], pointer[3 : n : 4])
#pragma omp target update from(bytes[1 : 2 : 3][2 : 3 : 2])
  }
  for (int z = 0; z < 4; z++)
    for (int y = 0; y < 7; y++)
      for (int x = 0; x < 9; x++)
        assert(!cube[z][y][x] == (selected(z, 1, 2, 2) && selected(y, 2, 2, 3) && selected(x, 1, n, 2)));
  for (int i = 0; i < 60; i++)
    assert(!bytes[i / 10][i % 10] == (selected(i / 10, 1, 2, 3) && selected(i % 10, 2, 3, 2)));
  for (int i = 0; i < 20; i++)
    assert(!line[i] == selected(i, 3, n, 4));
}

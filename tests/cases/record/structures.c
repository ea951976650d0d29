// Kernels that follow every kind of pointer: attached ones in nested mappers, unaligned ones, ones far
// from their section, ones to globals and functions, and ones from malloc in earlier kernels.
#include <assert.h>
#include <omp.h>
#include <stdlib.h>

struct leaf { int count; double *values; };
struct branch { int count; struct leaf *leaves; };
struct tree { struct branch *branches; };
#pragma omp declare mapper(struct leaf l) map(l, l.values[0 : l.count])
#pragma omp declare mapper(struct branch b) map(b, b.leaves[0 : b.count])
#pragma omp declare mapper(struct tree t) map(t, t.branches[0 : 2])

struct __attribute__((packed)) odd { char tag; int *far; };
struct node { struct node *next; int *begin, *end; int unwritten[3]; };

#pragma omp begin declare target
static int twice(int x) { return 2 * x; }
static int thrice(int x) { return 3 * x; }
int (*steps[2])(int) = {twice, thrice};
int table[4] = {1, 2, 3, 4}, *cursor = &table[1];
const int ones[2] = {1, 1};
#pragma omp end declare target

enum { LISTS = 48, FAR = 1 << 22 };

static void mappers(void) {
  struct tree tree = {calloc(2, sizeof(struct branch))};
  for (int b = 0; b < 2; b++) {
    tree.branches[b] = (struct branch){3, calloc(3, sizeof(struct leaf))};
    for (int l = 0; l < 3; l++) tree.branches[b].leaves[l] = (struct leaf){5, calloc(5, sizeof(double))};
  }
#pragma omp target teams distribute parallel for map(tofrom : tree)
  for (int i = 0; i < 30; i++) tree.branches[i / 15].leaves[i / 5 % 3].values[i % 5] += i;
  assert(tree.branches[1].leaves[2].values[4] == 29);
}

static void pointers(void) {
  int *all = calloc(FAR + 2, sizeof(int)), private[5] = {1, 2, 3, 4, 5};
  struct odd odd = {1, all};
#pragma omp target map(odd, odd.far[FAR : 2]) firstprivate(private)
  odd.far[FAR + 1] = private[4]++ + *cursor++;
#pragma omp target map(all[FAR : 2])
  all[FAR] = steps[ones[odd.tag]](*cursor), steps[0] = steps[1];
  assert(all[FAR] == 9 && all[FAR + 1] == 7);
}

static void heap(void) {
  struct node *lists[LISTS] = {0};
  int sum = 0;
#pragma omp target data map(lists)
  {
#pragma omp target teams distribute parallel for
    for (int list = 0; list < LISTS; list++)
      for (int length = 1; length <= 4; length++) {
        struct node *node = malloc(sizeof *node);
        node->next = lists[list], lists[list] = node;
        node->begin = malloc(4 * length * sizeof(int)), node->end = node->begin + 4 * length;
        for (int *at = node->begin; at < node->end; at++) *at = list;
      }
#pragma omp target teams distribute parallel for reduction(+ : sum)
    for (int list = 0; list < LISTS; list++) {
      struct node *first = lists[list];
      for (struct node *node = first; node; node = node->next) sum += node->end[-1]++;
      lists[list] = first->next;
      free(first->begin), free(first);
    }
  }
  assert(sum == 4 * LISTS * (LISTS - 1) / 2);
}

int main(void) {
  mappers();
  pointers();
  heap();
}

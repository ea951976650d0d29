// Deferred constructs and the memory routines reach a tool with their kind, their devices and their caller.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <omp-tools.h>
#include <omp.h>
#include <stdio.h>
#include <string.h>

static char story[512];
static int wrong;

static void check_caller(const void *code) {
  Dl_info ours, theirs;
  wrong |= !dladdr(code, &theirs) || !dladdr(story, &ours) || ours.dli_fbase != theirs.dli_fbase;
}
static void on_target(ompt_target_t kind, ompt_scope_endpoint_t end, int device, ompt_data_t *task,
                      ompt_data_t *target_task, ompt_data_t *region, const void *code) {
  check_caller(code);
  wrong |= !task;
  if (end == ompt_scope_begin) sprintf(story + strlen(story), "T%d ", kind);
}
static void on_data(ompt_scope_endpoint_t end, ompt_data_t *target_task, ompt_data_t *region, ompt_id_t *op,
                    ompt_target_data_op_t type, void *from, int from_device, void *to, int to_device,
                    size_t bytes, const void *code) {
  static ompt_id_t open;
  check_caller(code);
  if (end == ompt_scope_begin) wrong |= open, open = *op = 1000 + type;
  else wrong |= *op != open, open = 0;
  int host = omp_get_initial_device();
  if (end == ompt_scope_end)
    sprintf(story + strlen(story), "%d:%c%c:%zu ", type, from_device == host ? 'h' : '0' + from_device,
            to_device == host ? 'h' : to_device < 0 ? '-' : '0' + to_device, bytes);
}
static int start(ompt_function_lookup_t lookup, int host, ompt_data_t *data) {
  ompt_set_callback_t set = (ompt_set_callback_t)lookup("ompt_set_callback");
  set(ompt_callback_target_emi, (ompt_callback_t)on_target);
  set(ompt_callback_target_data_op_emi, (ompt_callback_t)on_data);
  wrong |= host < 2;
  return 1;
}
static void stop(ompt_data_t *data) {}
static ompt_start_tool_result_t tool = {start, stop};
ompt_start_tool_result_t *ompt_start_tool(unsigned version, const char *runtime) { return &tool; }

int main(void) {
  char first[8] = {1}, second[16] = {2};
  int host = omp_get_initial_device();
#pragma omp target enter data map(to : first, second) nowait depend(out : first)
#pragma omp target nowait depend(inout : first)
  first[0] += second[0];
#pragma omp target update from(first) nowait depend(inout : first)
#pragma omp target exit data map(delete : first) nowait depend(inout : first)
#pragma omp taskwait
  void *block = omp_target_alloc(8, 1);
  omp_target_memcpy_async(block, first, 8, 0, 0, 1, host, 0, NULL);
#pragma omp taskwait
  omp_target_associate_ptr(first, block, 8, 0, 1);
  omp_target_disassociate_ptr(first, 1);
  omp_target_free(block, 1);
  fprintf(stderr, "%s\n", story);
  return wrong || first[0] != 3 ||
         strcmp(story, "T10 1:h0:8 1:h0:16 2:h0:8 2:h0:16 T9 T12 3:0h:8 T11 4:0-:8 "
                       "1:h1:8 18:h1:8 5:h1:8 6:h1:8 4:1-:8 ");
}

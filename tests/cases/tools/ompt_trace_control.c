// A trace from several threads can be narrowed and paused, has every entry point, and is flushed at exit.
// SAYS: 401 kernels, 400 maps, 0 others, 0 wrong
#include <omp-tools.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#define CALL(name, ...) ((name##_t)find(#name))(__VA_ARGS__)
static ompt_function_lookup_t find;
static ompt_device_t *traced;
static int kernels, maps, others, wrong, buffers;
static double started;

// The buffer is not aligned, and has room for three records.
static void on_request(int device, ompt_buffer_t **buffer, size_t *bytes) {
  *bytes = 3 * sizeof(ompt_record_ompt_t) + 8;
  *buffer = (char *)malloc(*bytes + 1) + 1;
  buffers++;
}
static void on_complete(int device, ompt_buffer_t *buffer, size_t bytes, ompt_buffer_cursor_t at, int owned) {
  wrong += CALL(ompt_flush_trace, traced); // refused, and not a deadlock
  for (int more = bytes > 0; more; more = CALL(ompt_advance_buffer_cursor, traced, buffer, bytes, at, &at)) {
    ompt_record_ompt_t *r = CALL(ompt_get_record_ompt, buffer, at);
    double seconds = CALL(ompt_translate_time, traced, r->time) - started;
    wrong += CALL(ompt_get_record_type, buffer, at) != ompt_record_ompt || seconds < -0.1 || seconds > 120;
    wrong += !r->thread_id || !r->target_id || r->time > CALL(ompt_get_device_time, traced);
    if (r->type == ompt_callback_target_submit_emi) kernels++, wrong += r->record.target_kernel.requested_num_teams != 1;
    else if (r->type == ompt_callback_target_map) maps++, wrong += r->record.target_map.bytes[0] != 24;
    else others++;
  }
  if (owned) free((char *)buffer - 1), buffers--;
}
static void on_device(int device, const char *type, ompt_device_t *handle, ompt_function_lookup_t lookup,
                      const char *documentation) {
  find = lookup, traced = handle;
  wrong += !find("ompt_get_record_native") || !find("ompt_get_record_abstract") || find("ompt_absent");
  wrong += CALL(ompt_get_device_num_procs, handle) < 1;
  wrong += CALL(ompt_set_trace_native, handle, 1, ompt_native_driver) != ompt_set_never;
  wrong += CALL(ompt_set_trace_ompt, handle, 1, ompt_callback_parallel_begin) != ompt_set_never;
  wrong += CALL(ompt_set_trace_ompt, handle, 1, ompt_callback_target_submit_emi) != ompt_set_always;
  CALL(ompt_set_trace_ompt, handle, 1, ompt_callback_target_map);
  CALL(ompt_start_trace, handle, on_request, on_complete);
}
static int start(ompt_function_lookup_t lookup, int host, ompt_data_t *data) {
  ((ompt_set_callback_t)lookup("ompt_set_callback"))(ompt_callback_device_initialize, (ompt_callback_t)on_device);
  return 1;
}
static void stop(ompt_data_t *data) {
  fprintf(stderr, "%d kernels, %d maps, %d others, %d wrong\n", kernels, maps, others, wrong + buffers);
}
static ompt_start_tool_result_t tool = {start, stop};
ompt_start_tool_result_t *ompt_start_tool(unsigned version, const char *runtime) { return &tool; }

static void region(void) {
  double values[3] = {0};
#pragma omp target teams num_teams(1) map(tofrom : values)
  values[0]++;
}

int main(void) {
  started = omp_get_wtime();
#pragma omp parallel for num_threads(4)
  for (int i = 0; i < 400; i++) region();
  CALL(ompt_pause_trace, traced, 1);
  region();
  CALL(ompt_pause_trace, traced, 0);
  CALL(ompt_set_trace_ompt, traced, 0, ompt_callback_target_map);
  region();
}

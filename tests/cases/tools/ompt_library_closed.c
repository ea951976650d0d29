// Closing a library unloads its module, and the device lives on for the program's last handlers.
// LIB
// SAYS: initialize load load kernel unload kernel unload finalize\n
#ifdef LIB
void work(void) {
#pragma omp target
  __asm__ volatile("");
}
#else
#include <dlfcn.h>
#include <omp-tools.h>
#include <stdio.h>
#include <stdlib.h>

static void on_initialize(void) { fputs("initialize ", stderr); }
static void on_load(void) { fputs("load ", stderr); }
static void on_submit(void) { fputs("kernel ", stderr); }
static void on_unload(void) { fputs("unload ", stderr); }
static void on_finalize(void) { fputs("finalize", stderr); }
static int start(ompt_function_lookup_t lookup, int host, ompt_data_t *data) {
  ompt_set_callback_t set = (ompt_set_callback_t)lookup("ompt_set_callback");
  set(ompt_callback_device_initialize, on_initialize);
  set(ompt_callback_device_load, on_load);
  set(ompt_callback_target_submit, on_submit);
  set(ompt_callback_device_unload, on_unload);
  set(ompt_callback_device_finalize, on_finalize);
  return 1;
}
static void stop(ompt_data_t *data) { fputs("\n", stderr); }
static ompt_start_tool_result_t tool = {start, stop};
ompt_start_tool_result_t *ompt_start_tool(unsigned version, const char *runtime) { return &tool; }

static void last(void) {
#pragma omp target
  __asm__ volatile("");
}

int main(void) {
  atexit(last);
  void *library = dlopen("./libcase.so", RTLD_NOW);
  ((void (*)(void))dlsym(library, "work"))();
  return dlclose(library);
}
#endif

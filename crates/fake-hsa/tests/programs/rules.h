// Each rule runs in a process of its own, with the settings that follow its name. The last text is
// what the driver must say; with `!` before it, it must then end the process. The rules are built
// against ROCm's headers, so they also check the driver's names, layouts and constants.
#include <assert.h>
#include <dlfcn.h>
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RULE(name, settings, message) void name(void)
#define OK(call) assert((call) == HSA_STATUS_SUCCESS)

enum { SYSTEM_FENCES = HSA_FENCE_SCOPE_SYSTEM << 9 | HSA_FENCE_SCOPE_SYSTEM << 11, WAITS = 1 << 8, PACKETS = 64 };

static struct { hsa_agent_t agent; hsa_amd_memory_pool_t pools[5]; } agents[3];
#define CPU agents[0].agent
#define GPU agents[1].agent
#define ARGUMENT_POOL agents[0].pools[3]
#define HOST_POOL agents[0].pools[2]
#define DEVICE_POOL(gpu) agents[1 + gpu].pools[4]

static hsa_queue_t *queue;
static hsa_executable_t executable;
static uint64_t kernel, fault_address = -1;
static hsa_status_t queue_error;
static int agent_count;

static hsa_status_t on_pool(hsa_amd_memory_pool_t pool, void *pools) {
  uint32_t flags;
  OK(hsa_amd_memory_pool_get_info(pool, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS, &flags));
  ((hsa_amd_memory_pool_t *)pools)[flags] = pool;
  return HSA_STATUS_SUCCESS;
}

static hsa_status_t on_agent(hsa_agent_t agent, void *data) {
  agents[agent_count].agent = agent;
  return hsa_amd_agent_iterate_memory_pools(agent, on_pool, agents[agent_count++].pools);
}

static hsa_status_t on_event(const hsa_amd_event_t *event, void *data) {
  fault_address = event->memory_fault.virtual_address;
  return HSA_STATUS_SUCCESS;
}

static void on_error(hsa_status_t status, hsa_queue_t *source, void *data) { queue_error = status; }

static hsa_status_t load(hsa_agent_t agent) {
  static char bytes[1 << 16];
  hsa_code_object_reader_t reader;
  OK(hsa_code_object_reader_create_from_memory(bytes, fread(bytes, 1, sizeof bytes, fopen("kernels.so", "rb")), &reader));
  OK(hsa_executable_create_alt(HSA_PROFILE_BASE, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, NULL, &executable));
  return hsa_executable_load_agent_code_object(executable, agent, reader, NULL, NULL);
}

static void start(void) {
  hsa_executable_symbol_t symbol;
  OK(hsa_init());
  OK(hsa_iterate_agents(on_agent, NULL));
  OK(hsa_amd_register_system_event_handler(on_event, NULL));
  OK(hsa_queue_create(GPU, PACKETS, HSA_QUEUE_TYPE_MULTI, on_error, NULL, -1, -1, &queue));
  OK(load(GPU));
  OK(hsa_executable_freeze(executable, NULL));
  OK(hsa_executable_get_symbol_by_name(executable, "add.kd", &GPU, &symbol));
  OK(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT, &kernel));
}

static void *allocate(hsa_amd_memory_pool_t pool) {
  void *address;
  OK(hsa_amd_memory_pool_allocate(pool, 1024, 0, &address));
  return address;
}

// Zeroed host memory that the first GPU can reach.
static void *granted(hsa_amd_memory_pool_t pool) {
  void *address = memset(allocate(pool), 0, 1024);
  OK(hsa_amd_agents_allow_access(1, &GPU, NULL, address));
  return address;
}

static hsa_signal_t signal_of(long value) {
  hsa_signal_t signal;
  OK(hsa_signal_create(value, 0, NULL, &signal));
  return signal;
}

static long outcome(hsa_signal_t signal) {
  return hsa_signal_wait_scacquire(signal, HSA_SIGNAL_CONDITION_LT, 1, 1000000, HSA_WAIT_STATE_BLOCKED);
}

static hsa_signal_t copy(void *to, void *from, hsa_signal_t *after) {
  hsa_signal_t done = signal_of(1);
  OK(hsa_amd_memory_async_copy(to, GPU, from, GPU, sizeof(int), !!after, after, done));
  return done;
}

struct arguments { int *total; long amount; uint32_t groups[3]; uint16_t threads[3], rest[23], dimensions; };

static hsa_kernel_dispatch_packet_t add(int *total, long amount) {
  struct arguments *arguments = granted(ARGUMENT_POOL);
  *arguments = (struct arguments){total, amount, {1, 1, 1}, {1, 1, 1}, .dimensions = 1};
  return (hsa_kernel_dispatch_packet_t){
      .header = HSA_PACKET_TYPE_KERNEL_DISPATCH | SYSTEM_FENCES, .setup = 1, 1, 1, 1, .grid_size_x = 1, 1, 1,
      .kernel_object = kernel, .kernarg_address = arguments, .completion_signal = signal_of(1)};
}

static void *slot(uint64_t index) { return (char *)queue->base_address + index % PACKETS * 64; }

static void push(const void *packet) {
  uint64_t index = hsa_queue_add_write_index_relaxed(queue, 1);
  memcpy(slot(index), packet, 64);
  hsa_signal_store_screlease(queue->doorbell_signal, index);
}

static hsa_signal_t barrier(int flags, hsa_signal_t after) {
  hsa_barrier_and_packet_t packet = {HSA_PACKET_TYPE_BARRIER_AND | flags, .dep_signal[3] = after, .completion_signal = signal_of(1)};
  push(&packet);
  return packet.completion_signal;
}

// Runs a good packet after a change, and expects the queue to stop.
#define REFUSED(code, ...) do { \
    start(); \
    hsa_kernel_dispatch_packet_t packet = add(granted(HOST_POOL), 1); \
    struct arguments *arguments = packet.kernarg_address; \
    __VA_ARGS__; \
    push(&packet); \
    assert(outcome(packet.completion_signal) == 1 && queue_error == HSA_STATUS_ERROR_##code); \
  } while (0)

int main(int count, char **words) { ((void (*)(void))dlsym(dlopen(NULL, RTLD_NOW), words[1]))(); }

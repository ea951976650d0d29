// The program's own packets run after the tasks that its queue depends on, and before those that depend on it.
#include "driver.h"
#include <hsa/hsa_ext_amd.h>
#include <unistd.h>

static hsa_signal_t push_barrier(hsa_queue_t *queue, hsa_signal_t after) {
  hsa_barrier_and_packet_t packet = {.header = HSA_PACKET_TYPE_BARRIER_AND, .dep_signal = {after}};
  assert(!HSA(hsa_signal_create)(1, 0, NULL, &packet.completion_signal));
  uint64_t index = HSA(hsa_queue_add_write_index_relaxed)(queue, 1);
  ((hsa_barrier_and_packet_t *)queue->base_address)[index % queue->size] = packet;
  HSA(hsa_signal_store_screlease)(queue->doorbell_signal, index);
  return packet.completion_signal;
}

static int is_done(hsa_signal_t signal) {
  for (int attempt = 0; attempt < 3; attempt++)
    HSA(hsa_signal_wait_scacquire)(signal, HSA_SIGNAL_CONDITION_EQ, 0, 1000000, HSA_WAIT_STATE_BLOCKED);
  return HSA(hsa_signal_load_scacquire)(signal) == 0;
}

int main(void) {
  omp_interop_t object = omp_interop_none;
  char name[64];
  int token, may_end = 0;
#pragma omp target update to(token) device(1)
  long signals = COUNTER("signals");
#pragma omp interop init(target, targetsync : object) device(1)
  assert(omp_get_interop_int(object, omp_ipr_fr_id, NULL) == 7 && omp_get_interop_int(object, omp_ipr_vendor, NULL) == 1);
  hsa_agent_t *agent = omp_get_interop_ptr(object, omp_ipr_device, NULL);
  assert(!HSA(hsa_agent_get_info)(*agent, (hsa_agent_info_t)HSA_AMD_AGENT_INFO_UUID, name));
  assert(!strcmp(name, omp_get_uid_from_device(1)));
  hsa_queue_t *queue = omp_get_interop_ptr(object, omp_ipr_targetsync, NULL);

  hsa_signal_t done = push_barrier(queue, (hsa_signal_t){0});
#pragma omp interop use(object)
  assert(COUNTER("in_flight") == 0 && is_done(done));

#pragma omp parallel num_threads(2)
#pragma omp single
  {
#pragma omp task depend(out : token) shared(may_end)
    while (!__atomic_load_n(&may_end, __ATOMIC_ACQUIRE)) usleep(100);
#pragma omp interop use(object) depend(inout : token) nowait
    done = push_barrier(queue, (hsa_signal_t){0});
    assert(!is_done(done));
    __atomic_store_n(&may_end, 1, __ATOMIC_RELEASE);
#pragma omp interop destroy(object) depend(inout : token)
    assert(is_done(done));
  }
  assert(COUNTER("queues") == 0 && COUNTER("signals") == signals + 2);
}

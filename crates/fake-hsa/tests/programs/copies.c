#include "rules.h"

RULE(copies_are_ordered_only_by_signals, "", "") {
  start();
  int *from = granted(HOST_POOL), *to = granted(HOST_POOL), *device = allocate(DEVICE_POOL(0)), stale = 0;
  for (*from = 1; *from <= 100; ++*from) {
    hsa_signal_t first = copy(device, from, NULL), second = copy(to, device, *from % 2 ? &first : NULL);
    assert(outcome(second) == 0 && outcome(first) == 0 && (*to == *from || *from % 2 == 0));
    stale += *to != *from;
  }
  assert(stale > 0);
}

RULE(a_dependence_must_last_until_it_is_seen, "", "!is raised before") {
  start();
  hsa_signal_t gate = signal_of(0);
  copy(allocate(DEVICE_POOL(0)), granted(HOST_POOL), &gate);
  hsa_signal_store_relaxed(gate, 1);
}

RULE(host_memory_needs_a_grant, "", "has not been given access") {
  start();
  int *host = allocate(HOST_POOL);
  hsa_kernel_dispatch_packet_t packet = add(host, 1);
  push(&packet);
  assert(outcome(packet.completion_signal) == 1 && fault_address == ((uint64_t)host & ~0xfff));
}

RULE(a_grant_replaces_the_last, "FAKE_HSA_GPUS=2", "has not been given access") {
  start();
  int *own = allocate(DEVICE_POOL(0)), *other = allocate(DEVICE_POOL(1));
  OK(hsa_amd_agents_allow_access(1, &GPU, NULL, other));
  assert(outcome(copy(own, other, NULL)) == 0);
  OK(hsa_amd_agents_allow_access(1, &agents[2].agent, NULL, other));
  assert(outcome(copy(own, other, NULL)) == 1);
}

RULE(pageable_memory_faults, "", "not in memory that a device can reach") {
  start();
  assert(outcome(copy(allocate(DEVICE_POOL(0)), malloc(4), NULL)) == 1 && fault_address != -1);
}

RULE(xnack_opens_pageable_memory, "HSA_XNACK=1", "") {
  start();
  int total = 1;
  hsa_kernel_dispatch_packet_t packet = add(&total, 2);
  push(&packet);
  assert(outcome(packet.completion_signal) == 0 && total == 3);
}

RULE(locked_memory_has_its_own_address_while_it_is_locked, "", "never allocated") {
  start();
  int value = 7, *alias, *to = granted(HOST_POOL);
  OK(hsa_amd_memory_lock(&value, sizeof value, NULL, 0, (void **)&alias));
  assert(alias != &value && outcome(copy(to, alias, NULL)) == 0 && *to == 7);
  hsa_signal_t late = copy(to, alias, NULL);
  OK(hsa_amd_memory_unlock(&value));
  assert(outcome(late) == 1);
}

RULE(rectangles_and_fills_are_aligned, "", "multiples of 4") {
  start();
  char *host = granted(HOST_POOL), *device = allocate(DEVICE_POOL(0));
  hsa_pitched_ptr_t to = {host, 8}, from = {device, 4};
  hsa_dim3_t zero = {0}, one = {1}, size = {3, 2, 1};
  hsa_signal_t done = signal_of(1);
  assert(hsa_amd_memory_fill(device + 2, 0, 1) == HSA_STATUS_ERROR_INVALID_ARGUMENT);
  OK(hsa_amd_memory_fill(device, 0x04030201, 2));
  OK(hsa_amd_memory_async_copy_rect(&to, &zero, &from, &one, &size, GPU, hsaDeviceToHost, 0, NULL, done));
  assert(outcome(done) == 0 && !memcmp(host, "\2\3\4\0\0\0\0\0\2\3\4", 12));
  to.pitch = 6;
  assert(hsa_amd_memory_async_copy_rect(&to, &zero, &from, &one, &size, GPU, hsaDeviceToHost, 0, NULL, done) == HSA_STATUS_ERROR_INVALID_ARGUMENT);
}

RULE(times_are_kept_on_request, "", "while times were kept") {
  start();
  hsa_amd_profiling_async_copy_time_t time;
  for (int is_on = 0; is_on < 2; is_on++) {
    OK(hsa_amd_profiling_async_copy_enable(is_on));
    hsa_signal_t done = copy(allocate(DEVICE_POOL(0)), granted(HOST_POOL), NULL);
    assert(outcome(done) == 0 && is_on == (hsa_amd_profiling_get_async_copy_time(done, &time) == HSA_STATUS_SUCCESS));
  }
  assert(time.start > 0 && time.end > time.start);
}

#include "rules.h"

RULE(a_kernel_runs_only_when_it_is_waited_for, "", "") {
  start();
  int *total = granted(HOST_POOL);
  hsa_kernel_dispatch_packet_t packet = add(total, 5);
  push(&packet);
  assert(*total == 0 && hsa_queue_load_read_index_scacquire(queue) == 0);
  assert(outcome(packet.completion_signal) == 0 && *total == 5 && hsa_queue_load_read_index_scacquire(queue) == 1);
  assert(*(uint16_t *)slot(0) == HSA_PACKET_TYPE_INVALID);
}

RULE(only_the_barrier_bit_waits_for_earlier_kernels, "", "") {
  start();
  int *total = granted(HOST_POOL), overtaken = 0;
  for (int round = 1; round <= 200; round++) {
    hsa_kernel_dispatch_packet_t packet = add(total, 1);
    push(&packet);
    assert(outcome(barrier(SYSTEM_FENCES | round % 2 * WAITS, (hsa_signal_t){0})) == 0);
    assert(*total == round || round % 2 == 0);
    overtaken += *total != round;
    assert(outcome(packet.completion_signal) == 0);
  }
  assert(overtaken > 0);
}

RULE(a_barrier_holds_later_packets, "", "") {
  start();
  hsa_signal_t gate = signal_of(1);
  barrier(0, gate);
  hsa_kernel_dispatch_packet_t packet = add(granted(HOST_POOL), 1);
  push(&packet);
  assert(outcome(packet.completion_signal) == 1);
  hsa_signal_store_screlease(gate, 0);
  assert(outcome(packet.completion_signal) == 0);
}

RULE(acquire, "", "acquires at system scope") { REFUSED(INVALID_PACKET_FORMAT, packet.header ^= 3 << 9); }
RULE(release, "", "released at system scope") { REFUSED(INVALID_PACKET_FORMAT, packet.header ^= 3 << 11); }
RULE(reserved, "", "reserved bits") { REFUSED(INVALID_PACKET_FORMAT, packet.reserved2 = 1); }
RULE(dimensions, "", "more dimensions") { REFUSED(INCOMPATIBLE_ARGUMENTS, packet.grid_size_y = 2); }
RULE(whole_groups, "", "whole work-groups") { REFUSED(INCOMPATIBLE_ARGUMENTS, packet.workgroup_size_x = 2); }
RULE(threads, "", "may have 1024") { REFUSED(INVALID_ARGUMENT, packet.grid_size_x = packet.workgroup_size_x = 1025); }
RULE(group_segment, "", "cannot have 65537") { REFUSED(INVALID_ALLOCATION, packet.group_segment_size = 65537); }
RULE(private_segment, "", "cannot have 131072") { REFUSED(OUT_OF_RESOURCES, packet.private_segment_size = 1 << 17); }
RULE(kernel_object, "", "not one of this GPU's") { REFUSED(INVALID_CODE_OBJECT, packet.kernel_object += 64); }
RULE(hidden_count, "", "hidden_block_count_x should be 2") { REFUSED(INVALID_ARGUMENT, packet.grid_size_x = 2); }
RULE(hidden_junk, "", "hidden_remainder_y should be 0") { REFUSED(INVALID_ARGUMENT, arguments->rest[1] = 1); }
RULE(argument_alignment, "", "not aligned") { REFUSED(INVALID_ARGUMENT, packet.kernarg_address += 8); }
RULE(argument_pool, "", "not in the pool") { REFUSED(INVALID_ARGUMENT, packet.kernarg_address = granted(HOST_POOL)); }
RULE(argument_access, "", "given access") { REFUSED(INVALID_ARGUMENT, packet.kernarg_address = allocate(ARGUMENT_POOL)); }
RULE(trap, "", "in kernel `add`") { REFUSED(EXCEPTION, arguments->amount = -1); }

#define PUSHED(...) do { \
    start(); \
    hsa_kernel_dispatch_packet_t packet = add(granted(HOST_POOL), 1); \
    push(&packet); \
    __VA_ARGS__; \
    outcome(packet.completion_signal); \
  } while (0)

RULE(arguments_stay, "", "!were changed or freed") { PUSHED(((struct arguments *)packet.kernarg_address)->amount = 2); }
RULE(a_packet_stays, "", "!changed after its doorbell") { PUSHED(((char *)slot(0))[20] = 7); }
RULE(code_stays, "", "!unloaded before") { PUSHED(hsa_executable_destroy(executable)); }
RULE(a_queue_stays, "", "!packets in flight") { PUSHED(hsa_queue_destroy(queue)); }
RULE(a_signal_stays, "", "!destroyed while") { PUSHED(hsa_signal_destroy(packet.completion_signal)); }
RULE(a_signal_has_one_use, "", "!work is to complete it") { PUSHED(hsa_signal_store_relaxed(packet.completion_signal, 1)); }
RULE(the_runtime_stays, "", "!work in flight") { PUSHED(hsa_shut_down()); }
RULE(a_full_queue, "", "!full queue") { PUSHED(for (int i = 0; i < PACKETS; i++) push(&packet)); }
RULE(an_unreserved_packet, "", "!not reserved") { PUSHED(hsa_signal_store_screlease(queue->doorbell_signal, 1)); }
RULE(an_early_doorbell, "", "!has no header") {
  PUSHED(hsa_signal_store_screlease(queue->doorbell_signal, hsa_queue_add_write_index_relaxed(queue, 1)));
}

RULE(no_call_follows_the_last_shut_down, "", "!hsa_signal_create is called after") {
  OK(hsa_init()), OK(hsa_init()), OK(hsa_shut_down());
  OK(hsa_signal_destroy(signal_of(1)));
  OK(hsa_shut_down());
  signal_of(1);
}

RULE(code_must_suit_the_gpu, "FAKE_HSA_PROCESSOR=gfx90a,gfx942", "gfx90a cannot run on gfx942") {
  start();
  assert(load(agents[2].agent) == HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS);
}

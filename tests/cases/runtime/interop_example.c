// The example queues foreign work between two regions, and checks its result.
#include "../../../examples/interop.c"

// Each property has one type, a name and a description, and each misuse has its return code.
#include <assert.h>
#include <omp.h>
#include <string.h>

#define CODE(type, object, property) (code = 99, omp_get_interop_##type(object, property, &code), code)

int main(void) {
  const char *names[] = {"fr_id",    "fr_name", "vendor",         "vendor_name", "device_num",
                         "platform", "device",  "device_context", "targetsync"};
  int code, device = omp_get_num_devices() - 1;
  omp_interop_t object = omp_interop_none, none = omp_interop_none;
#pragma omp interop init(target, targetsync : object) device(device)
  assert(omp_get_num_interop_properties(object) == 0);
  assert(omp_get_interop_int(object, omp_ipr_device_num, 0) == device);
  assert(CODE(int, object, omp_ipr_vendor) == 0 && CODE(str, object, omp_ipr_vendor_name) == 0);
  assert(CODE(ptr, object, omp_ipr_platform) == omp_irc_no_value);

  for (int property = -1; property >= omp_ipr_first; property--) {
    assert(!strcmp(omp_get_interop_name(object, property), names[~property]));
    assert(*omp_get_interop_type_desc(object, property) && !omp_get_interop_type_desc(none, property));
    int codes[] = {CODE(int, object, property), CODE(ptr, object, property), CODE(str, object, property)};
    int right = !codes[0] ? 0 : !codes[1] ? 1 : !codes[2] ? 2 : -1;
    for (int type = 0; type < 3; type++)
      assert(codes[type] == (right < 0 ? omp_irc_no_value : type == right ? 0 : omp_irc_type_int - right));
    assert(codes[0] == 0 || omp_get_interop_int(object, property, 0) == 0);
    assert(CODE(int, none, property) == omp_irc_empty && CODE(str, none, property) == omp_irc_empty);
  }
  int outside[] = {0, 1, omp_ipr_first - 1, -2147483647 - 1};
  for (int i = 0; i < 4; i++) {
    assert(CODE(ptr, object, outside[i]) == omp_irc_out_of_range);
    assert(!omp_get_interop_name(object, outside[i]) && !omp_get_interop_type_desc(object, outside[i]));
  }
  for (int one = omp_irc_other; one <= omp_irc_no_value; one++)
    for (int other = omp_irc_other - 1; other < one; other++)
      assert(strcmp(omp_get_interop_rc_desc(object, one), omp_get_interop_rc_desc(object, other)));

  omp_interop_t stale = object;
#pragma omp interop destroy(object)
  assert(CODE(int, stale, omp_ipr_device_num) == omp_irc_other);
}

// The interop calls that omp.h does not declare. They are weak because LLVM 19's library, which some
// programs are linked against, lacks them.
#include <omp.h>

enum { TARGET, TARGETSYNC };
enum { IMPLICIT = 1, NOWAIT = 2 };

struct preference { int runtime, flags; long attributes; };
struct call { int version, flags, thread; };
struct dependence { void *address; long length; char kind; };
struct dependences { int counts[2]; struct dependence *lists[2]; };

#define WEAK __attribute__((weak))
WEAK omp_interop_t __tgt_interop_get(void *, int, long, int, struct preference *, struct call *, struct dependences *);
WEAK int __tgt_interop_use60(void *, omp_interop_t, struct call *, struct dependences *);
WEAK int __tgt_interop_release(void *, omp_interop_t, struct call *, struct dependences *);
WEAK void __tgt_target_sync(void *, int, void *, void *);
WEAK int ompx_interop_add_completion_callback(omp_interop_t, void (*)(omp_interop_t, void *), void *);

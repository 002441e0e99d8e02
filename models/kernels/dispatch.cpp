#include "dispatch.h"

#if defined(HAS_neon_dot) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace promptmill {

namespace avx512_vnni { extern const Kernels table; }
namespace avx512 { extern const Kernels table; }
namespace avx2 { extern const Kernels table; }
namespace neon_dot { extern const Kernels table; }
namespace plain { extern const Kernels table; }

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> found;
#if defined(HAS_avx512) && defined(HAS_avx512_vnni)
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq")) {
    if (__builtin_cpu_supports("avx512vnni")) found.push_back(&avx512_vnni::table);
    found.push_back(&avx512::table);
  }
#endif
#ifdef HAS_avx2
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) found.push_back(&avx2::table);
#endif
#if defined(HAS_neon_dot) && defined(__linux__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) found.push_back(&neon_dot::table);
#elif defined(HAS_neon_dot) && defined(__APPLE__)
  found.push_back(&neon_dot::table);
#endif
  found.push_back(&plain::table);
  return found;
}

}  // namespace promptmill

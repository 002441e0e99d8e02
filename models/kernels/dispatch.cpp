#include "dispatch.h"

#if defined(HAS_avx2)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(HAS_neon_dot) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace promptmill {

namespace amx { extern const Kernels table; }
namespace avx512_vnni { extern const Kernels table; }
namespace avx512 { extern const Kernels table; }
namespace avx_vnni { extern const Kernels table; }
namespace avx2 { extern const Kernels table; }
namespace neon_i8mm { extern const Kernels table; }
namespace neon_dot { extern const Kernels table; }
namespace plain { extern const Kernels table; }

#ifdef HAS_amx
// Linux lets a process use the matrix registers once it has asked.
static bool may_use_amx() {
  constexpr unsigned kAmxInt8Bit = 1 << 25, kRequestPermission = 0x1023, kTileData = 18;
  unsigned features = 0, unused;
  __get_cpuid_count(7, 0, &unused, &unused, &unused, &features);
  return features & kAmxInt8Bit && syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}
#endif

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> found;
#ifdef HAS_avx2
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool has_avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq");
  const bool has_avx512_vnni = has_avx512 && __builtin_cpu_supports("avx512vnni");
#ifdef HAS_amx
  if (has_avx512_vnni && may_use_amx()) found.push_back(&amx::table);
#endif
  if (has_avx512_vnni) found.push_back(&avx512_vnni::table);
#ifdef HAS_avx_vnni
  unsigned features = 0, unused;  // Clang's __builtin_cpu_supports does not know this one
  __get_cpuid_count(7, 1, &features, &unused, &unused, &unused);
  if (has_avx2 && features & bit_AVXVNNI) found.push_back(&avx_vnni::table);
#endif
  if (has_avx512) found.push_back(&avx512::table);
  if (has_avx2) found.push_back(&avx2::table);
#endif
#if defined(HAS_neon_i8mm) && defined(HWCAP2_I8MM)
  if (getauxval(AT_HWCAP2) & HWCAP2_I8MM) found.push_back(&neon_i8mm::table);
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

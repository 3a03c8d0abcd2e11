// Which instruction set the kernels use.
#pragma once

#include <array>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

#include "gradwell/base/error.hpp"

namespace gradwell {
namespace detail::cpu {

enum class Isa : std::uint8_t { baseline, avx2, avx512 };

inline constexpr std::array<const char*, 3> isa_names{"baseline", "avx2", "avx512"};

[[gnu::cold]] inline Isa best_isa() {
#if GRADWELL_X86
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::baseline;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  return avx512 ? Isa::avx512 : Isa::avx2;
#else
  return Isa::baseline;
#endif
}

/// `forced` is the value of GRADWELL_ISA, or null.
[[gnu::cold]] inline Isa choose_isa(const char* forced, Isa best) {
  if (forced == nullptr || *forced == '\0') return best;
  for (const Isa isa : {Isa::baseline, Isa::avx2, Isa::avx512}) {
    if (std::string_view(forced) != isa_names[static_cast<std::size_t>(isa)]) continue;
    if (isa > best) fail({"GRADWELL_ISA: this processor does not support ", forced});
    return isa;
  }
  fail({"GRADWELL_ISA: \"", forced, "\" is not an instruction set: expected baseline, avx2 or avx512"});
}

[[gnu::noinline]] inline Isa active_isa() {
  static const Isa isa = choose_isa(std::getenv("GRADWELL_ISA"), best_isa());
  return isa;
}

/// Optional extensions to AVX-512.
struct Extensions {
  bool bf16 = false;
  bool vnni = false;
};

/// Setting GRADWELL_ISA=avx512 disables the extensions, so tests can cover the code for processors that lack them.
[[gnu::noinline]] inline Extensions active_extensions() {
#if GRADWELL_X86
  static const Extensions found = [] {
    const char* const forced = std::getenv("GRADWELL_ISA");
    if (active_isa() != Isa::avx512 || (forced != nullptr && *forced != '\0')) return Extensions{};
    return Extensions{__builtin_cpu_supports("avx512bf16") != 0, __builtin_cpu_supports("avx512vnni") != 0};
  }();
  return found;
#else
  return {};
#endif
}

}  // namespace detail::cpu

/// The instruction set that the CPU kernels use: "baseline", "avx2" or "avx512".
inline std::string cpu_isa() { return detail::cpu::isa_names[static_cast<std::size_t>(detail::cpu::active_isa())]; }

}  // namespace gradwell

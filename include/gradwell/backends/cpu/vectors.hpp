// The vector operations of every instruction set, and the choice between the sets at run time.
#pragma once

#include "gradwell/backends/cpu/instruction_sets.hpp"
#include "gradwell/backends/cpu/isa/baseline.hpp"
#include "gradwell/backends/cpu/isa/special_format.hpp"
#include "gradwell/backends/cpu/machine.hpp"

#if GRADWELL_X86
#include "gradwell/backends/cpu/isa/avx2.hpp"
#include "gradwell/backends/cpu/isa/avx512.hpp"
#endif

#define GRADWELL_LOOPS "gradwell/backends/cpu/isa/basics.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"
#define GRADWELL_LOOPS "gradwell/backends/cpu/isa/math.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"
#define GRADWELL_LOOPS "gradwell/backends/cpu/isa/special_math.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

template <class T>
T* for_active_isa(T* for_baseline, T* for_avx2, T* for_avx512) {
  const Isa isa = active_isa();
  return isa == Isa::avx512 ? for_avx512 : isa == Isa::avx2 ? for_avx2 : for_baseline;
}

}  // namespace gradwell::detail::cpu

// GRADWELL_DISPATCH gives the address of a function or constant in the active instruction set's namespace.
// GRADWELL_DISPATCH_NARROW uses AVX2 in place of AVX-512 if `narrow` is true.
// GRADWELL_DISPATCH_WITH also looks up the first template argument in that namespace.
#if GRADWELL_X86
#define GRADWELL_DISPATCH_WITH(name, ...)                                                \
  for_active_isa(&baseline::name<baseline::__VA_ARGS__>, &avx2::name<avx2::__VA_ARGS__>, \
                 &avx512::name<avx512::__VA_ARGS__>)
#define GRADWELL_DISPATCH(...) for_active_isa(&baseline::__VA_ARGS__, &avx2::__VA_ARGS__, &avx512::__VA_ARGS__)
#define GRADWELL_DISPATCH_NARROW(narrow, ...) \
  for_active_isa(&baseline::__VA_ARGS__, &avx2::__VA_ARGS__, (narrow) ? &avx2::__VA_ARGS__ : &avx512::__VA_ARGS__)
#else
#define GRADWELL_DISPATCH_WITH(name, ...) GRADWELL_DISPATCH(name<baseline::__VA_ARGS__>)
#define GRADWELL_DISPATCH_NARROW(narrow, ...) ((void)(narrow), GRADWELL_DISPATCH(__VA_ARGS__))
#define GRADWELL_DISPATCH(...) for_active_isa(&baseline::__VA_ARGS__, &baseline::__VA_ARGS__, &baseline::__VA_ARGS__)
#endif

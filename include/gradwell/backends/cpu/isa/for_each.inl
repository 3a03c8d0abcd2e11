// Includes the file named by GRADWELL_LOOPS once for each instruction set, in that set's namespace.
// Each function there starts with GRADWELL_LOOP, or GRADWELL_INLINE if it must be inlined. Lambdas cannot carry
// these attributes, so vector code uses none.

#ifdef __NVCC__
#pragma nv_diagnostic push
#pragma nv_diag_suppress 1675  // nvcc does not know the unroll pragma, which is for the host compiler
#endif

// NOLINTBEGIN(modernize-concat-nested-namespaces): some files of loops have a namespace of their own
#define GRADWELL_TARGET
namespace gradwell::detail::cpu::baseline {
#include GRADWELL_LOOPS
}
#undef GRADWELL_TARGET

#if GRADWELL_X86
#define GRADWELL_TARGET GRADWELL_AVX2
namespace gradwell::detail::cpu::avx2 {
#include GRADWELL_LOOPS
}
#undef GRADWELL_TARGET

#define GRADWELL_TARGET GRADWELL_AVX512
namespace gradwell::detail::cpu::avx512 {
#include GRADWELL_LOOPS
}
#undef GRADWELL_TARGET
// NOLINTEND(modernize-concat-nested-namespaces)
#endif

#ifdef __NVCC__
#pragma nv_diagnostic pop
#endif

#undef GRADWELL_LOOPS

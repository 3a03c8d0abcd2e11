// Compiler requirements, and macros for the platform.
#pragma once

#if !defined(__GNUC__) && !defined(__clang__)
#error "gradwell needs GCC or Clang: its kernels are written with their vector extensions"
#endif

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "gradwell needs IEEE arithmetic: remove -ffast-math, -Ofast, -ffinite-math-only and -funsafe-math-optimizations"
#endif

// Marks state that must have one instance per process, even across shared libraries built with hidden visibility.
#if defined(_WIN32)
#define GRADWELL_SHARED
#else
#define GRADWELL_SHARED __attribute__((visibility("default")))
#endif

// Marks a function that CUDA kernels call too. It changes nothing in the host's copy.
#if defined(__CUDACC__)
#define GRADWELL_HOST_DEVICE __host__ __device__
#else
#define GRADWELL_HOST_DEVICE
#endif

#if defined(__unix__) || defined(__APPLE__)
#define GRADWELL_POSIX 1
#else
#define GRADWELL_POSIX 0
#endif

#if defined(__x86_64__)
#define GRADWELL_X86 1
#else
#define GRADWELL_X86 0
#endif

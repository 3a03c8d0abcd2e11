// Macros that let one source serve both the header-only and the precompiled build.
//
// In the header-only build, a program compiles what it uses. With GRADWELL_PRECOMPILED, it links the marked functions
// and the CPU kernels from gradwell::precompiled instead. That library's src/functions.cpp defines
// GRADWELL_DEFINE_FUNCTIONS to emit them. Code compiled by nvcc is always header-only: its definitions are weak
// symbols, so they do not clash with the library's.
#pragma once

#include <type_traits>

#include "gradwell/base/config.hpp"

// nvcc's host pass takes the headers alone. Its weak definitions link beside the library's.
#if defined(GRADWELL_PRECOMPILED) && !defined(__CUDACC__)
#define GRADWELL_HEADER_ONLY 0
#else
#define GRADWELL_HEADER_ONLY 1
#endif

// GRADWELL_FUNCTION marks a non-template function that is never inlined, and GRADWELL_MEMBER such a member function.
// GRADWELL_COMPILE_ONCE(f<AnyType>), placed after a function template, puts that instantiation in the precompiled
// library. The template must not be overloaded. GRADWELL_COMPILE_CLASS_ONCE(C<float>) does that for a class template.
#if GRADWELL_HEADER_ONLY
#define GRADWELL_FUNCTION [[gnu::noinline]] inline
#define GRADWELL_MEMBER [[gnu::noinline]]
#define GRADWELL_COMPILE_ONCE(...) static_assert(true)
#define GRADWELL_COMPILE_CLASS_ONCE(...) static_assert(true)
#elif defined(GRADWELL_DEFINE_FUNCTIONS)
#define GRADWELL_FUNCTION [[gnu::noinline, gnu::used]] inline
#define GRADWELL_MEMBER [[gnu::noinline, gnu::used]]
#define GRADWELL_COMPILE_ONCE(...) template decltype(__VA_ARGS__) __VA_ARGS__
#define GRADWELL_COMPILE_CLASS_ONCE(...) template class __VA_ARGS__
#else
// A gnu_inline definition is never emitted, so calls go to the library. GCC refuses `noinline` beside it, but neither
// inlines nor optimizes a function that is marked O0. Clang warns of gnu_inline on a member.
#if defined(__clang__)
#define GRADWELL_FUNCTION [[gnu::noinline, gnu::gnu_inline]] extern inline
#define GRADWELL_MEMBER [[gnu::noinline]]
#else
#define GRADWELL_FUNCTION [[gnu::gnu_inline, gnu::optimize("O0")]] extern inline
#define GRADWELL_MEMBER [[gnu::gnu_inline, gnu::optimize("O0")]] inline
#endif
#define GRADWELL_COMPILE_ONCE(...) extern template decltype(__VA_ARGS__) __VA_ARGS__
#define GRADWELL_COMPILE_CLASS_ONCE(...) extern template class __VA_ARGS__
#endif

// Whether this translation unit includes the CSV and MNIST readers and nlohmann/json. CMake sets GRADWELL_IO_IN_HEADERS
// for users of the precompiled library if a missing dependency kept them out of it. The library's own src/io.cpp sets
// it too.
#if GRADWELL_HEADER_ONLY || defined(GRADWELL_IO_IN_HEADERS)
#define GRADWELL_IO_DEFINITIONS 1
#else
#define GRADWELL_IO_DEFINITIONS 0
#endif

// Compilers instantiate every template that an inline function names, even if nothing calls that function. This turns a
// function or a class into a template with a dummy parameter, so that only programs that use it pay to compile it.
#define GRADWELL_LAZY template <class = void>

namespace gradwell::detail {

/// `T`, but dependent on a template's parameter, so that what names it is instantiated only with that template.
template <class T, class Parameter>
using Lazy = std::conditional_t<std::is_void_v<Parameter*>, void, T>;

}  // namespace gradwell::detail

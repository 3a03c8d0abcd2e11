// The vector types that kernels are written over, and the attributes that compile them for an instruction set.
//
// Each set's header defines the same primitives, for what the compilers' vector extensions cannot say:
//   multiply_add(a, b, c), square_root(x)
//   load_partial(address, count)    the first `count` lanes, and zeros
//   load_flags<T>(address)          a lane for each byte, which is zero only where that is
//   store_partial(address, v, count)
//   store_streaming(address, v)     to an aligned address, past the caches
//   multiply_low_halves(a, b)       64-bit products of the low 32 bits of each lane
// and, on the 16-byte pieces of a vector:
//   zip_low(a, b), zip_high(a, b)   interleave the low or high halves of each piece
//   load_pieces(address, stride)    piece i comes from address + i * stride
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "gradwell/base/config.hpp"

// A `Result` with the lanes of two vectors that `index`, an expression with a parameter pack, picks. nvcc cannot expand
// a pack inside the builtin.
#if defined(__CUDACC__)
#define GRADWELL_SHUFFLE(Result, a, b, index) \
  Result { ((index) < sizeof(a) / sizeof((a)[0]) ? (a) : (b))[(index) % (sizeof(a) / sizeof((a)[0]))]... }
#else
#define GRADWELL_SHUFFLE(Result, a, b, index) __builtin_shufflevector(a, b, (index)...)
#endif

// Every processor with AVX2 has F16C.
#define GRADWELL_AVX2 __attribute__((target("avx2,fma,f16c")))
#define GRADWELL_AVX512 __attribute__((target("avx2,fma,f16c,avx512f,avx512dq,avx512bw,avx512vl")))
#define GRADWELL_LOOP GRADWELL_TARGET __attribute__((noinline))
#define GRADWELL_INLINE GRADWELL_TARGET __attribute__((always_inline)) inline
// Fully unrolls loops over a register tile. Without it, -O2 keeps the tile in memory.
#define GRADWELL_UNROLL _Pragma("GCC unroll 24")
#define GRADWELL_UNROLL_BY_4 _Pragma("GCC unroll 4")

namespace gradwell::detail::cpu {

template <class T, std::size_t bytes>
struct VectorOf {
  typedef T type __attribute__((vector_size(bytes)));  // NOLINT(modernize-use-using)
};

template <class T, std::size_t bytes>
using Vector = typename VectorOf<T, bytes>::type;

template <class V>
struct __attribute__((packed, may_alias)) Unaligned {
  V vector;
};

template <class V>
using Lane = std::remove_cvref_t<decltype(std::declval<V>()[0])>;

/// The lane type for T: bool is computed as bytes.
template <class T>
using LaneFor = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;

template <class T>
using UnsignedLike = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>,
                                                 std::conditional<sizeof(T) == 4, std::uint32_t, std::uint64_t>>::type;

/// Copies `bytes` bytes, a multiple of `unit`, with inline moves. `bytes` must be below `limit`, a power of two.
template <std::size_t limit, std::size_t unit>
__attribute__((always_inline)) inline void copy_few(void* to, const void* from, std::size_t bytes) {
  if constexpr (limit > unit) {
    constexpr std::size_t half = limit / 2;
    if ((bytes & half) != 0) std::memcpy(to, from, half);
    copy_few<half, unit>(static_cast<char*>(to) + (bytes & half), static_cast<const char*>(from) + (bytes & half),
                         bytes);
  }
}

}  // namespace gradwell::detail::cpu

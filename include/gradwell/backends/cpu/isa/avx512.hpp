// 64-byte vectors: AVX-512 F, DQ, BW and VL.
//
// The zero-masking forms with a full mask compile to the plain instructions, whose own intrinsics set off a false
// "uninitialized" warning in g++ 12.
#pragma once

#include "gradwell/backends/cpu/isa/vector_types.hpp"

#if GRADWELL_X86
#include <immintrin.h>

#define GRADWELL_TARGET GRADWELL_AVX512

namespace gradwell::detail::cpu::avx512 {

inline constexpr std::size_t vector_bytes = 64;
inline constexpr int vector_registers = 32;

template <class T>
using Vec = Vector<T, vector_bytes>;

GRADWELL_INLINE Vec<float> multiply_add(Vec<float> a, Vec<float> b, Vec<float> c) { return _mm512_fmadd_ps(a, b, c); }
GRADWELL_INLINE Vec<double> multiply_add(Vec<double> a, Vec<double> b, Vec<double> c) {
  return _mm512_fmadd_pd(a, b, c);
}
/// Uses the low half of `a`.
GRADWELL_INLINE Vector<float, 32> multiply_add_half(Vec<float> a, Vector<float, 32> b, Vector<float, 32> c) {
  return _mm256_fmadd_ps(__builtin_shufflevector(a, a, 0, 1, 2, 3, 4, 5, 6, 7), b, c);
}
GRADWELL_INLINE Vec<float> widened(Vector<float, 32> low) { return _mm512_maskz_broadcast_f32x8(0xFF, low); }

GRADWELL_INLINE Vec<float> square_root(Vec<float> x) { return _mm512_maskz_sqrt_ps(0xFFFF, x); }
GRADWELL_INLINE Vec<double> square_root(Vec<double> x) { return _mm512_maskz_sqrt_pd(0xFF, x); }

GRADWELL_INLINE Vec<float> larger(Vec<float> a, Vec<float> b) { return _mm512_maskz_max_ps(0xFFFF, a, b); }
GRADWELL_INLINE Vec<float> smaller(Vec<float> a, Vec<float> b) { return _mm512_maskz_min_ps(0xFFFF, a, b); }

template <class T>
GRADWELL_INLINE Vec<T> load_partial(const T* address, std::int64_t count) {
  if constexpr (sizeof(T) >= 4) {
    return (Vec<T>)_mm512_maskz_loadu_ps(static_cast<__mmask16>((1U << (count * (sizeof(T) / 4))) - 1), address);
  } else {
    return (Vec<T>)_mm512_maskz_loadu_epi8((1ULL << (count * sizeof(T))) - 1, address);
  }
}

template <class T>
GRADWELL_INLINE Vec<T> load_flags(const std::uint8_t* address) {
  const auto bytes = (__m512i)load_partial(address, vector_bytes / sizeof(T));
  const __mmask64 set = _mm512_test_epi8_mask(bytes, bytes);
  const auto ones = (__m512i)(Vec<T>{} + 1);
  if constexpr (sizeof(T) == 2) return (Vec<T>)_mm512_maskz_mov_epi16(static_cast<__mmask32>(set), ones);
  if constexpr (sizeof(T) == 4) return (Vec<T>)_mm512_maskz_mov_epi32(static_cast<__mmask16>(set), ones);
  return (Vec<T>)_mm512_maskz_mov_epi64(static_cast<__mmask8>(set), ones);
}

template <class T>
GRADWELL_INLINE void store_partial(T* address, Vec<T> v, std::int64_t count) {
  if constexpr (sizeof(T) >= 4) {
    _mm512_mask_storeu_ps(address, static_cast<__mmask16>((1U << (count * (sizeof(T) / 4))) - 1), (__m512)v);
  } else {
    _mm512_mask_storeu_epi8(address, (1ULL << (count * sizeof(T))) - 1, (__m512i)v);
  }
}

template <class T>
GRADWELL_INLINE void store_streaming(T* address, Vec<T> v) {
  _mm512_stream_si512(reinterpret_cast<__m512i*>(address), (__m512i)v);
}

GRADWELL_INLINE Vec<std::uint64_t> multiply_low_halves(Vec<std::uint64_t> a, Vec<std::uint64_t> b) {
  return (Vec<std::uint64_t>)_mm512_maskz_mul_epu32(0xFF, (__m512i)a, (__m512i)b);
}

GRADWELL_INLINE Vec<float> zip_low(Vec<float> a, Vec<float> b) { return _mm512_maskz_unpacklo_ps(0xFFFF, a, b); }
GRADWELL_INLINE Vec<float> zip_high(Vec<float> a, Vec<float> b) { return _mm512_maskz_unpackhi_ps(0xFFFF, a, b); }
GRADWELL_INLINE Vec<double> zip_low(Vec<double> a, Vec<double> b) { return _mm512_maskz_unpacklo_pd(0xFF, a, b); }
GRADWELL_INLINE Vec<double> zip_high(Vec<double> a, Vec<double> b) { return _mm512_maskz_unpackhi_pd(0xFF, a, b); }

template <class T>
GRADWELL_INLINE Vec<T> load_pieces(const T* address, std::int64_t stride) {
  __m512 v = _mm512_zextps128_ps512(_mm_loadu_ps(reinterpret_cast<const float*>(address)));
  v = _mm512_insertf32x4(v, _mm_loadu_ps(reinterpret_cast<const float*>(address + stride)), 1);
  v = _mm512_insertf32x4(v, _mm_loadu_ps(reinterpret_cast<const float*>(address + 2 * stride)), 2);
  return (Vec<T>)_mm512_insertf32x4(v, _mm_loadu_ps(reinterpret_cast<const float*>(address + 3 * stride)), 3);
}

}  // namespace gradwell::detail::cpu::avx512

#undef GRADWELL_TARGET
#endif

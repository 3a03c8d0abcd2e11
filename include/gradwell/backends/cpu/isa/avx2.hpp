// 32-byte vectors with fused multiply-add.
#pragma once

#include "gradwell/backends/cpu/isa/vector_types.hpp"

#if GRADWELL_X86
#include <immintrin.h>

#define GRADWELL_TARGET GRADWELL_AVX2

namespace gradwell::detail::cpu::avx2 {

inline constexpr std::size_t vector_bytes = 32;
inline constexpr int vector_registers = 16;

template <class T>
using Vec = Vector<T, vector_bytes>;

GRADWELL_INLINE Vec<float> multiply_add(Vec<float> a, Vec<float> b, Vec<float> c) { return _mm256_fmadd_ps(a, b, c); }
GRADWELL_INLINE Vec<double> multiply_add(Vec<double> a, Vec<double> b, Vec<double> c) {
  return _mm256_fmadd_pd(a, b, c);
}
GRADWELL_INLINE Vec<float> square_root(Vec<float> x) { return _mm256_sqrt_ps(x); }
GRADWELL_INLINE Vec<double> square_root(Vec<double> x) { return _mm256_sqrt_pd(x); }

GRADWELL_INLINE Vec<float> larger(Vec<float> a, Vec<float> b) { return _mm256_max_ps(a, b); }
GRADWELL_INLINE Vec<float> smaller(Vec<float> a, Vec<float> b) { return _mm256_min_ps(a, b); }

template <class T>
GRADWELL_INLINE Vec<T> load_partial(const T* address, std::int64_t count) {
  if constexpr (sizeof(T) >= 4) {
    const Vec<int> wanted =
        Vec<int>{0, 1, 2, 3, 4, 5, 6, 7} < static_cast<int>(count) * static_cast<int>(sizeof(T) / 4);
    return (Vec<T>)_mm256_maskload_epi32(reinterpret_cast<const int*>(address), (__m256i)wanted);
  } else {
    Vec<T> v{};
    copy_few<vector_bytes, sizeof(T)>(&v, address, static_cast<std::size_t>(count) * sizeof(T));
    return v;
  }
}

template <class T>
GRADWELL_INLINE Vec<T> load_flags(const std::uint8_t* address) {
  if constexpr (sizeof(T) == 2)
    return (Vec<T>)_mm256_cvtepu8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(address)));
  if constexpr (sizeof(T) == 4)
    return (Vec<T>)_mm256_slli_epi32(_mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(address))),
                                     23);
  return (Vec<T>)_mm256_slli_epi64(
      _mm256_cvtepu8_epi64(_mm_cvtsi32_si128(reinterpret_cast<const Unaligned<int>*>(address)->vector)), 52);
}

// Avoids AVX2's masked store, which is slow on AMD processors and defeats store-to-load forwarding.
template <class T>
GRADWELL_INLINE void store_partial(T* address, Vec<T> v, std::int64_t count) {
  copy_few<vector_bytes, sizeof(T)>(address, &v, static_cast<std::size_t>(count) * sizeof(T));
}

template <class T>
GRADWELL_INLINE void store_streaming(T* address, Vec<T> v) {
  _mm256_stream_si256(reinterpret_cast<__m256i*>(address), (__m256i)v);
}

GRADWELL_INLINE Vec<std::uint64_t> multiply_low_halves(Vec<std::uint64_t> a, Vec<std::uint64_t> b) {
  return (Vec<std::uint64_t>)_mm256_mul_epu32((__m256i)a, (__m256i)b);
}

GRADWELL_INLINE Vec<float> zip_low(Vec<float> a, Vec<float> b) { return _mm256_unpacklo_ps(a, b); }
GRADWELL_INLINE Vec<float> zip_high(Vec<float> a, Vec<float> b) { return _mm256_unpackhi_ps(a, b); }
GRADWELL_INLINE Vec<double> zip_low(Vec<double> a, Vec<double> b) { return _mm256_unpacklo_pd(a, b); }
GRADWELL_INLINE Vec<double> zip_high(Vec<double> a, Vec<double> b) { return _mm256_unpackhi_pd(a, b); }

template <class T>
GRADWELL_INLINE Vec<T> load_pieces(const T* address, std::int64_t stride) {
  return (Vec<T>)_mm256_loadu2_m128(reinterpret_cast<const float*>(address + stride),
                                    reinterpret_cast<const float*>(address));
}

}  // namespace gradwell::detail::cpu::avx2

#undef GRADWELL_TARGET
#endif

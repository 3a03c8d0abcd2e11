// Each instruction set's primitives on 16-bit numbers:
//   load_widened(address), store_narrowed(address, v)   between float16 and floats, rounding to nearest even
//   load_words(address)                                 the bits of bfloat16, each in the low half of a lane
//   load_pairs(address)                                 int8 as int16, two in a lane
//   multiply_pairs(a, b)                                in each lane, the sum of two products of int16
#pragma once

#include <cstdint>
#include <cstring>

#include "gradwell/backends/cpu/vectors.hpp"
#include "gradwell/base/half.hpp"

#define GRADWELL_TARGET
namespace gradwell::detail::cpu::baseline {

GRADWELL_INLINE Vec<std::uint32_t> load_words(const void* address) {
  return __builtin_convertvector((static_cast<const Unaligned<Vector<std::uint16_t, 8>>*>(address)->vector),
                                 Vec<std::uint32_t>);
}

GRADWELL_INLINE Vec<float> load_widened(const float16* address) {
  const Vec<std::uint32_t> bits = load_words(address);
  const Vec<std::uint32_t> moved = (bits & 0x7FFFU) << 13;
  // Multiplying corrects the exponent, and makes subnormal halves normal.
  const auto finite = (Vec<std::uint32_t>)((Vec<float>)moved * 0x1p112F);
  return (Vec<float>)(select((bits & 0x7C00U) == 0x7C00U, moved | 0x7F800000U, finite) | (bits & 0x8000U) << 16);
}

GRADWELL_INLINE void store_narrowed(float16* address, Vec<float> v) {
  for (int i = 0; i < 4; ++i) address[i] = v[i];
}

GRADWELL_INLINE Vec<float> load_pairs(const std::int8_t* address) {
  return (Vec<float>)__builtin_convertvector(
      (reinterpret_cast<const Unaligned<Vector<std::int8_t, 8>>*>(address)->vector), Vec<std::int16_t>);
}

GRADWELL_INLINE Vec<std::int32_t> multiply_pairs(Vec<float> a, Vec<float> b) {
#if GRADWELL_X86
  return (Vec<std::int32_t>)_mm_madd_epi16((__m128i)a, (__m128i)b);
#else
  using Lanes = Vec<std::int32_t>;
  const Lanes low_a = (Lanes)((Vec<std::uint32_t>)a << 16) >> 16;
  const Lanes low_b = (Lanes)((Vec<std::uint32_t>)b << 16) >> 16;
  return low_a * low_b + ((Lanes)a >> 16) * ((Lanes)b >> 16);
#endif
}

}  // namespace gradwell::detail::cpu::baseline
#undef GRADWELL_TARGET

#if GRADWELL_X86

#define GRADWELL_TARGET GRADWELL_AVX2
namespace gradwell::detail::cpu::avx2 {

GRADWELL_INLINE __m128i load_half(const void* address) { return _mm_loadu_si128(static_cast<const __m128i*>(address)); }

GRADWELL_INLINE Vec<std::uint32_t> load_words(const void* address) {
  return (Vec<std::uint32_t>)_mm256_cvtepu16_epi32(load_half(address));
}

GRADWELL_INLINE Vec<float> load_widened(const float16* address) { return _mm256_cvtph_ps(load_half(address)); }

GRADWELL_INLINE void store_narrowed(float16* address, Vec<float> v) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(address), _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

GRADWELL_INLINE Vec<float> load_pairs(const std::int8_t* address) {
  return (Vec<float>)_mm256_cvtepi8_epi16(load_half(address));
}

GRADWELL_INLINE Vec<std::int32_t> multiply_pairs(Vec<float> a, Vec<float> b) {
  return (Vec<std::int32_t>)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

}  // namespace gradwell::detail::cpu::avx2
#undef GRADWELL_TARGET

#define GRADWELL_TARGET GRADWELL_AVX512
namespace gradwell::detail::cpu::avx512 {

GRADWELL_INLINE __m256i load_half(const void* address) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(address));
}

GRADWELL_INLINE Vec<std::uint32_t> load_words(const void* address) {
  return (Vec<std::uint32_t>)_mm512_maskz_cvtepu16_epi32(0xFFFF, load_half(address));
}

GRADWELL_INLINE Vec<float> load_widened(const float16* address) {
  return _mm512_maskz_cvtph_ps(0xFFFF, load_half(address));
}

GRADWELL_INLINE void store_narrowed(float16* address, Vec<float> v) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(address), _mm512_maskz_cvtps_ph(0xFFFF, v, _MM_FROUND_TO_NEAREST_INT));
}

GRADWELL_INLINE Vec<float> load_pairs(const std::int8_t* address) {
  return (Vec<float>)_mm512_maskz_cvtepi8_epi16(~0U, load_half(address));
}

GRADWELL_INLINE Vec<std::int32_t> multiply_pairs(Vec<float> a, Vec<float> b) {
  return (Vec<std::int32_t>)_mm512_maskz_madd_epi16(0xFFFF, (__m512i)a, (__m512i)b);
}

// AVX-512 BF16 and VNNI each supply one instruction. Inline assembly avoids compiling a separate target for each.

GRADWELL_INLINE Vec<float> add_bf16_pairs(Vec<float> a, Vec<float> b, Vec<float> sums) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  return sums;
}

GRADWELL_INLINE Vec<float> add_int16_pairs(Vec<float> a, Vec<float> b, Vec<float> sums) {
  asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  return sums;
}

}  // namespace gradwell::detail::cpu::avx512
#undef GRADWELL_TARGET

#endif

// The element types of the tensor file formats. A type that tensors lack is widened to one that holds all its values.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <string_view>

#include "gradwell/base/dtype.hpp"

namespace gradwell::detail {

struct StoredType {
  DType dtype;         ///< of the tensor that it loads as
  std::int64_t bytes;  ///< of an element in the file
  std::string_view in_safetensors;
  std::string_view in_numpy;
  /// Converts the `count` stored elements at the front of a tensor's memory to `dtype`, in place. False if one does not
  /// fit. Null if they are of that type already.
  bool (*widen)(char* data, std::int64_t count) = nullptr;
};

/// In DType's order. NumPy has no bfloat16 of its own, and saves that of ml_dtypes as two raw bytes.
inline constexpr std::array<StoredType, 12> stored_types{{{DType::float32, 4, "F32", "f4"},
                                                          {DType::float64, 8, "F64", "f8"},
                                                          {DType::bfloat16, 2, "BF16", "V2"},
                                                          {DType::float16, 2, "F16", "f2"},
                                                          {DType::boolean, 1, "BOOL", "b1"},
                                                          {DType::uint8, 1, "U8", "u1"},
                                                          {DType::int8, 1, "I8", "i1"},
                                                          {DType::int16, 2, "I16", "i2"},
                                                          {DType::int32, 4, "I32", "i4"},
                                                          {DType::int64, 8, "I64", "i8"},
                                                          {DType::complex64, 8, "C64", "c8"},
                                                          {DType::complex128, 16, "", "c16"}}};

inline const StoredType& stored_type(DType dtype) { return stored_types[static_cast<std::size_t>(dtype)]; }

/// Widens in place, from the last element to the first, so that none is overwritten before it is read.
template <class Unsigned, class Signed>
bool widen_unsigned(char* data, std::int64_t count) {
  for (auto i = static_cast<std::size_t>(count); i-- > 0;) {
    Unsigned stored = 0;
    std::memcpy(&stored, data + i * sizeof(Unsigned), sizeof(Unsigned));
    const auto wide = static_cast<Signed>(stored);
    if (wide < 0) return false;
    std::memcpy(data + i * sizeof(Signed), &wide, sizeof(Signed));
  }
  return true;
}

/// The 8-bit floats, by PyTorch's names. The digits count the bits of the exponent and of the mantissa.
enum class Float8 : std::uint8_t { e4m3fn, e5m2, e4m3fnuz, e5m2fnuz, e8m0fnu };

inline float float8_value(Float8 format, unsigned bits) {
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  if (format == Float8::e8m0fnu) return bits == 0xFF ? nan : std::ldexp(1.0F, static_cast<int>(bits) - 127);
  // These two use the bit pattern of -0 for their only NaN, and their exponent bias is larger by one.
  const bool has_one_zero = format == Float8::e4m3fnuz || format == Float8::e5m2fnuz;
  const unsigned code = bits & 0x7FU;
  if (has_one_zero ? bits == 0x80 : code > (format == Float8::e5m2 ? 0x7CU : 0x7EU)) return nan;
  const int digits = format == Float8::e4m3fn || format == Float8::e4m3fnuz ? 3 : 2;
  const int bias = (digits == 3 ? 7 : 15) + (has_one_zero ? 1 : 0);
  const auto exponent = static_cast<int>(code >> digits);
  const unsigned significand = (code & ((1U << digits) - 1)) | (exponent > 0 ? 1U << digits : 0U);
  const float size = format == Float8::e5m2 && code == 0x7C
                         ? std::numeric_limits<float>::infinity()
                         : std::ldexp(static_cast<float>(significand), (exponent > 0 ? exponent : 1) - bias - digits);
  return bits == code ? size : -size;
}

template <Float8 Format>
bool widen_float8(char* data, std::int64_t count) {
  std::array<float, 256> values{};
  for (unsigned bits = 0; bits < values.size(); ++bits) values[bits] = float8_value(Format, bits);
  for (auto i = static_cast<std::size_t>(count); i-- > 0;)
    std::memcpy(data + i * sizeof(float), &values[static_cast<unsigned char>(data[i])], sizeof(float));
  return true;
}

/// The types that are widened on loading. Of ml_dtypes' 8-bit floats, a .npy header identifies only E5M2.
inline constexpr std::array<StoredType, 8> widened_types{
    {{DType::int32, 2, "U16", "u2", widen_unsigned<std::uint16_t, std::int32_t>},
     {DType::int64, 4, "U32", "u4", widen_unsigned<std::uint32_t, std::int64_t>},
     {DType::int64, 8, "U64", "u8", widen_unsigned<std::uint64_t, std::int64_t>},
     {DType::float32, 1, "F8_E4M3", "", widen_float8<Float8::e4m3fn>},
     {DType::float32, 1, "F8_E5M2", "f1", widen_float8<Float8::e5m2>},
     {DType::float32, 1, "F8_E4M3FNUZ", "", widen_float8<Float8::e4m3fnuz>},
     {DType::float32, 1, "F8_E5M2FNUZ", "", widen_float8<Float8::e5m2fnuz>},
     {DType::float32, 1, "F8_E8M0", "", widen_float8<Float8::e8m0fnu>}}};

/// Looks a type up by its name in one format. Null if it is unsupported.
inline const StoredType* find_stored_type(std::string_view StoredType::*format, std::string_view name) {
  for (const StoredType& type : stored_types) {
    if (type.*format == name && !name.empty()) return &type;
  }
  for (const StoredType& type : widened_types) {
    if (type.*format == name && !name.empty()) return &type;
  }
  return nullptr;
}

}  // namespace gradwell::detail

// Elements of the libraries' types, read and written through NVIDIA's own conversions.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <library_types.h>

#include <bit>
#include <cstddef>
#include <cstdint>

namespace emulator {

inline bool is_half(cudaDataType_t type) { return type == CUDA_R_16BF || type == CUDA_R_16F; }
inline std::size_t element_bytes(cudaDataType_t type) { return type == CUDA_R_64F ? 8 : is_half(type) ? 2 : 4; }

/// As TF32, a float keeps 10 bits of its mantissa.
inline double read_element(const void* data, cudaDataType_t type, std::int64_t at, bool as_tf32 = false) {
  if (type == CUDA_R_64F) return static_cast<const double*>(data)[at];
  if (type == CUDA_R_16BF) return __bfloat162float(static_cast<const __nv_bfloat16*>(data)[at]);
  if (type == CUDA_R_16F) return __half2float(static_cast<const __half*>(data)[at]);
  return std::bit_cast<float>(static_cast<const std::uint32_t*>(data)[at] & (as_tf32 ? 0xFFFFE000U : ~0U));
}

inline void write_element(void* data, cudaDataType_t type, std::int64_t at, double value) {
  if (type == CUDA_R_64F) static_cast<double*>(data)[at] = value;
  if (type == CUDA_R_32F) static_cast<float*>(data)[at] = static_cast<float>(value);
  if (type == CUDA_R_16BF) static_cast<__nv_bfloat16*>(data)[at] = __float2bfloat16_rn(static_cast<float>(value));
  if (type == CUDA_R_16F) static_cast<__half*>(data)[at] = __float2half_rn(static_cast<float>(value));
}

inline double rounded(double value, cudaDataType_t type) {
  alignas(double) std::byte element[sizeof(double)];
  write_element(element, type, 0, value);
  return read_element(element, type, 0);
}

}  // namespace emulator

// Vectorized memory access: a `Pack` is adjacent elements that move in one load or store of up to 128 bits.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace gradwell::detail::cuda {

inline constexpr int pack_bytes = 16;

template <class T>
inline constexpr int full_width = pack_bytes / sizeof(T);

template <class T, int width = full_width<T>>
struct alignas(sizeof(T) * width) Pack {
  T lanes[width];
};

__host__ __device__ inline bool is_aligned(const void* address, std::size_t bytes) {
  return reinterpret_cast<std::uintptr_t>(address) % bytes == 0;
}

/// Loads a pack from a possibly unaligned address, `left` elements before the array's end. Lanes past the end are 0.
template <class T>
__device__ Pack<T> load_some(const T* address, std::int64_t left) {
  if (left >= full_width<T> && is_aligned(address, pack_bytes)) return *reinterpret_cast<const Pack<T>*>(address);
  Pack<T> pack;
  for (int lane = 0; lane < full_width<T>; ++lane) pack.lanes[lane] = lane < left ? address[lane] : T{};
  return pack;
}

template <class T, int width>
__device__ void store_pack(T* address, const Pack<T, width>& pack) {
  if constexpr (sizeof(pack) == pack_bytes) {
    uint4 bits;
    memcpy(&bits, &pack, sizeof(bits));
    __stwb(reinterpret_cast<uint4*>(address), bits);  // nvcc may split a plain store into scalar ones
  } else {
    *reinterpret_cast<Pack<T, width>*>(address) = pack;
  }
}

template <class T>
__device__ void store_some(T* address, std::int64_t left, const Pack<T>& pack) {
  if (left >= full_width<T> && is_aligned(address, pack_bytes)) return store_pack(address, pack);
  for (int lane = 0; lane < full_width<T>; ++lane) {
    if (lane < left) address[lane] = pack.lanes[lane];
  }
}

}  // namespace gradwell::detail::cuda

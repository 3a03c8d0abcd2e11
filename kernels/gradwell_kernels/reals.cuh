// Floating elements that a kernel computes on as T, however they are stored. For float they may be stored in a half
// type. The type is a run-time branch, which costs nothing in a kernel that is bound by memory.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gradwell_kernels/convert.cuh"
#include "gradwell_kernels/pack.cuh"

namespace gradwell::detail::cuda {

/// The elements that fill a 128-bit access in a half type, or two in float.
inline constexpr int wide_lanes = 8;

template <class T, int width>
struct Lanes {
  T values[width];

  __device__ T& operator[](int lane) { return values[lane]; }
  __device__ T operator[](int lane) const { return values[lane]; }
};

/// `width` is 1, or `wide_lanes` for float at an aligned place.
template <class T>
struct Reals {
  void* data = nullptr;
  DType dtype = dtype_of<T>;

  template <int width>
  __device__ Lanes<T, width> load(std::int64_t at) const {
    Lanes<T, width> lanes;
    if (is_narrow()) {
      const auto bits = *reinterpret_cast<const Pack<std::uint16_t, width>*>(static_cast<std::uint16_t*>(data) + at);
      dtype == DType::bfloat16 ? widen<bfloat16>(lanes, bits) : widen<float16>(lanes, bits);
      return lanes;
    }
    constexpr int step = width == 1 ? 1 : full_width<T>;
    for (int first = 0; first < width; first += step) {
      const auto pack = *reinterpret_cast<const Pack<T, step>*>(static_cast<T*>(data) + at + first);
      for (int lane = 0; lane < step; ++lane) lanes[first + lane] = pack.lanes[lane];
    }
    return lanes;
  }

  template <int width>
  __device__ void store(std::int64_t at, const Lanes<T, width>& lanes) const {
    if (is_narrow()) {
      return store_pack(static_cast<std::uint16_t*>(data) + at,
                        dtype == DType::bfloat16 ? narrow<bfloat16>(lanes) : narrow<float16>(lanes));
    }
    constexpr int step = width == 1 ? 1 : full_width<T>;
    for (int first = 0; first < width; first += step) {
      Pack<T, step> pack;
      for (int lane = 0; lane < step; ++lane) pack.lanes[lane] = lanes[first + lane];
      store_pack(static_cast<T*>(data) + at + first, pack);
    }
  }

  /// For an operand that may be absent, and is then `otherwise` throughout.
  template <int width>
  __device__ Lanes<T, width> load_or(std::int64_t at, T otherwise) const {
    if (data != nullptr) return load<width>(at);
    Lanes<T, width> lanes;
    for (T& value : lanes.values) value = otherwise;
    return lanes;
  }

  __device__ T operator[](std::int64_t at) const { return load<1>(at)[0]; }
  __device__ void set(std::int64_t at, T value) const { store<1>(at, {value}); }

  __host__ __device__ Reals operator+(std::int64_t count) const {
    return {static_cast<char*>(data) + count * static_cast<std::int64_t>(is_narrow() ? 2 : sizeof(T)), dtype};
  }

 private:
  __host__ __device__ bool is_narrow() const { return std::is_same_v<T, float> && dtype != DType::float32; }

  template <class H, int width>
  __device__ static void widen(Lanes<T, width>& lanes, const Pack<std::uint16_t, width>& bits) {
    for (int lane = 0; lane < width; ++lane) lanes[lane] = Convert<T, H>::apply(bits.lanes[lane]);
  }

  template <class H, int width>
  __device__ static Pack<std::uint16_t, width> narrow(const Lanes<T, width>& lanes) {
    Pack<std::uint16_t, width> bits;
    for (int lane = 0; lane < width; ++lane) bits.lanes[lane] = Convert<H, T>::apply(lanes[lane]);
    return bits;
  }
};

}  // namespace gradwell::detail::cuda

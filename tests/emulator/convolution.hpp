// A convolution as cuDNN was told of it, and the plain loops that stand in for its engines.
#pragma once

#include <library_types.h>

#include <array>
#include <cstdint>
#include <vector>

namespace emulator {

struct DnnTensor {
  std::vector<std::int64_t> sizes;
  std::vector<std::int64_t> strides;
  void* data;

  [[nodiscard]] std::int64_t extent() const {
    std::int64_t last = 0;
    for (std::size_t dim = 0; dim < sizes.size(); ++dim) last += (sizes[dim] - 1) * strides[dim];
    return last + 1;
  }
};

struct Convolution {
  std::array<DnnTensor, 3> tensors;  ///< x, w and y
  std::size_t written;
  std::vector<std::int64_t> padding, stride, dilation;
  cudaDataType_t type;
  bool is_tf32;
};

/// Opens the tensors on `device`, and writes one from the other two.
void convolve(int device, const Convolution& convolution);

}  // namespace emulator

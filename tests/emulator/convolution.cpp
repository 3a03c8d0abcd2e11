#include "emulator/convolution.hpp"

#include "emulator/elements.hpp"
#include "emulator/memory.hpp"

namespace emulator {
namespace {

std::int64_t extent(const DnnTensor& tensor) {
  std::int64_t last = 0;
  for (std::size_t dim = 0; dim < 4; ++dim) last += (tensor.sizes[dim] - 1) * tensor.strides[dim];
  return last + 1;
}

/// Calls `term(x, w, y)` with the offsets of each product's three elements, for one weight of one image.
template <class Term>
void for_each_term(const Convolution& c, std::int64_t image, std::int64_t output, std::int64_t channel, std::int64_t u,
                   std::int64_t v, const Term& term) {
  const auto& [x, w, y] = c.tensors;
  const std::int64_t group = output / (w.sizes[0] / (x.sizes[1] / w.sizes[1]));
  const std::int64_t x_plane = image * x.strides[0] + (group * w.sizes[1] + channel) * x.strides[1];
  const std::int64_t y_plane = image * y.strides[0] + output * y.strides[1];
  const std::int64_t w_at = output * w.strides[0] + channel * w.strides[1] + u * w.strides[2] + v * w.strides[3];
  for (std::int64_t i = 0; i < y.sizes[2]; ++i) {
    const std::int64_t row = i * c.stride[0] - c.padding[0] + u * c.dilation[0];
    for (std::int64_t j = 0; row >= 0 && row < x.sizes[2] && j < y.sizes[3]; ++j) {
      const std::int64_t column = j * c.stride[1] - c.padding[1] + v * c.dilation[1];
      if (column < 0 || column >= x.sizes[3]) continue;
      term(std::array{x_plane + row * x.strides[2] + column * x.strides[3], w_at,
                      y_plane + i * y.strides[2] + j * y.strides[3]});
    }
  }
}

template <std::size_t written>
void convolve_opened(const Convolution& c) {
  constexpr std::size_t first = (written + 1) % 3;
  constexpr std::size_t second = (written + 2) % 3;
  const auto read = [&](const DnnTensor& tensor) {
    std::vector<double> values(static_cast<std::size_t>(extent(tensor)));
    for (std::int64_t at = 0; at < std::ssize(values); ++at)
      values[at] = read_element(tensor.data, c.type, at, c.is_tf32);
    return values;
  };
  const std::vector<double> left = read(c.tensors[first]);
  const std::vector<double> right = read(c.tensors[second]);
  std::vector<double> sums(static_cast<std::size_t>(extent(c.tensors[written])));
  const std::vector<std::int64_t>& w = c.tensors[1].sizes;
  for (std::int64_t image = 0; image < c.tensors[0].sizes[0]; ++image) {
    for (std::int64_t slice = 0; slice < w[0] * w[1]; ++slice) {
      for (std::int64_t tap = 0; tap < w[2] * w[3]; ++tap) {
        for_each_term(
            c, image, slice / w[1], slice % w[1], tap / w[3], tap % w[3],
            [&](const std::array<std::int64_t, 3>& at) { sums[at[written]] += left[at[first]] * right[at[second]]; });
      }
    }
  }
  for (std::int64_t at = 0; at < std::ssize(sums); ++at) write_element(c.tensors[written].data, c.type, at, sums[at]);
}

}  // namespace

void convolve(int device, const Convolution& convolution) {
  for (const DnnTensor& tensor : convolution.tensors) {
    open_range(device, tensor.data, extent(tensor) * element_bytes(convolution.type), "a cuDNN tensor");
  }
  std::array{&convolve_opened<0>, &convolve_opened<1>, &convolve_opened<2>}.at(convolution.written)(convolution);
}

}  // namespace emulator

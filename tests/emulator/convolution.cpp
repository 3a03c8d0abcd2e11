#include "emulator/convolution.hpp"

#include "emulator/elements.hpp"
#include "emulator/memory.hpp"

namespace emulator {
namespace {

/// Gives images a depth of 1.
Convolution as_volumes(Convolution c) {
  if (c.stride.size() == 3) return c;
  const auto insert = [](std::vector<std::int64_t>& list, int place, std::int64_t value) {
    list.insert(list.begin() + place, value);
  };
  for (DnnTensor& tensor : c.tensors) {
    insert(tensor.sizes, 2, 1);
    insert(tensor.strides, 2, 0);
  }
  insert(c.padding, 0, 0);
  insert(c.stride, 0, 1);
  insert(c.dilation, 0, 1);
  return c;
}

/// Calls `term(x, w, y)` with the offsets of each product's three elements, for one weight of one volume.
template <class Term>
void for_each_term(const Convolution& c, std::int64_t image, std::int64_t output, std::int64_t channel,
                   const std::array<std::int64_t, 3>& tap, const Term& term) {
  const auto& [x, w, y] = c.tensors;
  const std::int64_t group = output / (w.sizes[0] / (x.sizes[1] / w.sizes[1]));
  const std::int64_t x_volume = image * x.strides[0] + (group * w.sizes[1] + channel) * x.strides[1];
  const std::int64_t y_volume = image * y.strides[0] + output * y.strides[1];
  const std::int64_t w_at = output * w.strides[0] + channel * w.strides[1] + tap[0] * w.strides[2] +
                            tap[1] * w.strides[3] + tap[2] * w.strides[4];
  const auto under = [&](std::size_t axis, std::int64_t at) {
    const std::int64_t place = at * c.stride[axis] - c.padding[axis] + tap[axis] * c.dilation[axis];
    return place < c.tensors[0].sizes[axis + 2] ? place : -1;
  };
  for (std::int64_t k = 0; k < y.sizes[2]; ++k) {
    const std::int64_t layer = under(0, k);
    for (std::int64_t i = 0; layer >= 0 && i < y.sizes[3]; ++i) {
      const std::int64_t row = under(1, i);
      for (std::int64_t j = 0; row >= 0 && j < y.sizes[4]; ++j) {
        const std::int64_t column = under(2, j);
        if (column < 0) continue;
        term(std::array{x_volume + layer * x.strides[2] + row * x.strides[3] + column * x.strides[4], w_at,
                        y_volume + k * y.strides[2] + i * y.strides[3] + j * y.strides[4]});
      }
    }
  }
}

template <std::size_t written>
void convolve_opened(const Convolution& c) {
  constexpr std::size_t first = (written + 1) % 3;
  constexpr std::size_t second = (written + 2) % 3;
  const auto read = [&](const DnnTensor& tensor) {
    std::vector<double> values(static_cast<std::size_t>(tensor.extent()));
    for (std::int64_t at = 0; at < std::ssize(values); ++at)
      values[at] = read_element(tensor.data, c.type, at, c.is_tf32);
    return values;
  };
  const std::vector<double> left = read(c.tensors[first]);
  const std::vector<double> right = read(c.tensors[second]);
  std::vector<double> sums(static_cast<std::size_t>(c.tensors[written].extent()));
  const std::vector<std::int64_t>& w = c.tensors[1].sizes;
  for (std::int64_t image = 0; image < c.tensors[0].sizes[0]; ++image) {
    for (std::int64_t slice = 0; slice < w[0] * w[1]; ++slice) {
      for (std::int64_t tap = 0; tap < w[2] * w[3] * w[4]; ++tap) {
        for_each_term(
            c, image, slice / w[1], slice % w[1], {tap / w[4] / w[3], tap / w[4] % w[3], tap % w[4]},
            [&](const std::array<std::int64_t, 3>& at) { sums[at[written]] += left[at[first]] * right[at[second]]; });
      }
    }
  }
  for (std::int64_t at = 0; at < std::ssize(sums); ++at) write_element(c.tensors[written].data, c.type, at, sums[at]);
}

}  // namespace

void convolve(int device, const Convolution& convolution) {
  for (const DnnTensor& tensor : convolution.tensors) {
    open_range(device, tensor.data, tensor.extent() * element_bytes(convolution.type), "a cuDNN tensor");
  }
  std::array{&convolve_opened<0>, &convolve_opened<1>, &convolve_opened<2>}.at(convolution.written)(
      as_volumes(convolution));
}

}  // namespace emulator

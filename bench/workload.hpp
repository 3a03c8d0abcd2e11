// A workload as text, the same for gradwell and for each peer: KIND ACTIVATION SIZE...
//
//   train   batch, then layer widths: one step with cross-entropy and Adam
//   infer   batch, then layer widths: one forward pass with no gradients
//   tape    chain length, elements: chained products, forward and backward
//   matmul  rows, depth, columns. In place of the activation, nt or tn has the second or first operand transposed.
//   reduce  a dimension, then the shape. In place of the activation comes sum, mean or amax.
//   softmax a dimension, then the shape
//   permute the shape, then the new order of its dimensions: a copy in that order
//   add     elements
//   stft    samples, n_fft, hop: one signal's transform, with a Hann window
//   chain   elements: eight elementwise ops in a row, on two inputs
//   conv    batch, channels, side, then one layer: its forward pass with no gradients, on a row-major input
//   cnn     batch, channels, side, then layers: one step with batch norm, ReLU, a last Linear to 10, and Adam
//   resnet18  batch, channels, side: one forward pass in evaluation mode, with no gradients
//   resnet50  batch, side: one step with cross-entropy and AdamW. In place of the activation comes float32, or
//             bfloat16 for autocast.
//   gpt2      batch, length: the same for GPT-2 124M, with no dropout
//   gpt2-decode  batch, the prompt's length: one greedy token from a Generator, which compiles itself on a GPU
//   recipe    images, epochs: a whole run of the fast CIFAR-10 recipe, which is always compiled
//
// These are one step with AdamW, of the models in training_steps.hpp:
//   transformer  batch, length, width, heads, layers, words
//   lstm, gru    batch, length, embedding, hidden size, layers, words
//   mobile       batch, side, the stem's width, then the width and stride of each inverted-residual block
//   decoder      batch, side, then the channels before and after each transposed convolution
//   unet         batch, side, then the channels at each level of a 3-d U-Net. In place of the activation comes its
//                norm: batch or instance.
//   audio        batch, samples, channels, dilated convolutions
//   pinn         points, then layer widths
//
// After the word "compiled", gradwell runs any but a single op through gradwell::compile, and after "static" with
// `assume_static`. A layer is its channels, kernel size, stride and groups, and then the size of the max pooling after
// it (1 for none).
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace bench {

struct ConvLayer {
  std::int64_t inputs, outputs, kernel, stride, groups, pool;
  std::int64_t side;  // of its result, after the pooling
};

struct Workload {
  bool is_compiled = false;
  bool is_static = false;
  std::string kind;
  std::string activation;  // such as relu, tanh or none
  std::vector<std::int64_t> sizes;

  explicit Workload(const std::string& text) {
    std::istringstream words(text);
    words >> kind;
    is_static = kind == "static";
    is_compiled = is_static || kind == "compiled";
    if (is_compiled) words >> kind;
    words >> activation;
    for (std::int64_t size = 0; words >> size;) sizes.push_back(size);
    if (sizes.empty()) throw std::invalid_argument("not a workload: " + text);
  }

  [[nodiscard]] bool is_large_model() const {
    return kind == "resnet50" || kind.starts_with("gpt2") || kind == "recipe";
  }

  template <std::size_t count>
  [[nodiscard]] std::array<std::int64_t, count> first() const {
    std::array<std::int64_t, count> numbers{};
    for (std::size_t i = 0; i < count; ++i) numbers[i] = sizes.at(i);
    return numbers;
  }

  [[nodiscard]] std::vector<std::int64_t> widths() const { return {sizes.begin() + 1, sizes.end()}; }

  /// Of a reduction, a softmax or a permuted copy.
  [[nodiscard]] std::vector<std::int64_t> shape() const {
    return kind == "permute" ? std::vector(sizes.begin(), sizes.begin() + std::ssize(sizes) / 2) : widths();
  }
  [[nodiscard]] std::vector<std::int64_t> order() const { return {sizes.begin() + std::ssize(sizes) / 2, sizes.end()}; }

  [[nodiscard]] std::vector<ConvLayer> layers() const {
    if (sizes.size() < 8 || (sizes.size() - 3) % 5 != 0) throw std::invalid_argument("a layer takes five numbers");
    std::vector<ConvLayer> all;
    ConvLayer last{0, sizes[1], 0, 0, 0, 0, sizes[2]};
    for (const std::int64_t* n = sizes.data() + 3; n != sizes.data() + sizes.size(); n += 5) {
      last = {last.outputs, n[0], n[1], n[2], n[3], n[4], ((last.side + n[1] / 2 * 2 - n[1]) / n[2] + 1) / n[4]};
      all.push_back(last);
    }
    return all;
  }
};

}  // namespace bench

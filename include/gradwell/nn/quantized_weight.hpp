// What `quantize` stores in place of a layer's weight. Its operations are function pointers, so that only programs that
// call `quantize` compile those kernels.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "gradwell/nn/module.hpp"

namespace gradwell::detail {

template <class T>
struct QuantizedWeight {
  AnyTensor values;         ///< [rows, columns], in int8 or a half type
  AnyTensor row_scales;     ///< [rows]; only for int8
  AnyTensor column_scales;  ///< [columns]; only for int8
  Tensor<T> (*multiply)(const QuantizedWeight&, const Tensor<T>& input, const Tensor<T>& bias, bool relu) = nullptr;
  Tensor<T> (*look_up)(const QuantizedWeight&, const Tensor<std::int64_t>& rows) = nullptr;

  void use_kernels_of(const QuantizedWeight& other) {
    multiply = other.multiply;
    look_up = other.look_up;
  }

  void list(nn::Members& members) const {
    members.buffer("weight", values);
    members.buffer("weight_scale", row_scales);
    members.buffer("input_scale", column_scales);
  }
};

/// A float matrix that only linear layers use, and where its quantized form goes.
struct LinearWeight {
  std::string name;
  AnyTensor* weight;
  QuantizedWeight<float>* quantized;
  bool is_transposed = false;  ///< it is [in_features, out_features]
};

/// A module that has such weights outside any `nn::Linear`.
class HoldsLinearWeights {
 public:
  virtual ~HoldsLinearWeights() = default;
  virtual std::vector<LinearWeight> linear_weights() = 0;  ///< for `quantize`
};

}  // namespace gradwell::detail

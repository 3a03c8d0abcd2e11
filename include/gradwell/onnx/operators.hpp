// The table of all operators. Constant and Identity are resolved when the graph is built.
#pragma once

#include "gradwell/onnx/operators/attention.hpp"
#include "gradwell/onnx/operators/control.hpp"
#include "gradwell/onnx/operators/detection.hpp"
#include "gradwell/onnx/operators/elementwise.hpp"
#include "gradwell/onnx/operators/indexing.hpp"
#include "gradwell/onnx/operators/norms.hpp"
#include "gradwell/onnx/operators/products.hpp"
#include "gradwell/onnx/operators/quantization.hpp"
#include "gradwell/onnx/operators/random.hpp"
#include "gradwell/onnx/operators/recurrent.hpp"
#include "gradwell/onnx/operators/reductions.hpp"
#include "gradwell/onnx/operators/resize.hpp"
#include "gradwell/onnx/operators/shapes.hpp"
#include "gradwell/onnx/operators/signals.hpp"
#include "gradwell/onnx/operators/windows.hpp"

namespace gradwell::detail::onnx {

inline const Operators& standard_operators() {
  static const Operators* const table = [] {
    auto* const all = new Operators;
    for (const auto family : {&arithmetic_operators, &attention_operators, &control_operators, &detection_operators,
                              &function_operators, &indexing_operators, &norm_operators, &product_operators,
                              &quantization_operators, &random_operators, &recurrent_operators, &reduction_operators,
                              &resize_operators, &shape_operators, &signal_operators, &window_operators})
      all->merge(family());
    return all;
  }();
  return *table;
}

}  // namespace gradwell::detail::onnx

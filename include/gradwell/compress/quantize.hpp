// Stores a trained model's Linear weights in int8 or a half type. Its inputs, outputs and biases stay float.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <iterator>
#include <vector>

#include "gradwell/compress/layers_in.hpp"
#include "gradwell/nn/embedding.hpp"
#include "gradwell/nn/linear.hpp"
#include "gradwell/runtime/memory.hpp"

namespace gradwell {
namespace detail {

/// Int8 storage: a weight is approximated by value * row scale * column scale. `T` is float.
template <class T>
struct Int8Weights {
  using Int8 = std::int8_t;

  static QuantizedWeight<T> from(const Tensor<T>& weight) {
    // Work in blocks of rows, so that the temporaries stay small even for a large embedding table.
    const std::int64_t block = std::max<std::int64_t>(1, (1 << 18) / weight.size(1));

    // Columns of small weights get finer quantization steps, since they often multiply large inputs: without this, the
    // outliers in GPT-2's last hidden state worsen its perplexity by 4%. The column scale is capped so that one huge
    // weight does not round the rest of its column to zero.
    const Tensor<T> heights = maximum(amax(weight, 0), -amin(weight, 0));
    const Tensor<T> shares = heights / sort(heights).values[heights.numel() / 2];
    const Tensor<T> column_scales = where(shares < 2, maximum(shares, 1.0 / 64), 2);
    const auto values = empty<Int8>(weight.shape(), weight.device());
    const Tensor<T> row_scales = empty<T>({weight.size(0)}, weight.device());
    for (std::int64_t first = 0; first < weight.size(0); first += block) {
      const Tensor<T> rows = slice(weight, 0, first, first + block);
      const Tensor<T> evened = rows / column_scales;
      const Tensor<T> steps = amax(abs(evened), 1, true) / 127;
      narrow(values, 0, first, rows.size(0))
          .copy_(cast<Int8>(clamp(round(evened / where(steps > 0, steps, 1)), -127, 127)));
      narrow(row_scales, 0, first, rows.size(0)).copy_(squeeze(steps, 1));
    }
    return {values, row_scales, column_scales, &multiply, &look_up};
  }

  static Tensor<T> multiply(const QuantizedWeight<T>& weight, const Tensor<T>& input, const Tensor<T>& given_bias,
                            bool relu) {
    const AnyTensor bias = check_linear(input, weight.values, given_bias);
    const AnyTensor rows = contiguous_of(as_rows(input * typed<T>(weight.column_scales)));
    const auto result = allocate_beside<T>("linear", rows, {rows.size(0), weight.values.size(0)});
    launch<ops::LinearInt8, T>(result.dtype(),
                               {.output = writes(result),
                                .input = reads(rows),
                                .weight = reads(weight.values),
                                .bias = reads_if_defined(bias),
                                .scales = reads(weight.row_scales)},
                               {.transpose_right = true, .relu = relu});
    if (needs_grad(rows, bias)) {
      record("linear_int8", result, {rows, bias},
             {weight.values, weight.row_scales, relu ? MaybeTensor(result) : MaybeTensor{}}, [relu](Backward& pass) {
               const Tensor<T> grad =
                   typed<T>(relu ? relu_backward<Kernels<T>>(pass.grad(), pass.saved(2)) : pass.grad());
               if (pass.needs(0))
                 pass.set(0, product<Kernels<T>>(grad * pass.saved<T>(1), cast<T>(pass.saved<Int8>(0)), {}, {}, {}));
               pass.set(1, grad);
             });
    }
    return input.ndim() == 2 ? result : typed<T>(with_leading_sizes(result, sizes_of(input)));
  }

  static Tensor<T> look_up(const QuantizedWeight<T>& weight, const Tensor<std::int64_t>& rows) {
    const Tensor<T> steps = embedding(rows, unsqueeze(typed<T>(weight.row_scales), 1));
    return cast<T>(embedding(rows, typed<Int8>(weight.values))) * steps * typed<T>(weight.column_scales);
  }
};

template <class H>
struct HalfWeights {
  using T = Widened<H>;

  static QuantizedWeight<T> from(const Tensor<T>& weight) {
    return {detail::packed(cast<H>(weight)), {}, {}, &multiply, &look_up};
  }

  static Tensor<T> multiply(const QuantizedWeight<T>& weight, const Tensor<T>& input, const Tensor<T>& bias,
                            bool relu) {
    return typed<T>(product_of_rows<Kernels<T>>(input, weight.values, {.transpose_right = true, .relu = relu},
                                                check_linear(input, weight.values, bias), half_product<H>));
  }

  static Tensor<T> look_up(const QuantizedWeight<T>& weight, const Tensor<std::int64_t>& rows) {
    return cast<T>(embedding(rows, typed<H>(weight.values)));
  }
};

}  // namespace detail

/// Quantizes, in place, the weight of each `Linear<float>` in `model`, and of each `Embedding` that is tied to one.
/// In an ONNX model, those are the matrices of its MatMul and Gemm nodes.
/// Those weights no longer train. To load a saved result, first quantize a model of the same shape.
/// @tparam Stored  `std::int8_t`, `bfloat16` or `float16`.
/// @throws Error if there is no such layer, or a weight is not finite or overflows `Stored`.
template <class Stored = std::int8_t>
void quantize(nn::Module& model) {
  using namespace detail;
  static_assert(std::same_as<Stored, std::int8_t> || Half<Stored>,
                "gradwell: quantize takes std::int8_t, bfloat16 or float16");
  using T = Lazy<float, Stored>;
  refuse_if_tracing("quantize");
  const NoGrad no_grad;
  std::vector<LinearWeight> holders;
  for (const auto& [path, layer] : layers_in<nn::Linear<T>>(model))
    holders.push_back({path + "weight", &layer->weight, &quantized_weight_of(*layer)});
  model.apply([&](nn::Module& module) {
    if (auto* const other = dynamic_cast<HoldsLinearWeights*>(&module))
      std::ranges::copy(other->linear_weights(), std::back_inserter(holders));
  });
  std::erase_if(holders, [](const LinearWeight& each) { return !each.weight->defined() || each.weight->numel() == 0; });
  const std::vector<LinearWeight> layers = holders;
  if (layers.empty()) fail({"quantize: the model has no Linear layer with float weights"});
  for (const LinearWeight& layer : layers) {
    const T largest = maximum(amax(typed<T>(*layer.weight)), -amin(typed<T>(*layer.weight))).item();
    if (!std::isfinite(largest) || (Half<Stored> && !std::isfinite(static_cast<T>(convert<Stored>(largest)))))
      fail({"quantize: ", layer.name, " holds a value of size ", largest, ", which ", dtype_of<Stored>,
            " cannot stand for"});
  }
  for (const auto& [path, table] : layers_in<nn::Embedding<T>>(model))
    holders.push_back({path, &table->weight, &quantized_weight_of(*table)});
  for (const LinearWeight& layer : layers) {
    Tensor<T> weight = typed<T>(*layer.weight);
    if (!weight.defined()) continue;  // it was tied to an earlier one
    const QuantizedWeight<T> quantized = std::conditional_t<Half<Stored>, HalfWeights<Stored>, Int8Weights<T>>::from(
        layer.is_transposed ? transpose(weight, 0, 1) : weight);
    core_of(weight).is_replaced = true;
    for (const LinearWeight& each : holders) {
      if (!each.weight->is_same(weight)) continue;
      *each.quantized = quantized;
      *each.weight = AnyTensor{};
    }
    // Release the float weight's memory now. Otherwise the next layers would be allocated inside its large cached
    // block, which could then not be returned to the system.
    weight = Tensor<T>{};
    empty_cache(quantized.values.device());
  }
}

}  // namespace gradwell

// Random numbers. They follow `manual_seed`, and not a node's own seed.
#pragma once

#include "gradwell/onnx/call.hpp"

namespace gradwell::detail::onnx {

template <bool is_normal>
void run_random(Call& call) {
  const Shape shape = call.has(0) ? call.peek(0).shape() : Shape(call.required("shape").integers);
  const AnyTensor drawn =
      filled(shape, 0, call.dtype("dtype", call.has(0) ? call.peek(0).dtype() : DType::float32), call.device);
  call.give(is_normal ? drawn.normal_(call.number("mean", 0), call.number("scale", 1))
                      : drawn.uniform_(call.number("low", 0), call.number("high", 1)));
}

inline void run_multinomial(Call& call) {
  call.reads_elements = true;  // it checks the weights on the host
  const AnyTensor drawn = multinomial(softmax(call[0], -1), call.integer("sample_size", 1), {.replacement = true});
  call.give(in(call.dtype("dtype", DType::int32), drawn));
}

inline Operators random_operators() {
  const auto random = [](void (*run)(Call&), std::string_view attributes) {
    return Operator{run, attributes, 0, inputs<0>, Operator::is_random};
  };
  return {
      {"Bernoulli", random([](Call& call) { call.give(in(call.dtype("dtype", call[0].dtype()), bernoulli(call[0]))); },
                           "dtype seed")},
      {"Multinomial", random(&run_multinomial, "dtype sample_size seed")},
      {"RandomNormal", random(&run_random<true>, "dtype mean scale seed shape")},
      {"RandomNormalLike", random(&run_random<true>, "dtype mean scale seed")},
      {"RandomUniform", random(&run_random<false>, "dtype high low seed shape")},
      {"RandomUniformLike", random(&run_random<false>, "dtype high low seed")},
  };
}

}  // namespace gradwell::detail::onnx

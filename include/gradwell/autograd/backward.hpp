// The public ways to start a backward pass.
#pragma once

#include <concepts>
#include <cstddef>
#include <vector>

#include "gradwell/autograd/engine.hpp"
#include "gradwell/tensor/tensor_list.hpp"

namespace gradwell {

/// Options of `grad`.
struct GradOptions {
  /// The gradient with respect to each output. Needed unless the outputs are scalars.
  TensorList grad_outputs = {};
  bool retain_graph = false;  ///< keeps the saved tensors, so that the graph can be differentiated again
  bool create_graph = false;  ///< records the pass itself, for higher derivatives; implies `retain_graph`
  bool allow_unused = false;  ///< an input that the outputs do not depend on gives an undefined tensor
};

namespace detail {

inline Edge root_edge(const char* op, const AnyTensor& output) {
  if (!output.requires_grad()) {
    fail({op, ": the tensor of shape ", sizes_of(output), " does not require grad: it was made under NoGrad, ",
          "or from tensors none of which called requires_grad_()"});
  }
  return edge_of(core_of(output));
}

inline void check_gradient_fits(const char* op, const AnyTensor& gradient, const AnyTensor& tensor) {
  if (gradient.dtype() != tensor.dtype() || sizes_of(gradient) != sizes_of(tensor)) {
    fail({op, ": a ", gradient.dtype(), " gradient of shape ", sizes_of(gradient), " does not fit a ", tensor.dtype(),
          " tensor of shape ", sizes_of(tensor)});
  }
  check_same_device(op, view_of(gradient), view_of(tensor));
}

/// The gradient that starts a pass: `given` if it is defined, and otherwise 1, which needs a one-element output.
inline AnyTensor root_gradient(const char* op, const AnyTensor& output, const AnyTensor& given) {
  if (given.defined()) {
    check_gradient_fits(op, given, output);
    return given;
  }
  const View& view = view_of(output);
  if (view.numel != 1) {
    fail({op, ": the tensor has shape ", view.sizes, ", not one element: reduce it, or pass its gradient"});
  }
  if (output.is_complex()) fail({op, ": the tensor holds ", output.dtype(), ": make it real, or pass its gradient"});
  AnyTensor one = allocate(op, view.type(), view.sizes, view.backend());
  launch_copy(view_of(one), {Access::immediate, nullptr, Number(1).as_element(view.type().dtype)});
  return one;
}

GRADWELL_FUNCTION void backward_method(Method /*tag*/, const AnyTensor& output, const AnyTensor& gradient,
                                       const BackwardOptions& options) {
  const Edge root = root_edge("backward", output);
  const AnyTensor seed = root_gradient("backward", output, gradient);
  BackwardPass({&root, 1}, options).accumulate({&seed, 1});
}

}  // namespace detail

/// The gradient of the sum of the outputs with respect to each input. Unlike `backward`, it changes no `grad()`.
/// @return One gradient for each input, in that input's shape.
/// @throws Error if an output or an input does not require grad, if an output has several elements but no entry in
/// `grad_outputs`, or if the outputs do not depend on an input and `allow_unused` is not set.
GRADWELL_FUNCTION std::vector<AnyTensor> grad(const TensorList& outputs, const TensorList& inputs,
                                              const GradOptions& options = {}) {
  using namespace detail;
  const TensorList& given = options.grad_outputs;
  if (given.size() != 0 && given.size() != outputs.size()) {
    fail({"grad: there are ", outputs.size(), " outputs but ", given.size(), " grad_outputs"});
  }
  List<Edge> roots;
  List<AnyTensor> seeds;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    roots.push_back(root_edge("grad", outputs[i]));
    seeds.push_back(root_gradient("grad", outputs[i], given.size() == 0 ? AnyTensor{} : given[i]));
  }
  BackwardPass pass(roots, {options.retain_graph, options.create_graph});
  const auto check_used = [&](std::size_t input, bool used) {
    if (used || options.allow_unused) return;
    fail({"grad: the outputs do not depend on input ", input, ": pass {.allow_unused = true} if that is intended"});
  };
  List<Edge> targets;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].requires_grad()) fail({"grad: input ", i, " does not require grad"});
    check_used(i, pass.reaches(targets.emplace_back(edge_of(core_of(inputs[i])))));
  }

  List<AnyTensor> gradients = pass.collect(seeds, targets);
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    AnyTensor& gradient = gradients[i];
    check_used(i, gradient.defined());
    // Each result is the caller's own: not an expanded view, and not shared with another.
    if (!gradient.defined()) continue;
    if (!take_if_exclusive(gradient)) gradient = clone_of(gradient);
    if (!gradient.is_contiguous())
      set_nominal_layout(view_of(gradient), packed_like(nominal_layout(view_of(inputs[i]))));
  }
  return {gradients.begin(), gradients.end()};
}

/// The gradient of one output with respect to one input, in its shape.
template <detail::Scalar T, detail::Scalar U>
Tensor<U> grad(const Tensor<T>& output, const Tensor<U>& input, const GradOptions& options = {}) {
  return detail::typed<U>(grad(TensorList{output}, TensorList{input}, options)[0]);
}

/// The gradients of one output with respect to several inputs.
/// @throws Error if an input's element type is not the output's.
template <detail::Scalar T>
std::vector<Tensor<T>> grad(const Tensor<T>& output, const TensorList& inputs, const GradOptions& options = {}) {
  for (const AnyTensor& input : inputs) (void)input.as<T>();
  std::vector<Tensor<T>> gradients;
  for (const AnyTensor& gradient : grad(TensorList{output}, inputs, options)) gradients.push_back(gradient.as<T>());
  return gradients;
}

}  // namespace gradwell

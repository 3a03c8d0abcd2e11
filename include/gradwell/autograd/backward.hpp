// The public ways to start a backward pass.
#pragma once

#include <concepts>
#include <cstddef>
#include <vector>

#include "gradwell/autograd/engine.hpp"
#include "gradwell/tensor/tensor_list.hpp"

namespace gradwell {

struct GradOptions {
  /// The gradient with respect to each output. Needed unless the outputs are scalars.
  TensorList grad_outputs = {};
  bool retain_graph = false;
  bool create_graph = false;  ///< implies retain_graph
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

/// `given`, or 1 for a scalar.
inline AnyTensor root_gradient(const char* op, const AnyTensor& output, const AnyTensor& given) {
  if (given.defined()) {
    check_gradient_fits(op, given, output);
    return given;
  }
  const View& view = view_of(output);
  if (view.numel != 1) {
    fail({op, ": the tensor has shape ", view.sizes, ", not one element: reduce it, or pass its gradient"});
  }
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

/// The gradient of the outputs' sum with respect to each input. No `grad()` changes.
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

/// For several inputs of the output's type.
template <detail::Scalar T>
std::vector<Tensor<T>> grad(const Tensor<T>& output, const TensorList& inputs, const GradOptions& options = {}) {
  for (const AnyTensor& input : inputs) (void)input.as<T>();
  std::vector<Tensor<T>> gradients;
  for (const AnyTensor& gradient : grad(TensorList{output}, inputs, options)) gradients.push_back(gradient.as<T>());
  return gradients;
}

}  // namespace gradwell

// Checks a function's derivative against central differences.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "gradwell/ops/methods.hpp"

namespace gradwell {

/// Options of `gradcheck` and `gradgradcheck`. A derivative passes if |analytical - numerical| <= atol + rtol *
/// |numerical|.
struct GradcheckOptions {
  double eps = 1e-6;            ///< the step to each side in the central difference
  double atol = 1e-5;           ///< the absolute tolerance
  double rtol = 1e-3;           ///< the tolerance relative to the numerical derivative
  bool raise_exception = true;  ///< whether a mismatch throws, or only makes the result false
};

namespace detail {

// Templates on the element type, which is always double, so that programs that check nothing compile none of it.
template <class T>
using ListFunction = std::function<Tensor<T>(const std::vector<Tensor<T>>&)>;

/// Lets `function` take the inputs as one vector, or as up to six arguments.
template <class T, std::size_t count = 1, class Callable>
Tensor<T> call_with(const Callable& function, const std::vector<Tensor<T>>& inputs, const char* op = "gradcheck") {
  return [&]<std::size_t... index>(std::index_sequence<index...>)->Tensor<T> {
    if constexpr (requires { function(inputs[index]...); }) {
      if (inputs.size() != count) fail({op, ": the function takes ", count, " tensors, but got ", inputs.size()});
      return function(inputs[index]...);
    } else if constexpr (count < 6) {
      return call_with<T, count + 1>(function, inputs, op);
    } else {
      return function(inputs);
    }
  }
  (std::make_index_sequence<count>{});
}

/// Private copies, so that the caller's tensors and gradients never change.
template <class T>
std::vector<Tensor<T>> gradcheck_inputs(const TensorList& given) {
  std::vector<Tensor<T>> inputs;
  for (const AnyTensor& input : given) {
    if (input.dtype() != dtype_of<T>) {
      fail({"gradcheck: input ", inputs.size(), " holds ", input.dtype(), ", but finite differences need float64"});
    }
    inputs.push_back(typed<T>(input).detach().clone().requires_grad_(input.requires_grad()));
  }
  if (std::none_of(inputs.begin(), inputs.end(), [](const AnyTensor& input) { return input.requires_grad(); })) {
    fail({"gradcheck: no input requires grad"});
  }
  return inputs;
}

/// Element `flat` in row-major order, as a view with no history.
template <class T>
Tensor<T> element_at(const Tensor<T>& tensor, std::int64_t flat) {
  Tensor<T> element = tensor.detach();
  while (element.ndim() > 0) {
    const std::int64_t size = element.size(-1);
    element = element.select(-1, flat % size);
    flat /= size;
  }
  return element;
}

/// Zeros where the output does not depend on the input.
template <class T>
Tensor<T> gradient_or_zeros(const Tensor<T>& output, const Tensor<T>& input, const Tensor<T>& seed, bool create_graph) {
  Tensor<T> gradient;
  if (output.requires_grad()) {
    gradient = grad(output, input,
                    {.grad_outputs = {seed}, .retain_graph = true, .create_graph = create_graph, .allow_unused = true});
  }
  return gradient.defined() ? gradient : zeros_like(input);
}

/// Describes the first entry of the Jacobian with respect to input `which` that is wrong; empty if none is.
template <class T>
std::string find_mismatch(const ListFunction<T>& function, const std::vector<Tensor<T>>& inputs, std::size_t which,
                          const GradcheckOptions& options) {
  const Tensor<T>& input = inputs[which];
  std::vector<std::vector<T>> analytical;
  const Tensor<T> output = function(inputs);
  for (std::int64_t row = 0; row < output.numel(); ++row) {
    const Tensor<T> seed = zeros_like(output);
    element_at(seed, row).fill_(1);
    analytical.push_back(gradient_or_zeros(output, input, seed, false).to_vector());
  }
  for (std::int64_t column = 0; column < input.numel(); ++column) {
    const Tensor<T> element = element_at(input, column);
    const T middle = element.item();
    element.fill_(middle + options.eps);
    const std::vector<T> above = function(inputs).to_vector();
    element.fill_(middle - options.eps);
    const std::vector<T> below = function(inputs).to_vector();
    element.fill_(middle);
    if (above.size() != analytical.size() || below.size() != analytical.size())
      return "the output's shape is not fixed";
    for (std::size_t row = 0; row < analytical.size(); ++row) {
      const T numerical = (above[row] - below[row]) / (2 * options.eps);
      const T claimed = analytical[row][static_cast<std::size_t>(column)];
      if (std::abs(claimed - numerical) <= options.atol + options.rtol * std::abs(numerical)) continue;
      return join({"the derivative of output element ", row, " by element ", column, " of input ", which, " is ",
                   claimed, ", but finite differences give ", numerical});
    }
  }
  return {};
}

template <class T>
bool check_jacobians(const std::string& op, const ListFunction<T>& function, const std::vector<Tensor<T>>& inputs,
                     const GradcheckOptions& options) {
  for (std::size_t which = 0; which < inputs.size(); ++which) {
    const std::string mismatch = inputs[which].requires_grad() ? find_mismatch(function, inputs, which, options) : "";
    if (mismatch.empty()) continue;
    if (options.raise_exception) fail({op, ": ", mismatch});
    return false;
  }
  return true;
}

template <class T>
bool check_second_derivatives(const ListFunction<T>& function, std::vector<Tensor<T>> inputs,
                              const GradcheckOptions& options) {
  // The output's gradient becomes one more input. Its values are fixed, to leave the user's random stream alone.
  const Tensor<T> output = function(inputs);
  inputs.push_back(linspace<T>(0.5, 1.5, output.numel(), output.device()).reshape(output.shape()).requires_grad_());
  for (std::size_t which = 0; which + 1 < inputs.size(); ++which) {
    const ListFunction<T> first_derivative = [&](const std::vector<Tensor<T>>& all) {
      return gradient_or_zeros(function({all.begin(), all.end() - 1}), all[which], all.back(), true);
    };
    const std::string op = join({"gradgradcheck, on the gradient of input ", which});
    if (inputs[which].requires_grad() && !check_jacobians(op, first_derivative, inputs, options)) return false;
  }
  return true;
}

}  // namespace detail

/// Checks every first derivative of `function` against central differences.
/// @param function  Takes the `Tensor<double>` inputs, as up to six arguments or as a vector, and returns one tensor.
/// @param inputs  Those that require grad are checked. They are copied, so their values and gradients do not change.
/// @return Whether all derivatives match.
/// @throws Error on a mismatch, saying where it is, unless `raise_exception` is false. Also if an input is not float64,
/// or if none requires grad.
template <class Callable>
bool gradcheck(const Callable& function, const TensorList& inputs, const GradcheckOptions& options = {}) {
  using T = detail::Lazy<double, Callable>;
  const EnableGrad enable_grad;
  return detail::check_jacobians<T>(
      "gradcheck", [&](const std::vector<Tensor<T>>& x) { return detail::call_with<T>(function, x); },
      detail::gradcheck_inputs<T>(inputs), options);
}

/// Like `gradcheck`, for the second derivatives.
template <class Callable>
bool gradgradcheck(const Callable& function, const TensorList& inputs, const GradcheckOptions& options = {}) {
  using T = detail::Lazy<double, Callable>;
  const EnableGrad enable_grad;
  return detail::check_second_derivatives<T>(
      [&](const std::vector<Tensor<T>>& x) { return detail::call_with<T>(function, x); },
      detail::gradcheck_inputs<T>(inputs), options);
}

}  // namespace gradwell

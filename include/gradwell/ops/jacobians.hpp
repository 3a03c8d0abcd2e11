// The derivatives of a whole function, as in torch.autograd.functional.
//
// Each takes a function of one tensor, of up to six, or of a vector of them, which returns one tensor of the same
// element type. The inputs need not require grad, and their `grad()` does not change.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <type_traits>
#include <utility>
#include <vector>

#include "gradwell/ops/gradcheck.hpp"

namespace gradwell {

/// Options of `jacobian`, `hessian`, `vjp`, `jvp` and `hvp`.
struct JacobianOptions {
  bool create_graph = false;  ///< lets the results be differentiated; otherwise they have no history
  bool strict = false;        ///< throws where a result does not depend on an input, instead of giving zeros
};

namespace detail {

/// Does not take part in deducing T, so that it may be given in braces.
template <class T>
using TensorsOf = std::type_identity_t<std::vector<Tensor<T>>>;

/// A function's value at a point, with the tape between the two.
template <class T>
class Linearization {
 public:
  using Tensors = std::vector<Tensor<T>>;

  template <class Callable>
  Linearization(const char* op, const Callable& function, const Tensors& point, const JacobianOptions& options)
      : op_(op), options_(options) {
    if (point.empty()) fail({op, ": there are no inputs"});
    // A handle of its own for each input, so that one that is given twice, or that the function also captures, counts
    // as a separate variable.
    for (const Tensor<T>& input : point) {
      check_floating(op, input);
      inputs_.push_back(options.create_graph && input.requires_grad() ? input.clone()
                                                                      : input.detach().requires_grad_());
    }
    output_ = call_with<T>(function, inputs_, op);
  }

  [[nodiscard]] Tensor<T> value() const { return options_.create_graph ? output_ : output_.detach(); }

  [[nodiscard]] Tensors jacobian() const { return jacobian_of(output_); }

  [[nodiscard]] std::vector<Tensors> hessian() const {
    std::vector<Tensors> blocks;
    for (const Tensor<T>& slope : gradient()) blocks.push_back(jacobian_of(slope));
    return blocks;
  }

  [[nodiscard]] Tensors vjp(const Tensor<T>& v) const {
    return pull_back({output_}, checked(v.defined() ? Tensors{v} : Tensors{}, {output_}), inputs_,
                     options_.create_graph);
  }

  /// The product with the transposed Jacobian is linear in its vector, so differentiating by that transposes it back.
  [[nodiscard]] Tensor<T> jvp(const Tensors& v) const {
    const Tensors vectors = checked(v, inputs_);
    const Tensors probe{zeros_like(output_).requires_grad_()};
    return pull_back(pull_back({output_}, probe, inputs_, true), vectors, probe, options_.create_graph)[0];
  }

  /// The Hessian is symmetric, so one more backward pass gives the product.
  [[nodiscard]] Tensors hvp(const Tensors& v) const {
    const Tensors vectors = checked(v, inputs_);
    return pull_back(gradient(), vectors, inputs_, options_.create_graph);
  }

 private:
  /// `given` if it has the shapes of `models`. If it is empty, one element may stand for it.
  [[nodiscard]] Tensors checked(const Tensors& given, const Tensors& models) const {
    if (given.empty() && models.size() == 1 && models[0].numel() == 1) return {ones_like(models[0])};
    if (given.empty()) fail({op_, ": v may be left out only if it would have one element"});
    if (given.size() != models.size()) fail({op_, ": v has ", given.size(), " tensors for ", models.size(), " inputs"});
    for (std::size_t i = 0; i < given.size(); ++i) {
      if (given[i].shape() != models[i].shape())
        fail({op_, ": v has shape ", given[i].shape(), ", but must have shape ", models[i].shape()});
    }
    return given;
  }

  /// The gradient of each source, given those of the results.
  [[nodiscard]] Tensors pull_back(const Tensors& results, const Tensors& seeds, const Tensors& sources,
                                  bool create_graph) const {
    Tensors roots;
    Tensors root_seeds;
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (!results[i].requires_grad()) continue;
      roots.push_back(results[i]);
      root_seeds.push_back(seeds[i]);
    }
    const std::vector<AnyTensor> found =
        grad(TensorList(roots), TensorList(sources),
             {.grad_outputs = root_seeds, .retain_graph = true, .create_graph = create_graph, .allow_unused = true});
    Tensors gradients;
    for (std::size_t i = 0; i < sources.size(); ++i) {
      if (!found[i].defined() && options_.strict)
        fail({op_, ": the function or its gradient does not depend on input ", i, ", which strict forbids"});
      gradients.push_back(found[i].defined() ? typed<T>(found[i]) : zeros_like(sources[i]));
    }
    return gradients;
  }

  [[nodiscard]] Tensors gradient() const {
    if (output_.numel() != 1) fail({op_, ": the function must return one element, but gave shape ", output_.shape()});
    return pull_back({output_}, {ones_like(output_)}, inputs_, true);
  }

  /// One backward pass for each element of `result`.
  [[nodiscard]] Tensors jacobian_of(const Tensor<T>& result) const {
    std::vector<Tensors> rows(inputs_.size());
    for (std::int64_t row = 0; row < result.numel(); ++row) {
      const Tensor<T> seed = filled_beside(op_, result, {result.numel()}, 0);
      seed[row].fill_(1);
      const Tensors slopes = pull_back({result}, {seed.view(result.shape())}, inputs_, options_.create_graph);
      for (std::size_t i = 0; i < slopes.size(); ++i) rows[i].push_back(slopes[i]);
    }
    Tensors blocks;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      Shape shape = result.shape();
      for (const std::int64_t size : inputs_[i].shape()) shape.push_back(size);
      blocks.push_back(rows[i].empty() ? filled_beside(op_, inputs_[i], shape, 0) : stack(rows[i]).reshape(shape));
    }
    return blocks;
  }

  EnableGrad enable_grad_;
  const char* op_;
  JacobianOptions options_;
  Tensors inputs_;
  Tensor<T> output_;
};

}  // namespace detail

/// The derivative of each element of `function(input)` by each element of `input`. It takes a backward pass for each
/// element of the result.
/// @return The result's shape followed by the input's.
template <class Callable, class T>
Tensor<T> jacobian(const Callable& function, const Tensor<T>& input, const JacobianOptions& options = {}) {
  return detail::Linearization<T>("jacobian", function, {input}, options).jacobian()[0];
}

/// One Jacobian for each input. The function takes them as up to six arguments, or as a vector.
template <class Callable, class T>
std::vector<Tensor<T>> jacobian(const Callable& function, const std::vector<Tensor<T>>& inputs,
                                const JacobianOptions& options = {}) {
  return detail::Linearization<T>("jacobian", function, inputs, options).jacobian();
}

template <class Callable, class T>
std::vector<Tensor<T>> jacobian(const Callable& function, std::initializer_list<Tensor<T>> inputs,
                                const JacobianOptions& options = {}) {
  return jacobian(function, std::vector<Tensor<T>>(inputs), options);
}

/// The second derivatives of a function that returns one element.
/// @return The input's shape, twice.
/// @throws Error if the function returns several elements.
template <class Callable, class T>
Tensor<T> hessian(const Callable& function, const Tensor<T>& input, const JacobianOptions& options = {}) {
  return detail::Linearization<T>("hessian", function, {input}, options).hessian()[0][0];
}

/// The Hessian in blocks: `[i][j]` has the shape of input `i` followed by that of input `j`.
template <class Callable, class T>
std::vector<std::vector<Tensor<T>>> hessian(const Callable& function, const std::vector<Tensor<T>>& inputs,
                                            const JacobianOptions& options = {}) {
  return detail::Linearization<T>("hessian", function, inputs, options).hessian();
}

template <class Callable, class T>
std::vector<std::vector<Tensor<T>>> hessian(const Callable& function, std::initializer_list<Tensor<T>> inputs,
                                            const JacobianOptions& options = {}) {
  return hessian(function, std::vector<Tensor<T>>(inputs), options);
}

/// The function's value, and `v` times its Jacobian, which has the input's shape.
/// @param v  Has the result's shape. It may be left out if that has one element.
template <class Callable, class T>
std::pair<Tensor<T>, Tensor<T>> vjp(const Callable& function, const Tensor<T>& input,
                                    const std::type_identity_t<Tensor<T>>& v = {},
                                    const JacobianOptions& options = {}) {
  const detail::Linearization<T> at("vjp", function, {input}, options);
  return {at.value(), at.vjp(v)[0]};
}

/// The same, with one product for each input.
template <class Callable, class T>
std::pair<Tensor<T>, std::vector<Tensor<T>>> vjp(const Callable& function, const std::vector<Tensor<T>>& inputs,
                                                 const std::type_identity_t<Tensor<T>>& v = {},
                                                 const JacobianOptions& options = {}) {
  const detail::Linearization<T> at("vjp", function, inputs, options);
  return {at.value(), at.vjp(v)};
}

template <class Callable, class T>
std::pair<Tensor<T>, std::vector<Tensor<T>>> vjp(const Callable& function, std::initializer_list<Tensor<T>> inputs,
                                                 const std::type_identity_t<Tensor<T>>& v = {},
                                                 const JacobianOptions& options = {}) {
  return vjp(function, std::vector<Tensor<T>>(inputs), v, options);
}

/// The function's value, and its Jacobian times `v`, which has the result's shape. It takes two backward passes.
/// @param v  Has the input's shape. It may be left out if that has one element.
template <class Callable, class T>
std::pair<Tensor<T>, Tensor<T>> jvp(const Callable& function, const Tensor<T>& input,
                                    const std::type_identity_t<Tensor<T>>& v = {},
                                    const JacobianOptions& options = {}) {
  const detail::Linearization<T> at("jvp", function, {input}, options);
  return {at.value(), at.jvp(detail::TensorsOf<T>(v.defined() ? 1 : 0, v))};
}

/// The same, with one tensor in `v` for each input.
template <class Callable, class T>
std::pair<Tensor<T>, Tensor<T>> jvp(const Callable& function, const std::vector<Tensor<T>>& inputs,
                                    const detail::TensorsOf<T>& v, const JacobianOptions& options = {}) {
  const detail::Linearization<T> at("jvp", function, inputs, options);
  return {at.value(), at.jvp(v)};
}

template <class Callable, class T>
std::pair<Tensor<T>, Tensor<T>> jvp(const Callable& function, std::initializer_list<Tensor<T>> inputs,
                                    const detail::TensorsOf<T>& v, const JacobianOptions& options = {}) {
  return jvp(function, std::vector<Tensor<T>>(inputs), v, options);
}

/// The value of a function that returns one element, and its Hessian times `v`, without forming the Hessian.
/// @param v  Has the input's shape. It may be left out if that has one element.
template <class Callable, class T>
std::pair<Tensor<T>, Tensor<T>> hvp(const Callable& function, const Tensor<T>& input,
                                    const std::type_identity_t<Tensor<T>>& v = {},
                                    const JacobianOptions& options = {}) {
  const detail::Linearization<T> at("hvp", function, {input}, options);
  return {at.value(), at.hvp(detail::TensorsOf<T>(v.defined() ? 1 : 0, v))[0]};
}

/// The same, with one tensor in `v`, and one product, for each input.
template <class Callable, class T>
std::pair<Tensor<T>, std::vector<Tensor<T>>> hvp(const Callable& function, const std::vector<Tensor<T>>& inputs,
                                                 const detail::TensorsOf<T>& v, const JacobianOptions& options = {}) {
  const detail::Linearization<T> at("hvp", function, inputs, options);
  return {at.value(), at.hvp(v)};
}

template <class Callable, class T>
std::pair<Tensor<T>, std::vector<Tensor<T>>> hvp(const Callable& function, std::initializer_list<Tensor<T>> inputs,
                                                 const detail::TensorsOf<T>& v, const JacobianOptions& options = {}) {
  return hvp(function, std::vector<Tensor<T>>(inputs), v, options);
}

}  // namespace gradwell

// The typed handle. Its methods are shorthand for the free functions, and are defined in ops/methods.hpp,
// or in ops/random.hpp if they draw numbers.
#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "gradwell/core/exposed_copies.hpp"
#include "gradwell/core/method_types.hpp"
#include "gradwell/core/subscript.hpp"

// clang-format off
#define GRADWELL_FOR_BINARY_METHODS(X)                                                                    \
  X(add) X(sub) X(mul) X(div) X(eq) X(ne) X(lt) X(le) X(gt) X(ge) X(maximum) X(minimum) X(clamp_min)      \
  X(clamp_max) X(logical_and) X(logical_or) X(logical_xor) X(masked_select)
#define GRADWELL_FOR_UNARY_METHODS(X)                                                                     \
  X(sin) X(cos) X(erf) X(log1p) X(expm1) X(rsqrt) X(reciprocal) X(square) X(sign) X(floor) X(ceil)        \
  X(round) X(isnan) X(isinf) X(isfinite) X(logical_not) X(nonzero)
// clang-format on

namespace gradwell {
namespace detail {

/// Marks a conversion from AnyTensor whose type is already known to be right.
struct Unchecked {};

/// `T`, or float when an integer tensor meets a fractional number, as in PyTorch.
template <class T, class Number>
using Promoted = std::conditional_t<std::integral<T> && !std::integral<Number>, float, T>;

[[gnu::noinline]] inline std::byte* users_pointer(const AnyTensor& tensor, bool can_write) {
  const View& view = view_of(tensor);
  note_host_access(view);
  if (!view.contiguous && view.storage->reordering && !same_steps(view, nominal_layout(view))) {
    fail({"data: the tensor of shape ", view.sizes, " has strides ", view.strides, " where PyTorch's has ",
          nominal_layout(view).strides,
          ", since an op such as a convolution chose a faster order in memory: ", "call contiguous() first"});
  }
  if (view.storage->is_tied()) {
    if (!view.storage->reordering) {
      ExposedCopies::watch(*view.storage);
    } else if (can_write) {
      fail(
          {"data: a contiguous or reshaped copy of this channels-last tensor would miss a write through the pointer, "
           "while PyTorch shares their memory: call data() on a const tensor, or first set y = y.contiguous()"});
    }
  }
  if (can_write) view.storage->expose();
  return view.address();
}

}  // namespace detail

/// A shared handle: copies see the same elements, and `const` protects the handle, not them. `clone()` copies.
template <class T>
class Tensor : public AnyTensor {
 public:
  using value_type = T;

  Tensor() = default;
  Tensor(AnyTensor tensor, detail::Unchecked /*tag*/) : AnyTensor(std::move(tensor)) {}
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  ~Tensor() = default;
  // Only a named handle can be assigned: `x[0] = y` would rebind a temporary and change nothing. Use copy_.
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & noexcept = default;

  /// The first element. The others follow `strides()`.
  /// @throws Error if an op gave the tensor another order in memory than PyTorch would: call `contiguous()` first.
  T* data() { return reinterpret_cast<T*>(detail::users_pointer(*this, true)); }
  [[nodiscard]] const T* data() const { return reinterpret_cast<T*>(detail::users_pointer(*this, false)); }
  [[nodiscard]] T item() const;
  /// In row-major order.
  [[nodiscard]] std::vector<T> to_vector() const;

  [[nodiscard]] Tensor reshape(const Shape& shape) const;
  /// Like reshape, but throws where that would copy. Channels-last data is copied, and writes then throw.
  [[nodiscard]] Tensor view(const Shape& shape) const;
  [[nodiscard]] Tensor view_as(const AnyTensor& other) const { return view(other.shape()); }
  [[nodiscard]] Tensor reshape_as(const AnyTensor& other) const { return reshape(other.shape()); }
  [[nodiscard]] Tensor expand_as(const AnyTensor& other) const { return expand(other.shape()); }
  [[nodiscard]] Tensor flatten(std::int64_t start_dim = 0, std::int64_t end_dim = -1) const;
  [[nodiscard]] Tensor squeeze() const;
  [[nodiscard]] Tensor squeeze(const Dims& dims) const;
  [[nodiscard]] Tensor unsqueeze(std::int64_t dim) const;
  [[nodiscard]] Tensor transpose(std::int64_t dim0, std::int64_t dim1) const;
  [[nodiscard]] Tensor t() const;
  [[nodiscard]] Tensor permute(const Dims& dims) const;
  [[nodiscard]] Tensor expand(const Shape& shape) const;
  [[nodiscard]] Tensor narrow(std::int64_t dim, std::int64_t start, std::int64_t length) const;
  [[nodiscard]] Tensor slice(std::int64_t dim, std::int64_t start,
                             std::int64_t end = std::numeric_limits<std::int64_t>::max(), std::int64_t step = 1) const;
  [[nodiscard]] Tensor select(std::int64_t dim, std::int64_t index) const;
  Tensor operator[](std::int64_t index) const { return select(0, index); }

  [[nodiscard]] Tensor clone() const;
  [[nodiscard]] Tensor contiguous() const;
  [[nodiscard]] Tensor to(Device device) const;
  [[nodiscard]] Tensor cpu() const { return to(Device::cpu()); }
  template <class U>
  [[nodiscard]] Tensor<U> cast() const;

  // In place. Each returns this tensor. `Other` is a tensor of the same type or a number.
  template <class U>
  Tensor copy_(const Tensor<U>& source) const&;
  template <detail::Scalar Number>
  Tensor fill_(Number value) const&;
  Tensor zero_() const& { return fill_(0); }
  // On `x[mask]` these would only overwrite a copy, so they throw.
  template <class U>
  Tensor copy_(const Tensor<U>& source) const&& {
    detail::Subscript::refuse_lost_write("copy_", *this);
    return copy_(source);
  }
  template <detail::Scalar Number>
  Tensor fill_(Number value) const&& {
    detail::Subscript::refuse_lost_write("fill_", *this);
    return fill_(value);
  }
  Tensor zero_() const&& {
    detail::Subscript::refuse_lost_write("zero_", *this);
    return zero_();
  }
  Tensor uniform_(double from = 0, double to = 1) const;
  Tensor normal_(double mean = 0, double std = 1) const;
  template <class Other>
  Tensor add_(const Other& other) const;
  template <class Other>
  Tensor sub_(const Other& other) const;
  template <class Other>
  Tensor mul_(const Other& other) const;
  template <class Other>
  Tensor div_(const Other& other) const;

#define GRADWELL_BINARY_METHOD(name) \
  template <class Other>             \
  [[nodiscard]] auto name(const Other& other) const;
  GRADWELL_FOR_BINARY_METHODS(GRADWELL_BINARY_METHOD)
#undef GRADWELL_BINARY_METHOD

  [[nodiscard]] Tensor neg() const;
  [[nodiscard]] Tensor abs() const;
  [[nodiscard]] Tensor relu() const;
  [[nodiscard]] Tensor<detail::Fractional<T>> exp() const;
  [[nodiscard]] Tensor<detail::Fractional<T>> log() const;
  [[nodiscard]] Tensor<detail::Fractional<T>> sqrt() const;
  [[nodiscard]] Tensor<detail::Fractional<T>> sigmoid() const;
  [[nodiscard]] Tensor<detail::Fractional<T>> tanh() const;
  template <detail::Scalar Number>
  [[nodiscard]] Tensor<detail::Promoted<T, Number>> pow(Number exponent) const;
  [[nodiscard]] Tensor softmax(std::int64_t dim) const;
  [[nodiscard]] Tensor log_softmax(std::int64_t dim) const;
  [[nodiscard]] Tensor matmul(const Tensor& other) const;

  [[nodiscard]] Tensor<detail::Summed<T>> sum(const Dims& dims = {}, bool keepdim = false) const;
  [[nodiscard]] Tensor mean(const Dims& dims = {}, bool keepdim = false) const;
  [[nodiscard]] Tensor amax(const Dims& dims = {}, bool keepdim = false) const;
  [[nodiscard]] Tensor amin(const Dims& dims = {}, bool keepdim = false) const;
  [[nodiscard]] Tensor<std::int64_t> argmax() const;
  [[nodiscard]] Tensor<std::int64_t> argmax(std::int64_t dim, bool keepdim = false) const;
  [[nodiscard]] Tensor<std::int64_t> argmin() const;
  [[nodiscard]] Tensor<std::int64_t> argmin(std::int64_t dim, bool keepdim = false) const;

#define GRADWELL_UNARY_METHOD(name) [[nodiscard]] auto name() const;
  GRADWELL_FOR_UNARY_METHODS(GRADWELL_UNARY_METHOD)
#undef GRADWELL_UNARY_METHOD

  [[nodiscard]] Tensor var(const Dims& dims = {}, const VarOptions& options = {}) const;
  [[nodiscard]] Tensor var(const Dims& dims, bool keepdim, const VarOptions& options) const;
  [[nodiscard]] Tensor std(const Dims& dims = {}, const VarOptions& options = {}) const;
  [[nodiscard]] Tensor std(const Dims& dims, bool keepdim, const VarOptions& options) const;
  [[nodiscard]] Tensor norm(const Dims& dims = {}, const NormOptions& options = {}) const;
  [[nodiscard]] Tensor norm(const Dims& dims, detail::KeepDim keepdim, const NormOptions& options = {}) const;
  // These mean something else in PyTorch, and are compile errors that say what to write.
  // clang-format off
  template <detail::Scalar Flag, detail::Scalar... Rest> Tensor var(const Dims&, Flag, Rest...) const { return detail::refuse_unbiased<Tensor>(); }
  template <detail::Scalar Flag, detail::Scalar... Rest> Tensor std(const Dims&, Flag, Rest...) const { return detail::refuse_unbiased<Tensor>(); }
  template <detail::Scalar P> Tensor norm(P) const { return detail::refuse_order_first<Tensor>(); }
  template <detail::Scalar P, detail::Integer Dim> Tensor norm(P, Dim, bool = false) const { return detail::refuse_order_first<Tensor>(); }
  template <detail::Scalar P, detail::Integer Dim> Tensor norm(P, std::initializer_list<Dim>, bool = false) const { return detail::refuse_order_first<Tensor>(); }
  // clang-format on
  [[nodiscard]] auto prod(const Dims& dims = {}, bool keepdim = false) const;
  [[nodiscard]] auto all(const Dims& dims = {}, bool keepdim = false) const;
  [[nodiscard]] auto any(const Dims& dims = {}, bool keepdim = false) const;
  [[nodiscard]] auto logsumexp(const Dims& dims, bool keepdim = false) const;
  [[nodiscard]] auto cumsum(std::int64_t dim) const;
  [[nodiscard]] auto max() const;
  [[nodiscard]] auto min() const;
  template <detail::Integer Dim>
  [[nodiscard]] auto max(Dim dim, bool keepdim = false) const;
  template <detail::Integer Dim>
  [[nodiscard]] auto min(Dim dim, bool keepdim = false) const;
  [[nodiscard]] auto max(const Tensor& other) const { return maximum(other); }
  [[nodiscard]] auto min(const Tensor& other) const { return minimum(other); }
  [[nodiscard]] auto sort(std::int64_t dim = -1, const SortOptions& options = {}) const;
  [[nodiscard]] auto argsort(std::int64_t dim = -1, const SortOptions& options = {}) const;
  [[nodiscard]] auto topk(std::int64_t k, std::int64_t dim = -1, const TopkOptions& options = {}) const;
  [[nodiscard]] bool allclose(const Tensor& other, const IsCloseOptions& options = {}) const;

  [[nodiscard]] auto split(std::int64_t length, std::int64_t dim = 0) const;
  [[nodiscard]] auto split(std::initializer_list<std::int64_t> lengths, std::int64_t dim = 0) const;
  [[nodiscard]] auto split(const std::vector<std::int64_t>& lengths, std::int64_t dim = 0) const;
  [[nodiscard]] auto chunk(std::int64_t chunks, std::int64_t dim = 0) const;
  [[nodiscard]] auto unbind(std::int64_t dim = 0) const;
  [[nodiscard]] auto repeat(const Shape& repeats) const;
  [[nodiscard]] auto flip(const Dims& dims) const;
  [[nodiscard]] auto tril(std::int64_t diagonal = 0) const;
  [[nodiscard]] auto triu(std::int64_t diagonal = 0) const;

  template <class Index>
  [[nodiscard]] auto gather(std::int64_t dim, const Tensor<Index>& places) const;
  template <class Index>
  [[nodiscard]] auto index_select(std::int64_t dim, const Tensor<Index>& places) const;
  template <class Index, class Source>
  [[nodiscard]] auto scatter(std::int64_t dim, const Tensor<Index>& places, const Source& source) const;
  template <class Index>
  [[nodiscard]] auto scatter_add(std::int64_t dim, const Tensor<Index>& places, const Tensor& source) const;
  template <class Value>
  [[nodiscard]] auto masked_fill(const Tensor<bool>& mask, const Value& value) const;
  [[nodiscard]] Tensor index(const TensorList& indices, detail::Subscript&& subscript = {}) const;
  template <class Low = detail::NoBound, class High = detail::NoBound>
  [[nodiscard]] auto clamp(const Low& low, const High& high = {}) const;
  [[nodiscard]] auto pow(const Tensor& exponent) const;
  /// A copy of the rows that a tensor of integers names, or of the elements where a mask is true.
  /// A single integer gives a view.
  /// `x[places] += y` and its kind change `x`, as in Python.
  Tensor operator[](detail::Subscript&& places) const;

  // In place.
  template <class Values>
  Tensor index_put_(const TensorList& indices, const Values& values, const IndexPutOptions& options = {}) const;
  template <class Value>
  Tensor masked_fill_(const Tensor<bool>& mask, const Value& value) const;
  template <class Index, class Source>
  Tensor scatter_(std::int64_t dim, const Tensor<Index>& places, const Source& source) const;
  template <class Index>
  Tensor scatter_add_(std::int64_t dim, const Tensor<Index>& places, const Tensor& source) const;
  template <class Low = detail::NoBound, class High = detail::NoBound>
  Tensor clamp_(const Low& low, const High& high = {}) const;

  /// `hook(gradient)` runs when this tensor's gradient is complete, and may return another to take its place.
  template <class Function>
  HookHandle register_hook(Function hook) const;

  Tensor requires_grad_(bool requires_grad = true) const;
  [[nodiscard]] Tensor grad() const;
  [[nodiscard]] Tensor detach() const;
  /// Adds this scalar's gradient to the `grad()` of each leaf that it depends on.
  void backward(const BackwardOptions& options = {}) const;
  /// For a tensor of any shape, given the gradient with respect to it.
  template <class U>
  void backward(const Tensor<U>& gradient, const BackwardOptions& options = {}) const;
};

namespace detail {

template <class T>
Tensor<T> typed(AnyTensor tensor) {
  return {std::move(tensor), Unchecked{}};
}

/// A new row-major tensor with unset elements, on the device of `neighbour`.
template <class T>
Tensor<T> allocate_beside(const char* op, const AnyTensor& neighbour, const Shape& sizes) {
  return typed<T>(allocate(op, element_type<T>(), sizes, view_of(neighbour).backend()));
}

// These turn misuse into one readable line of compiler output.
template <class T, class U>
constexpr void require_same_type() {
  static_assert(std::same_as<T, U>, "gradwell: these tensors have different element types; convert one with cast<T>()");
}

template <class T>
constexpr void require_floating() {
  static_assert(Floating<T>, "gradwell: this op needs a floating type; convert with cast<float>()");
}

template <class T>
constexpr void require_number() {
  static_assert(Floating<T> || Integer<T>, "gradwell: this op does not take bool; convert with cast<T>()");
}

}  // namespace detail

template <class T>
Tensor<T> AnyTensor::as() const {
  if (defined() && dtype() != dtype_of<T>) {
    detail::fail({"as: the tensor holds ", dtype(), ", not ", dtype_of<T>, ": use cast to convert it"});
  }
  return detail::typed<T>(*this);
}

}  // namespace gradwell

// Tensor<T>, and with it AnyTensor.
//
// A method that computes only forwards to a function in ops/ or autograd/, which argument-dependent lookup finds when
// the method is first used. Each family lists its methods in its definitions.hpp.
#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector>

#include "gradwell/base/number.hpp"
#include "gradwell/ops/definitions.hpp"
#include "gradwell/runtime/exposed_copies.hpp"
#include "gradwell/tensor/accessor.hpp"
#include "gradwell/tensor/subscript.hpp"
#include "gradwell/tensor/type_rules.hpp"

namespace gradwell {

class TensorList;
template <class T>
struct Unique;
template <class T>
struct ValuesAndIndices;

/// Options of `Tensor::backward`.
struct BackwardOptions {
  bool retain_graph = false;  ///< keeps the saved tensors, so that the graph can be differentiated again
  bool create_graph = false;  ///< records the pass itself, for higher derivatives; implies `retain_graph`
};

namespace detail {

/// A tag passed first to the functions that implement methods with no public free function of the same name.
struct Method {};

// Inside a method, the member's own name hides the free function and disables argument-dependent lookup. A
// using-declaration of one of these dummies enables it again.
namespace adl {
#define GRADWELL_DECLARE(name, ...) void name();
GRADWELL_ALL_METHODS(GRADWELL_DECLARE, GRADWELL_DECLARE)
#undef GRADWELL_DECLARE
template <class>
void cast();
}  // namespace adl

/// Implements `Tensor::data`. Throws where the pointer would behave differently from PyTorch's.
GRADWELL_FUNCTION std::byte* users_pointer(const Handle& tensor, DType dtype, bool can_write,
                                           bool follows_strides = false) {
  check_holds(tensor, dtype);
  const View& view = view_of(tensor);
  note_host_access(view);
  if (!follows_strides && !view.contiguous && view.storage->reordering && !same_steps(view, nominal_layout(view))) {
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
  view.storage->settle(can_write);
  view.storage->expose(can_write ? Exposure::writable : Exposure::readable);
  return view.address();
}

template <class T>
Tensor<T> typed(Handle&& tensor) {
  return {std::move(tensor), Unchecked{}};
}

template <class T>
Tensor<T> typed(const Handle& tensor) {
  return {Handle(tensor), Unchecked{}};
}

}  // namespace detail

/// A multidimensional array on a device, with automatic differentiation. It is a shared handle: copying a Tensor shares
/// the elements, and `const` does not protect them. Use `clone()` for a deep copy.
///
/// Beside the methods below, it has one for each everyday op: `x.sum(1)` is `sum(x, 1)`. Those that end in an
/// underscore, such as `add_`, `clamp_`, `scatter_` and `normal_`, write their result to this tensor and return it.
/// They throw for a leaf that requires grad, unless a NoGrad is held.
/// @tparam Element  float, double, bfloat16, float16, bool, uint8_t, int8_t to int64_t, or AnyType.
template <class Element>
class Tensor : public std::conditional_t<detail::Untyped<Element>, detail::Handle, AnyTensor> {
  using Base = std::conditional_t<detail::Untyped<Element>, detail::Handle, AnyTensor>;

 public:
  /// The element type.
  using value_type = Element;

  /// An undefined tensor.
  Tensor() = default;
  /// For the library's own use.
  Tensor(detail::Handle&& handle, detail::Unchecked tag) noexcept : Base(std::move(handle), tag) {}
  /// For the library's own use.
  explicit Tensor(detail::Ref<detail::TensorCore> core) : Base(std::move(core)) {}
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  ~Tensor() = default;
  /// Makes this named handle refer to the other tensor. No element changes.
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & noexcept = default;
  /// `x[i] = values` writes to `x`, as in Python. `values` is a number, or a tensor that broadcasts.
  /// @throws Error if this temporary is neither a view nor the result of indexing, since the write would be lost.
  template <detail::TensorOrScalar Values>
  void operator=(const Values& values) && {  // NOLINT(misc-unconventional-assign-operator)
    assign_method(detail::Method{}, *this, values);
  }

  /// The same tensor, with its type known at compile time.
  /// @throws Error if it holds another type.
  template <class U>
  [[nodiscard]] Tensor<U> as() const {
    if constexpr (!detail::Untyped<U>) {
      if (this->defined() && this->dtype() != dtype_of<U>)
        detail::fail({"as: the tensor holds ", this->dtype(), ", not ", dtype_of<U>, ": use cast to convert it"});
    }
    return detail::typed<U>(*this);
  }
  /// Converts to the element type `U`. Returns this tensor if it already has that type.
  template <class U>
  [[nodiscard]] Tensor<U> cast() const {
    using detail::adl::cast;
    return cast<U>(*this);
  }
  /// This tensor if it is on that device, and otherwise a copy there. Gradients flow back through the copy.
  [[nodiscard]] Tensor to(Device device) const {
    return detail::typed<Element>(to_method(detail::Method{}, *this, device));
  }
  /// `to(Device::cpu())`
  [[nodiscard]] Tensor cpu() const { return to(Device::cpu()); }
  /// `cast<U>()`
  template <class U>
  [[nodiscard]] Tensor<U> to() const {
    return cast<U>();
  }
  /// Converts to a type that is known only at run time.
  [[nodiscard]] AnyTensor to(DType dtype) const { return to_type_method(detail::Method{}, *this, dtype); }
  /// Converts to the type and the device of `other`.
  template <class U>
  [[nodiscard]] Tensor<U> type_as(const Tensor<U>& other) const {
    return type_as_method(detail::Method{}, *this, other).to(other.device());
  }

  /// A tensor with this one's type and device, whose elements are not set.
  [[nodiscard]] Tensor new_empty(const Shape& shape) const { return new_empty_method(detail::Method{}, *this, shape); }
  /// `new_empty`, with every element equal to `value`.
  template <detail::Scalar Value>
  [[nodiscard]] Tensor new_full(const Shape& shape, Value value) const {
    return new_empty(shape).fill_(value);
  }
  /// `new_full(shape, 0)`
  [[nodiscard]] Tensor new_zeros(const Shape& shape) const { return new_full(shape, 0); }
  /// `new_full(shape, 1)`
  [[nodiscard]] Tensor new_ones(const Shape& shape) const { return new_full(shape, 1); }

  /// The address of the first element, on the tensor's device. The others follow `strides()`.
  /// @throws Error if an op gave the tensor another order in memory than PyTorch would: call `contiguous()` first.
  Element* data() requires(!detail::Untyped<Element>) {
    return reinterpret_cast<Element*>(detail::users_pointer(*this, dtype_of<Element>, true));
  }
  /// The same, for reading only.
  [[nodiscard]] const Element* data() const requires(!detail::Untyped<Element>) {
    return reinterpret_cast<Element*>(detail::users_pointer(*this, dtype_of<Element>, false));
  }
  /// The one element, which an AnyTensor gives as a double. It waits for a GPU.
  /// @throws Error if there is not exactly one, or if a double would round an AnyTensor's integer.
  [[nodiscard]] std::conditional_t<detail::Untyped<Element>, double, Element> item() const {
    return item_method(detail::Method{}, *this);
  }
  /// The one element, converted to `U`.
  /// @throws Error if there is not exactly one, or if it is out of an integer type's range.
  template <detail::Scalar U>
  [[nodiscard]] U item() const {
    return converted_item_method(detail::Method{}, *this, U{});
  }
  /// Checked access to single elements, for loops on the host: `auto a = x.accessor<float, 2>(); a[i][j] = 1;`
  /// @throws Error unless the tensor is on the CPU, and has that type and `N` dimensions.
  template <class U, std::size_t N>
  [[nodiscard]] Accessor<U, N> accessor() const {
    detail::require_same_type<Element, std::remove_const_t<U>>();
    const detail::View& own = detail::view_of(as<std::remove_const_t<U>>());
    if (own.ndim() != N || !this->device().is_cpu())
      detail::fail({"accessor: expected ", N, " dimensions on the CPU, got shape ", own.sizes, " on ", this->device()});
    return {reinterpret_cast<U*>(detail::users_pointer(*this, this->dtype(), !std::is_const_v<U>, true)),
            own.sizes.data(), own.strides.data()};
  }
  /// The same, in the tensor's own type.
  template <std::size_t N>
  [[nodiscard]] Accessor<Element, N> accessor() const {
    return accessor<Element, N>();
  }
  /// The elements in row-major order. It waits for a GPU.
  [[nodiscard]] std::vector<Element> to_vector() const requires(!detail::Untyped<Element>) {
    return to_vector_method(detail::Method{}, *this);
  }

  /// Like `reshape`, but the result shares this tensor's elements. The exception is a channels-last tensor, such as a
  /// convolution's result: it is copied, and a write to either tensor then throws while the other is in use.
  /// @throws Error if the shape does not fit, or if no strides can give it.
  [[nodiscard]] Tensor view(const Shape& shape) const {
    return detail::typed<Element>(view_method(detail::Method{}, *this, shape));
  }
  /// `view(other.shape())`
  [[nodiscard]] Tensor view_as(const AnyTensor& other) const { return view(detail::sizes_of(other)); }
  /// `reshape(other.shape())`
  [[nodiscard]] Tensor reshape_as(const AnyTensor& other) const { return reshape(detail::sizes_of(other)); }
  /// `expand(other.shape())`
  [[nodiscard]] Tensor expand_as(const AnyTensor& other) const { return expand(detail::sizes_of(other)); }

  /// A view with the dimensions in reverse order.
  [[nodiscard]] Tensor T() const { return detail::typed<Element>(reversed_dims_method(detail::Method{}, *this)); }
  /// `transpose(-2, -1)`
  [[nodiscard]] Tensor mT() const { return transpose(-2, -1); }

#define GRADWELL_LISTED(name)                                                       \
  /** The same without braces: `x.view(2, -1)`. */                                  \
  template <detail::Integer First, detail::Integer Second, detail::Integer... Rest> \
  [[nodiscard]] Tensor name(First first, Second second, Rest... rest) const {       \
    return name(Shape{first, second, rest...});                                     \
  }
  GRADWELL_LISTED(view)
  GRADWELL_LISTED(reshape)
  GRADWELL_LISTED(permute)
  GRADWELL_LISTED(expand)
  GRADWELL_LISTED(repeat)
  GRADWELL_LISTED(tile)
#undef GRADWELL_LISTED

  /// `select(0, index)`
  template <detail::RowNumber Index>
  Tensor operator[](const Index& index) const {
    return select(0, index);
  }
  /// Python's indexing, with several indices in braces: `x[{Ellipsis, Slice(1, None, 2)}]`. See `gradwell::index`.
  Tensor operator[](detail::Subscript&& indices) const {
    return detail::typed<Element>(subscript_method(detail::Method{}, *this, indices));
  }
  /// Does not compile: a bool or a fraction would silently become a row's number.
  template <class Index>
  requires std::same_as<Index, bool> || std::floating_point<Index> Tensor operator[](Index) const = delete;

  /// Copies the elements of `source`, from any device, and returns this tensor.
  /// @throws Error if `source` does not broadcast to this shape.
  template <class U>
  Tensor copy_(const Tensor<U>& source) const& {
    detail::check_same_type("copy_", *this, source);
    copy_method(detail::Method{}, *this, source);
    return *this;
  }
  /// Sets every element, and returns this tensor.
  /// @throws Error if the value does not fit the element type.
  template <detail::Scalar Value>
  Tensor fill_(Value value) const& {
    fill_method(detail::Method{}, *this, value);
    return *this;
  }
  /// `fill_(0)`
  Tensor zero_() const& { return fill_(0); }
  /// The same on a temporary. It throws on `x[mask]`, which is a copy, so the write would be lost.
  template <class U>
  Tensor copy_(const Tensor<U>& source) const&& {
    detail::Subscript::refuse_lost_write("copy_", *this);
    return copy_(source);
  }
  /// The same on a temporary. It throws on `x[mask]`, which is a copy, so the write would be lost.
  template <detail::Scalar Value>
  Tensor fill_(Value value) const&& {
    detail::Subscript::refuse_lost_write("fill_", *this);
    return fill_(value);
  }
  /// The same on a temporary. It throws on `x[mask]`, which is a copy, so the write would be lost.
  Tensor zero_() const&& {
    detail::Subscript::refuse_lost_write("zero_", *this);
    return zero_();
  }

  /// Sets whether `backward` computes a gradient for this leaf. Returns this tensor.
  /// @throws Error if it is not floating, or is the result of an op.
  Tensor requires_grad_(bool requires_grad = true) const {
    requires_grad_method(detail::Method{}, *this, requires_grad);
    return *this;
  }
  /// The sum of the gradients that backward passes have given this leaf. It is undefined until one reaches it.
  [[nodiscard]] Tensor grad() const { return detail::typed<Element>(grad_method(detail::Method{}, *this)); }
  /// Has backward passes keep the gradient of this tensor in `grad()`, although it is not a leaf.
  /// @throws Error if it does not require grad.
  void retain_grad() const { retain_grad_method(detail::Method{}, *this); }
  /// Replaces `grad()`. `{}` clears it.
  /// @throws Error if the gradient has another shape, type or device.
  void set_grad(const AnyTensor& gradient) const { set_grad_method(detail::Method{}, *this, gradient); }
  /// Adds this scalar's gradient to the `grad()` of each leaf that it depends on.
  /// @throws Error if it has several elements, does not require grad, or has been through a backward pass.
  void backward(const BackwardOptions& options = {}) const { backward_method(detail::Method{}, *this, {}, options); }
  /// The same for a tensor of any shape, given the gradient with respect to it.
  template <class U>
  void backward(const Tensor<U>& gradient, const BackwardOptions& options = {}) const {
    detail::require_same_type<Element, U>();
    if (!gradient.defined()) detail::fail_undefined();
    backward_method(detail::Method{}, *this, gradient, options);
  }
  /// `hook(gradient)` runs when this tensor's gradient is complete, and may return another to take its place.
  /// @throws Error if the tensor does not require grad.
  template <class Function>
  HookHandle register_hook(Function hook) const {
    return register_hook_method(detail::Method{}, *this, std::move(hook));
  }

#define GRADWELL_ARGUMENTS(...) __VA_OPT__(, ) __VA_ARGS__
#define GRADWELL_METHOD(name, parameters, arguments, ...)                                             \
  /** Calls the free function gradwell::name with this tensor first. See it for shapes and errors. */ \
  [[nodiscard]] __VA_ARGS__ name parameters const {                                                   \
    using detail::adl::name;                                                                          \
    return name(*this GRADWELL_ARGUMENTS arguments);                                                  \
  }
#define GRADWELL_IN_PLACE(name, parameters, arguments)                                                           \
  /** Updates this tensor in place and returns it. Throws for a leaf that requires grad, except under NoGrad. */ \
  Tensor name parameters const {                                                                                 \
    name##method(detail::Method{}, *this GRADWELL_ARGUMENTS arguments);                                          \
    return *this;                                                                                                \
  }
  GRADWELL_ALL_METHODS(GRADWELL_METHOD, GRADWELL_IN_PLACE)
#undef GRADWELL_IN_PLACE
#undef GRADWELL_METHOD
#undef GRADWELL_ARGUMENTS
};

/// The result of ops that pick elements: `auto [values, indices] = max(x, 1);`
template <class T>
struct ValuesAndIndices {
  Tensor<T> values;              ///< the elements
  Tensor<std::int64_t> indices;  ///< where each was in the input
};

}  // namespace gradwell

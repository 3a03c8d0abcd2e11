// Base classes for the layers whose `forward` users may override, const or not.
// C++ treats the const and the non-const `forward` as unrelated functions, and lets a derived layer be sliced to its
// base. Either would silently skip a user's override. So a layer inspects its vtable to see which are overridden, and
// then runs the right one or throws.
#pragma once

#include <cstdint>
#include <cstring>
#include <tuple>
#include <utility>

#include "gradwell/nn/call.hpp"

namespace gradwell::detail {

/// The address of the code that calling a virtual `method` on `object` would run. In the ABI of GCC and Clang, an
/// object starts with its vtable pointer, and a pointer to a virtual method starts with its vtable offset, plus 0 or 1.
template <class Object, class Method>
const void* virtual_target(const Object& object, Method method) {
  std::uintptr_t offset = 0;
  const char* table = nullptr;
  const void* target = nullptr;
  std::memcpy(&offset, &method, sizeof(offset));
  std::memcpy(static_cast<void*>(&table), static_cast<const void*>(&object), sizeof(table));
  std::memcpy(static_cast<void*>(&target), table + (offset & ~std::uintptr_t{1}), sizeof(target));
  return target;
}

/// Detects which of an `Owner`'s two `forward`s, const and plain (non-const), a derived class overrides. Construct it
/// in each of the owner's constructors, where the vtable is still the owner's own and serves as the baseline.
template <class Owner, class Result, class... Arguments>
class ForwardOverrides {
 public:
  explicit ForwardOverrides(const Owner& owner) : of_const_(const_target(owner)), of_plain_(plain_target(owner)) {}

  [[nodiscard]] bool has_const(const Owner& owner) const { return const_target(owner) != of_const_; }
  [[nodiscard]] bool has_plain(const Owner& owner) const { return plain_target(owner) != of_plain_; }
  [[nodiscard]] bool has_any(const Owner& owner) const { return has_const(owner) || has_plain(owner); }

  /// Call when the owner is moved from `source`, whose detector is `others`. It remembers whether `source` had an
  /// override, so that slicing can be detected.
  void follow_move(const Owner& source, const ForwardOverrides& others) {
    came_overridden_ = others.came_overridden_ || others.has_any(source);
  }

  void refuse_if_sliced(const Owner& owner) const {
    if (!came_overridden_ || has_any(owner)) return;
    fail({owner.name(), ": it was made from a derived layer, and has lost that layer's own forward: keep the layer in ",
          "a variable of its own type, or in an nn::AnyModule"});
  }

  /// Called by the owner's const `forward`. Throws if the layer was sliced, or overrides only the non-const one.
  void check_const_call(const Owner& owner) const {
    refuse_if_sliced(owner);
    if (has_plain(owner) && !has_const(owner)) fail_not_const(owner);
  }

  /// Called by the owner's non-const `forward`: whether it must delegate, because only the const one is overridden.
  [[nodiscard]] bool passes_on(const Owner& owner) const {
    refuse_if_sliced(owner);
    return has_const(owner) && !has_plain(owner);
  }

  [[noreturn]] static void fail_not_const(const Owner& owner) {
    fail({owner.name(), ": it was called through a const reference, but its forward is not const: declare it const"});
  }

 private:
  static const void* const_target(const Owner& owner) {
    return virtual_target(owner, static_cast<Result (Owner::*)(Arguments...) const>(&Owner::forward));
  }
  static const void* plain_target(const Owner& owner) {
    return virtual_target(owner, static_cast<Result (Owner::*)(Arguments...)>(&Owner::forward));
  }

  const void* of_const_;
  const void* of_plain_;
  bool came_overridden_ = false;
};

// A `forward` that takes its tensors by value, as libtorch's do, or that omits an optional argument, has yet another
// signature. A layer inherits such a signature from `OtherForward` only to detect an override of it, and hides it with
// its own `forward`.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Woverloaded-virtual"
#ifdef __NVCC__
#pragma nv_diagnostic push
#pragma nv_diag_suppress 997
#endif

/// Declares an alternative signature of `forward`, so that a user's override with that signature is found and called.
template <class Base, class Result, class... Arguments>
class OtherForward : public Base {
  using Overrides = ForwardOverrides<OtherForward, Result, Arguments...>;

 public:
  OtherForward() = default;
  /// Moves the layer, and remembers whether `other` overrode `forward`, so that a sliced layer throws when called.
  OtherForward(OtherForward&& other) noexcept : Base(static_cast<Base&&>(other)) {
    other_.follow_move(other, other.other_);
  }
  /// Move assignment, with the same check for slicing.
  OtherForward& operator=(OtherForward&& other) noexcept {
    other_.follow_move(other, other.other_);
    Base::operator=(std::move(other));
    return *this;
  }

  // NOLINTBEGIN(performance-unnecessary-value-param): these are reached only if one of the two is overridden
  /// Reached only if a derived class overrides just the non-const form.
  /// @throws Error always.
  virtual Result forward(Arguments... /*inputs*/) const { Overrides::fail_not_const(*this); }
  /// Delegates to the const form.
  virtual Result forward(Arguments... inputs) { return std::as_const(*this).forward(inputs...); }
  // NOLINTEND(performance-unnecessary-value-param)

 protected:
  Overrides other_{*this};
};

/// The base of a layer that maps one tensor to another. The library's layers implement `base_forward`.
template <class T, class Input = T, class Base = nn::Module>
class Layer : public OtherForward<Base, Tensor<T>, Tensor<Input>> {
  using ByValue = OtherForward<Base, Tensor<T>, Tensor<Input>>;

 public:
  using value_type = T;  ///< the element type of the output

  Layer() = default;
  /// Moves the layer, and remembers whether `other` overrode `forward`, so that a sliced layer throws when called.
  Layer(Layer&& other) noexcept : ByValue(std::move(other)) {
    overrides_.follow_move(other, other.overrides_);  // NOLINT(bugprone-use-after-move): only its base has moved
  }
  /// Move assignment, with the same check for slicing.
  Layer& operator=(Layer&& other) noexcept {
    overrides_.follow_move(other, other.overrides_);
    ByValue::operator=(std::move(other));
    return *this;
  }

  /// Applies the layer without running its hooks. A derived class may override this, const or not.
  /// @throws Error if the layer was sliced from a class with its own `forward`, or if it is called as const and only
  /// the non-const `forward` is overridden.
  [[nodiscard]] virtual Tensor<T> forward(const Tensor<Input>& input) const {
    this->other_.refuse_if_sliced(*this);
    overrides_.check_const_call(*this);
    return base_forward(input);
  }
  virtual Tensor<T> forward(const Tensor<Input>& input) {
    this->other_.refuse_if_sliced(*this);
    return overrides_.passes_on(*this) ? std::as_const(*this).forward(input) : base_forward(input);
  }

  /// Applies the layer: runs `forward`, or a derived class's override of it, with the hooks.
  template <class U>
  Tensor<T> operator()(const Tensor<U>& input) const {
    static_assert(accepts<U> || !takes_ids, "gradwell: Embedding takes int64 ids; convert with cast<std::int64_t>()");
    static_assert(accepts<U> || takes_ids, "gradwell: layer and input have different element types; use cast<T>()");
    if constexpr (!accepts<U>) {
      return {};
    } else if constexpr (Untyped<U>) {
      return (*this)(input.template as<Input>());
    } else {
      return this->other_.has_any(*this) ? nn::call<const ByValue>(*this, input) : nn::call(*this, input);
    }
  }

  template <class U>
  Tensor<T> operator()(const Tensor<U>& input) {
    static_assert(accepts<U> || !takes_ids, "gradwell: Embedding takes int64 ids; convert with cast<std::int64_t>()");
    static_assert(accepts<U> || takes_ids, "gradwell: layer and input have different element types; use cast<T>()");
    if constexpr (!accepts<U>) {
      return {};
    } else if constexpr (Untyped<U>) {
      return (*this)(input.template as<Input>());
    } else {
      return this->other_.has_any(*this) ? nn::call<ByValue>(*this, input) : nn::call(*this, input);
    }
  }

 protected:
  /// For entry points that bypass `forward`, such as `forward_fused`.
  void refuse_if_sliced() const {
    this->other_.refuse_if_sliced(*this);
    overrides_.refuse_if_sliced(*this);
  }

 private:
  friend void check_not_sliced(const Layer& layer) { layer.refuse_if_sliced(); }

  template <class U>
  static constexpr bool accepts = std::same_as<Input, U> || Untyped<U>;
  static constexpr bool takes_ids = std::same_as<Input, std::int64_t>;

  [[nodiscard]] virtual Tensor<T> base_forward(const Tensor<Input>& input) const = 0;

  ForwardOverrides<Layer, Tensor<T>, const Tensor<Input>&> overrides_{*this};
};
GRADWELL_COMPILE_CLASS_ONCE(Layer<float>);

/// Like `Layer`, for a layer that takes several tensors, or an optional last argument. Below, a "short" `forward` is
/// one that omits that argument.
template <class Result, class Optional, class... Inputs>
class LayerWithOptions : public OtherForward<OtherForward<nn::Module, Result, Inputs...>, Result, const Inputs&...> {
  using ShortByValue = OtherForward<nn::Module, Result, Inputs...>;
  using Short = OtherForward<ShortByValue, Result, const Inputs&...>;

 public:
  using ForwardParameters =
      std::tuple<Inputs..., Optional>;  ///< lets `nn::call` take braces if `forward` is overloaded

  LayerWithOptions() = default;
  /// Moves the layer, and remembers whether `other` overrode `forward`, so that a sliced layer throws when called.
  LayerWithOptions(LayerWithOptions&& other) noexcept : Short(std::move(other)) {
    overrides_.follow_move(other, other.overrides_);  // NOLINT(bugprone-use-after-move): only its base has moved
  }
  /// Move assignment, with the same check for slicing.
  LayerWithOptions& operator=(LayerWithOptions&& other) noexcept {
    overrides_.follow_move(other, other.overrides_);
    Short::operator=(std::move(other));
    return *this;
  }

  /// Applies the layer without running its hooks. A derived class may override this, const or not.
  /// @param inputs  The input tensors.
  /// @param last  The options of this call, or a recurrent layer's initial state.
  /// @throws Error if the layer was sliced from a class with its own `forward`, or if it is called as const and only
  /// the non-const `forward` is overridden.
  [[nodiscard]] virtual Result forward(const Inputs&... inputs, const Optional& last = {}) const {
    refuse_if_short_was_sliced();
    overrides_.check_const_call(*this);
    return base_forward(inputs..., last);
  }
  virtual Result forward(const Inputs&... inputs, const Optional& last = {}) {
    refuse_if_short_was_sliced();
    return overrides_.passes_on(*this) ? std::as_const(*this).forward(inputs..., last) : base_forward(inputs..., last);
  }

  /// Applies the layer: runs `forward`, or a derived class's override of it, with the hooks.
  Result operator()(const Inputs&... inputs) const {
    if (has_short()) return nn::call<const Short>(*this, inputs...);
    return has_short_by_value() ? nn::call<const ShortByValue>(*this, inputs...) : nn::call(*this, inputs...);
  }
  Result operator()(const Inputs&... inputs) {
    if (has_short()) return nn::call<Short>(*this, inputs...);
    return has_short_by_value() ? nn::call<ShortByValue>(*this, inputs...) : nn::call(*this, inputs...);
  }
  /// Applies the layer with the options of this call, or with a recurrent layer's initial state.
  /// @throws Error if a derived class's `forward` does not take `last`.
  Result operator()(const Inputs&... inputs, const Optional& last) const {
    refuse_if_only_short();
    return nn::call(*this, inputs..., last);
  }
  Result operator()(const Inputs&... inputs, const Optional& last) {
    refuse_if_only_short();
    return nn::call(*this, inputs..., last);
  }

 private:
  friend void check_not_sliced(const LayerWithOptions& layer) {
    layer.refuse_if_short_was_sliced();
    layer.overrides_.refuse_if_sliced(layer);
  }

  [[nodiscard]] virtual Result base_forward(const Inputs&... inputs, const Optional& last) const = 0;

  [[nodiscard]] bool has_short() const { return this->Short::other_.has_any(*this); }
  [[nodiscard]] bool has_short_by_value() const { return this->ShortByValue::other_.has_any(*this); }

  void refuse_if_short_was_sliced() const {
    this->Short::other_.refuse_if_sliced(*this);
    this->ShortByValue::other_.refuse_if_sliced(*this);
  }

  void refuse_if_only_short() const {
    if ((has_short() || has_short_by_value()) && !overrides_.has_any(*this))
      fail({this->name(), ": it was called with options or a state, which its own forward does not take"});
  }

  ForwardOverrides<LayerWithOptions, Result, const Inputs&..., const Optional&> overrides_{*this};
};

#ifdef __NVCC__
#pragma nv_diagnostic pop
#endif
#pragma GCC diagnostic pop

/// Whether `M` can fuse a ReLU into its kernel. A class derived from such a layer does not qualify, since it may have
/// changed `forward`.
template <class M>
concept FusesRelu = std::same_as<typename M::Fused, M>;

}  // namespace gradwell::detail

#pragma once

#include <concepts>
#include <memory>
#include <type_traits>
#include <utility>

#include "gradwell/nn/layer.hpp"

namespace gradwell {
namespace detail {

/// A module given as a temporary or with std::move.
template <class M>
concept OwnedModule = std::derived_from<M, nn::Module>;

/// Any module, even a named one, so that a forgotten std::move gets a message of its own.
template <class M>
concept GivenModule = std::derived_from<std::remove_cvref_t<M>, nn::Module>;

template <class Function, class T>
concept TensorFunction = !GivenModule<Function> && std::is_invocable_r_v<Tensor<T>, Function&, const Tensor<T>&>;

/// Its result's type is known only at run time, as an ONNX model's is.
template <class M, class T>
concept GivesAnyTensor =
    std::same_as<decltype(std::declval<M&>().forward(std::declval<const Tensor<T>&>())), AnyTensor>;

}  // namespace detail

namespace nn {

/// A function as a module with no parameters. Containers wrap a lambda in one. Tensors that it captures are not
/// trained, saved or moved, and `clone` shares them.
template <class Function>
class Lambda : public Callable<Lambda<Function>> {
 public:
  /// Keeps `function`.
  explicit Lambda(Function function) : function_(std::move(function)) {}

  /// `function(input)`
  template <class T>
  [[nodiscard]] std::invoke_result_t<Function&, const Tensor<T>&> forward(const Tensor<T>& input) const {
    return function_(input);
  }

  /// A module with a copy of the function, for `nn::clone`.
  [[nodiscard]] Lambda clone_structure() const requires std::copy_constructible<Function> { return Lambda(function_); }

 private:
  mutable Function function_;
};

template <class T>
class Sequential;

/// Owns any module that maps a `Tensor<T>` to another. The wrapper is transparent: it reports that module's name, mode
/// and members, and adds no level to parameter names.
template <class T = float>
class AnyModule final : public Callable<AnyModule<T>> {
 public:
  using value_type = T;  ///< the element type of the input and output

  /// Takes ownership of `module`, which must be a temporary or passed with `std::move`.
  template <detail::OwnedModule M>
  AnyModule(M&& module)  // NOLINT(bugprone-forwarding-reference-overload)
      : module_(std::make_unique<M>(std::forward<M>(module))),
        forward_([](Module& erased, const Tensor<T>& input) -> Tensor<T> {
          if constexpr (detail::GivesAnyTensor<M, T>) {
            return call(static_cast<M&>(erased), input).template as<T>();
          } else {
            static_assert(
                requires(M & typed) {
                  { typed.forward(input) } -> std::convertible_to<Tensor<T>>;
                },
                "gradwell: the modules of a container must all map one tensor type to itself; keep others, "
                "such as Embedding, beside it");
            return call(static_cast<M&>(erased), input);
          }
        }) {
    if constexpr (detail::Clonable<M>) {
      structure_of_ = [](const Module& erased) -> Module* {
        return new M(detail::structure_of(static_cast<const M&>(erased)));
      };
    }
    if constexpr (detail::FusesRelu<M>) {
      forward_with_relu_ = [](Module& erased, const Tensor<T>& input) {
        return static_cast<M&>(erased).forward_fused(input, true);
      };
    }
  }

  /// Wraps a function from one tensor to another in a `Lambda`.
  template <detail::TensorFunction<T> Function>
  AnyModule(Function function) : AnyModule(Lambda<Function>(std::move(function))) {}
  /// Does not compile: a named module must be passed with `std::move`.
  template <detail::GivenModule M>
  requires(!std::same_as<std::remove_const_t<M>, AnyModule>) AnyModule(M& /*module*/) {
    static_assert(!detail::has_named_module<M&>, GRADWELL_NAMED_MODULE);
  }

  /// A wrapper of a module with the same settings, for `nn::clone` to fill.
  [[nodiscard]] AnyModule clone_structure() const {
    if (structure_of_ == nullptr) detail::fail_not_clonable(*module_);
    return {structure_of_(*module_), *this};
  }

  /// Calls the wrapped module, with its hooks.
  [[nodiscard]] Tensor<T> forward(const Tensor<T>& input) const { return forward_(get(), input); }

  /// The wrapped module as an `M`.
  /// @throws Error if it is not an `M`.
  template <class M>
  [[nodiscard]] M& as() const {
    auto* typed = dynamic_cast<M*>(&get());
    if (typed == nullptr) detail::fail({"as: the module is a ", name(), ", not a ", detail::type_name(typeid(M))});
    return *typed;
  }

  /// The wrapped module.
  [[nodiscard]] Module& get() const {
    detail::depend_on(this->revision());
    return *module_;
  }

  void members(Members& list) override { module_->members(list); }
  [[nodiscard]] bool is_training() const override { return get().is_training(); }
  void train(bool mode = true) override { get().train(mode); }
  [[nodiscard]] std::string name() const override { return module_->name(); }
  [[nodiscard]] std::string extra_repr() const override { return module_->extra_repr(); }

 private:
  friend class Sequential<T>;

  AnyModule(Module* owned, const AnyModule& like)
      : module_(owned),
        forward_(like.forward_),
        forward_with_relu_(like.forward_with_relu_),
        structure_of_(like.structure_of_) {}

  detail::ModuleBase& unwrapped() override { return *module_; }

  std::unique_ptr<Module> module_;
  Tensor<T> (*forward_)(Module&, const Tensor<T>&) = nullptr;
  Tensor<T> (*forward_with_relu_)(Module&, const Tensor<T>&) = nullptr;
  Module* (*structure_of_)(const Module&) = nullptr;  ///< the caller owns the result
};
GRADWELL_COMPILE_CLASS_ONCE(AnyModule<float>);

}  // namespace nn
}  // namespace gradwell

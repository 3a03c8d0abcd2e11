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

}  // namespace detail

namespace nn {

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
          static_assert(
              requires(M & typed) {
                { typed.forward(input) } -> std::convertible_to<Tensor<T>>;
              },
              "gradwell: the modules of a container must all map one tensor type to itself; keep others, "
              "such as Embedding, beside it");
          return call(static_cast<M&>(erased), input);
        }) {
    if constexpr (detail::FusesRelu<M>) {
      forward_with_relu_ = [](Module& erased, const Tensor<T>& input) {
        return static_cast<M&>(erased).forward_fused(input, true);
      };
    }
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

  detail::ModuleBase& unwrapped() override { return *module_; }

  std::unique_ptr<Module> module_;
  Tensor<T> (*forward_)(Module&, const Tensor<T>&);
  Tensor<T> (*forward_with_relu_)(Module&, const Tensor<T>&) = nullptr;
};
GRADWELL_COMPILE_CLASS_ONCE(AnyModule<float>);

}  // namespace nn
}  // namespace gradwell

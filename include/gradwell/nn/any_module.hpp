#pragma once

#include <concepts>
#include <memory>
#include <type_traits>
#include <utility>

#include "gradwell/nn/module.hpp"

namespace gradwell {
namespace detail {

/// A module given as a temporary or with std::move.
template <class M>
concept OwnedModule = std::derived_from<M, nn::Module>;

}  // namespace detail

namespace nn {

/// Owns any module that maps a `Tensor<T>` to another. It stands in for that module, and adds no level to names.
template <class T = float>
class AnyModule final : public detail::CallableModule<AnyModule<T>> {
 public:
  using value_type = T;

  template <detail::OwnedModule M>
  AnyModule(M&& module)  // NOLINT(bugprone-forwarding-reference-overload)
      : module_(std::make_unique<M>(std::forward<M>(module))),
        forward_([](Module& erased, const Tensor<T>& input) -> Tensor<T> {
          return static_cast<M&>(erased).forward(input);
        }) {}

  [[nodiscard]] Tensor<T> forward(const Tensor<T>& input) const { return forward_(*module_, input); }

  /// The module inside; throws if it has another type.
  template <class M>
  [[nodiscard]] M& as() const {
    auto* typed = dynamic_cast<M*>(module_.get());
    if (typed == nullptr) detail::fail({"as: the module is a ", name(), ", not a ", detail::type_name(typeid(M))});
    return *typed;
  }

  [[nodiscard]] Module& get() const { return *module_; }

  void members(Members& list) override { module_->members(list); }
  [[nodiscard]] bool is_training() const override { return module_->is_training(); }
  void train(bool mode = true) override { module_->train(mode); }
  [[nodiscard]] std::string name() const override { return module_->name(); }
  [[nodiscard]] std::string extra_repr() const override { return module_->extra_repr(); }

 private:
  std::unique_ptr<Module> module_;
  Tensor<T> (*forward_)(Module&, const Tensor<T>&);
};

}  // namespace nn
}  // namespace gradwell

// Modules that hold a numbered list of others.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

#include "gradwell/nn/any_module.hpp"
#include "gradwell/nn/clone.hpp"
#include "gradwell/nn/linear.hpp"
#include "gradwell/nn/stateless.hpp"

namespace gradwell {
namespace detail {

/// What a container stores: `Item` if that is a module type, and otherwise `AnyModule<Item>`.
template <class Item>
using ContainerElement = std::conditional_t<std::derived_from<Item, nn::Module>, Item, nn::AnyModule<Item>>;

/// A module, or a function if the container erases its modules' types.
template <class Given, class Item>
concept ContainerArgument = GivenModule<Given> ||(!std::derived_from<Item, nn::Module> && TensorFunction<Given, Item>);

/// A deduction guide needs some constraint, or Clang prefers the one that it makes from the constrained constructor.
template <class Given>
concept ArgumentToDeduceFrom = !std::is_void_v<Given>;

}  // namespace detail

namespace nn {

/// A list of submodules, named "0", "1" and so on.
/// @tparam Item  Either an element type, to hold any modules that map a `Tensor<Item>` to another, or one module type,
/// whose `forward` may then have any signature.
template <class Item = float>
class ModuleList : public Module {
 public:
  /// What the list stores: `Item` if that is a module type, and otherwise `AnyModule<Item>`.
  using Element = detail::ContainerElement<Item>;

  ModuleList() = default;
  /// Takes ownership of the modules, which must be temporaries or passed with `std::move`. A lambda may be one.
  template <detail::ContainerArgument<Item>... Modules>
  ModuleList(Modules&&... modules) {
    static_assert(!detail::has_named_module<Modules...>, GRADWELL_NAMED_MODULE);
    if constexpr (!detail::has_named_module<Modules...>) (push_back(std::forward<Modules>(modules)), ...);
  }

  /// Appends a module. This may invalidate references and iterators to the elements.
  [[gnu::noinline]] void push_back(Element&& module) {
    items_.push_back(std::move(module));
    revision().advance();
  }
  /// Does not compile: a named module must be passed with `std::move`.
  template <detail::GivenModule M>
  void push_back(M& /*module*/) {
    static_assert(!detail::has_named_module<M&>, GRADWELL_NAMED_MODULE);
  }

  /// A list of modules with the same settings, for `nn::clone` to fill.
  [[nodiscard]] ModuleList clone_structure() const { return with_same_items(ModuleList()); }

  /// The number of modules.
  [[nodiscard]] std::size_t size() const { return items().size(); }
  /// Whether there are no modules.
  [[nodiscard]] bool empty() const { return items().empty(); }
  /// An iterator to the first module.
  typename std::vector<Element>::iterator begin() { return items_.begin(); }
  /// An iterator past the last module.
  typename std::vector<Element>::iterator end() { return items_.begin() + std::ssize(items()); }
  /// An iterator to the first module.
  [[nodiscard]] typename std::vector<Element>::const_iterator begin() const { return items_.begin(); }
  /// An iterator past the last module.
  [[nodiscard]] typename std::vector<Element>::const_iterator end() const { return items().end(); }

  /// The module at `index`. A negative index counts from the end.
  /// @throws Error if `index` is out of range.
  template <detail::Integer Index>
  Element& operator[](Index index) {
    return items_[position(static_cast<std::int64_t>(index))];
  }
  template <detail::Integer Index>
  const Element& operator[](Index index) const {
    return items_[position(static_cast<std::int64_t>(index))];
  }

  void members(Members& list) override {
    for (std::size_t i = 0; i < items_.size(); ++i) list.module(detail::join({i}), items_[i]);
  }

 protected:
  /// `list`, which is empty, with the structure of each of this one's modules.
  template <class List>
  [[nodiscard]] List with_same_items(List list) const {
    for (const Element& item : items_) list.push_back(detail::structure_of(item));
    return list;
  }

 private:
  /// Use this wherever the number of modules matters: it makes a function being traced depend on the list's revision.
  [[nodiscard]] const std::vector<Element>& items() const {
    detail::depend_on(revision());
    return items_;
  }

  [[nodiscard]] std::size_t position(std::int64_t index) const {
    const auto count = static_cast<std::int64_t>(size());
    if (index < -count || index >= count)
      detail::fail({name(), ": index ", index, " is out of range for ", count, " modules"});
    return static_cast<std::size_t>(index < 0 ? index + count : index);
  }

  std::vector<Element> items_;
};

/// Deduces the element type from the first module that has one, or else float.
template <detail::ArgumentToDeduceFrom... Modules>
ModuleList(Modules&&...) -> ModuleList<typename detail::ElementOfModules<std::remove_cvref_t<Modules>...>::type>;

/// Runs its layers in order, each on the output of the one before. With no layers, it returns its input.
template <class T = float>
class Sequential : public detail::Layer<T, T, ModuleList<T>> {
 public:
  Sequential() = default;
  /// Takes ownership of the modules, which must be temporaries or passed with `std::move`. A lambda may be one.
  template <detail::ContainerArgument<T>... Modules>
  Sequential(Modules&&... modules) {
    static_assert(!detail::has_named_module<Modules...>, GRADWELL_NAMED_MODULE);
    if constexpr (!detail::has_named_module<Modules...>) (this->push_back(std::forward<Modules>(modules)), ...);
  }

  /// A sequence of layers with the same settings, for `nn::clone` to fill.
  [[nodiscard]] Sequential clone_structure() const { return this->with_same_items(Sequential()); }

  [[nodiscard]] Tensor<T> base_forward(const Tensor<T>& input) const override {
    Tensor<T> output;
    const Tensor<T>* current = &input;
    for (auto layer = this->begin(); layer != this->end(); ++layer, current = &output) {
      if (layer + 1 != this->end() && can_fuse(layer[0], layer[1])) {
        output = layer->forward_with_relu_(layer->get(), *current);
        ++layer;
      } else {
        output = layer->forward(*current);
      }
    }
    if (this->empty()) return input;
    return output;
  }

 private:
  /// Whether `next` is a ReLU that `layer` can apply in its own kernel. It compares `type_info` addresses, since
  /// comparing names would cost more than a small layer. A false negative only skips the fusion.
  static bool can_fuse(const AnyModule<T>& layer, const AnyModule<T>& next) {
    const Module& following = next.get();
    return layer.forward_with_relu_ != nullptr && &typeid(following) == &typeid(ReLU) &&
           !detail::hooks_of(layer.get()) && !detail::hooks_of(following);
  }
};
GRADWELL_COMPILE_CLASS_ONCE(Sequential<float>);

/// Deduces the element type from the first module that has one, or else float.
template <detail::ArgumentToDeduceFrom... Modules>
Sequential(Modules&&...) -> Sequential<typename detail::ElementOfModules<std::remove_cvref_t<Modules>...>::type>;

}  // namespace nn
}  // namespace gradwell

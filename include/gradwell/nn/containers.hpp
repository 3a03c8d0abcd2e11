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
#include "gradwell/nn/linear.hpp"
#include "gradwell/nn/stateless.hpp"

namespace gradwell {
namespace detail {

/// The element type of the first module that names one, or float.
template <class... Modules>
struct ElementOfModules : std::type_identity<float> {};
template <class First, class... Rest>
struct ElementOfModules<First, Rest...> : ElementOfModules<Rest...> {};
template <class First, class... Rest>
requires requires { typename First::value_type; }
struct ElementOfModules<First, Rest...> : std::type_identity<typename First::value_type> {};

}  // namespace detail

namespace nn {

/// `Item` is an element type, for any modules that map such a tensor to another, or one module type, whose
/// `forward` may then take anything.
template <class Item = float>
class ModuleList : public Module {
 public:
  using Element = std::conditional_t<std::derived_from<Item, Module>, Item, AnyModule<Item>>;

  ModuleList() = default;
  template <detail::OwnedModule... Modules>
  ModuleList(Modules&&... modules) {
    (push_back(std::forward<Modules>(modules)), ...);
  }

  [[gnu::noinline]] void push_back(Element module) {
    items_.push_back(std::move(module));
    revision().advance();
  }

  [[nodiscard]] std::size_t size() const { return items().size(); }
  [[nodiscard]] bool empty() const { return items().empty(); }
  auto begin() { return items_.begin(); }
  auto end() { return items_.begin() + std::ssize(items()); }
  [[nodiscard]] auto begin() const { return items_.begin(); }
  [[nodiscard]] auto end() const { return items().end(); }

  /// A negative index counts from the end.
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

 private:
  /// For whatever depends on their number.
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

template <detail::OwnedModule... Modules>
ModuleList(Modules&&...) -> ModuleList<typename detail::ElementOfModules<Modules...>::type>;

/// Runs its layers in turn. They are moved in: give temporaries, or use std::move.
template <class T = float>
class Sequential : public detail::Layer<T, T, ModuleList<T>> {
 public:
  Sequential() = default;
  template <detail::OwnedModule... Modules>
  Sequential(Modules&&... modules) {
    (this->push_back(std::forward<Modules>(modules)), ...);
  }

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
  /// Compares the types' addresses, since comparing names would cost more than a small layer. A miss only skips the
  /// fusion.
  static bool can_fuse(const AnyModule<T>& layer, const AnyModule<T>& next) {
    const Module& following = next.get();
    return layer.forward_with_relu_ != nullptr && &typeid(following) == &typeid(ReLU) &&
           !detail::hooks_of(layer.get()) && !detail::hooks_of(following);
  }
};

template <detail::OwnedModule... Modules>
Sequential(Modules&&...) -> Sequential<typename detail::ElementOfModules<Modules...>::type>;

}  // namespace nn
}  // namespace gradwell

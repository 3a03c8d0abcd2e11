#pragma once

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gradwell/nn/containers.hpp"

namespace gradwell::nn {

/// Submodules under names of your choice, in the order of insertion:
/// `ModuleDict<> heads{{"policy", Linear(8, 2)}, {"value", Linear(8, 1)}};`
/// @tparam Item  An element type or one module type, as for `ModuleList`.
template <class Item = float>
class ModuleDict : public Module {
 public:
  /// What the dictionary stores: `Item` if that is a module type, and otherwise `AnyModule<Item>`.
  using Element = detail::ContainerElement<Item>;
  using Entries = std::vector<std::pair<std::string, Element>>;  ///< the names with their modules

  /// One entry of a braced list.
  struct Named {
    std::string key;         ///< the module's name
    mutable Element module;  ///< the constructor moves from it
  };

  ModuleDict() = default;
  /// Takes ownership of the modules, which must be temporaries or passed with `std::move`.
  /// @throws Error if a name is empty or has a dot.
  ModuleDict(std::initializer_list<Named> modules) {
    for (const Named& each : modules) insert(each.key, std::move(each.module));
  }

  /// Appends a module, or replaces the one that has this name. This may invalidate references and iterators.
  /// @throws Error if `key` is empty or has a dot.
  void insert(std::string_view key, Element&& module) {
    if (key.empty() || key.find('.') != std::string_view::npos)
      detail::fail({name(), ": a name must not be empty or have a dot, but is \"", key, "\""});
    if (contains(key)) {
      (*this)[key] = std::move(module);
    } else {
      items_.emplace_back(key, std::move(module));
    }
    revision().advance();
  }

  /// Removes the module of this name, and returns it.
  /// @throws Error if there is none.
  Element pop(std::string_view key) {
    const auto place = items_.begin() + static_cast<std::ptrdiff_t>(checked_position(key));
    Element module = std::move(place->second);
    items_.erase(place);
    revision().advance();
    return module;
  }

  /// The module of this name. Unlike a map's `[]`, it adds none: use `insert`.
  /// @throws Error if there is none.
  Element& operator[](std::string_view key) { return items_[checked_position(key)].second; }
  const Element& operator[](std::string_view key) const { return items_[checked_position(key)].second; }

  /// Whether a module has this name.
  [[nodiscard]] bool contains(std::string_view key) const { return position(key) < items_.size(); }
  /// The names, in order.
  [[nodiscard]] std::vector<std::string> keys() const {
    std::vector<std::string> names;
    for (const auto& [key, module] : items()) names.push_back(key);
    return names;
  }
  /// The number of modules.
  [[nodiscard]] std::size_t size() const { return items().size(); }
  /// Whether there are no modules.
  [[nodiscard]] bool empty() const { return items().empty(); }
  /// An iterator to the first pair of a name and a module.
  typename Entries::iterator begin() { return items_.begin(); }
  /// An iterator past the last pair.
  typename Entries::iterator end() { return items_.begin() + std::ssize(items()); }
  /// An iterator to the first pair of a name and a module.
  [[nodiscard]] typename Entries::const_iterator begin() const { return items_.begin(); }
  /// An iterator past the last pair.
  [[nodiscard]] typename Entries::const_iterator end() const { return items().end(); }

  /// A dictionary of modules with the same names and settings, for `nn::clone` to fill.
  [[nodiscard]] ModuleDict clone_structure() const {
    ModuleDict made;
    for (const auto& [key, module] : items_) made.items_.emplace_back(key, detail::structure_of(module));
    return made;
  }

  void members(Members& list) override {
    for (auto& [key, module] : items_) list.module(key, module);
  }

 private:
  /// Makes a function being traced depend on which modules there are.
  [[nodiscard]] const Entries& items() const {
    detail::depend_on(revision());
    return items_;
  }

  [[nodiscard]] std::size_t position(std::string_view key) const {
    std::size_t at = 0;
    while (at < items().size() && items_[at].first != key) ++at;
    return at;
  }

  [[nodiscard]] std::size_t checked_position(std::string_view key) const {
    if (const std::size_t at = position(key); at < items_.size()) return at;
    std::string known;
    for (const auto& [each, module] : items_) known += detail::join({known.empty() ? "" : ", ", each});
    detail::fail({name(), ": there is no module named \"", key, "\" among [", known, "]"});
  }

  Entries items_;
};

}  // namespace gradwell::nn

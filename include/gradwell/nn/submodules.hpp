// Walking and replacing the submodules of a module, at any depth.
#pragma once

#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "gradwell/nn/member_audit.hpp"

namespace gradwell::detail {

/// The element type of the first module that names one, or float.
template <class... Modules>
struct ElementOfModules : std::type_identity<float> {};
template <class First, class... Rest>
struct ElementOfModules<First, Rest...> : ElementOfModules<Rest...> {};
template <class First, class... Rest>
requires requires { typename First::value_type; }
struct ElementOfModules<First, Rest...> : std::type_identity<typename First::value_type> {};

// A static_assert takes only a literal. A shared function would add its own frames to the compiler's message.
#define GRADWELL_NAMED_MODULE "gradwell: a module cannot be copied: pass std::move(layer), or nn::clone(layer)"

template <class... Given>
inline constexpr bool has_named_module =
    ((std::is_lvalue_reference_v<Given> && std::is_base_of_v<ModuleBase, std::remove_cvref_t<Given>>) || ...);

/// `Module` is `nn::Module`, which is not complete here.
template <class Module>
class Submodules {
 public:
  using Named = std::vector<std::pair<std::string, Module*>>;

  /// Parents come before their children. A module that is listed several times appears once.
  static Named named(const Module& root) {
    Named found;
    PointerIndex seen;
    collect(unwrapped(root), "", seen, found);
    return found;
  }

  static std::vector<Module*> without_names(const Named& named) {
    std::vector<Module*> modules;
    PointerIndex seen;
    for (const auto& [name, module] : named) {
      if (seen.add(module)) modules.push_back(module);
    }
    return modules;
  }

  template <class Function>
  static void apply(Module& module, Function& function) {
    for (Module* child : without_names(module.named_children())) apply(*child, function);
    function(unwrapped(module));
  }

  /// The module at the dotted path, or the `AnyModule` around it.
  static Module& holder_at(const char* op, const Module& root, std::string_view target) {
    if (target.empty()) return const_cast<Module&>(root);
    Module* found = find(root, target);
    if (found != nullptr) return *found;
    std::string known;
    for (const auto& [name, child] : root.named_children()) known += join({known.empty() ? "" : ", ", name});
    fail({op, ": ", root.name(), " has no submodule \"", target, "\"; its children are [", known, "]"});
  }

  template <class Given, class M>
  static void replace(Module& root, std::string_view target, M& replacement) {
    using T = std::conditional_t<std::is_void_v<Given>, typename ElementOfModules<M>::type, Given>;
    if (target.empty()) fail({"set_submodule: the name is empty"});
    Module& holder = holder_at("set_submodule", root, target);
    if constexpr (requires(const Tensor<T>& input) { Tensor<T>(replacement.forward(input)); }) {
      if (auto* const wrapper = dynamic_cast<nn::AnyModule<T>*>(&holder)) {
        *wrapper = std::move(replacement);
        return;
      }
    }
    Module& old = unwrapped(holder);
    if (typeid(old) != typeid(M) || typeid(replacement) != typeid(M)) {
      fail({"set_submodule: a ", replacement.name(), " cannot replace \"", target, "\", a ", old.name(),
            ": it must be of the same class and type, or fit the AnyModule or container of the old one"});
    }
    static_cast<M&>(old) = std::move(replacement);
  }

  static Module& unwrapped(const Module& module) {
    return static_cast<Module&>(static_cast<ModuleBase&>(const_cast<Module&>(module)).unwrapped());
  }

 private:
  static void collect(Module& module, const std::string& path, PointerIndex& seen, Named& found) {
    if (!seen.add(&module)) return;
    found.emplace_back(path, &module);
    for (const auto& [name, child] : module.named_children())
      collect(*child, path.empty() ? name : join({path, ".", name}), seen, found);
  }

  /// A listed name may itself have dots, as in "attn.c_proj".
  static Module* find(const Module& parent, std::string_view path) {
    for (const auto& entry : parent.list_members()) {
      if (entry.module == nullptr || !path.starts_with(entry.name)) continue;
      const std::string_view rest = path.substr(entry.name.size());
      if (rest.empty()) return static_cast<Module*>(entry.holder);
      Module* const found = rest[0] == '.' ? find(*static_cast<Module*>(entry.module), rest.substr(1)) : nullptr;
      if (found != nullptr) return found;
    }
    return nullptr;
  }
};

}  // namespace gradwell::detail

#pragma once

#include <string>
#include <typeinfo>
#include <utility>
#include <vector>

#include "gradwell/nn/any_module.hpp"

namespace gradwell::detail {

/// The modules in `model` whose type is exactly `Wanted`, with their name prefixes. Derived classes are skipped, since
/// they may use the layer's tensors in unknown ways.
template <class Wanted>
std::vector<std::pair<std::string, Wanted*>> layers_in(nn::Module& model) {
  auto* const wrapper = dynamic_cast<nn::AnyModule<typename Wanted::value_type>*>(&model);
  std::vector<std::pair<std::string, nn::Module*>> all{{"", wrapper != nullptr ? &wrapper->get() : &model}};
  std::vector<std::pair<std::string, Wanted*>> found;
  for (std::size_t i = 0; i < all.size(); ++i) {
    const auto [path, module] = all[i];
    if (typeid(*module) == typeid(Wanted)) found.emplace_back(path, static_cast<Wanted*>(module));
    for (const auto& [name, child] : module->named_children()) all.emplace_back(join({path, name, "."}), child);
  }
  return found;
}

}  // namespace gradwell::detail

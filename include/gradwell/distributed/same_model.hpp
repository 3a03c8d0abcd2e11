// Checks that the ranks have built the same model.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "gradwell/distributed/collectives.hpp"
#include "gradwell/nn/module.hpp"

namespace gradwell::detail::ranks {

inline void describe_layers(const nn::Module& module, const std::string& path, std::string& text) {
  for (const auto& [name, child] : module.named_children()) {
    text += join({"the layer ", path, name, ", ", child->name(), "(", child->extra_repr(), ")\n"});
    describe_layers(*child, join({path, name, "."}), text);
  }
}

/// A line for each tensor, and then for each layer.
inline std::string describe(const nn::Module& module) {
  std::string text;
  for (const auto& [name, tensor] : module.named_parameters())
    text += join({"the parameter ", name, ", ", describe(tensor), tensor.requires_grad() ? "\n" : ", frozen\n"});
  for (const auto& [name, tensor] : module.named_buffers())
    text += join({"the buffer ", name, ", ", describe(tensor), "\n"});
  describe_layers(module, "", text);
  return text;
}

/// If the ranks' models differ, every rank throws an error that names the first difference.
inline void check_same_model(Group& group, const nn::Module& module, const std::string& what) {
  const std::vector<std::string> models = gather_text(group, describe(module), what);
  for (std::size_t rank = 1; rank < models.size(); ++rank) {
    const std::string& first = models[0];
    const std::string& other = models[rank];
    if (first == other) continue;
    const std::string_view common(first.begin(),
                                  std::mismatch(first.begin(), first.end(), other.begin(), other.end()).first);
    const std::size_t start = common.rfind('\n') + 1;
    const auto line = [&](const std::string& text) {
      return start == text.size() ? "nothing more" : text.substr(start, text.find('\n', start) - start);
    };
    fail({"DistributedDataParallel: the ranks' models differ: rank 0 has ", line(first), ", but rank ", rank, " has ",
          line(other)});
  }
}

}  // namespace gradwell::detail::ranks

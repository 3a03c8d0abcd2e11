// Modules as text.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <ostream>
#include <string>
#include <vector>

#include "gradwell/nn/module.hpp"

namespace gradwell::detail {

inline std::string describe_tree(const nn::Module& module, const std::string& indent) {
  std::string text = join({module.name(), "(", module.extra_repr()});
  const auto children = module.named_children();
  for (const auto& [name, child] : children) {
    text += join({"\n", indent, "  (", name, "): ", describe_tree(*child, indent + "  ")});
  }
  return join({text, children.empty() ? "" : "\n", children.empty() ? "" : indent, ")"});
}

inline std::string with_separators(std::int64_t count) {
  std::string digits = std::to_string(count);
  for (std::size_t at = digits.size(); at > 3; at -= 3) digits.insert(at - 3, 1, ',');
  return digits;
}

inline std::int64_t count_parameters(const nn::Module& module, bool trainable_only) {
  std::int64_t count = 0;
  for (const AnyTensor& tensor : module.parameters())
    count += tensor.requires_grad() || !trainable_only ? tensor.numel() : 0;
  return count;
}

using SummaryRow = std::array<std::string, 3>;

GRADWELL_LAZY void add_summary_rows(std::vector<SummaryRow>& rows, const nn::Module& module,
                                    const std::string& prefix) {
  for (const auto& [name, child] : module.named_children()) {
    rows.push_back({prefix + name, join({child->name(), "(", child->extra_repr(), ")"}),
                    with_separators(count_parameters(*child, false))});
    add_summary_rows(rows, *child, prefix + name + ".");
  }
}

}  // namespace gradwell::detail

namespace gradwell::nn {

/// The tree of modules, as PyTorch prints it.
inline std::string to_string(const Module& module) { return detail::describe_tree(module, ""); }

/// Writes `to_string(module)`.
inline std::ostream& operator<<(std::ostream& stream, const Module& module) { return stream << to_string(module); }

/// A table of the submodules and their numbers of parameters, with the totals.
GRADWELL_LAZY std::string summary(const Module& module) {
  std::vector<detail::SummaryRow> rows{{"Name", "Module", "Parameters"}};
  detail::add_summary_rows(rows, module, "");
  std::array<std::size_t, 3> widths{};
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < widths.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& [name, kind, count] : rows) {
    text.append(name).append(widths[0] - name.size() + 2, ' ').append(kind);
    text.append(widths[1] - kind.size() + 2 + widths[2] - count.size(), ' ').append(count).append("\n");
  }
  return detail::join({text, detail::with_separators(detail::count_parameters(module, false)), " parameters, ",
                       detail::with_separators(detail::count_parameters(module, true)), " trainable\n"});
}

}  // namespace gradwell::nn

// The autograd graph as Graphviz text.
#pragma once

#include <string>
#include <vector>

#include "gradwell/autograd/record.hpp"
#include "gradwell/base/pointer_index.hpp"
#include "gradwell/profile/printable.hpp"
#include "gradwell/tensor/state_dict.hpp"
#include "gradwell/tensor/tensor_list.hpp"

namespace gradwell {

/// The autograd graph as Graphviz text: the ops and leaves that `outputs` came from, with arrows in the forward
/// direction. Draw it with `dot -Tsvg`.
/// @param names  Labels for the leaves, usually `model.named_parameters()`.
/// @throws Error if an output does not require grad.
GRADWELL_LAZY std::string to_dot(const TensorList& outputs, const StateDict& names = {}) {
  using namespace detail;
  const auto label = [](const std::string& name, const Shape& shape) {
    std::string text = "label=\"";
    for (const char letter : printable(name, "\t\n")) {
      if (letter == '"' || letter == '\\' || letter == '\n') text += '\\';
      letter == '&' ? text += "&amp;" : text += letter == '\n' ? 'n' : letter;  // Graphviz reads entities in labels
    }
    return join({text, R"("+"\n)", shape, "\""});
  };
  std::string text = "digraph autograd {\n  node [shape=box, fontname=\"sans-serif\"];\n";
  PointerIndex numbers;
  std::vector<Edge> found;
  const auto link = [&](const Edge& from, const std::string& to) {
    if (!from.is_live()) return;
    const std::size_t number = numbers.insert(from.key());
    if (number == found.size()) found.push_back(from);
    text += join({"  n", number, " -> ", to, ";\n"});
  };
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].requires_grad()) fail({"to_dot: output ", i, " does not require grad, so it has no graph"});
    text += join({"  out", i, " [", label("output", outputs[i].shape()), ", style=filled, fillcolor=palegreen];\n"});
    link(edge_of(core_of(outputs[i])), join({"out", i}));
  }
  for (std::size_t number = 0; number < found.size(); ++number) {
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): link() grows the vector
    const Edge edge = found[number];
    std::string name = edge.leaf ? "leaf" : edge.node()->name;
    if (edge.leaf) {
      for (const auto& [key, tensor] : names) name = &core_of(tensor) == edge.leaf.get() ? key : name;
    }
    text += join({"  n", number, " [", label(name, edge.shape()),
                  edge.leaf ? ", style=filled, fillcolor=lightblue" : "", "];\n"});
    if (edge.leaf) continue;
    for (const Edge& input : edge.node()->inputs) link(input, join({"n", number}));
  }
  return text + "}\n";
}

}  // namespace gradwell

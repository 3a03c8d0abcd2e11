// Decides which initializers are parameters, which are buffers, and which are constants. A file from PyTorch's exporter
// says so. For others it goes by how each is used.
#pragma once

#include "gradwell/onnx/graph.hpp"
#include "gradwell/onnx/sharing.hpp"

namespace gradwell::detail::onnx {

enum class Role : std::uint8_t { constant, parameter, buffer };

class RoleFinder {
 public:
  RoleFinder(const Program& program, const GraphProto& file, const Signature& signature)
      : file_(file), signature_(signature), uses_(program.slots) {
    note_graph(program.graph);
  }

  /// `name` is the initializer's, or that of the one that it is a copy of.
  [[nodiscard]] Role role_of(Slot slot, const std::string& name) const {
    const AnyTensor& tensor = file_.initializers[slot].tensor;
    const Uses& uses = uses_[slot];
    if (!tensor.is_floating_point()) return Role::constant;
    if (uses.is_statistic && !uses.is_other) return Role::buffer;
    if (signature_.is_parameter(name)) return Role::parameter;
    if (signature_.kinds.contains(name)) return signature_.kinds.at(name) == "BUFFER" ? Role::buffer : Role::constant;
    if (!signature_.kinds.empty() && file_.folded_from.contains(name))
      return signature_.has_parameter(file_.folded_from.at(name)) ? Role::parameter : Role::constant;
    if (name.ends_with("running_mean") || name.ends_with("running_var")) return Role::buffer;
    if (tensor.ndim() == 0 || tensor.numel() == 0 || !uses.gets_gradient) return Role::constant;
    if (uses.is_weight || name.ends_with("weight") || name.ends_with("bias")) return Role::parameter;
    if (tensor.numel() == 1) return Role::constant;
    const bool is_mask = !(amax(abs(tensor)).item() < 1e4);
    return is_mask ? Role::constant : Role::parameter;
  }

  [[nodiscard]] bool is_used_as_statistic(Slot slot) const { return uses_[slot].is_statistic; }

 private:
  struct Uses {
    bool gets_gradient = false;
    bool is_weight = false;  ///< a layer takes it as its weight or bias
    bool is_statistic = false;
    bool is_other = false;  ///< than a statistic
  };

  static bool is_weight_input(const Node& node, std::size_t input) {
    const std::string_view type = node.type;
    if (type == "MatMul" || type == "Gemm") return true;
    if (type == "LSTM" || type == "GRU" || type == "RNN") return input >= 1 && input <= 3;
    return (type.starts_with("Conv") || type.ends_with("Normalization") || type == "PRelu") &&
           (input == 1 || input == 2);
  }

  static bool passes_gradients(const Node& node) {
    const std::string_view type = node.type;
    if (type == "Cast") return is_floating(dtype_of_code(node.integer("to", 0)).value_or(DType::boolean));
    return type != "Detach" && type != "Equal" && !type.starts_with("Greater") && !type.starts_with("Less") &&
           !type.starts_with("Arg");
  }

  void note_graph(const Graph& graph) {
    std::set<Slot> products;
    for (const Node& node : graph.nodes) {
      if (node.type == "MatMul") products.insert(node.outputs.begin(), node.outputs.end());
    }
    for (const Slot slot : graph.outputs) uses_[slot].gets_gradient = true;
    // NOLINTNEXTLINE(modernize-loop-convert): Clang 14 cannot compile libstdc++'s views
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
      for (const Graph& body : node->bodies) note_graph(body);
      const auto is_reached = [&](Slot slot) { return slot != absent && uses_[slot].gets_gradient; };
      const bool passes = passes_gradients(*node) && std::ranges::any_of(node->outputs, is_reached);
      for (std::size_t i = 0; i < node->inputs.size(); ++i) {
        if (node->inputs[i] == absent) continue;
        Uses& uses = uses_[node->inputs[i]];
        const bool is_setting = i < 32 && contains(node->op->settings | node->op->shape_only, static_cast<int>(i));
        uses.gets_gradient = uses.gets_gradient || (passes && !is_setting);
        uses.is_weight = uses.is_weight || is_weight_input(*node, i) ||
                         (node->type == "Add" && products.contains(node->input(1 - i)));
        (is_statistic(node->type, i) ? uses.is_statistic : uses.is_other) = true;
      }
    }
  }

  const GraphProto& file_;
  const Signature& signature_;
  std::vector<Uses> uses_;
};

}  // namespace gradwell::detail::onnx

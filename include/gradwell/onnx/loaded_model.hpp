// All that is worked out from a file at load. It never changes, so a model's clones share it.
#pragma once

#include "gradwell/onnx/builder.hpp"
#include "gradwell/onnx/fusions.hpp"
#include "gradwell/onnx/interpreter.hpp"
#include "gradwell/onnx/reader.hpp"
#include "gradwell/onnx/roles.hpp"

namespace gradwell::detail::onnx {

/// A parameter or a buffer.
struct Weight {
  std::string name;
  Slot slot;
  Role role;
  AnyTensor tensor;
  bool is_doubtful;                       ///< it may be one tied tensor, or several that were merged
  bool is_statistic;                      ///< a batch norm writes it in training
  std::optional<bool> is_out_by_in = {};  ///< set if only linear layers use it, so that it can be quantized
  QuantizedWeight<float> quantized = {};
  const TensorCore* guarded = nullptr;  ///< the tensor that has the hook which keeps optimizers from a doubtful one
};

class LoadedModel {
 public:
  /// Moves the weights out to `weights`.
  LoadedModel(const std::filesystem::path& path, const LoadOptions& options, std::vector<Weight>& weights) {
    const NoGrad no_grad;
    proto = Reader(FileBytes(path, std::int64_t{1} << 31), options.max_bytes).read();
    const Signature signature(proto.graph);
    const SharingResolver sharing(proto, signature, options);
    program = Builder(proto, standard_operators(), description).build();

    const RoleFinder roles(program, proto.graph, signature);
    for (Slot slot = 0; const TensorProto& each : proto.graph.initializers) {
      const Role role =
          roles.role_of(slot, sharing.sources.contains(each.name) ? sharing.sources.at(each.name) : each.name);
      if (role == Role::constant) {
        program.constants.emplace_back(slot, Value::constant_of(each.tensor));
      } else {
        weights.push_back({each.name, slot, role, each.tensor, sharing.doubtful.contains(each.name),
                           roles.is_used_as_statistic(slot)});
      }
      ++slot;
    }
    const Facts facts = find_facts();
    use_pytorch_weights(program.graph);
    take_types_before_draws(program.graph);
    Matcher(standard_fusions(), facts, program.graph).fuse(program.graph);
    std::vector<bool> is_read(program.slots);
    drop_dead_nodes(program.graph, is_read);
    find_linear_weights(weights);
    visit_nodes(program.graph, [&](const Node& node) { put_in_eval_mode(node, facts); });
    for (const Weight& weight : weights) proto.graph.initializers[weight.slot].tensor = AnyTensor();
  }

  ModelProto proto;  ///< without the weights
  Description description;
  Program program;
  FoldedConstants folded;

 private:
  [[nodiscard]] Facts find_facts() const {
    Facts facts{
        std::vector<AnyTensor>(program.slots), std::vector<bool>(program.slots), {}, proto.graph.initializers.size()};
    for (Slot slot = 0; const TensorProto& each : proto.graph.initializers) facts.tensors[slot++] = each.tensor;
    for (const auto& [slot, value] : program.constants) {
      facts.tensors[slot] = value.constant->host();
      facts.is_constant[slot] = true;
    }
    visit_nodes(program.graph, [&](const Node& node) {
      bool is_constant = node.op->flag == Operator::none;
      for (std::size_t i = 0; i < node.inputs.size(); ++i)
        is_constant = is_constant &&
                      (node.inputs[i] == absent || facts.is_constant[node.inputs[i]] || node.op->uses_only_shape(i));
      for (const Slot slot : node.outputs) {
        if (slot != absent) facts.is_constant[slot] = is_constant;
      }
    });
    return facts;
  }

  /// Also drops the outputs that nothing reads, and notes where each value is read last.
  static void drop_dead_nodes(Graph& graph, std::vector<bool>& is_read) {
    std::set<Slot> own;
    for (const Node& node : graph.nodes) own.insert(node.outputs.begin(), node.outputs.end());
    for (const Slot slot : graph.outputs) own.erase(slot), is_read[slot] = true;
    std::vector<Node> kept;
    // NOLINTNEXTLINE(modernize-loop-convert): Clang 14 cannot compile libstdc++'s views
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
      for (Slot& slot : node->outputs) slot = slot != absent && is_read[slot] ? slot : absent;
      if (std::ranges::all_of(node->outputs, [](Slot slot) { return slot == absent; })) continue;
      for (Graph& body : node->bodies) drop_dead_nodes(body, is_read);
      visit_reads(*node, [&](Slot slot) {
        is_read[slot] = true;
        if (own.erase(slot) > 0) node->last_uses.push_back(slot);
      });
      kept.push_back(std::move(*node));
    }
    graph.nodes.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
  }

  void find_linear_weights(std::vector<Weight>& weights) const {
    enum : std::uint8_t { out_by_in = 1, in_by_out = 2, as_table = 4, otherwise = 8 };
    std::vector<unsigned> uses(program.slots);
    const auto note_outputs = [&](const Graph& graph) {
      for (const Slot slot : graph.outputs) uses[slot] |= otherwise;
    };
    note_outputs(program.graph);
    visit_nodes(program.graph, [&](const Node& node) {
      std::ranges::for_each(node.bodies, note_outputs);
      const bool is_transposed =
          node.type == "Gemm" ? node.integer("transB", 0) != 0 : part_of(node, "Transpose") != nullptr;
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.inputs[i] == absent) continue;
        const bool is_matrix = i == 1 && (node.type == "Gemm" || node.type == "Linear");
        const bool is_table = i == 0 && node.type == "Gather" && node.integer("axis", 0) == 0;
        uses[node.inputs[i]] |= is_matrix ? (is_transposed ? out_by_in : in_by_out) : is_table ? as_table : otherwise;
      }
    });
    for (Weight& weight : weights) {
      const unsigned own = uses[weight.slot];
      if (weight.role == Role::parameter && weight.tensor.ndim() == 2 && weight.tensor.dtype() == DType::float32 &&
          (own == in_by_out || own == out_by_in || own == (out_by_in | as_table)))
        weight.is_out_by_in = own != in_by_out;
    }
  }

  /// Edits the node in the file's graph, so that other runtimes run a saved model as this one runs in eval mode.
  static void put_in_eval_mode(const Node& node, const Facts& facts) {
    for (const Node& part : node.parts) put_in_eval_mode(part, facts);
    auto* const source = const_cast<NodeProto*>(node.type == "DropoutMask" ? node.parts.back().source : node.source);
    if (node.type == "DropoutMask") source->inputs[0] = source->inputs[1];  // p / p
    if (node.type == "Dropout" && node.input(2) != absent && facts.is_constant[node.inputs[2]])
      source->inputs.resize(2);
    if (node.type != "BatchNormalization" || node.input(3) >= facts.initializers ||
        node.input(4) >= facts.initializers ||
        std::any_of(node.outputs.begin() + 1, node.outputs.end(), [](Slot slot) { return slot != absent; }))
      return;
    source->outputs.resize(1);
    for (Attribute& attribute : source->attributes) {
      if (attribute.name == "training_mode")
        attribute.rest.append("\x18\0", 2);  // field 3 again, as 0: the last counts
    }
  }
};

}  // namespace gradwell::detail::onnx

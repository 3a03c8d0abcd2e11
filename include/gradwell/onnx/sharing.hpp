// Tells tied weights from those that an exporter merged because they were equal, and gives each of the latter its own
// initializer again. It edits the file's graph, so a saved model has them apart too.
//
// PyTorch's exporter records which parameters each node was given, and its older one puts an Identity in the place of
// each merged weight. With neither, the user must choose.
//
// Constant folding does the opposite harm: it leaves a tied embedding in the file twice, once transposed.
#pragma once

#include <set>

#include "gradwell/onnx/proto.hpp"
#include "gradwell/ops/methods.hpp"

namespace gradwell::detail::onnx {

/// What PyTorch's exporter says of the model's state, in lines like `p_fc_bias: PARAMETER target='fc.bias'`.
struct Signature {
  std::map<std::string_view, std::string_view> targets;  ///< by placeholder
  std::map<std::string_view, std::string_view> kinds;    ///< by target

  explicit Signature(const GraphProto& graph) {
    std::string_view text = property(graph.metadata, "pkg.torch.export.ExportedProgram.graph_signature");
    while (!text.empty()) {
      const std::string_view line = text.substr(0, text.find('\n'));
      text.remove_prefix(std::min(line.size() + 1, text.size()));
      const std::size_t colon = line.find(": ");
      const std::size_t label = line.find(" target='");
      if (label == std::string_view::npos || colon + 2 > label || colon > label) continue;
      const std::string_view target = line.substr(label + 9, line.find('\'', label + 9) - label - 9);
      targets[line.substr(0, colon)] = target;
      kinds[target] = line.substr(colon + 2, label - colon - 2);
    }
  }

  [[nodiscard]] bool is_parameter(std::string_view name) const {
    return kinds.contains(name) && kinds.at(name) == "PARAMETER";
  }

  /// The parameters and buffers among a node's original arguments, in order.
  [[nodiscard]] std::vector<std::string_view> state_in(std::string_view origin) const {
    std::vector<std::string_view> found;
    for (std::size_t at = origin.find('%', 1); at != std::string_view::npos; at = origin.find('%', at + 1)) {
      const std::string_view rest = origin.substr(at + 1);
      const auto target = targets.find(rest.substr(0, rest.find_first_of(",)]}% ")));
      if (target != targets.end()) found.push_back(target->second);
    }
    return found;
  }

  /// The parameters in a list such as `['fc.weight', 'val_3']`.
  [[nodiscard]] std::vector<std::string_view> parameters_in(std::string_view list) const {
    std::vector<std::string_view> found;
    for (std::size_t first = list.find('\''); first != std::string_view::npos;) {
      const std::size_t last = list.find('\'', first + 1);
      const std::string_view name = list.substr(first + 1, last - first - 1);
      if (is_parameter(name)) found.push_back(name);
      first = last == std::string_view::npos ? last : list.find('\'', last + 1);
    }
    return found;
  }
  [[nodiscard]] bool has_parameter(std::string_view list) const { return !parameters_in(list).empty(); }
};

inline bool is_statistic(std::string_view type, std::size_t input) {
  return type == "BatchNormalization" && input >= 3;
}

class SharingResolver {
 public:
  SharingResolver(ModelProto& model, const Signature& signature, const LoadOptions& options)
      : model_(model), graph_(model.graph), signature_(signature), options_(options) {
    for_each_graph(graph_, [&](const GraphProto& graph) {
      for (const TensorProto& each : graph.initializers) ++definitions_[each.name];
      for (const ValueProto& each : graph.inputs) definitions_[each.name] += &graph == &graph_ ? 0 : 1;
      for (const NodeProto& node : graph.nodes) {
        for (const std::string& name : node.outputs) ++definitions_[name];
      }
    });
    for_each_graph(graph_, [&](GraphProto& graph) { hoist_weights(graph); });
    find_places();
    const bool shows_merges = model.producer == "pytorch" && signature.kinds.empty() && replace_identities();
    for (auto& [name, uses] : find_uses()) {
      if (uses.size() > 1 && !shows_merges) resolve(name, uses);
    }
    find_places();
    rejoin_folded_copies();
  }

  std::set<std::string> doubtful;  ///< the initializers that may be either
  std::map<std::string, std::string>
      sources;  ///< for a copy that has no name of PyTorch's: the one that it is a copy of

 private:
  struct Use {
    NodeProto* node;
    std::size_t input;
  };

  static bool is_floating(const TensorProto& proto) {
    return proto.tensor.defined() && proto.tensor.is_floating_point();
  }

  void find_places() {
    for (std::size_t i = 0; i < graph_.initializers.size(); ++i) {
      if (is_floating(graph_.initializers[i])) places_[graph_.initializers[i].name] = i;
    }
  }

  [[nodiscard]] const AnyTensor& tensor_of(const std::string& name) const {
    return graph_.initializers[places_.at(name)].tensor;
  }

  std::string fresh_name(const std::string& stem) {
    std::string name = stem;
    while (definitions_.contains(name)) name = join({stem, ".", ++copies_[stem]});
    definitions_[name] = 1;
    return name;
  }

  /// Moves a subgraph's weights to the main graph, whose values it sees too. Only those are trained and moved.
  void hoist_weights(GraphProto& graph) {
    if (&graph == &graph_) return;
    std::set<std::string_view> listed;
    for (const ValueProto& each : graph.inputs) listed.insert(each.name);
    for (const ValueProto& each : graph.outputs) listed.insert(each.name);
    std::map<std::string, std::string> renamed;
    for (TensorProto& each : std::exchange(graph.initializers, {})) {
      const bool moves = is_floating(each) && each.tensor.ndim() > 0 && !listed.contains(each.name);
      if (moves && definitions_[each.name] > 1) each.name = renamed[each.name] = fresh_name(each.name);
      (moves ? graph_ : graph).initializers.push_back(std::move(each));
    }
    for_each_node(graph, [&](NodeProto& node) {
      for (std::string& name : node.inputs) name = renamed.contains(name) ? renamed[name] : name;
    });
  }

  void add_copy(const std::string& original, const std::string& name) {
    const AnyTensor& tensor = tensor_of(original);
    copied_bytes_ += tensor.numel() * tensor.element_size();
    if (copied_bytes_ > options_.max_bytes)
      fail({model_.file,
            ": with its merged weights apart, it is larger than the limit, max_bytes = ", options_.max_bytes});
    TensorProto copy{name, tensor.clone()};
    graph_.initializers.push_back(std::move(copy));
    if (graph_.folded_from.contains(original)) graph_.folded_from[name] = graph_.folded_from[original];
  }

  bool replace_identities() {
    return std::erase_if(graph_.nodes, [&](const NodeProto& node) {
             if (!node.is("Identity") || node.inputs.size() != 1 || node.outputs.size() != 1 ||
                 !places_.contains(node.inputs[0]))
               return false;
             // Folding gives each use of one layer a tensor of its own, named so, and these are then merged too.
             if (node.outputs[0].starts_with("onnx::")) {
               if (options_.shared_weights == SharedWeights::tied) return false;
               if (options_.shared_weights == SharedWeights::unknown)
                 doubtful.insert({node.inputs[0], node.outputs[0]});
             }
             add_copy(node.inputs[0], node.outputs[0]);
             return true;
           }) > 0;
  }

  std::map<std::string, std::vector<Use>> find_uses() {
    std::map<std::string, std::vector<Use>> uses;
    for_each_node(graph_, [&](NodeProto& node) {
      if (node.is("Shape") || node.is("Size")) return;
      const std::size_t count = node.is("CastLike") ? std::min<std::size_t>(node.inputs.size(), 1) : node.inputs.size();
      std::vector<std::size_t> weights;
      for (std::size_t i = 0; i < count; ++i) {
        if (!places_.contains(node.inputs[i])) continue;
        uses[node.inputs[i]].push_back({&node, i});
        weights.push_back(i);
      }
      if (!weights.empty()) name_inputs(node, weights);
    });
    return uses;
  }

  /// Notes which of PyTorch's tensors the node's inputs `weights` stand for, as far as its origin tells.
  void name_inputs(const NodeProto& node, const std::vector<std::size_t>& weights) {
    const std::vector<std::string_view> state = signature_.state_in(node.origin);
    if (state.empty()) return;
    const bool keeps_order = node.is("Gemm") || node.type.starts_with("Conv") ||
                             (node.type.ends_with("Normalization") && !node.is("InstanceNormalization"));
    const bool is_linear = node.origin.find("aten.linear.") != std::string::npos;
    for (std::size_t i = 0; i < weights.size(); ++i) {
      const std::string& name = node.inputs[weights[i]];
      std::string_view& target = targets_[{&node, weights[i]}];
      if (state.size() == weights.size() && keeps_order) {
        target = state[i];
      } else if (weights.size() == 1 && std::ranges::find(state, name) != state.end()) {
        target = *std::ranges::find(state, name);
      } else if (weights.size() == 1 && (state.size() == 1 || is_linear) && is_state(name)) {
        target = node.is("Add") ? state.back() : state.front();
      }
    }
  }

  [[nodiscard]] bool is_state(const std::string& name) const {
    return signature_.kinds.contains(name) || signature_.has_parameter(property(graph_.folded_from, name));
  }

  void resolve(const std::string& name, const std::vector<Use>& uses) {
    if (tensor_of(name).ndim() == 0 && !is_state(name)) return;
    const bool is_told = std::ranges::all_of(uses, [&](const Use& use) {
      return !targets_[{use.node, use.input}].empty();
    });
    if (!is_told && options_.shared_weights == SharedWeights::unknown) return void(doubtful.insert(name));

    // Uses with equal keys share a tensor. A running mean or variance is never tied to anything else.
    const auto key_of = [&](const Use& use) {
      if (is_told) return std::string(targets_[{use.node, use.input}]);
      if (options_.shared_weights == SharedWeights::separate) return join({&use - uses.data()});
      return is_statistic(use.node->type, use.input) ? join({use.input}) : std::string();
    };
    std::map<std::string, std::string> names;
    const auto is_own = [&](const Use& use) { return key_of(use) == name; };
    const bool has_its_name = is_told && signature_.kinds.contains(name);
    if (!has_its_name || std::ranges::any_of(uses, is_own)) names[has_its_name ? name : key_of(uses[0])] = name;
    for (const Use& use : uses) {
      const auto [entry, is_new] = names.try_emplace(key_of(use));
      if (is_new) add_copy(name, entry->second = fresh_name(has_its_name ? entry->first : name));
      if (is_new && (!has_its_name || entry->second != entry->first)) sources[entry->second] = name;
      use.node->inputs[use.input] = entry->second;
    }
  }

  /// Equal for equal matrices, and cheap, so that each matrix is compared in full with at most one other.
  static std::string fingerprint(const AnyTensor& matrix) {
    const auto at = [&](std::int64_t row, std::int64_t column) {
      return select(select(matrix, 0, row), 0, column).item();
    };
    return join({matrix.dtype(), matrix.shape(), at(0, -1), " ", at(-1, 0), " ", at(-1, -1)});
  }

  /// For each right-hand matrix of a MatMul: the table or Gemm weight of which it is the exact transpose, if any.
  std::map<std::string, std::string> find_transposed_copies() {
    const auto is_matrix = [&](const NodeProto& node, std::size_t input) {
      return input < node.inputs.size() && places_.contains(node.inputs[input]) &&
             tensor_of(node.inputs[input]).ndim() == 2 && tensor_of(node.inputs[input]).numel() > 0;
    };
    Properties originals;
    std::map<std::string, std::string> found;
    for_each_node(graph_, [&](const NodeProto& node) {
      const std::size_t input = node.is("Gemm") ? 1 : 0;
      if ((node.is("Gather") || node.is("Gemm")) && is_matrix(node, input))
        originals.emplace(fingerprint(tensor_of(node.inputs[input]).mT()), node.inputs[input]);
    });
    std::set<std::string> compared;
    for_each_node(graph_, [&](const NodeProto& node) {
      if (!node.is("MatMul") || !is_matrix(node, 1) || !compared.insert(node.inputs[1]).second) return;
      const AnyTensor& copy = tensor_of(node.inputs[1]);
      const std::string original = signature_.kinds.empty() ? std::string(property(originals, fingerprint(copy)))
                                                            : std::string(targets_[{&node, 1}]);
      if (original == node.inputs[1] || !places_.contains(original) || found.contains(original)) return;
      const AnyTensor& other = tensor_of(original);
      if (other.ndim() == 2 && other.dtype() == copy.dtype() && equal(other.mT(), copy))
        found[node.inputs[1]] = original;
    });
    return found;
  }

  /// Puts a Transpose of the weight back in the place of its folded copy. Other copies cannot be rejoined.
  void rejoin_folded_copies() {
    const bool is_told = !signature_.kinds.empty();
    if (!is_told && options_.shared_weights == SharedWeights::separate) return;
    std::set<std::string> listed, rejoined;
    for (const ValueProto& each : graph_.inputs) listed.insert(each.name);
    std::vector<NodeProto> transposes;
    for (const auto& [copy, original] : find_transposed_copies()) {
      if ((!is_told && options_.shared_weights == SharedWeights::unknown) || listed.contains(copy) ||
          doubtful.contains(copy)) {
        doubtful.insert({copy, original});
        continue;
      }
      NodeProto& node = transposes.emplace_back();
      node.type = "Transpose";
      node.rest = "\x22\x09Transpose";  // the type again, as field 4
      node.inputs = {original};
      node.outputs = {copy};
      rejoined.insert(copy);
    }
    for (const auto& [name, list] : graph_.folded_from) {
      if (!places_.contains(name) || rejoined.contains(name) || options_.shared_weights == SharedWeights::separate)
        continue;
      // A class token that is expanded to a fixed batch has a copy for each sample.
      const bool is_repeated = (name.starts_with("expand") || name.starts_with("repeat")) &&
                               tensor_of(name).ndim() > 0 && tensor_of(name).size(0) > 1;
      for (const std::string_view source : signature_.parameters_in(list)) {
        if (!signature_.kinds.contains(name) && (is_repeated || places_.contains(std::string(source))))
          doubtful.insert(name);
      }
    }
    std::erase_if(graph_.initializers, [&](const TensorProto& each) { return rejoined.contains(each.name); });
    graph_.nodes.insert(graph_.nodes.begin(), transposes.begin(), transposes.end());
  }

  const ModelProto& model_;
  GraphProto& graph_;
  const Signature& signature_;
  LoadOptions options_;
  std::map<std::string, int> definitions_, copies_;
  std::map<std::string, std::size_t> places_;  // of the floating initializers
  std::map<std::pair<const NodeProto*, std::size_t>, std::string_view> targets_;
  std::int64_t copied_bytes_ = 0;
};

}  // namespace gradwell::detail::onnx

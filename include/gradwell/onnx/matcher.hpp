// Finds subgraphs by pattern, and replaces each with one fused node. Shapes are not known yet, so that node keeps its
// parts, and runs them instead where its inputs do not fit.
//
// A pattern is an expression such as `Mul(x,Sigmoid(x))`. `A|B` tries A first. Add and Mul match in either order. A
// letter matches any value, the same one each time, and is the fused node's input of that place in the alphabet. `#c`
// needs a value that depends at most on shapes, `$w` an initializer, and `s=PATTERN` names an inner value.
#pragma once

#include <functional>
#include <set>

#include "gradwell/onnx/graph.hpp"

namespace gradwell::detail::onnx {

constexpr std::size_t place_of(char letter) { return static_cast<std::size_t>(letter - 'a'); }

struct Pattern {
  enum Kind : std::uint8_t { value, constant, initializer, named, node, either };

  Kind kind = value;
  char letter = 'a';
  std::string type = {};
  std::vector<Pattern> operands = {};

  static Pattern parse(std::string_view& text) {
    Pattern choices{either};
    do choices.operands.push_back(parse_one(text));
    while (skip(text, '|'));
    return choices;
  }

 private:
  static bool skip(std::string_view& text, char mark) {
    return text.starts_with(mark) && (text.remove_prefix(1), true);
  }

  static Pattern parse_one(std::string_view& text) {
    Pattern pattern;
    if (text[0] >= 'A' && text[0] <= 'Z') {
      pattern = {node, 'a', std::string(text.substr(0, text.find('(')))};
      text.remove_prefix(pattern.type.size() + 1);
      do pattern.operands.push_back(parse(text));
      while (skip(text, ','));
      skip(text, ')');
      return pattern;
    }
    pattern.kind = skip(text, '#') ? constant : skip(text, '$') ? initializer : value;
    pattern.letter = text[0];
    text.remove_prefix(1);
    return skip(text, '=') ? Pattern{named, pattern.letter, {}, {parse(text)}} : pattern;
  }
};

/// What is known of the values before any run.
struct Facts {
  std::vector<AnyTensor> tensors;  ///< of initializers and constants, by slot
  std::vector<bool> is_constant;   ///< for given input shapes
  std::vector<const Node*> producers;
  std::size_t initializers = 0;
};

struct Fusion {
  const char* name;
  Operator op;
  Pattern pattern;
  bool (*accepts)(const Node& fused, const Facts& facts) = nullptr;
};

class Matcher {
 public:
  Matcher(const std::vector<Fusion>& fusions, Facts facts, const Graph& main)
      : fusions_(fusions), facts_(std::move(facts)), reads_(facts_.tensors.size()) {
    facts_.producers.resize(reads_.size());
    count_reads(main);
  }

  /// From the last node to the first, so that the largest pattern wins.
  void fuse(Graph& graph) {
    for (const Node& node : graph.nodes) {
      if (!node.outputs.empty() && node.outputs[0] != absent) facts_.producers[node.outputs[0]] = &node;
    }
    std::set<const Node*> replaced;
    // NOLINTNEXTLINE(modernize-loop-convert): Clang 14 cannot compile libstdc++'s views
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
      if (replaced.contains(&*node) || node->outputs.empty() || node->outputs[0] == absent) continue;
      for (auto fusion = fusions_.begin(); fusion != fusions_.end() && !try_fusion(*fusion, *node, replaced);) ++fusion;
    }
    std::vector<Node> kept;
    for (Node& node : graph.nodes) {
      if (!node.outputs.empty() && node.outputs[0] != absent) facts_.producers[node.outputs[0]] = nullptr;
      if (!replaced.contains(&node)) kept.push_back(std::move(node));
    }
    graph.nodes = std::move(kept);
    for (Node& node : graph.nodes) {
      for (Graph& body : node.bodies) fuse(body);
    }
  }

 private:
  using Rest = std::function<bool()>;

  void count_reads(const Graph& graph) {
    for (const Node& node : graph.nodes) visit_reads(node, [&](Slot slot) { ++reads_[slot]; });
    for (const Slot slot : graph.outputs) ++reads_[slot];
  }

  bool try_fusion(const Fusion& fusion, Node& root, std::set<const Node*>& replaced) {
    if (facts_.is_constant[root.outputs[0]]) return false;
    Node fused;
    const bool is_found = match(fusion.pattern, root.outputs[0], [&] {
      const std::set<const Node*> parts(matched_.begin(), matched_.end());  // in the graph's order
      if (!is_private(parts, root)) return false;
      fused = {root.name,        fusion.name, &fusion.op, root.opset, std::vector<Slot>(bound_.size(), absent),
               {root.outputs[0]}};
      for (std::size_t i = 0; i < bound_.size(); ++i) {
        if (!bound_[i] || is_inner_[i]) continue;
        fused.inputs[i] = bound_[i].value_or(absent);
        // As in `norm * w + norm`, where the bias is no input: the fused op never makes it.
        const auto gives_it = [&](const Node* part) { return std::ranges::count(part->outputs, fused.inputs[i]) > 0; };
        if (fused.inputs[i] != absent && std::ranges::any_of(parts, gives_it)) return false;
      }
      for (const Node* part : parts) fused.parts.push_back(*part);
      if (fusion.accepts != nullptr && !fusion.accepts(fused, facts_)) return false;
      replaced.insert(parts.begin(), parts.end());
      return true;
    });
    if (!is_found) return false;
    replaced.erase(&root);
    root = std::move(fused);
    return true;
  }

  /// Whether nothing outside reads the parts' results, but for the root's first.
  [[nodiscard]] bool is_private(const std::set<const Node*>& parts, const Node& root) const {
    for (const Node* part : parts) {
      for (const Slot slot : part->outputs) {
        if (slot == absent || slot == root.outputs[0]) continue;
        std::int64_t inside = 0;
        for (const Node* reader : parts) inside += std::ranges::count(reader->inputs, slot);
        if (inside != reads_[slot]) return false;
      }
    }
    return true;
  }

  bool bind(char letter, Slot slot, const Rest& rest) {
    std::optional<Slot>& bound = bound_[place_of(letter)];
    if (bound) return *bound == slot && rest();
    const Scoped<std::optional<Slot>> scope(bound, slot);
    return rest();
  }

  /// Whether the pattern matches in some way after which `rest` succeeds too.
  bool match(const Pattern& pattern, Slot slot, const Rest& rest) {
    switch (pattern.kind) {
      case Pattern::value:
        return bind(pattern.letter, slot, rest);
      case Pattern::constant:
        return (slot == absent || facts_.is_constant[slot]) && bind(pattern.letter, slot, rest);
      case Pattern::initializer:
        return slot < facts_.initializers && bind(pattern.letter, slot, rest);
      case Pattern::named:
        return bind(pattern.letter, slot, [&] {
          const Scoped<bool> scope(is_inner_[place_of(pattern.letter)], true);
          return match(pattern.operands[0], slot, rest);
        });
      case Pattern::either:
        return std::ranges::any_of(pattern.operands, [&](const Pattern& each) { return match(each, slot, rest); });
      case Pattern::node:
        break;
    }
    const Node* const node = slot == absent || facts_.is_constant[slot] ? nullptr : facts_.producers[slot];
    if (node == nullptr || node->type != pattern.type || !node->parts.empty() || !node->bodies.empty() ||
        node->inputs.size() > pattern.operands.size())
      return false;
    matched_.push_back(node);
    const bool commutes = node->type == "Add" || node->type == "Mul";
    const bool is_found =
        match_inputs(pattern, *node, 0, 0, rest) || (commutes && match_inputs(pattern, *node, 0, 1, rest));
    matched_.pop_back();
    return is_found;
  }

  bool match_inputs(const Pattern& pattern, const Node& node, std::size_t index, std::size_t swaps, const Rest& rest) {
    if (index == pattern.operands.size()) return rest();
    return match(pattern.operands[index], node.input(index ^ swaps),
                 [&] { return match_inputs(pattern, node, index + 1, swaps, rest); });
  }

  const std::vector<Fusion>& fusions_;
  Facts facts_;
  std::vector<std::int64_t> reads_;
  std::array<std::optional<Slot>, 26> bound_;
  std::array<bool, 26> is_inner_{};  // the letters that `s=PATTERN` has bound
  std::vector<const Node*> matched_;
};

}  // namespace gradwell::detail::onnx

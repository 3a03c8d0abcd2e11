// Turns a file's graph into a Program: it resolves names, orders the nodes, inlines functions, and finds what is
// missing.
#pragma once

#include <functional>
#include <set>
#include <unordered_map>

#include "gradwell/base/text.hpp"
#include "gradwell/onnx/call.hpp"

namespace gradwell::detail::onnx {

class Builder {
 public:
  Builder(const ModelProto& model, const Operators& operators, Description& description)
      : model_(model), operators_(operators), description_(description) {
    missing_.insert(model.missing.begin(), model.missing.end());
    for (const FunctionProto& each : model.functions) functions_[{each.domain, each.name, each.overload}] = &each;
  }

  /// @throws Error with all that is missing.
  Program build() {
    Scope scope{.opset = model_.opset};
    for (const TensorProto& each : model_.graph.initializers) define(scope, each.name, program_.slots++);
    for (const ValueProto& input : model_.graph.inputs) {
      // Old files list their initializers as inputs too.
      if (scope.slots.contains(input.name) && scope.slots[input.name] < model_.graph.initializers.size()) continue;
      program_.graph.inputs.push_back(define(scope, input.name, program_.slots++));
      describe(input, description_.inputs);
    }
    for (const ValueProto& output : model_.graph.outputs) describe(output, description_.outputs);
    fill(program_.graph, model_.graph, scope);
    if (missing_.empty()) return std::move(program_);
    std::string list;
    for (const std::string& each : missing_) list += (list.empty() ? "" : ", ") + each;
    fail({model_.file, ": it needs what gradwell lacks: ", list});
  }

 private:
  using Bindings = std::map<std::string_view, const Attribute*>;

  struct Scope {
    const Scope* outer = nullptr;
    std::int64_t opset = 0;
    int depth = 0;
    const Bindings* bindings = nullptr;  ///< in a function's body: the caller's attributes
    std::unordered_map<std::string_view, Slot> slots = {};
  };

  void describe(const ValueProto& value, std::vector<ValueInfo>& list) {
    if (!value.missing.empty()) missing_.insert(value.missing);
    list.push_back(value);
  }

  Slot define(Scope& scope, const std::string& name, Slot slot) const {
    if (!name.empty() && !scope.slots.emplace(name, slot).second)
      fail({model_.file, ": the file is corrupt: two values are named ", excerpt(name)});
    return slot;
  }

  Slot find(const Scope& innermost, const std::string& name) {
    if (++names_ > max_messages) fail_too_large();
    if (name.empty()) return absent;
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      if (const auto found = scope->slots.find(name); found != scope->slots.end()) return found->second;
    }
    if (!missing_.empty()) return absent;  // such as a sparse initializer
    fail({model_.file, ": the file is corrupt: nothing gives the value ", excerpt(name)});
  }

  [[noreturn]] void fail_too_large() const {
    fail({model_.file, ": with its functions inlined, it has more than the limit of ", max_nodes, " nodes or ",
          max_messages, " names"});
  }

  template <class Visit>
  static void visit_names(const NodeProto& node, const Visit& visit) {
    for (const std::string& name : node.inputs) visit(name);
    for (const Attribute& attribute : node.attributes) {
      for (const GraphProto& body : attribute.graph) {
        std::set<std::string_view> own;
        for (const ValueProto& each : body.inputs) own.insert(each.name);
        for (const TensorProto& each : body.initializers) own.insert(each.name);
        for (const NodeProto& each : body.nodes) own.insert(each.outputs.begin(), each.outputs.end());
        const std::function<void(const std::string&)> if_outer = [&](const std::string& name) {
          if (!own.contains(name)) visit(name);
        };
        for (const NodeProto& inner : body.nodes) visit_names(inner, if_outer);
        for (const ValueProto& output : body.outputs) if_outer(output.name);
      }
    }
  }

  /// The file's order, except that a node waits for those that give its inputs. Some tools save nodes unsorted.
  std::vector<const NodeProto*> sorted(const std::vector<NodeProto>& nodes) {
    std::unordered_map<std::string_view, std::size_t> producers;
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      for (const std::string& name : nodes[i].outputs) producers[name] = i;
    }
    std::vector<std::vector<std::size_t>> users(nodes.size());
    std::vector<std::size_t> waits(nodes.size());
    std::set<std::size_t> ready;
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      const std::function<void(const std::string&)> wait_for = [&](const std::string& name) {
        if (++names_ > max_messages) fail_too_large();
        if (name.empty() || !producers.contains(name)) return;
        users[producers[name]].push_back(i);
        ++waits[i];
      };
      visit_names(nodes[i], wait_for);
      if (waits[i] == 0) ready.insert(i);
    }
    std::vector<const NodeProto*> order;
    while (!ready.empty()) {
      const std::size_t next = ready.extract(ready.begin()).value();
      order.push_back(&nodes[next]);
      for (const std::size_t user : users[next]) {
        if (--waits[user] == 0) ready.insert(user);
      }
    }
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      if (waits[i] > 0)
        fail({model_.file, ": the graph has a cycle, on which ", excerpt(nodes[i].type), " node ", i, " depends"});
    }
    return order;
  }

  void fill(Graph& graph, const GraphProto& proto, Scope& scope) {
    graph.declared = &proto.outputs;
    for (const NodeProto* node : sorted(proto.nodes)) add(graph, *node, scope);
    for (const ValueProto& output : proto.outputs) {
      graph.outputs.push_back(find(scope, output.name));
      if (graph.outputs.back() == absent && missing_.empty())
        fail({model_.file, ": the file is corrupt: nothing gives the output ", excerpt(output.name)});
    }
  }

  [[nodiscard]] int deeper(const Scope& scope) const {
    if (scope.depth >= max_nesting)
      fail({model_.file, ": its graphs and functions nest deeper than the limit of ", max_nesting,
            ", or a function calls itself"});
    return scope.depth + 1;
  }

  Slot add_constant(const AnyTensor& tensor) {
    program_.constants.emplace_back(program_.slots, Value::constant_of(tensor));
    return program_.slots++;
  }

  Graph body_of(const GraphProto& proto, const Scope& outer) {
    Scope scope{&outer, outer.opset, deeper(outer), outer.bindings};
    Graph graph;
    names_ += std::ssize(proto.initializers) + std::ssize(proto.inputs);
    for (const TensorProto& each : proto.initializers) define(scope, each.name, add_constant(each.tensor));
    for (const ValueProto& input : proto.inputs) {
      if (!scope.slots.contains(input.name)) graph.inputs.push_back(define(scope, input.name, program_.slots++));
    }
    fill(graph, proto, scope);
    return graph;
  }

  /// With each reference replaced by what the caller gave.
  Bindings attributes_of(const NodeProto& node, const Scope& scope) {
    Bindings all;
    names_ += std::ssize(node.attributes) + std::ssize(node.outputs);
    for (const Attribute& each : node.attributes) {
      if (each.reference.empty()) all[each.name] = &each;
      if (!each.reference.empty() && scope.bindings != nullptr && scope.bindings->contains(each.reference))
        all[each.name] = scope.bindings->at(each.reference);
    }
    return all;
  }

  void inline_call(Graph& graph, const NodeProto& call, const FunctionProto& function, Scope& outer) {
    Bindings bindings = attributes_of(call, outer);
    names_ += std::ssize(function.defaults) + std::ssize(function.inputs);
    for (const Attribute& each : function.defaults) bindings.emplace(each.name, &each);
    Scope scope{nullptr, function.opset > 0 ? function.opset : outer.opset, deeper(outer), &bindings};
    if (call.inputs.size() > function.inputs.size() || call.outputs.size() > function.outputs.size())
      fail({model_.file, ": the file is corrupt: a call of ", excerpt(function.name),
            " has too many inputs or outputs"});
    for (std::size_t i = 0; i < function.inputs.size(); ++i)
      define(scope, function.inputs[i], i < call.inputs.size() ? find(outer, call.inputs[i]) : absent);
    for (const NodeProto* node : sorted(function.nodes)) add(graph, *node, scope);
    for (std::size_t i = 0; i < call.outputs.size(); ++i)
      define(outer, call.outputs[i], find(scope, function.outputs[i]));
  }

  Slot constant_in(const Bindings& attributes) {
    if (attributes.size() != 1) fail({model_.file, ": the file is corrupt: a Constant must have one attribute"});
    const auto [name, value] = *attributes.begin();
    const auto [known, is_new] = constants_.try_emplace(value, program_.slots);
    if (!is_new) return known->second;  // a function's body is inlined many times
    if (name == "value" && !value->tensor.empty()) return add_constant(value->tensor[0].tensor);
    if (name == "value_int") return add_constant(full<std::int64_t>({}, value->integer));
    if (name == "value_ints") return add_constant(tensor(value->integers));
    if (name == "value_float") return add_constant(full<float>({}, value->number));
    if (name == "value_floats") return add_constant(tensor(value->numbers));
    missing_.insert("Constant with " + shown(name));
    return program_.slots++;
  }

  /// Without the quotes, unless it needs them.
  static std::string shown(std::string_view name) {
    const std::string quoted = excerpt(name);
    return quoted.size() == name.size() + 2 && !name.empty() ? std::string(name) : quoted;
  }

  void check_attribute(const Node& node, std::string_view name, const Attribute& attribute) {
    if (join({" ", node.op->attributes, " "}).find(join({" ", name, " "})) == std::string::npos)
      missing_.insert(join({node.type, " with the attribute ", shown(name)}));
    const bool is_type = name == "to" || name == "dtype" || name == "output_datatype" || name == "output_dtype";
    if (is_type && !dtype_of_code(attribute.integer) && (attribute.integer != 0 || name != "output_dtype"))
      missing_.insert(missing_type(attribute.integer));
  }

  /// ONNX has no such operator: PyTorch exports `detach` as Identity, and only its record tells them apart.
  Slot add_detach(Graph& graph, const NodeProto& proto, Slot input) {
    static constexpr Operator stop{[](Call& call) { call.give(detach(call[0])); }};
    graph.nodes.push_back({shown(proto.name), "Detach", &stop, 0, {input}, {program_.slots}});
    graph.nodes.back().source = &proto;
    return program_.slots++;
  }

  /// PyTorch's optimizer removes that Identity, but its reader's record still has `args = (%x, %detach_1)`. That helps
  /// where the node's inputs are sure to be those arguments.
  static bool was_detached(const NodeProto& node, std::size_t input) {
    static constexpr std::array<std::array<std::string_view, 2>, 8> in_order{{{"Add", "aten.add."},
                                                                              {"Sub", "aten.sub."},
                                                                              {"Mul", "aten.mul."},
                                                                              {"Div", "aten.div."},
                                                                              {"MatMul", "aten.matmul."},
                                                                              {"MatMul", "aten.linear."},
                                                                              {"Gemm", "aten.linear."},
                                                                              {"Conv", "aten.conv"}}};
    constexpr std::string_view opening = "](args = (";
    std::string_view rest = node.origin;
    if (input > 1 || rest.find("%detach") == std::string_view::npos || rest.find(opening) == std::string_view::npos)
      return false;
    const bool keeps_order = std::ranges::any_of(
        in_order, [&](const auto& each) { return node.is(each[0]) && rest.find(each[1]) != std::string_view::npos; });
    rest.remove_prefix(rest.find(opening) + opening.size());
    // A layer may have absorbed a Transpose or a Pad, and taken its record.
    const bool is_layer = node.is("Gemm") || node.is("MatMul") || node.type.starts_with("Conv");
    if (!keeps_order && (input == 1 || is_layer || std::ranges::count(rest, '%') != 1)) return false;
    if (input == 1) rest.remove_prefix(rest.find(' ') + 1);
    const std::string_view name = rest.substr(0, rest.find_first_of(",)"));
    return name.substr(0, name.find_last_not_of("_0123456789") + 1) == "%detach";
  }

  void add(Graph& graph, const NodeProto& proto, Scope& scope) {
    if (++nodes_ > max_nodes) fail_too_large();
    const auto known = proto.domain.empty() ? operators_.find(proto.type) : operators_.end();
    if (const auto function = functions_.find({proto.domain, proto.type, proto.overload});
        function != functions_.end() && known == operators_.end())
      return inline_call(graph, proto, *function->second, scope);

    const std::string type = proto.domain.empty() ? proto.type : proto.domain + "." + proto.type;
    ++description_.operators[type];
    if (proto.domain.empty() && scope.opset < 1) fail({model_.file, ": the file is cut short: it names no opset"});
    const Bindings attributes = attributes_of(proto, scope);
    if (proto.is("Constant") && proto.outputs.size() == 1)
      return void(define(scope, proto.outputs[0], constant_in(attributes)));
    if (proto.is("Identity") && proto.inputs.size() == 1 && proto.outputs.size() == 1) {
      const Slot input = find(scope, proto.inputs[0]);
      const bool detaches = proto.origin.find("aten.detach") != std::string::npos;
      return void(define(scope, proto.outputs[0], detaches ? add_detach(graph, proto, input) : input));
    }

    const bool is_old_scan = proto.is("Scan") && scope.opset < 9;
    if (known == operators_.end() || is_old_scan) missing_.insert(is_old_scan ? "Scan of opset 8" : shown(type));
    Node node{shown(proto.name.empty() && !proto.outputs.empty() ? proto.outputs[0] : proto.name), shown(type),
              known != operators_.end() ? &known->second : nullptr, scope.opset};
    node.origin = proto.origin;
    node.source = &proto;
    for (const std::string& name : proto.inputs) node.inputs.push_back(find(scope, name));
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (was_detached(proto, i)) node.inputs[i] = add_detach(graph, proto, node.inputs[i]);
    }
    for (const auto& [name, attribute] : attributes) {
      if (node.op != nullptr) check_attribute(node, name, *attribute);
      node.attribute_names.push_back(name);
      node.attributes.push_back(attribute);
      for (const GraphProto& body : attribute->graph) node.bodies.push_back(body_of(body, scope));
    }
    for (const std::string& name : proto.outputs)
      node.outputs.push_back(name.empty() ? absent : define(scope, name, program_.slots++));
    graph.nodes.push_back(std::move(node));
  }

  const ModelProto& model_;
  const Operators& operators_;
  Description& description_;
  std::map<std::array<std::string_view, 3>, const FunctionProto*> functions_;
  std::map<const Attribute*, Slot> constants_;
  std::set<std::string> missing_;
  Program program_;
  std::int64_t nodes_ = 0;
  std::int64_t names_ = 0;
};

}  // namespace gradwell::detail::onnx

// A model's graph as it is run: functions are inlined, and each value has a numbered slot.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <utility>

#include "gradwell/gradwell.hpp"
#include "gradwell/onnx/proto.hpp"

namespace gradwell::detail::onnx {

/// Work on the host that is done once, and so stays out of any compiled plan, tape or Autocast around it.
struct OnHost {
  Untraced untraced;
  Scoped<Deferral*> undeferred{current_deferral, nullptr};
  Scoped<decltype(current_autocast)> exact{current_autocast, nullptr};
  NoGrad no_grad;
};

/// A value on the host that does not depend on the weights or on the inputs' elements, with its copies on devices.
class Constant {
 public:
  explicit Constant(AnyTensor tensor) : host_(std::move(tensor)) {}

  [[nodiscard]] const AnyTensor& host() const { return host_; }

  const AnyTensor& on(Device device) {
    if (device.is_cpu()) return host_;
    const std::lock_guard lock(mutex_);
    const OnHost scope;
    for (const AnyTensor& copy : copies_) {
      if (copy.device() == device) return copy;
    }
    return copies_.emplace_back(host_.to(device));
  }

 private:
  AnyTensor host_;
  std::mutex mutex_;
  std::list<AnyTensor> copies_;
};

/// What a value depends on. An operator's result depends on all that its inputs do.
enum class Varies : std::uint8_t {
  never,         ///< a constant
  with_shapes,   ///< a constant for given input shapes
  in_elements,   ///< a tensor whose shape follows from the input shapes
  in_shape_too,  ///< a tensor whose shape depends on elements
};

/// A constant, a tensor on the model's device, a sequence of those tensors, or a quantized weight.
struct Value {
  Varies varies = Varies::in_elements;
  AnyTensor tensor = {};
  std::shared_ptr<Constant> constant = {};
  std::shared_ptr<const std::vector<AnyTensor>> sequence = {};
  const QuantizedWeight<float>* quantized = nullptr;
  bool is_buffer = false;

  static Value constant_of(AnyTensor host, Varies varies = Varies::never) {
    return {varies, {}, std::make_shared<Constant>(std::move(host))};
  }
};

class Call;

struct Operator {
  enum Flag : std::uint8_t {
    none = 0,
    is_random = 1,    ///< never a constant
    takes_values = 2  ///< control flow and sequences, which say themselves what their results depend on
  };

  void (*run)(Call& call);
  std::string_view attributes = {};  ///< all that it knows, with spaces between. Any other one is refused.
  unsigned shape_only = 0;           ///< bit i: of input i it uses only the shape or the type
  unsigned settings = 0;             ///< bit i: input i is a size, a bound or the like, and so never a weight
  Flag flag = none;

  [[nodiscard]] bool uses_only_shape(std::size_t input) const { return input < 32 && (shape_only >> input & 1U) != 0; }
};

using Operators = std::map<std::string, Operator, std::less<>>;
using Slot = std::size_t;
inline constexpr Slot absent = ~Slot{0};

struct Node;

struct Graph {
  std::vector<Slot> inputs = {}, outputs = {};
  std::vector<Node> nodes;                            // no initializer: with one, clang needs Node to be complete
  const std::vector<ValueProto>* declared = nullptr;  ///< its outputs
};

struct Node {
  std::string name, type;
  const Operator* op = nullptr;
  std::int64_t opset = 0;
  std::vector<Slot> inputs = {}, outputs = {};
  std::vector<const Attribute*> attributes = {};  ///< in the model's proto
  std::vector<std::string_view> attribute_names = {};
  std::vector<Graph> bodies = {};  ///< in the order of their attributes' names
  std::vector<Node> parts = {};    ///< of a fused node: those that it replaces
  std::string_view origin = {};    ///< see NodeProto
  const NodeProto* source = nullptr;
  std::vector<Slot> last_uses = {};  ///< the values that are freed after it

  [[nodiscard]] const Attribute* find(std::string_view attribute) const {
    const auto found = std::find(attribute_names.begin(), attribute_names.end(), attribute);
    return found == attribute_names.end() ? nullptr : attributes[found - attribute_names.begin()];
  }
  [[nodiscard]] std::int64_t integer(std::string_view attribute, std::int64_t otherwise) const {
    return find(attribute) != nullptr ? find(attribute)->integer : otherwise;
  }
  [[nodiscard]] Slot input(std::size_t index) const { return index < inputs.size() ? inputs[index] : absent; }
};

/// Calls `visit(node)` on each node, at any depth.
template <class Visit>
void visit_nodes(const Graph& graph, const Visit& visit) {
  for (const Node& node : graph.nodes) {
    visit(node);
    for (const Graph& body : node.bodies) visit_nodes(body, visit);
  }
}

/// Calls `visit(slot)` on each value that the node or its bodies read.
template <class Visit>
void visit_reads(const Node& node, const Visit& visit) {
  for (const Slot slot : node.inputs) {
    if (slot != absent) visit(slot);
  }
  for (const Graph& body : node.bodies) {
    for (const Node& inner : body.nodes) visit_reads(inner, visit);
    for (const Slot slot : body.outputs) visit(slot);
  }
}

struct Program {
  Graph graph;  ///< the main graph's initializers have the first slots, in their order
  std::size_t slots = 0;
  std::vector<std::pair<Slot, Value>> constants = {};
};

}  // namespace gradwell::detail::onnx

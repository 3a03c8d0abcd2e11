// How an op puts itself on the tape:
//
//   if (needs_grad(x)) {
//     record("exp", y, {x}, {y}, [](Backward& pass) { pass.set(0, pass.grad<T>() * pass.saved<T>(0)); });
//   }
#pragma once

#include <array>
#include <bit>
#include <initializer_list>
#include <mutex>
#include <span>
#include <type_traits>
#include <utility>

#include "gradwell/autograd/node.hpp"

namespace gradwell::detail {

/// Refers to a tensor, or to none. Numbers give none, so that an op can treat them like its other operands.
class MaybeTensor {
 public:
  MaybeTensor() = default;
  MaybeTensor(const Handle& tensor) : core_(core_if_defined(tensor)) {}
  template <Scalar Number>
  MaybeTensor(Number /*number*/) {}

  [[nodiscard]] TensorCore* core() const { return core_; }
  [[nodiscard]] bool requires_grad() const { return core_ != nullptr && core_->requires_grad(); }

 private:
  TensorCore* core_ = nullptr;
};

template <class... Inputs>
bool needs_grad(const Inputs&... inputs) {
  return is_grad_enabled() && (MaybeTensor(inputs).requires_grad() || ...);
}

/// For a tensor that only the gradient of `input` needs: gives `tensor` if `input` requires grad, and otherwise none.
inline MaybeTensor for_gradient_of(MaybeTensor input, MaybeTensor tensor) {
  return input.requires_grad() ? tensor : MaybeTensor{};
}

/// Gives a view a node that leads to its base's present history. Defined in view_history.hpp.
inline void rebuild_view_node(TensorCore& view, TensorCore& base);

GRADWELL_FUNCTION Edge edge_of(TensorCore& given) {
  // Twice: the first call gives a traced argument's placeholder, whose state the second brings up to date.
  TensorCore& core = note_tensor_access(note_tensor_access(given));
  if (core.is_trainable_leaf) return {{}, Ref<TensorCore>::share(core), 0};
  TensorCore* base = core.live_base();
  if (base == nullptr) return {core.node, {}, core.output_index};
  if (!core.requires_grad()) return {};
  if (core.made_without_grad) {
    fail({"autograd: a view was taken under NoGrad, and a write to its base has since been recorded: take it again"});
  }
  const std::lock_guard lock(core.lock);
  if (!core.node || core.history != base->history) rebuild_view_node(core, *base);
  return {core.node, {}, core.output_index};
}

template <class Derivative>
class DerivativeNode final : public Node {
 public:
  DerivativeNode(const char* op, Derivative derivative) : Node(op), derivative_(std::move(derivative)) {}
  void backward(Backward& pass) override { derivative_(pass); }

 private:
  Derivative derivative_;
};

/// Holds a derivative that captures only plain values. All those of one size share this class, and so its code.
template <std::size_t bytes>
class PlainNode final : public Node {
 public:
  template <class Derivative>
  PlainNode(const char* op, const Derivative& derivative)
      : Node(op), call_([](const void* closure, Backward& pass) { (*static_cast<const Derivative*>(closure))(pass); }) {
    ::new (closure_.data()) Derivative(derivative);
  }
  void backward(Backward& pass) override { call_(closure_.data(), pass); }

 private:
  void (*call_)(const void* closure, Backward& pass);
  alignas(8) std::array<std::byte, bytes> closure_;
};

/// Makes `fresh` the producer of `outputs`, and takes ownership of it.
GRADWELL_FUNCTION void link_node(Node* fresh, std::span<const MaybeTensor> outputs, std::span<const MaybeTensor> inputs,
                                 std::span<const MaybeTensor> saved) {
  const Ref<GraphObject> owner(fresh);
  Node& node = *fresh;
  node.inputs.reserve(inputs.size());
  for (const MaybeTensor& input : inputs) node.inputs.push_back(input.core() ? edge_of(*input.core()) : Edge{});
  // Number the node only now: `edge_of` may have created nodes, which need lower numbers.
  node.number = nodes_created.fetch_add(1, std::memory_order_relaxed);

  const auto position = [](std::span<const MaybeTensor> tensors, const TensorCore* core) {
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (tensors[i].core() == core) return static_cast<int>(i);
    }
    return -1;
  };
  node.saved.reserve(saved.size());
  for (const MaybeTensor& tensor : saved) {
    SavedTensor& slot = node.saved.push_back({});
    TensorCore* core = tensor.core();
    if (core == nullptr) continue;
    slot = {{}, core->view.storage->version(), position(inputs, core), position(outputs, core)};
    slot.values = core->is_trainable_leaf && slot.input >= 0 ? handle_of(*core) : alias(core->view);
  }

  node.output_shapes.reserve(outputs.size());
  for (const MaybeTensor& output : outputs) {
    TensorCore* core = output.core();
    node.output_shapes.push_back(core != nullptr ? core->view.sizes : Shape{});
    if (core == nullptr) continue;
    core->node = owner;
    core->output_index = static_cast<int>(node.output_shapes.size()) - 1;
  }
  for (const MaybeTensor& output : outputs) {
    if (output.core() != nullptr && output.core()->retains_grad) [[unlikely]]
      output.core()->hooks->call({}, {});
  }
}

/// Puts an op on the tape. `derivative` takes a `Backward&`. It must not capture tensors: list them in `saved`, where
/// they are checked for in-place changes.
template <class Derivative>
Node& record(const char* op, MaybeTensor output, std::initializer_list<MaybeTensor> inputs,
             std::initializer_list<MaybeTensor> saved, const Derivative& derivative) {
  static_assert(std::is_trivially_destructible_v<Derivative> && alignof(Derivative) <= 8);
  Node* node = new PlainNode<std::bit_ceil(sizeof(Derivative) | 31U)>(op, derivative);
  link_node(node, {&output, 1}, inputs, saved);
  return *node;
}

}  // namespace gradwell::detail

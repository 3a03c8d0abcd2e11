// The tape's nodes, and what a derivative sees of one.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "gradwell/autograd/grad_mode.hpp"
#include "gradwell/base/bounded_list.hpp"
#include "gradwell/tensor/allocate.hpp"

namespace gradwell::detail {

class Node;
class Backward;

/// Where an input's gradient goes: to an output of an earlier node, to a leaf, or nowhere.
struct Edge {
  Ref<GraphObject> producer;
  Ref<TensorCore> leaf;
  int output_index = 0;

  [[nodiscard]] inline Node* node() const;
  [[nodiscard]] bool is_live() const { return producer || leaf; }
  [[nodiscard]] inline const Shape& shape() const;
  /// The address of the leaf or the node, which all edges to it share.
  [[nodiscard]] const void* key() const { return leaf ? static_cast<const void*>(leaf.get()) : producer.get(); }
};

/// A tensor saved for a derivative. Unless it is a leaf, it is stored without its history, which could point back to
/// the node that holds it and form a reference cycle. If it is one of the node's inputs or outputs, that history is
/// restored on demand.
struct SavedTensor {
  AnyTensor values;
  std::uint64_t version = 0;
  int input = -1;
  int output = -1;
};

GRADWELL_SHARED inline constinit std::atomic<std::uint64_t> nodes_created{0};

class Node : public GraphObject {
 public:
  [[gnu::noinline]] explicit Node(const char* op) : name(op) {}
  [[gnu::noinline]] ~Node() override = default;

  /// Gives `pass` the gradient of each input that it needs.
  virtual void backward(Backward& pass) = 0;

  /// Throws if a saved tensor is gone or has changed.
  void check_saved() const {
    if (released) {
      fail({"backward: ", name, " has been through a backward pass, which freed its saved tensors: ",
            "run forward again, or pass {.retain_graph = true} the first time to go backward twice"});
    }
    for (const SavedTensor& tensor : saved) {
      if (!tensor.values.defined() || view_of(tensor.values).storage->version() == tensor.version) continue;
      fail({"backward: a tensor of shape ", sizes_of(tensor.values), " that ", name,
            " saved for its gradient was changed in place afterwards: change a clone() instead"});
    }
  }

  [[nodiscard]] bool saves_anything() const {
    bool saves = saves_number;
    for (const SavedTensor& tensor : saved) saves = saves || tensor.values.defined();
    return saves;
  }

  /// A node that saved nothing can be differentiated again, as in PyTorch.
  void release_saved() {
    if (saves_number) released = true;  // no write otherwise: threads may share a node that saved nothing
    for (SavedTensor& tensor : saved) {
      if (!tensor.values.defined()) continue;
      tensor.values = {};
      released = true;
    }
  }

  const char* name;
  /// A sequence number, greater than that of every node it depends on. Backward runs nodes in descending order.
  std::uint64_t number = 0;
  /// Counts as saving a tensor: PyTorch saves a scalar operand as one, and so refuses a second pass.
  bool saves_number = false;
  bool released = false;
  /// A placeholder for history that crosses the boundary of a compiled function. A backward pass that reaches it
  /// throws.
  bool is_compiled = false;
  BoundedList<Edge, 2> inputs;
  BoundedList<SavedTensor, 2> saved;
  BoundedList<Shape, 1> output_shapes;
  Ref<Hook> hooks;
};

inline Node* Edge::node() const { return static_cast<Node*>(producer.get()); }

inline const Shape& Edge::shape() const {
  return leaf ? leaf->view.sizes : node()->output_shapes[static_cast<std::size_t>(output_index)];
}

/// An alias of `values` whose history is `edge`.
inline AnyTensor with_history(const AnyTensor& values, const Edge& edge) {
  if (edge.leaf) return AnyTensor(edge.leaf);
  AnyTensor tensor = alias(view_of(values));
  core_of(tensor).node = edge.producer;
  core_of(tensor).output_index = edge.output_index;
  return tensor;
}

/// What a node's derivative works with: the gradients of its outputs, its saved tensors, and slots for the gradients of
/// its inputs.
class Backward {
 public:
  struct Input {
    bool needed = false;
    AnyTensor gradient;
  };

  Backward(Node& node, std::span<AnyTensor> output_gradients, std::span<Input> inputs)
      : node_(node), output_gradients_(output_gradients), inputs_(inputs) {}

  /// The gradient with respect to an output. With several outputs, some may be undefined.
  [[nodiscard]] const AnyTensor& grad(std::size_t output = 0) const { return output_gradients_[output]; }
  template <class T>
  [[nodiscard]] Tensor<T> grad() const {
    return typed<T>(grad());
  }

  [[nodiscard]] GRADWELL_MEMBER AnyTensor saved(std::size_t index) const {
    const SavedTensor& tensor = node_.saved[index];
    if (!is_grad_enabled() || !tensor.values.defined()) return tensor.values;
    if (tensor.output >= 0) return with_history(tensor.values, {Ref<GraphObject>::share(node_), {}, tensor.output});
    if (tensor.input >= 0) return with_history(tensor.values, node_.inputs[static_cast<std::size_t>(tensor.input)]);
    return tensor.values;
  }
  template <class T>
  [[nodiscard]] Tensor<T> saved(std::size_t index) const {
    return typed<T>(saved(index));
  }

  [[nodiscard]] bool needs(std::size_t input) const { return inputs_[input].needed; }
  /// Valid only if `needs(input)`.
  [[nodiscard]] const Shape& input_shape(std::size_t input) const { return node_.inputs[input].shape(); }
  /// The gradient may have the broadcast shape: the pass sums it down to the input's.
  void set(std::size_t input, AnyTensor gradient) { inputs_[input].gradient = std::move(gradient); }

 private:
  Node& node_;
  std::span<AnyTensor> output_gradients_;
  std::span<Input> inputs_;
};

}  // namespace gradwell::detail

// The backward pass.
//
// It finds and checks every node before running any, and updates no leaf until all have run, so a derivative that
// throws changes no gradient. Each pass keeps its own state, and traverses the graph without recursion.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <utility>

#include "gradwell/autograd/hooks.hpp"
#include "gradwell/autograd/pass_watcher.hpp"
#include "gradwell/base/pointer_index.hpp"

namespace gradwell::detail {

/// Whether nothing else can see this tensor's memory, so that it may be changed or kept without a copy.
inline bool is_exclusive(const AnyTensor& tensor) {
  const TensorCore& core = core_of(tensor);
  const Storage& storage = *core.view.storage;
  const TensorCore* base = core.live_base();
  return core.owners() == 1 && (base == nullptr || base->owners() == 1) &&
         storage.owners() == (base == nullptr ? 1 : 2) && !storage.is_borrowed() && !core.requires_grad() &&
         storage.count() == core.view.numel && (core.view.contiguous || is_dense(core.view));
}

/// If the tensor is exclusive, detaches it from its base and its history, and returns true.
inline bool take_if_exclusive(const AnyTensor& tensor) {
  if (!is_exclusive(tensor)) return false;
  core_of(tensor).base = {};
  core_of(tensor).node = {};
  return true;
}

class BackwardPass {
 public:
  /// `roots` are the edges of the tensors to differentiate, and must outlive the pass.
  BackwardPass(std::span<const Edge> roots, const BackwardOptions& options)
      : roots_(roots), retain_(options.retain_graph || options.create_graph), mode_(options.create_graph) {
    for (const Edge& root : roots) discover(root);
    for (std::size_t i = 0; i < vertices_.size(); ++i) {  // NOLINT(modernize-loop-convert): the list grows
      Node* node = vertices_[i].node;
      if (node == nullptr) continue;
      if (node->is_compiled || current_tracer != nullptr) check_can_replay(*node);
      vertices_[i].first_target = targets_.size();
      for (const Edge& edge : node->inputs) targets_.push_back(discover(edge));
    }
    order_.reserve(vertices_.size());
    for (Vertex& vertex : vertices_) {
      if (vertex.node != nullptr) order_.push_back(&vertex);
    }
    // A graph with no branches is discovered in order, and needs no sorting.
    const auto later = [](const Vertex* a, const Vertex* b) { return a->node->number > b->node->number; };
    // NOLINTNEXTLINE(bugprone-nondeterministic-pointer-iteration-order): by number, not address
    if (!std::is_sorted(order_.begin(), order_.end(), later)) {
      std::make_heap(order_.begin(), order_.end(), later);
      std::sort_heap(order_.begin(), order_.end(), later);
    }
    gradients_.reserve(slots_);
    while (gradients_.size() < slots_) gradients_.push_back({});
  }

  /// Adds the gradients to the `grad` of every leaf.
  void accumulate(std::span<const AnyTensor> root_gradients) {
    for (Vertex& vertex : vertices_) {
      if (vertex.leaf == nullptr) continue;
      note_tensor_access(*vertex.leaf);
      vertex.wanted = vertex.leaf->is_trainable_leaf;
    }
    if (const WatchPass watch = watch_pass.load(std::memory_order_acquire)) start_watching(watch);
    run(root_gradients);
    // Make every copy before changing any leaf, so that a failed allocation changes no gradient. After this, only
    // accumulating into a gradient that keeps its graph allocates.
    for (const Vertex& vertex : vertices_) {
      if (vertex.wanted) prepare_for_leaf(*vertex.leaf, gradients_[vertex.first_slot]);
    }
    if (watcher_) watcher_->finish();
    for (const Vertex& vertex : vertices_) {
      if (vertex.wanted) add_to_leaf(*vertex.leaf, gradients_[vertex.first_slot]);
    }
  }

  [[nodiscard]] bool reaches(const Edge& edge) const { return index_.contains(edge.key()); }

  /// The gradient at each of `inputs`; undefined where none arrives.
  List<AnyTensor> collect(std::span<const AnyTensor> root_gradients, std::span<const Edge> inputs) {
    for (const Edge& input : inputs) {
      if (reaches(input)) vertex_at(input).wanted = true;
    }
    run(root_gradients);
    List<AnyTensor> results;
    for (const Edge& input : inputs) results.push_back(reaches(input) ? slot(vertex_at(input), input) : AnyTensor{});
    return results;
  }

 private:
  /// A node or a leaf.
  struct Vertex {
    Node* node;
    TensorCore* leaf;
    std::size_t first_slot;        // in gradients_: one for each output
    std::size_t first_target = 0;  // in targets_: the vertex of each input
    bool wanted = false;           // its own gradient is a result
    bool runs = false;             // it must run, because its gradients flow to a wanted vertex
    int awaited = 0;               // for a leaf that the PassWatcher wants: how many gradients are still to arrive
  };

  [[gnu::cold]] static void check_can_replay(const Node& node) {
    const Tracer* recording = current_tracer;
    if (recording != nullptr && (node.is_compiled || (node.number < recording->first_node && node.saves_anything()))) {
      fail_untraceable("a backward pass into ops that ran before the function",
                       "detach() their result, or move those ops into the function");
    }
    if (node.is_compiled) {
      fail({"backward: the result of a compiled function has no tape behind it: ",
            "call backward() inside that function, or detach() the result"});
    }
  }

  Vertex& vertex_at(const Edge& edge) { return vertices_[index_.find(edge.key())]; }

  AnyTensor& slot(const Vertex& vertex, const Edge& edge) {
    return gradients_[vertex.first_slot + static_cast<std::size_t>(edge.output_index)];
  }

  [[gnu::noinline]] std::size_t discover(const Edge& edge) {
    if (!edge.is_live()) return PointerIndex::none;
    const std::size_t number = index_.insert(edge.key());
    if (number == vertices_.size()) {
      vertices_.push_back({edge.node(), edge.leaf.get(), slots_});
      slots_ += edge.leaf ? 1 : edge.node()->output_shapes.size();
    }
    return number;
  }

  [[nodiscard]] bool is_needed(std::size_t target) const {
    return target != PointerIndex::none && (vertices_[target].wanted || vertices_[target].runs);
  }

  void run(std::span<const AnyTensor> root_gradients) {
    for (std::size_t turn = order_.size(); turn-- > 0;) {
      Vertex& vertex = *order_[turn];
      for (std::size_t i = 0; i < vertex.node->inputs.size() && !vertex.runs; ++i) {
        vertex.runs = is_needed(targets_[vertex.first_target + i]);
      }
      if (vertex.runs) vertex.node->check_saved();
    }
    for (std::size_t i = 0; i < roots_.size(); ++i) {
      deliver(vertex_at(roots_[i]), roots_[i], root_gradients[i]);
      if (watcher_) note_arrival(vertex_at(roots_[i]));
    }
    for (const Vertex* vertex : order_) {
      if (vertex->node->hooks && (vertex->runs || vertex->wanted)) {
        apply_hooks(vertex->node->hooks, vertex->first_slot, vertex->node->output_shapes.size());
      }
      if (vertex->runs) run_node(*vertex);
      if (watcher_) report(*vertex);
    }
    for (const Vertex& vertex : vertices_) {
      if (vertex.wanted && vertex.leaf != nullptr && vertex.leaf->hooks)
        apply_hooks(vertex.leaf->hooks, vertex.first_slot, 1);
    }
  }

  [[gnu::cold]] void start_watching(WatchPass watch) {
    BoundedList<TensorCore*, 1> leaves(vertices_.size());
    for (const Vertex& vertex : vertices_) {
      if (vertex.wanted) leaves.push_back(vertex.leaf);
    }
    BoundedList<std::uint64_t, 1> nodes(order_.size());
    for (const Vertex* vertex : order_) nodes.push_back(vertex->node->number);
    watcher_ = watch(leaves, nodes);
    if (!watcher_) return;
    const auto await = [&](Vertex& vertex) {
      vertex.awaited += vertex.wanted && watcher_->wants(*vertex.leaf) ? 1 : 0;
    };
    for (const Edge& root : roots_) await(vertex_at(root));
    for (const std::size_t target : targets_) {
      if (target != PointerIndex::none) await(vertices_[target]);
    }
  }

  [[gnu::cold]] void report(const Vertex& done) {
    for (std::size_t i = 0; i < done.node->inputs.size(); ++i) {
      if (const std::size_t target = targets_[done.first_target + i]; target != PointerIndex::none)
        note_arrival(vertices_[target]);
    }
    watcher_->make_progress();
  }

  [[gnu::cold]] void note_arrival(Vertex& vertex) {
    if (vertex.awaited == 0 || --vertex.awaited > 0) return;
    apply_hooks(vertex.leaf->hooks, vertex.first_slot, 1);
    vertex.wanted = false;
    watcher_->take(*vertex.leaf, std::move(gradients_[vertex.first_slot]));
  }

  [[gnu::cold]] void apply_hooks(const Ref<Hook>& hooks, std::size_t first_slot, std::size_t outputs) {
    for (std::size_t i = 0; i < outputs; ++i) {
      // Slot `outputs + i` is for `retain_grad`, which keeps what all the users' hooks have made of the gradient.
      for (std::size_t turn = i; turn < 2 * outputs && gradients_[first_slot + i].defined(); turn += outputs)
        run_hooks(hooks, static_cast<int>(turn), {}, gradients_[first_slot + i]);
    }
  }

  void run_node(const Vertex& vertex) {
    Node& node = *vertex.node;
    const std::span<AnyTensor> arrived(&gradients_[vertex.first_slot], node.output_shapes.size());
    if (std::none_of(arrived.begin(), arrived.end(), [](const AnyTensor& tensor) { return tensor.defined(); })) return;

    BoundedList<Backward::Input, 4> inputs(node.inputs.size());
    for (std::size_t i = 0; i < node.inputs.size(); ++i)
      inputs.push_back({is_needed(targets_[vertex.first_target + i]), {}});
    node.check_saved();  // again, since a user's derivative may have changed something
    Backward pass(node, arrived, inputs);
    const Scoped<const char*> turn(this_thread.derivative_of, node.name);
    current_observer != nullptr ? run_observed(node, pass, inputs) : node.backward(pass);
    if (!retain_) node.release_saved();
    if (!vertex.wanted) std::fill(arrived.begin(), arrived.end(), AnyTensor{});

    for (std::size_t i = 0; i < inputs.size(); ++i) {
      AnyTensor gradient = std::move(inputs[i].gradient);
      if (!inputs[i].needed || !gradient.defined()) continue;
      deliver(vertices_[targets_[vertex.first_target + i]], node.inputs[i], std::move(gradient));
    }
  }

  [[gnu::cold, gnu::noinline]] static void run_observed(Node& node, Backward& pass, std::span<Backward::Input> inputs) {
    for (Observer* each = current_observer; each != nullptr; each = each->outer()) each->before_derivative(node.name);
    node.backward(pass);
    for (Observer* each = current_observer; each != nullptr; each = each->outer()) {
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (inputs[i].needed && inputs[i].gradient.defined())
          each->after_derivative(node.name, i, view_of(inputs[i].gradient));
      }
    }
  }

  void deliver(const Vertex& vertex, const Edge& edge, AnyTensor gradient) {
    const ElementOps& type = ops_of(gradient);
    if (sizes_of(gradient) != edge.shape()) gradient = type.sum_to(gradient, edge.shape());
    AnyTensor& total = slot(vertex, edge);
    total =
        total.defined() ? type.add(total, gradient, !is_grad_enabled() && is_exclusive(total)) : std::move(gradient);
  }

  /// A leaf's first gradient becomes its `grad`, so copy it unless it is exclusive and has the leaf's memory layout.
  static void prepare_for_leaf(TensorCore& leaf, AnyTensor& gradient) {
    if (!gradient.defined()) return;
    const View& view = view_of(gradient);
    check_same_device("backward", leaf.view, view);
    const bool same_order = leaf.view.contiguous ? view.contiguous : same_steps(view, packed_like(leaf.view));
    if (grad_of(leaf).defined() || (same_order && take_if_exclusive(gradient))) return;
    gradient = copy_into(allocate_like("backward", view.type(), leaf.view), gradient);
  }

  static void add_to_leaf(TensorCore& leaf, AnyTensor& gradient) {
    if (!gradient.defined()) return;
    note_grad_access(leaf, true);
    const std::lock_guard lock(leaf.lock);
    if (leaf.grad) {
      const AnyTensor total(leaf.grad);
      gradient = ops_of(leaf.view).add(total, gradient, !is_grad_enabled() && !total.requires_grad());
    }
    leaf.note_grad_change();
    leaf.grad = Ref<TensorCore>::share(core_of(gradient));
    auto& noted = this_thread.leaves_without_optimizer;
    if (leaf.has_optimizer) return;
    noted[this_thread.leaves_noted++ % noted.size()] = &leaf;
    leaf.is_noted = true;
  }

  std::span<const Edge> roots_;
  bool retain_;
  GradMode mode_;
  Scoped<const char*> phase_{this_thread.derivative_of, ""};
  PointerIndex index_;
  List<Vertex> vertices_;
  List<std::size_t> targets_;
  BoundedList<Vertex*, 1> order_;
  std::size_t slots_ = 0;
  BoundedList<AnyTensor, 1> gradients_;
  std::unique_ptr<PassWatcher> watcher_;
};

}  // namespace gradwell::detail

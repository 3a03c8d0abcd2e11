// Activation checkpointing. The function is recorded on the tape as usual, and then its nodes drop the saved tensors
// that it created. When a backward pass reaches the first of those nodes, the function runs again, and each node gets
// its tensors back from that second run.
#pragma once

#include <algorithm>
#include <cstring>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "gradwell/autograd/hooks.hpp"
#include "gradwell/base/pointer_index.hpp"
#include "gradwell/tensor/nested_tensors.hpp"

namespace gradwell {
namespace detail {

/// Observes launches, and separates the storages that they create from those that existed before.
GRADWELL_LAZY class StorageWatch final : Observer {
 public:
  struct Earlier {
    AnyTensor whole;
    std::uint64_t version;
    /// A copy from before the first write, if there was one (random generators, running statistics).
    AnyTensor first_values = {};
  };

  [[nodiscard]] bool has_made(const AnyTensor& tensor) const { return made_.contains(view_of(tensor).storage.get()); }

  std::vector<Earlier> finish() {
    detach();
    return std::move(earlier_);
  }

 private:
  [[nodiscard]] bool needs_each_op() const override { return true; }

  void around(const Launch& launch) override {
    if (!is_copying_) {
      for (const Operand& operand : launch.operands) {
        if (operand.view != nullptr) note(operand);
      }
    }
    proceed(launch);
  }

  void note(const Operand& operand) {
    const Ref<Storage>& storage = operand.view->storage;
    if (!known_.contains(storage.get())) {
      if (operand.access == Access::write && storage->version() == 0) made_.add(storage.get());
      if (made_.contains(storage.get())) return;
      earlier_.push_back({alias(make_view("checkpoint", storage, row_major({storage->count()}))), storage->version()});
    }
    Earlier& earlier = earlier_[known_.insert(storage.get())];
    if (operand.access < Access::write || earlier.first_values.defined()) return;
    const Scoped<bool> copying(is_copying_, true);
    earlier.first_values = clone_of(earlier.whole);
  }

  PointerIndex made_;
  PointerIndex known_;
  std::vector<Earlier> earlier_;
  bool is_copying_ = false;
};

GRADWELL_LAZY class Recomputation {
 public:
  /// `run` gives the tensors of the function's result.
  using Run = std::function<std::vector<AnyTensor>()>;

  /// `first_run` does the same as `run`, and keeps the result for the caller.
  static void start(const Run& first_run, Run run) {
    const auto shared = std::make_shared<Recomputation>();
    shared->run_ = std::move(run);
    const std::uint64_t first_node = nodes_created.load();
    StorageWatch<> watch;
    const std::vector<AnyTensor> outputs = first_run();
    shared->earlier_ = watch.finish();
    for (Node* node : nodes_behind(outputs, first_node)) {
      const std::size_t index = shared->entries_.size();
      Entry& entry = shared->entries_.emplace_back(Entry{node->name, node->saved.size()});
      for (std::size_t slot = 0; slot < node->saved.size(); ++slot) {
        AnyTensor& values = node->saved[slot].values;
        // Keep leaves: the gradient goes to that very tensor, so a recomputed one could not replace it.
        if (!values.defined() || !watch.has_made(values) || core_of(values).is_trainable_leaf) continue;
        if (view_of(values).storage->version() != node->saved[slot].version) continue;  // backward will report it
        entry.dropped.push_back({slot, sizes_of(values)});
        values = {};
      }
      for (std::size_t output = 0; !entry.dropped.empty() && output < node->output_shapes.size(); ++output) {
        add_hook(node->hooks, static_cast<int>(output),
                 [shared, node, index](const AnyTensor& /*context*/, const AnyTensor& gradient) {
                   shared->restore(*node, index);
                   return gradient;
                 });
      }
    }
  }

 private:
  using Earlier = StorageWatch<>::Earlier;

  struct Dropped {
    std::size_t slot;
    Shape sizes;
    SavedTensor again = {};
  };

  struct Entry {
    std::string_view op;
    std::size_t slots;
    std::vector<Dropped> dropped = {};
  };

  /// The nodes from `first_node` on that `outputs` depend on and that save tensors, in order of creation.
  static std::vector<Node*> nodes_behind(const std::vector<AnyTensor>& outputs, std::uint64_t first_node) {
    std::vector<Node*> nodes;
    PointerIndex seen;
    const auto visit = [&](const Edge& edge) {
      if (edge.node() != nullptr && edge.node()->number >= first_node && seen.add(edge.node()))
        nodes.push_back(edge.node());
    };
    for (const AnyTensor& output : outputs) {
      if (output.defined() && output.requires_grad()) visit(edge_of(core_of(output)));
    }
    for (std::size_t i = 0; i < nodes.size(); ++i) {  // NOLINT(modernize-loop-convert): the list grows
      for (const Edge& edge : nodes[i]->inputs) visit(edge);
    }
    std::erase_if(nodes, [](const Node* node) { return node->saved.size() == 0; });
    // NOLINTNEXTLINE(bugprone-nondeterministic-pointer-iteration-order): by number, not address
    std::sort(nodes.begin(), nodes.end(), [](const Node* a, const Node* b) { return a->number < b->number; });
    return nodes;
  }

  void restore(Node& node, std::size_t index) {
    const std::lock_guard lock(mutex_);
    if (run_) run_again();
    for (Dropped& dropped : std::exchange(entries_[index].dropped, {})) {
      node.saved[dropped.slot].values = std::move(dropped.again.values);
      node.saved[dropped.slot].version = dropped.again.version;
    }
  }

  /// Throws if the second run read a different tensor in place of one that the first run read. A constant that each run
  /// builds on the host is allowed, and is recognized by its equal contents.
  void check_same_inputs(const std::vector<Earlier>& again) const {
    const auto only_in = [](const std::vector<Earlier>& these, const std::vector<Earlier>& others) {
      const auto is_equal = [](const View& a, const View& b) {
        return (are_alike(a, b) && a.backend().device().is_cpu() &&
                (a.numel == 0 ||
                 std::memcmp(a.address(), b.address(), static_cast<std::size_t>(a.numel * a.type().bytes)) == 0));
      };
      PointerIndex shared;
      for (const Earlier& other : others) shared.add(view_of(other.whole).storage.get());
      std::vector<const View*> views;
      for (const Earlier& each : these) {
        const View& view = view_of(each.whole);
        const auto is_twin = [&](const Earlier& other) { return is_equal(view, view_of(other.whole)); };
        if (!shared.contains(view.storage.get()) && std::none_of(others.begin(), others.end(), is_twin))
          views.push_back(&view);
      }
      return views;
    };
    const std::vector<const View*> added = only_in(again, earlier_);
    for (const View* gone : only_in(earlier_, again)) {
      if (std::any_of(added.begin(), added.end(), [&](const View* each) { return are_alike(*gone, *each); }))
        fail({"checkpoint: the function read another tensor of ", gone->numel,
              " elements when backward ran it again: pass what changes as an argument, or capture it by value"});
    }
  }

  static bool are_alike(const View& a, const View& b) {
    return a.numel == b.numel && a.type().dtype == b.type().dtype && &a.backend() == &b.backend();
  }

  /// Reruns the function. Outside state that it writes is rewound to its values before the first run, and restored to
  /// its current values afterwards.
  std::vector<AnyTensor> run_on_first_values() const {
    std::vector<std::pair<AnyTensor, AnyTensor>> present;
    for (const auto& [whole, version, first_values] : earlier_) {
      if (first_values.defined()) {
        present.emplace_back(whole, clone_of(whole));
      } else if (view_of(whole).storage->version() != version) {
        fail({"checkpoint: a tensor of ", whole.numel(),
              " elements that the function read was changed in place before backward ran it again: change a clone() "
              "instead"});
      }
    }
    const auto put_back = [&] {
      for (const auto& [whole, values] : present) copy_into(whole, values);
    };
    try {
      for (const auto& each : earlier_) {
        if (each.first_values.defined()) copy_into(each.whole, each.first_values);
      }
      const EnableGrad enable_grad;
      const Scoped<const HalfMath*> precision(current_autocast, autocast_);
      StorageWatch<> watch;
      std::vector<AnyTensor> outputs = run_();
      check_same_inputs(watch.finish());
      put_back();
      return outputs;
    } catch (...) {
      put_back();
      throw;
    }
  }

  void run_again() {
    const std::uint64_t first_node = nodes_created.load();
    const std::vector<AnyTensor> outputs = run_on_first_values();
    const std::vector<Node*> nodes = nodes_behind(outputs, first_node);
    bool is_alike = nodes.size() == entries_.size();
    for (std::size_t i = 0; is_alike && i < nodes.size(); ++i) {
      is_alike = nodes[i]->name == entries_[i].op && nodes[i]->saved.size() == entries_[i].slots;
      for (Dropped& dropped : entries_[i].dropped) {
        if (is_alike) dropped.again = nodes[i]->saved[dropped.slot];
        is_alike = is_alike && dropped.again.values.defined() && sizes_of(dropped.again.values) == dropped.sizes;
      }
    }
    if (!is_alike)
      fail(
          {"checkpoint: the function ran other ops when backward ran it again: it must do the same both times, and a "
           "module's mode must not change in between"});
    run_ = nullptr;
    earlier_.clear();
  }

  std::mutex mutex_;
  Run run_;  // empty once it has run again
  std::vector<Earlier> earlier_;
  std::vector<Entry> entries_;
  const HalfMath* autocast_ = current_autocast;
};

struct InvokeOrCall {
  auto operator()(auto& callable, const auto&... given) const {
    if constexpr (std::invocable<decltype(callable), decltype(given)...>) {
      return std::invoke(callable, given...);
    } else {
      return call(callable, given...);  // a module with only `forward`
    }
  }
};

template <class Function, class... Arguments>
using CheckpointResult = std::invoke_result_t<InvokeOrCall, Function&, const Arguments&...>;

}  // namespace detail

/// Activation checkpointing: calls `function(arguments...)` without keeping its intermediate tensors for backward,
/// which calls it again to recompute them. This trades time for memory.
///
/// It keeps copies of the arguments and the function, or a reference to a named function that cannot be copied, such as
/// a module.
/// @param function  A callable or a module, which must run the same ops both times. Random draws repeat exactly.
/// @return What `function` returns: a tensor, or tensors in a tuple or a container.
/// @throws Error if `function` changes an argument in place. Backward throws if a tensor that it read has changed.
template <class Function, class... Arguments>
detail::CheckpointResult<Function, Arguments...> checkpoint(Function&& function, const Arguments&... arguments) {
  using namespace detail;
  using Plain = std::decay_t<Function>;
  using Kept =
      std::conditional_t<std::is_lvalue_reference_v<Function> && !std::is_copy_constructible_v<Plain>, Function, Plain>;
  const InvokeOrCall invoke{};
  using Result = CheckpointResult<Function, Arguments...>;
  static_assert(holds_tensors<Result>(),
                "gradwell: a checkpointed function returns tensors, also in containers and tuples");
  if (!is_grad_enabled()) return invoke(function, arguments...);

  const auto kept = std::make_shared<std::tuple<Kept, std::decay_t<const Arguments>...>>(
      std::forward<Function>(function), arguments...);
  const auto run = [kept, invoke] { return std::apply(invoke, *kept); };
  std::optional<Result> result;
  const auto first_run = [&] {
    std::vector<std::pair<AnyTensor, std::uint64_t>> versions;
    for (const AnyTensor& tensor : tensors_in(std::tie(arguments...))) {
      if (tensor.defined()) versions.emplace_back(tensor, view_of(tensor).storage->version());
    }
    const Scoped<bool> inside(this_thread.in_checkpoint, true);
    result.emplace(run());
    for (const auto& [tensor, version] : versions) {
      if (view_of(tensor).storage->version() != version)
        fail({"checkpoint: the function changed an argument in place: change a clone() instead"});
    }
    return tensors_in(*result);
  };
  Ref<Revision::Shared> lent;
  if constexpr (std::is_reference_v<Kept> && requires { revision_of(function); })
    lent = revision_of(std::get<0>(*kept)).share();
  Recomputation<std::void_t<Function>>::start(first_run, [run, lent] {
    if (lent && lent->has_ended) fail({"checkpoint: the module was moved or destroyed before backward ran it again"});
    return tensors_in(run());
  });
  return std::move(*result);
}

}  // namespace gradwell

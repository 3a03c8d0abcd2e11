// One recorded path through a function. It binds a call's tensors to the program, runs it, and returns the results.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "gradwell/compile/dependencies.hpp"
#include "gradwell/compile/executable.hpp"
#include "gradwell/compile/explanation.hpp"

namespace gradwell::detail::compiler {

/// The recent storages of one result. One that the caller has released is reused, which avoids a call to the pool.
class ResultRing {
 public:
  Storage& take(const Buffer& buffer) {
    for (const Watch<Storage>& storage : storages_) {
      if (storage.get() == nullptr || storage.get()->owners() > 1) continue;
      storage.get()->untie();
      storage.get()->forget_copies();
      storage.get()->note_write();  // what was packed or cast from its last values is now stale
      return *storage.get();
    }
    const Ref<Storage> fresh(new Storage(*buffer.type, buffer.count, *buffer.backend));
    fresh->reordering = buffer.reordering;
    storages_[turn_++ % storages_.size()] = Watch(*fresh);
    return *fresh;
  }

 private:
  std::array<Watch<Storage>, 4> storages_;
  std::size_t turn_ = 0;
};

GRADWELL_LAZY class Plan {
 public:
  Plan(const Call& call, Trace trace, std::shared_ptr<void> rest_of_result)
      : key_(call.key),
        optimized_(optimize(std::move(trace.program), Pooling::nowhere)),
        trace_(std::move(trace)),
        rest_of_result_(std::move(rest_of_result)),
        heading_(heading_for(call, trace_.dependencies)),
        bindings_(optimized_.program.buffers.size()) {
    const Program& program = optimized_.program;
    const std::vector<Lifetime> lives = program.lifetimes();
    const std::vector<int> writes = program.write_counts();
    for (std::size_t i = 0; i < bindings_.size(); ++i) {
      const Buffer& buffer = program.buffers[i];
      if (buffer.kind == Buffer::result) rings_.emplace_back(i, ResultRing());
      if (buffer.existing != nullptr) bindings_[i] = {buffer.existing};
      bindings_[i].is_written = writes[i] > 0;
      const bool is_given = buffer.kind == Buffer::argument || buffer.kind == Buffer::gradient;
      // A buffer that only `Program::preparation` reads has no lifetime among the steps.
      if (buffer.kind != Buffer::outside && (!is_given || lives[i].first == none)) continue;
      shared_.push_back(i);
      if (is_given) given_.push_back(i);
      if (writes[i] > 0) written_.push_back(i);
    }
    for (const TensorState& state : trace_.dependencies.tensors) {
      if (state.is_changed()) changed_.push_back(&state);
    }
  }

  [[nodiscard]] bool has_key(const Call& call) const { return key_ == call.key; }
  [[nodiscard]] bool is_stale() const { return trace_.dependencies.is_stale(); }
  [[nodiscard]] bool holds_for(const Call& call) const {
    return trace_.dependencies.hold_for(call, optimized_.program);
  }
  [[nodiscard]] const void* rest_of_result() const { return rest_of_result_.get(); }

  /// Returns false, and does nothing, if the call's tensors alias each other in a way that the plan does not allow for.
  bool replay(const Call& call, std::vector<AnyTensor>& results) {
    if (!bind_given(call) || has_written_overlap()) {
      ++eager_runs_;
      return false;
    }
    if (!executable_) executable_ = std::make_unique<Executable<>>(optimized_, Pooling::nowhere);
    // Release a gradient that is about to be replaced, so that the new one can reuse its memory.
    for (const TensorState* state : changed_) {
      if (state->grad_after && !state->grad_before) set_grad(state->in(call), {});
      if (state->grad_after) state->in(call).note_grad_change();  // first: the writes may be an optimizer step
    }
    if (trace_.has_optimizer_step) optimizer_steps.fetch_add(1, std::memory_order_relaxed);
    for (auto& [buffer, ring] : rings_) {
      bindings_[buffer] = {&ring.take(optimized_.program.buffers[buffer])};
      executable_->bind(buffer, bindings_[buffer].address());
    }
    for (const std::size_t buffer : given_) executable_->bind(buffer, bindings_[buffer].address());
    for (const std::size_t buffer : shared_) bindings_[buffer].storage->settle(bindings_[buffer].is_written);
    for (const std::size_t buffer : written_) bindings_[buffer].storage->note_write();
    for (auto& weight : executable_->weights())
      executable_->see(weight, {.version = bindings_[weight.buffer].storage->version()});
    for (const TrainingFlag& each : trace_.dependencies.flags) {
      if (each.after) *each.flag = *each.after;
    }

    executable_->run();
    ++replays_;
    for (const Output& result : trace_.results) results.push_back(hand_out(result, call));
    if (!changed_.empty()) update_leaves(call);
    return true;
  }

  [[nodiscard]] std::string explain() const {
    std::string text = heading_ + describe_replays(replays_);
    if (eager_runs_ > 0)
      text += join({"  ran eagerly ", eager_runs_, " times, since a tensor that it writes overlapped another\n"});
    text += describe_program(optimized_);
    return executable_ ? text + executable_->describe() : text;
  }

 private:
  /// The caller's memory behind a buffer, during a call.
  struct Binding {
    Storage* storage = nullptr;
    std::int64_t offset = 0;
    bool is_written = false;

    [[nodiscard]] std::byte* address() const {
      return storage->data() == nullptr ? nullptr : storage->data() + offset * storage->type().bytes;
    }
  };

  static std::string heading_for(const Call& call, const Dependencies& dependencies) {
    std::vector<ArgumentSummary> arguments;
    arguments.reserve(call.tensors.size());
    for (const AnyTensor* tensor : call.tensors) arguments.push_back(ArgumentSummary::of(*tensor));
    const std::string text = describe_arguments(arguments, is_grad_enabled());
    const auto has_mode = [&](bool training) {
      return std::any_of(dependencies.flags.begin(), dependencies.flags.end(),
                         [&](const TrainingFlag& each) { return each.before == training; });
    };
    if (has_mode(true)) return text + (has_mode(false) ? ", partly in train mode" : ", train mode");
    return has_mode(false) ? text + ", eval mode" : text;
  }

  bool bind_given(const Call& call) {
    for (std::size_t i = 0; i < call.tensors.size(); ++i) {
      if (trace_.argument_buffers[i] == none) continue;
      const View& view = view_of(*call.tensors[i]);
      Binding& binding = bindings_[trace_.argument_buffers[i]];
      binding = {view.storage.get(), view.offset, binding.is_written};
    }
    // Gradients that shared a storage must still do so.
    for (const bool checks : {false, true}) {
      for (const TensorState* state : changed_) {
        if (!state->grad_before || state->grad_before->buffer == none) continue;
        Storage* const storage = state->in(call).grad->view.storage.get();
        Binding& binding = bindings_[state->grad_before->buffer];
        if (!checks && optimized_.program.buffers[state->grad_before->buffer].kind == Buffer::gradient)
          binding.storage = storage;
        if (checks && binding.storage != storage) return false;
      }
    }
    return true;
  }

  [[nodiscard]] bool has_written_overlap() const {
    const auto stretch = [&](std::size_t buffer) {
      const Buffer& whole = optimized_.program.buffers[buffer];
      const auto begin = reinterpret_cast<std::uintptr_t>(bindings_[buffer].address());
      return std::pair(begin, begin + static_cast<std::uintptr_t>(whole.count * whole.type->bytes));
    };
    for (std::size_t i = 0; i < given_.size() && !written_.empty(); ++i) {
      const auto own = stretch(given_[i]);
      for (const std::size_t buffer : bindings_[given_[i]].is_written ? shared_ : written_) {
        const auto other = stretch(buffer);
        if (buffer != given_[i] && own.first < other.second && other.first < own.second) return true;
      }
    }
    return false;
  }

  [[nodiscard]] AnyTensor hand_out(const Output& output, const Call& call) const {
    if (output.tensor != none) return handle_of(trace_.dependencies.tensors[output.tensor].in(call));
    if (output.buffer == none) return {};
    const Binding& binding = bindings_[output.buffer];
    Ref<TensorCore> core(new TensorCore);
    core->view = {output.layout, Ref<Storage>::share(*binding.storage), output.numel, output.contiguous};
    core->view.offset += binding.offset;
    if (output.requires_grad || !output.grad.empty())
      give_history(*core, output, compiled_node_, output.grad.empty() ? AnyTensor() : hand_out(output.grad[0], call));
    return AnyTensor(std::move(core));
  }

  static void set_grad(TensorCore& leaf, const AnyTensor& grad) {
    Ref<TensorCore> replacement = grad.defined() ? Ref<TensorCore>::share(core_of(grad)) : Ref<TensorCore>();
    const std::lock_guard lock(leaf.lock);
    std::swap(leaf.grad, replacement);
  }

  /// Builds every new gradient before releasing any old one: a new one may alias an old one's storage.
  void update_leaves(const Call& call) const {
    BoundedList<AnyTensor, 16> grads(changed_.size());
    for (const TensorState* state : changed_)
      grads.push_back(state->grad_after ? hand_out(*state->grad_after, call) : AnyTensor());
    for (std::size_t i = 0; i < changed_.size(); ++i) {
      if (changed_[i]->grad_after) set_grad(changed_[i]->in(call), grads[i]);
      if (changed_[i]->requires_grad_after) changed_[i]->in(call).set_trainable(*changed_[i]->requires_grad_after);
    }
  }

  std::vector<std::uint64_t> key_;
  Optimized optimized_;
  Trace trace_;  // its program has moved to `optimized_`
  std::shared_ptr<void> rest_of_result_;
  std::string heading_;
  Ref<GraphObject> compiled_node_{new CompiledNode};

  std::vector<Binding> bindings_;
  std::vector<std::size_t> shared_;   // the buffers that the caller can access too
  std::vector<std::size_t> given_;    // the shared buffers that each call supplies
  std::vector<std::size_t> written_;  // the shared buffers that the program writes
  std::vector<std::pair<std::size_t, ResultRing>> rings_;
  std::vector<const TensorState*> changed_;
  std::unique_ptr<Executable<>> executable_;  // made at the first replay: a shape seen once costs no arena
  std::int64_t replays_ = 0;
  std::int64_t eager_runs_ = 0;
};

}  // namespace gradwell::detail::compiler

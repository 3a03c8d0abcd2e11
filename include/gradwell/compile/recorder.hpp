// Observes one eager run of a function, and records its launches and the state that they depend on.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "gradwell/compile/tensor_log.hpp"

namespace gradwell::detail::compiler {

GRADWELL_SHARED inline constinit std::atomic<std::uint32_t> recordings_made{0};

inline std::uint32_t next_recording_number() {
  const std::uint32_t number = ++recordings_made;
  return number != 0 ? number : ++recordings_made;
}

GRADWELL_LAZY class Recorder final : TensorTracer,
                                     Observer {  // NOLINT(misc-multiple-inheritance): both send it events
 public:
  Recorder(Trace& trace, const Call& call)
      : TensorTracer(next_recording_number(), nodes_created.load()),
        trace_(trace),
        buffers_(trace, number),
        tensors_(trace, buffers_, number, call) {}

  /// Runs and records `body`, which fills `results`. Returns what `body` returns.
  std::shared_ptr<void> run(const StaticLane::Body& body, std::vector<AnyTensor>& results) {
    const std::vector<AnyTensor> placeholders = tensors_.placeholders();
    const Scoped<Tracer*> recording(current_tracer, this);
    const std::uint64_t steps_before = optimizer_steps.load(std::memory_order_relaxed);
    std::shared_ptr<void> rest = body(placeholders);
    trace_.has_optimizer_step = optimizer_steps.load(std::memory_order_relaxed) != steps_before;
    is_in_body_ = false;
    tensors_.conclude(results);
    conclude_objects();
    for (Buffer& buffer : trace_.program.buffers)
      buffer.is_versioned = buffer.existing != nullptr && !buffer.existing->is_exposed();
    for (const Output& result : trace_.results) {
      if (result.buffer != none) trace_.program.buffers[result.buffer].is_returned = true;
    }
    return rest;
  }

  /// Whether the function changed outside state in a way that a replay would not repeat, such as by keeping a tensor.
  [[nodiscard]] bool has_left_state() const {
    return has_changed_an_object_ || buffers_.is_any_kept() || tensors_.is_a_placeholder_kept();
  }

 private:
  void around(const Launch& launch) override {
    if (current_tracer == this) buffers_.add_launch(launch);
    const Untraced untraced;  // a back end's own workspace is not part of the program
    proceed(launch);
  }

  void note_made(Storage& storage) override { buffers_.note_made(storage); }
  void note_freed(const Storage& storage) noexcept override { buffers_.note_freed(storage); }

  void note_host_access(const Storage& storage) override {
    if (buffers_.allow_host_access(storage)) return;
    fail_untraceable(
        "reading a tensor's values on the host",
        "return the tensor and read it after the call, or choose with where(). These all read values: item, "
        "to_vector, data, printing, saving, metrics, equal, allclose, multinomial, and ops whose shape "
        "depends on values, such as nonzero, masked_select and one_hot without num_classes");
  }

  TensorCore& note_tensor(TensorCore& core) override { return tensors_.note_tensor(core); }
  void note_grad(TensorCore& leaf, bool sets) override { tensors_.note_grad(leaf, sets); }

  void note_object(const Revision& revision) override {
    if (is_in_body_) (void)watched(revision);
  }

  const Revision::Shared* watched(const Revision& revision) {
    Ref<Revision::Shared> shared = revision.share();
    const Revision::Shared* const object = shared.get();
    if (known_objects_.add(object)) objects_.emplace_back(std::move(shared), object->changes.load());
    return object;
  }

  void note_training_flag(const Revision& owner, bool& flag, bool sets) override {
    const Revision::Shared* const object = watched(owner);
    std::vector<TrainingFlag>& flags = trace_.dependencies.flags;
    const std::size_t index = flag_owners_.insert(object);
    if (index == flags.size()) flags.push_back({object, &flag, sets ? std::nullopt : std::optional(flag)});
    if (sets) flags[index].after = flag;  // its last value is taken at the end
  }

  void note_action(const Revision* owner, const HostAction& action) override {
    if (owner != nullptr) action_owners_.push_back(watched(*owner));
    trace_.program.steps.push_back({.op = &ops::UserCode::def, .action = action, .name = action.name});
  }

  /// Adds a guard for each object that the function used. One destroyed during the call was local to it, and needs
  /// none.
  void conclude_objects() {
    for (const Revision::Shared* owner : action_owners_) {
      if (owner->has_ended)
        fail_untraceable("a KeyValueCache or a schedule that is made inside the function",
                         "make it outside, and capture it");
    }
    Dependencies& found = trace_.dependencies;
    std::erase_if(found.flags, [](const TrainingFlag& each) { return each.owner->has_ended; });
    for (TrainingFlag& each : found.flags) {
      if (each.after) each.after = *each.flag;
    }
    for (const auto& [object, changes] : objects_) {
      if (object->has_ended) continue;
      has_changed_an_object_ = has_changed_an_object_ || object->changes != changes;
      found.counts.push_back({&object->changes, changes});
      found.objects.push_back(object);
    }
  }

  Trace& trace_;
  BufferLog<> buffers_;
  TensorLog<> tensors_;
  std::vector<std::pair<Ref<Revision::Shared>, std::uint32_t>> objects_;  // with the change count at first use
  std::vector<const Revision::Shared*> action_owners_;
  PointerIndex known_objects_;
  PointerIndex flag_owners_;
  bool is_in_body_ = true;
  bool has_changed_an_object_ = false;
};

}  // namespace gradwell::detail::compiler

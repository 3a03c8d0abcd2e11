// The plan for one list of deferred launches. It runs any list with the same key, on that list's storages and numbers.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "gradwell/compile/executable.hpp"
#include "gradwell/compile/explanation.hpp"
#include "gradwell/compile/launch_list.hpp"
#include "gradwell/compile/overhead.hpp"

namespace gradwell::detail::compiler {

/// What earlier calls have shown to change too often for a plan to build on.
struct Volatility {
  std::vector<bool> launches;  ///< their offsets or parameters
  std::vector<bool> slots;     ///< their values, so that packing or folding them would not pay
};

GRADWELL_LAZY class ListedPlan {
 public:
  /// With `Pooling::everywhere`, it runs the launches as they are.
  ListedPlan(const LaunchList<>& list, Volatility volatility, Pooling pooling)
      : key_(list.key),
        numbers_(list.numbers),
        volatility_(std::move(volatility)),
        optimized_(build(list, pooling)),
        executable_(optimized_, pooling),
        restlessness_(executable_.weights().size(), -1),
        born_at_(optimized_.program.steps.size()),
        freed_after_(born_at_.size()) {
    const Program& program = optimized_.program;
    const std::vector<Lifetime> lives = program.lifetimes();
    std::vector<std::size_t> last_uses;
    for (std::size_t i = 0; i < lives.size(); ++i) {
      const Buffer& buffer = program.buffers[i];
      const bool is_late = lives[i].first != none && is_pooled(pooling, *buffer.backend);
      if (buffer.kind == Buffer::result) (is_late ? born_at_[lives[i].first] : early_results_).push_back(i);
      if (buffer.slot == none) continue;
      born_at_[lives[i].first].push_back(i);
      last_uses.resize(std::max(last_uses.size(), buffer.slot + 1));
      last_uses[buffer.slot] = std::max(last_uses[buffer.slot], lives[i].last);
    }
    blocks_.resize(last_uses.size());
    for (std::size_t slot = 0; slot < last_uses.size(); ++slot) freed_after_[last_uses[slot]].push_back(slot);
    addresses_.resize(early_results_.size());
  }

  [[nodiscard]] bool has_key(const LaunchList<>& list) const { return key_ == list.key; }
  [[nodiscard]] const Volatility& volatility() const { return volatility_; }
  [[nodiscard]] const Optimized& optimized() const { return optimized_; }

  /// Looks at a list that has its key. Returns false if the plan is outdated, and must be built anew from `volatility`.
  bool accept(const LaunchList<>& list) {
    bool fits = true;
    for (const std::size_t number : guards_) {
      if (list.numbers[number] == numbers_[number]) continue;
      volatility_.launches[list.entry_of(number)] = true;
      fits = false;
    }
    for (std::size_t i = 0; i < restlessness_.size(); ++i) {
      auto& weight = executable_.weights()[i];
      const auto& slot = list.slots[weight.buffer];
      const bool has_changed = executable_.see(weight, {slot.storage->serial(), slot.storage->version(), slot.begin});
      restlessness_[i] = restlessness_[i] < 0 ? 0 : std::max(restlessness_[i] + (has_changed ? 2 : -1), 0);
      if (restlessness_[i] < 6) continue;
      volatility_.slots[weight.buffer] = true;
      fits = false;
    }
    return fits;
  }

  /// Gives the list's storages their values. If a step fails, the rest are skipped, apart from bookkeeping. New
  /// storages that are left without values are marked, and the error is thrown.
  void run(const LaunchList<>& list) {
    ++runs_;
    std::exception_ptr error;
    std::vector<bool> is_lost;
    const auto attempt = [&](const auto& action) {
      try {
        action();
        return true;
      } catch (...) {
        if (!error) error = std::current_exception();
        is_lost.resize(optimized_.program.buffers.size());
        return false;
      }
    };
    if (!attempt([&] { bind(list); })) is_lost.flip();
    for (std::size_t segment = 0; segment < executable_.segment_count(); ++segment) {
      const auto [begin, end] = executable_.steps_of(segment);
      const auto go = [&, first = begin] {
        for (const std::size_t buffer : born_at_[first]) give_memory(buffer, list);
        executable_.run_segment(segment);
      };
      if ((error && !survives_error(begin, end, is_lost)) || !attempt(go)) lose_outputs(begin, end, is_lost);
      for (std::size_t step = begin; step < end; ++step) {
        for (const std::size_t slot : freed_after_[step]) blocks_[slot] = {};
      }
    }
    if (!error) return;
    for (std::size_t i = 0; i < list.slots.size(); ++i) {
      Storage* const storage = list.slots[i].storage;
      if (is_lost[i] && LaunchList<>::depends_on_run(list.slots[i])) storage->awaits = storage;
    }
    std::rethrow_exception(error);
  }

  [[nodiscard]] std::string explain() const {
    return heading + describe_replays(runs_ - 1) + describe_program(optimized_) + executable_.describe();
  }

  /// An estimate of what each run saves over eager mode.
  [[nodiscard]] double nanoseconds_saved() const { return nanoseconds_saved_; }

  /// The size of the weights that it packs or folds.
  [[nodiscard]] std::size_t weight_bytes() {
    std::size_t bytes = 0;
    for (const auto& weight : executable_.weights()) bytes += optimized_.program.buffers[weight.buffer].bytes();
    return bytes;
  }

  std::string heading;

 private:
  struct ReturnToPool {
    Pool* pool;
    void operator()(Block* block) const { pool->free(block); }
  };
  using OwnedBlock = std::unique_ptr<Block, ReturnToPool>;

  Optimized build(const LaunchList<>& list, Pooling pooling) {
    volatility_.launches.resize(list.entries.size());
    volatility_.slots.resize(list.slots.size());
    Program program = list.to_program(volatility_.launches, guards_);
    for (std::size_t i = 0; i < list.slots.size(); ++i) program.buffers[i].is_versioned &= !volatility_.slots[i];
    if (pooling == Pooling::everywhere) return unoptimized(std::move(program));
    const double before = nanoseconds_in_traffic(program);
    Optimized optimized = optimize(std::move(program), pooling);
    nanoseconds_saved_ = std::max(before - nanoseconds_in_traffic(optimized.program), 0.0);
    return optimized;
  }

  [[nodiscard]] OwnedBlock allocate(std::size_t buffer) const {
    const Buffer& own = optimized_.program.buffers[buffer];
    return {own.backend->pool().allocate(own.bytes()), {&own.backend->pool()}};
  }

  void bind(const LaunchList<>& list) {
    for (std::size_t i = 0; i < list.slots.size(); ++i) {
      if (list.slots[i].held) executable_.bind(i, list.slots[i].address());
    }
    if (!early_results_.empty()) place_early_results(list);
    executable_.set_numbers(list.numbers);
    executable_.prepare();
  }

  /// A CUDA graph lasts only while its addresses do. The pool hands back the last call's blocks, but in another order,
  /// so each result takes the block that it had.
  void place_early_results(const LaunchList<>& list) {
    const std::vector<Buffer>& buffers = optimized_.program.buffers;
    std::map<std::tuple<Backend*, std::size_t, std::byte*>, OwnedBlock> blocks;
    for (const std::size_t buffer : early_results_) {
      OwnedBlock block = allocate(buffer);
      const std::tuple place(buffers[buffer].backend, buffers[buffer].bytes(), block->address);
      blocks.emplace(place, std::move(block));
    }
    for (const bool takes_any : {false, true}) {
      for (std::size_t i = 0; i < early_results_.size(); ++i) {
        const Buffer& buffer = buffers[early_results_[i]];
        Storage& storage = *list.slots[early_results_[i]].storage;
        if (storage.unsettled_data() != nullptr || (buffer.is_returned && !takes_any)) continue;
        const auto own = blocks.find({buffer.backend, buffer.bytes(), addresses_[i]});
        if (own == blocks.end() && !takes_any) continue;
        const auto chosen = own != blocks.end() ? own : blocks.lower_bound({buffer.backend, buffer.bytes(), nullptr});
        storage.take(blocks.extract(chosen).mapped().release());
        executable_.bind(early_results_[i], addresses_[i] = storage.unsettled_data());
      }
    }
  }

  void give_memory(std::size_t buffer, const LaunchList<>& list) {
    const std::size_t slot = optimized_.program.buffers[buffer].slot;
    if (slot == none) {
      list.slots[buffer].storage->take(allocate(buffer).release());
      return executable_.bind(buffer, list.slots[buffer].address());
    }
    if (!blocks_[slot]) blocks_[slot] = allocate(buffer);
    executable_.bind(buffer, blocks_[slot]->address);
  }

  [[nodiscard]] std::span<const Step> steps_in(std::size_t begin, std::size_t end) const {
    return std::span(optimized_.program.steps).subspan(begin, end - begin);
  }

  /// The C++ code after a failed op has run, so copies and integer arithmetic must follow it: they keep a learning rate
  /// or a seed in step with the host's. Anything else might train on what the failed op refused.
  [[nodiscard]] bool survives_error(std::size_t begin, std::size_t end, const std::vector<bool>& is_lost) const {
    const auto is_bookkeeping = [](const OpDef* op, DType dtype) {
      return op == &ops::Copy::def || op->kind == OpKind::transfer ||
             (op->kind == OpKind::formula && dtype == DType::int64);
    };
    return std::ranges::all_of(steps_in(begin, end), [&](const Step& step) {
      const auto has_values = [&](const Use& use) { return !use.is_view() || !is_lost[use.buffer]; };
      const auto link_survives = [&](const Link& link) { return is_bookkeeping(link.op, link.dtype); };
      return (step.is<ops::Fused>() ? std::ranges::all_of(step.parts[0].links, link_survives)
                                    : is_bookkeeping(step.op, step.dtype)) &&
             std::ranges::all_of(step.uses, has_values);
    });
  }

  void lose_outputs(std::size_t begin, std::size_t end, std::vector<bool>& is_lost) const {
    for (const std::size_t buffer : born_at_[begin]) is_lost[buffer] = true;
    for (const Step& step : steps_in(begin, end)) {
      for (const Use& use : step.uses) {
        if (use.is_written()) is_lost[use.buffer] = true;
      }
    }
  }

  std::vector<std::uint64_t> key_;
  std::vector<std::uint64_t> numbers_;  // of the list that it was built from
  std::vector<std::size_t> guards_;     // the numbers that it relies on
  Volatility volatility_;
  double nanoseconds_saved_ = 0;
  Optimized optimized_;
  Executable<> executable_;
  std::vector<int> restlessness_;  // of each weight: up by 2 in a call that finds it changed, and else down by 1
  std::vector<std::vector<std::size_t>> born_at_;      // for each step, the buffers that get memory just before it
  std::vector<std::vector<std::size_t>> freed_after_;  // for each step, the slots that it is the last to use
  std::vector<OwnedBlock> blocks_;                     // for each slot
  std::vector<std::size_t> early_results_;             // they get memory before the first step
  std::vector<std::byte*> addresses_;                  // of those, in the last call
  std::int64_t runs_ = 0;
};

}  // namespace gradwell::detail::compiler

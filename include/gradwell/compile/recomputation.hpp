// Lowers a plan's peak memory on the CPU. A cheap result that is kept only for the backward pass is dropped, and
// computed again when that needs it.
//
// Recomputing takes time, so the pass stops once the peak is well under eager mode's, or it has used its share of time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "gradwell/compile/arena_layout.hpp"
#include "gradwell/compile/overhead.hpp"

namespace gradwell::detail::compiler {

/// The bytes that the program's own tensors may take, for the peak of all tensors to be `share` of eager mode's. It is
/// 0 where that is out of reach or not worth any time, and for a GPU.
GRADWELL_LAZY std::size_t memory_goal(const Program& program, double share) {
  double outside = get_num_threads() * double{128 << 10};  // kernels' scratch, which the program does not list
  for (const Buffer& buffer : program.buffers) {
    if (!buffer.backend->device().is_cpu()) return 0;
    if (buffer.kind != Buffer::temporary && buffer.kind != Buffer::result)
      outside += static_cast<double>(buffer.bytes());
  }
  const double goal = (static_cast<double>(program.eager_peak) + outside) * share - outside;
  return program.eager_peak >= std::size_t{1} << 20 && goal > 0 ? static_cast<std::size_t>(goal) : 0;
}

GRADWELL_LAZY class Recomputation {
 public:
  /// The recomputed steps may take `nanoseconds` in all.
  Recomputation(Program& program, double nanoseconds)
      : program_(program),
        time_left_(nanoseconds),
        users_(program.buffers.size()),
        writers_(users_.size()),
        last_uses_(users_.size()),
        in_use_(program.steps.size()),
        is_fixed_(users_.size()),
        is_dropped_(users_.size()) {
    for (std::size_t i = 0; i < program.steps.size(); ++i) {
      for (const Use& use : program.steps[i].uses) {
        if (use.is_view() && (users_[use.buffer].empty() || users_[use.buffer].back() != i))
          users_[use.buffer].push_back(i);
        if (use.is_written() && (writers_[use.buffer].empty() || writers_[use.buffer].back() != i))
          writers_[use.buffer].push_back(i);
      }
    }
    Program copy = program;
    const std::vector<bool> is_overwritten = ArenaLayout(copy).find_overwritten();
    for (std::size_t i = 0; i < users_.size(); ++i) {
      const Buffer& buffer = program.buffers[i];
      if (users_[i].empty()) continue;
      last_uses_[i] =
          buffer.kind == Buffer::temporary ? users_[i].back() - (is_overwritten[i] ? 1 : 0) : in_use_.size() - 1;
      if (buffer.kind == Buffer::temporary || buffer.kind == Buffer::result)
        add_bytes(users_[i].front(), last_uses_[i] + 1, bytes_of(i));
    }
  }

  void run() {
    const auto goal = static_cast<std::int64_t>(memory_goal(program_, 0.74));
    if (goal == 0 || in_use_.empty()) return;
    for (std::size_t buffer = 0; buffer < users_.size(); ++buffer) {
      if (bytes_of(buffer) >= goal / 1000) add_candidate(buffer);
    }
    // The cheapest for its size first. Among equals, the one that is idle the longest.
    std::stable_sort(candidates_.begin(), candidates_.end(), [&](const Candidate& a, const Candidate& b) {
      return std::pair(a.time / static_cast<double>(bytes_of(a.buffer)), a.after) <
             std::pair(b.time / static_cast<double>(bytes_of(b.buffer)), b.after);
    });
    while (true) {
      const auto peak = static_cast<std::size_t>(std::max_element(in_use_.begin(), in_use_.end()) - in_use_.begin());
      const auto best = std::find_if(candidates_.begin(), candidates_.end(),
                                     [&](const Candidate& each) { return lowers(each, peak); });
      if (in_use_[peak] <= goal || best == candidates_.end()) break;
      choose(*best);
    }
    insert_steps();
  }

 private:
  /// A buffer that no step uses between `after` and `before`, and the step that could make it again.
  struct Candidate {
    std::size_t buffer;
    std::size_t after;
    std::size_t before;
    Step step;
    double time;
  };

  [[nodiscard]] std::int64_t bytes_of(std::size_t buffer) const {
    return static_cast<std::int64_t>(program_.buffers[buffer].bytes());
  }

  void add_bytes(std::size_t begin, std::size_t end, std::int64_t bytes) {
    for (std::size_t i = begin; i < end; ++i) in_use_[i] += bytes;
  }

  /// The part of a step that is cheap to repeat: all of a norm or a chain, or a product's epilogue.
  static std::optional<Step> cheap_part_of(const Step& step) {
    if (step.is_elementwise() || step.is<ops::Fused>()) return step;
    if (step.is_norm(NormRole::forward) || step.is_norm(NormRole::chained_forward)) {
      Step norm = step;
      const std::size_t own = step.parts.empty() ? step.uses.size() : step.parts[0].chain.first_operand;
      for (std::size_t i = ops::Norm::operand_count; i < own; ++i) {
        if (norm.uses[i].is_written()) norm.uses[i] = {};  // running statistics move only once
      }
      return norm;
    }
    if (!product_traits(step).is_forward || step.parts.empty() || step.parts[0].links.empty()) return std::nullopt;
    Step chain{&ops::Fused::def,
               &cpu::chain_kernel<>,
               step.dtype,
               {step.uses.begin() + ProductOp::operand_count, step.uses.end()}};
    if (chain.writes(step.output().buffer)) return std::nullopt;
    chain.parts = {step.parts[0]};
    chain.parts[0].keeps_packed = false;
    chain.parts[0].chain.first_operand = 0;
    chain.label = "epilogue of " + step.label;
    return chain;
  }

  void add_candidate(std::size_t buffer) {
    const std::vector<std::size_t>& users = users_[buffer];
    if (program_.buffers[buffer].kind != Buffer::temporary || writers_[buffer].size() != 1 || users.size() < 2) return;
    const std::size_t origin = writers_[buffer][0];
    std::size_t gap = 0;
    for (std::size_t i = 1; i + 1 < users.size(); ++i)
      gap = users[i + 1] - users[i] > users[gap + 1] - users[gap] ? i : gap;
    if (origin != users[0] || users[gap + 1] - users[gap] < 2) return;
    std::optional<Step> step = cheap_part_of(program_.steps[origin]);
    if (!step || !step->writes(buffer)) return;
    for (const Use& use : step->uses) {
      if (!use.is_view()) continue;
      // What it writes must be new there, and what it reads must stay as it was.
      const std::vector<std::size_t>& writers = writers_[use.buffer];
      const auto next_write = std::upper_bound(writers.begin(), writers.end(), origin);
      if (step->writes(use.buffer) ? users_[use.buffer][0] != origin || !program_.buffer_of(use).is_made_by_program()
                                   : next_write != writers.end() && *next_write < users[gap + 1])
        return;
    }
    const bool is_costly = !step->parts.empty() && step->parts[0].chain.grain <= cpu::costly_grain;
    const double time =
        nanoseconds_in_traffic(program_, *step) * (is_costly || step->op->norm != NormRole::none ? 2 : 1);
    candidates_.push_back({buffer, users[gap], users[gap + 1], std::move(*step), time});
  }

  /// Whether dropping the buffer frees more at step `peak` than its inputs then take by living longer.
  [[nodiscard]] bool lowers(const Candidate& candidate, std::size_t peak) const {
    if (candidate.after >= peak || candidate.before <= peak || candidate.time > time_left_ ||
        is_fixed_[candidate.buffer] || is_dropped_[candidate.buffer])
      return false;
    std::int64_t added = 0;
    for (const Use& use : candidate.step.uses) {
      if (!use.is_view() || candidate.step.writes(use.buffer)) continue;
      if (is_dropped_[use.buffer]) return false;
      if (last_uses_[use.buffer] < peak) added += bytes_of(use.buffer);
    }
    return 2 * added < bytes_of(candidate.buffer);
  }

  void choose(const Candidate& candidate) {
    time_left_ -= candidate.time;
    is_dropped_[candidate.buffer] = true;
    add_bytes(candidate.after + 1, candidate.before, -bytes_of(candidate.buffer));
    for (const Use& use : candidate.step.uses) {
      if (!use.is_view() || candidate.step.writes(use.buffer)) continue;
      is_fixed_[use.buffer] = true;
      std::size_t& last = last_uses_[use.buffer];
      add_bytes(last + 1, candidate.before, bytes_of(use.buffer));
      last = std::max(last, candidate.before - 1);
    }
    chosen_.push_back(&candidate);
  }

  void insert_steps() {
    std::vector<std::vector<Step>> inserted(program_.steps.size());
    for (const Candidate* candidate : chosen_) {
      Step& step = inserted[candidate->before].emplace_back(candidate->step);
      step.label += ", again";
      for (const Use& written : candidate->step.uses) {
        if (!written.is_written() || !step.touches(written.buffer)) continue;
        const std::size_t fresh = program_.add_temporary(written.buffer);
        step.replace_buffer(written.buffer, fresh);
        if (written.buffer != candidate->buffer) continue;
        for (const std::size_t user : users_[written.buffer]) {
          if (user >= candidate->before) program_.steps[user].replace_buffer(written.buffer, fresh);
        }
      }
    }
    std::vector<Step> steps;
    for (std::size_t i = 0; i < inserted.size(); ++i) {
      for (Step& step : inserted[i]) steps.push_back(std::move(step));
      steps.push_back(std::move(program_.steps[i]));
    }
    program_.steps = std::move(steps);
  }

  Program& program_;
  double time_left_;
  // For each buffer, the steps that use it and that write it, in order.
  std::vector<std::vector<std::size_t>> users_;
  std::vector<std::vector<std::size_t>> writers_;
  std::vector<std::size_t> last_uses_;
  std::vector<std::int64_t> in_use_;  // at each step, the bytes of temporaries and results
  std::vector<bool> is_fixed_;        // a recomputed step reads it
  std::vector<bool> is_dropped_;
  std::vector<Candidate> candidates_;
  std::vector<const Candidate*> chosen_;
};

}  // namespace gradwell::detail::compiler

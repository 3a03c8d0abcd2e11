// Keeps a compiled function from being slower than the eager one.
//
// Listing launches and building plans cost time that tiny ops, or shapes that never repeat, do not earn back. So each
// call is charged for them, and credited with what its plans save and a twentieth of its work. A function that runs out
// of credit runs eagerly for a while. The amounts are estimates, not timings, so that a program takes the same path,
// and rounds in the same way, at every run.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "gradwell/compile/program.hpp"

namespace gradwell::detail::compiler {

inline constexpr double nanoseconds_to_list = 150;     // a launch, and twice that for each list
inline constexpr double nanoseconds_to_check = 0.5;    // an index
inline constexpr double nanoseconds_to_plan = 10'000;  // a launch
inline constexpr double nanoseconds_per_byte = 0.01;   // from the second-level caches
inline constexpr double nanoseconds_per_flop = 0.0025;
inline constexpr double nanoseconds_to_queue = 3'000;  // a launch on a GPU

/// The time that a step on the CPU spends moving data: to and from memory, and between the links of a chain.
GRADWELL_LAZY double nanoseconds_in_traffic(const Program& program, const Step& step) {
  std::int64_t bytes = 0;
  for (const Use& use : step.uses) bytes += use.is_view() ? extent(use.layout) * program.buffer_of(use).type->bytes : 0;
  const std::size_t links = step.parts.empty() ? 0 : step.parts[0].links.size();
  const Use& written = step.uses[links == 0 ? 0 : step.parts[0].chain.first_operand];
  // A link moves three operands, in the first-level cache and so twice as fast.
  const double between_links = links < 2
                                   ? 0
                                   : static_cast<double>(links - 1) * 1.5 *
                                         static_cast<double>(written.numel() * program.buffer_of(written).type->bytes);
  return (static_cast<double>(bytes) + between_links) * nanoseconds_per_byte;
}

/// The part of a program's time that fusion can change.
GRADWELL_LAZY double nanoseconds_in_traffic(const Program& program) {
  double total = 0;
  for (const Step& step : program.steps) {
    if (!step.uses.empty())
      total += program.is_on_cpu(step) ? nanoseconds_in_traffic(program, step) : nanoseconds_to_queue;
  }
  return total;
}

/// The time of a launch, at the least.
GRADWELL_LAZY double nanoseconds_in(const Launch& launch) {
  if (!launch.output().backend().device().is_cpu()) return nanoseconds_to_queue;
  const std::size_t limit = launch.op->traffic_limit;
  std::int64_t bytes = 0;
  for (const Operand& operand : limit != no_operand ? launch.operands.subspan(limit, 1) : launch.operands)
    bytes += operand.view != nullptr ? operand.view->numel * operand.view->type().bytes : 0;
  const double flops = launch.op->flops != nullptr ? launch.op->flops(launch) : 0;
  return 100 + std::max(static_cast<double>(bytes) * nanoseconds_per_byte, flops * nanoseconds_per_flop);
}

GRADWELL_LAZY class OverheadAccount {
 public:
  void note_work(double nanoseconds) { work_ += nanoseconds; }
  void charge(double nanoseconds) { credit_ -= nanoseconds; }

  /// Ends a call. Returns how many of the next calls should run eagerly.
  std::int64_t close_call() {
    const double allowance = std::max(std::exchange(work_, 0) / 20, 1.0);
    credit_ = std::min(credit_ + allowance, most_credit);
    if (credit_ == most_credit) last_pause_ = 0;
    if (credit_ >= 0) return 0;
    const double to_repay = 1 - std::exchange(credit_, 0) / allowance;
    last_pause_ = std::min(std::max(to_repay, 4 * last_pause_), 1e9);
    return static_cast<std::int64_t>(last_pause_);
  }

 private:
  static constexpr double most_credit = 1e6;

  double credit_ = most_credit;
  double work_ = 0;
  double last_pause_ = 0;
};

}  // namespace gradwell::detail::compiler

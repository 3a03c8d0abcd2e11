// Connectionist temporal classification (Graves et al., 2006): the forward and backward sums over alignments.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "gradwell/backends/cpu/kernel.hpp"
#include "gradwell/backends/cpu/strided.hpp"
#include "gradwell/backends/cpu/vectors.hpp"
#include "gradwell/ops/loss/definitions.hpp"
#include "gradwell/runtime/scratch.hpp"

#define GRADWELL_LOOPS "gradwell/ops/loss/cpu/ctc_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

/// One sample. Its states are its labels, with a blank before, between and after them. The sums are logarithms, in
/// double.
template <class T>
struct Alignments {
  const T* log_probs;
  std::int64_t time_step, steps;
  const std::int64_t* labels;
  std::int64_t states, blank;

  [[nodiscard]] std::int64_t class_of(std::int64_t state) const { return state % 2 == 0 ? blank : labels[state / 2]; }

  /// Returns the loss. Adds its derivatives to `slopes`, if there are any.
  double run(T* slopes, bool zero_infinity) const {
    constexpr double never = -std::numeric_limits<double>::infinity();
    if (steps == 0) return states == 1 || zero_infinity ? 0 : -never;
    // Each row has two impossible states before it, and room for whole vectors.
    const std::int64_t width = round_up(states, 8) + 8;
    const Scratch<double> room(host_backend().pool(), (steps + 5) * width);
    std::fill_n(room.get(), (steps + 5) * width, never);
    double* const skips = room.get() + 2;  // 0 where a state may follow the one two before it
    double* const ahead = skips + 3 * width;
    for (std::int64_t state = 3; state < states; state += 2)
      skips[state] = class_of(state) != class_of(state - 2) ? 0 : never;
    const auto advance = GRADWELL_DISPATCH(add_predecessors<double>);
    const auto emit = [&](double* row, std::int64_t t) {
      for (std::int64_t state = 0; state < states; ++state) row[state] += log_probs[t * time_step + class_of(state)];
    };
    ahead[0] = 0;
    for (std::int64_t t = 0; t < steps; ++t) {
      advance(ahead + (t + 1) * width, ahead + t * width, skips, states, -1);
      emit(ahead + (t + 1) * width, t);
    }
    double* behind = skips + width;
    double* next = behind + width;
    advance(next, ahead + steps * width, skips, states, -1);
    const double total = next[states - 1];
    if (total == never && zero_infinity) return 0;
    behind[states - 1] = 0;
    const auto share = GRADWELL_DISPATCH(posteriors<double>);
    for (std::int64_t t = steps; slopes != nullptr && t-- > 0; std::swap(behind, next)) {
      advance(next, behind, skips + 2, states, 1);
      double* const row = ahead + (t + 1) * width;
      share(row, next, total, states);
      for (std::int64_t state = 0; state < states; ++state)
        slopes[t * time_step + class_of(state)] -= static_cast<T>(row[state]);
      emit(next, t);
    }
    return -total;
  }
};

template <class T>
void ctc_loss_kernel(const Launch& launch) {
  using Op = ops::CtcLoss;
  const auto how = launch.parameters.as<Op::Parameters>();
  const Shape& sizes = launch.view(Op::log_probs).sizes;
  const View& targets = launch.view(Op::targets);
  const auto* const steps = launch.data<std::int64_t>(Op::input_lengths);
  const auto* const lengths = launch.data<std::int64_t>(Op::target_lengths);
  const bool is_padded = targets.ndim() == 2;
  const Scratch<std::int64_t> starts(host_backend().pool(), sizes[1]);
  for (std::int64_t i = 0, start = 0; i < sizes[1]; start += is_padded ? targets.sizes[1] : lengths[i], ++i) {
    if (steps[i] < 0 || steps[i] > sizes[0])
      fail({"ctc_loss: the input length ", steps[i], " is not from 0 to ", sizes[0]});
    if (lengths[i] < 0 || lengths[i] > (is_padded ? targets.sizes[1] : targets.numel - start))
      fail({"ctc_loss: the target length ", lengths[i], " of sample ", i, " does not fit the targets ", targets.sizes});
    starts.get()[i] = start;
    for (std::int64_t at = start; at < start + lengths[i]; ++at) {
      if (const std::int64_t label = targets.data<std::int64_t>()[at];
          label < 0 || label >= sizes[2] || label == how.blank)
        fail({"ctc_loss: label ", label, " is the blank, or is out of range for ", sizes[2], " classes"});
    }
  }
  T* const slopes = launch.data<T>(Op::slopes);
  parallel_for(sizes[1], 1, [&](Range samples) {
    for (std::int64_t i = samples.begin; i < samples.end; ++i) {
      for (std::int64_t t = 0; slopes != nullptr && t < sizes[0]; ++t)
        std::fill_n(slopes + (t * sizes[1] + i) * sizes[2], sizes[2], T{0});
      const Alignments<T> sample{launch.data<T>(Op::log_probs) + i * sizes[2],   sizes[1] * sizes[2], steps[i],
                                 targets.data<std::int64_t>() + starts.get()[i], 2 * lengths[i] + 1,  how.blank};
      launch.data<T>(Op::losses)[i] =
          static_cast<T>(sample.run(slopes != nullptr ? slopes + i * sizes[2] : nullptr, how.zero_infinity));
    }
  });
}

template <class T>
inline constexpr CpuKernel kernel<ops::CtcLoss, T> = &ctc_loss_kernel<T>;

}  // namespace gradwell::detail::cpu

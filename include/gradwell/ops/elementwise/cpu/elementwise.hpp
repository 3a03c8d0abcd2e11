// Formulas, copies and casts.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "gradwell/backends/cpu/halves.hpp"
#include "gradwell/backends/cpu/kernel.hpp"
#include "gradwell/backends/cpu/strided.hpp"
#include "gradwell/backends/cpu/vectors.hpp"
#include "gradwell/ops/elementwise/definitions.hpp"

namespace gradwell::detail::cpu {

template <class Signature>
inline constexpr std::size_t arity = 0;
template <class... Arguments>
inline constexpr std::size_t arity<void(Arguments...)> = sizeof...(Arguments);

using FormulaValues = std::false_type;
using FormulaTruths = std::true_type;

}  // namespace gradwell::detail::cpu

#define GRADWELL_LOOPS "gradwell/ops/elementwise/cpu/elementwise_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

/// Runs a float loop on half-precision data, converting it in pieces that stay in L1.
template <class H>
[[gnu::noinline]] void run_widened(const Run& run, Loop loop, std::size_t inputs, FormulaForm form) {
  constexpr std::int64_t piece = 512;
  alignas(64) std::array<std::array<float, piece>, 4> staged;
  const auto widen = GRADWELL_DISPATCH(widen_run<H>);
  const auto narrow = GRADWELL_DISPATCH(narrow_run<H>);
  Run wide{run.data, 0, run.repeated, 0, false, false};
  for (std::int64_t at = 0; at < run.count; at += piece) {
    wide.count = std::min(piece, run.count - at);
    for (std::size_t i = 0; i <= inputs; ++i) {
      if (((run.numbers >> i) & 1U) != 0) continue;
      const bool repeats = ((run.repeated >> i) & 1U) != 0;
      const bool is_bool = i == 0 ? form == FormulaForm::predicate : i == 1 && form == FormulaForm::masked;
      wide.data[i] = is_bool ? run.data[i] + (repeats ? 0 : at) : reinterpret_cast<std::byte*>(staged[i].data());
      if (i > 0 && !is_bool)
        widen(staged[i].data(), reinterpret_cast<const H*>(run.data[i]) + (repeats ? 0 : at), repeats ? 1 : wide.count);
    }
    loop(wide);
    if (form != FormulaForm::predicate) narrow(reinterpret_cast<H*>(run.data[0]) + at, staged[0].data(), wide.count);
  }
}

template <class Op, class H>
void half_formula_loop(const Run& run) {
  using F = baseline::Formula<Op>;
  run_widened<H>(run, GRADWELL_DISPATCH(formula_loop<Op, float>), arity<typename F::template Signature<float>>,
                 F::form);
}

template <class Op, class T>
void formula_kernel(const Launch& launch) {
  constexpr bool costly = Op::form == FormulaForm::costly;
  constexpr std::int64_t grain = costly ? costly_grain : elementwise_grain;
  if constexpr (Half<T>) {
    run_elementwise(launch, &half_formula_loop<Op, T>, grain);
  } else {
    run_elementwise(launch, GRADWELL_DISPATCH(formula_loop<Op, LaneFor<T>>), grain);
  }
}

GRADWELL_LAZY void copy_kernel(const Launch& launch) { run_elementwise(launch, nullptr); }

template <class To, class From>
void cast_loop(const Run& run) {
  auto* to = reinterpret_cast<To*>(run.data[0]);
  const auto* from = reinterpret_cast<const From*>(run.data[1]);
  const std::int64_t count = run.count;
  const std::int64_t step = run.repeated != 0 ? 0 : 1;
  if constexpr (Half<From> && std::same_as<To, float>) {
    if (step == 1) return GRADWELL_DISPATCH(widen_run<From>)(to, from, count);
  } else if constexpr (Half<To> && std::same_as<From, float>) {
    if (step == 1) return GRADWELL_DISPATCH(narrow_run<To>)(to, from, count);
  }
  std::int64_t at = 0;
  // -O2 vectorises only loops of a fixed length over memory that cannot overlap.
  for (std::array<From, 16> block; step == 1 && at + 16 <= count; at += 16) {
    std::memcpy(static_cast<void*>(block.data()), from + at, sizeof(block));
    for (std::size_t i = 0; i < block.size(); ++i) (to + at)[i] = convert<To>(block[i]);
  }
  for (; at < count; ++at) to[at] = convert<To>(from[at * step]);
}

template <class To, class From>
void cast_kernel(const Launch& launch) {
  run_elementwise(launch, &cast_loop<To, From>);
}

template <class T>
void add_term_kernel(const Launch& launch) {
  using Op = ops::AddTerm;
  const auto how = launch.parameters.as<Op::Parameters>();
  const auto add = GRADWELL_DISPATCH(add_term_loop<T>);
  parallel_for(launch.output().numel, elementwise_grain, [&](Range part) {
    add(launch.data<T>(Op::target) + part.begin, launch.data<T>(Op::left) + part.begin,
        launch.data<T>(Op::right) + part.begin, part.size(), static_cast<T>(how.factor), how.divides);
  });
}

template <class T>
inline constexpr CpuKernel kernel<ops::AddTerm, T> = &add_term_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::Copy, T> = &copy_kernel<>;

template <std::derived_from<FormulaOp> Op, class T>
inline constexpr CpuKernel kernel<Op, T> = &formula_kernel<Op, T>;

}  // namespace gradwell::detail::cpu

namespace gradwell::detail {

template <class To, class From>
CpuKernel cpu_cast_kernel([[maybe_unused]] DType to, DType from) {
  if constexpr (Untyped<To>) {
    return visit(to, [=]<class T>(std::type_identity<T>) { return cpu_cast_kernel<T, From>(to, from); });
  } else if constexpr (Untyped<From>) {
    return visit(from, [=]<class T>(std::type_identity<T>) { return cpu_cast_kernel<To, T>(to, from); });
  } else {
    return from == dtype_of<From> ? &cpu::cast_kernel<To, From> : nullptr;  // see check_holds
  }
}

}  // namespace gradwell::detail

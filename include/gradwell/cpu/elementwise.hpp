// Formulas, copies and casts.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "gradwell/core/kernel_parameters.hpp"
#include "gradwell/cpu/strided.hpp"
#include "gradwell/cpu/vectors.hpp"

namespace gradwell::detail::cpu {

template <class Signature>
inline constexpr std::size_t arity = 0;
template <class... Arguments>
inline constexpr std::size_t arity<void(Arguments...)> = sizeof...(Arguments);

using FormulaValues = std::false_type;
using FormulaTruths = std::true_type;

}  // namespace gradwell::detail::cpu

#define GRADWELL_LOOPS "gradwell/cpu/loops/elementwise.inl"
#include "gradwell/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

template <FormulaName name, class T>
void formula_kernel(const Launch& launch) {
  constexpr bool costly = baseline::Formula<name>::form == FormulaForm::costly;
  run_elementwise(launch, GRADWELL_DISPATCH(formula_loop<name, LaneFor<T>>), costly ? costly_grain : elementwise_grain);
}

template <class>
void copy_kernel(const Launch& launch) {
  run_elementwise(launch, nullptr);
}

template <class To, class From>
void cast_loop(const Run& run) {
  auto* to = reinterpret_cast<To*>(run.data[0]);
  const auto* from = reinterpret_cast<const From*>(run.data[1]);
  const std::int64_t count = run.count;
  const std::int64_t step = run.repeated != 0 ? 0 : 1;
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

}  // namespace gradwell::detail::cpu

// Formulas on complex numbers, and copies of them.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "gradwell/backends/cpu/strided.hpp"
#include "gradwell/ops/complex/cpu/parts.hpp"

#define GRADWELL_LOOPS "gradwell/ops/complex/cpu/complex_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

template <class Op>
void complex_formula_kernel(const Launch& launch) {
  constexpr std::int64_t grain = std::is_same_v<Op, complex_formulas::Exp> ? costly_grain : elementwise_grain / 2;
  const Loop loop = launch.dtype == DType::float32 ? GRADWELL_DISPATCH(complex_math::formula_loop<Op, float>)
                                                   : GRADWELL_DISPATCH(complex_math::formula_loop<Op, double>);
  run_elementwise(launch, loop, grain);
}

inline void complex_copy_kernel(const Launch& launch) { run_elementwise(launch, nullptr); }

template <class To, class From>
void copy_numbers(To* to, const From* from, Range range) {
  std::int64_t at = range.begin;
  if constexpr (!std::is_same_v<To, From>) {
    // -O2 vectorises only loops of a fixed length.
    for (; at + 16 <= range.end; at += 16) {
      for (std::int64_t i = 0; i < 16; ++i) to[at + i] = static_cast<To>(from[at + i]);
    }
  }
  std::copy(from + at, from + range.end, to + at);
}

inline void copy_parts_kernel(const Launch& launch) {
  const View& output = launch.output();
  const View& input = launch.view(ops::CopyParts::input);
  visit_parts(output.type().dtype, [&]<class To>(std::type_identity<To>) {
    visit_parts(input.type().dtype, [&]<class From>(std::type_identity<From>) {
      To* const to = output.data<To>();
      const From* const from = input.data<From>();
      parallel_for(
          ops::CopyParts::count(output), elementwise_grain, [&](Range range) { copy_numbers(to, from, range); }, 64);
    });
  });
}

}  // namespace gradwell::detail::cpu

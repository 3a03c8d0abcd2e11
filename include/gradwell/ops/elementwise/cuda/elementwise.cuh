// Launches formulas, copies and casts.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <type_traits>

#include "gradwell/backends/cuda/context.cuh"
#include "gradwell/backends/cuda/walk.hpp"
#include "gradwell/ops/elementwise/definitions.hpp"
#include "gradwell_kernels/formulas.cuh"
#include "gradwell_kernels/half_elementwise.cuh"

namespace gradwell::detail::cuda {

template <int count>
[[gnu::noinline]] void launch_walk(Context& gpu, std::span<const Operand> operands, void (*by_element)(Walk<count>),
                                   void (*by_pack)(Walk<count>), int width) {
  constexpr std::int64_t worth_two_launches = 1 << 15;
  if (operands[FormulaOp::output].view->numel == 0) return;
  const WalkPlan<4> plan(operands);
  const std::int64_t tail = plan.run() % width;
  const bool packs =
      (tail == 0 || (plan.is_one_run() && plan.run() >= worth_two_launches)) && plan.can_vectorize(width);
  const std::int64_t packed = packs ? plan.run() - tail : 0;
  if (packed > 0) {
    const Walk<count> walk = plan.walk<count>(width, 0, packed);
    gpu.launch(by_pack, gpu.blocks_for(walk.packs), walk);
  }
  if (packed < plan.run()) {
    const Walk<count> walk = plan.walk<count>(1, packed, plan.run());
    gpu.launch(by_element, gpu.blocks_for(walk.packs), walk);
  }
}

template <class Op, class Output, class... Inputs>
void launch_elementwise(Context& gpu, std::span<const Operand> operands) {
  using Function = Elementwise<Op, Output, Inputs...>;
  constexpr int width = std::min({full_width<Output>, full_width<Inputs>...});
  launch_walk<Function::operand_count>(gpu, operands, &elementwise_kernel<Function, 1>,
                                       &elementwise_kernel<Function, width>, width);
}

template <class Op, FormulaForm form, class T, class... Others>
void launch_formula(Context& gpu, std::span<const Operand> operands, void (* /*signature*/)(T, Others...)) {
  using Output = std::conditional_t<form == FormulaForm::predicate, bool, T>;
  using First = std::conditional_t<form == FormulaForm::masked, bool, T>;
  launch_elementwise<Op, Output, First, Others...>(gpu, operands);
}

template <class Op, FormulaForm form, class... Others>
void launch_half_formula(Context& gpu, std::span<const Operand> given, DType dtype,
                         void (* /*signature*/)(float, Others...)) {
  using Function = HalfElementwise<Op, std::conditional_t<form == FormulaForm::predicate, bool, float>,
                                   std::conditional_t<form == FormulaForm::masked, bool, float>, Others...>;
  constexpr int width = full_width<std::uint16_t>;
  std::array<Operand, Function::operand_count> operands;
  std::copy_n(given.begin(), operands.size(), operands.begin());
  operands[FormulaOp::output].value = dtype == DType::bfloat16;
  launch_walk<Function::operand_count>(gpu, operands, &elementwise_kernel<Function, 1>,
                                       &elementwise_kernel<Function, width>, width);
}

template <class Op, template <class> class Formula>
void run_on_halves(Context& gpu, const Launch& launch) {
  if constexpr (Op::def.types.contains(DType::bfloat16)) {
    using Signature = typename Formula<float>::Signature;
    if (is_half(launch.dtype))
      return launch_half_formula<Formula<float>, Op::form>(gpu, launch.operands, launch.dtype,
                                                           static_cast<Signature*>(nullptr));
  }
  fail_type(launch, launch.dtype);
}

namespace run_formula {
#define GRADWELL_FOR_TYPE(Type, type_name, name)                                                     \
  if (dtype == DType::type_name) {                                                                   \
    using Op = formula::name<Type>;                                                                  \
    return launch_formula<Op, its_form>(gpu, launch.operands, static_cast<Op::Signature*>(nullptr)); \
  }
#define GRADWELL_FORMULA(name, types, form, ...)               \
  inline void name(Context& gpu, const Launch& launch) {       \
    constexpr FormulaForm its_form = FormulaForm::form;        \
    const DType dtype = launch.dtype;                          \
    GRADWELL_FOR_##types(GRADWELL_FOR_TYPE, name);             \
    run_on_halves<formulas::name, formula::name>(gpu, launch); \
  }
#include "gradwell/ops/elementwise/formulas.inl"
#undef GRADWELL_FORMULA
#undef GRADWELL_FOR_TYPE
}  // namespace run_formula

#define GRADWELL_FORMULA(name, ...) \
  template <>                       \
  inline constexpr Launcher launcher<formulas::name> = &run_formula::name;
#include "gradwell/ops/elementwise/formulas.inl"
#undef GRADWELL_FORMULA

/// Applies ReLU to the launch's output, in place.
inline void rectify_output(Context& gpu, const Launch& launch) {
  const std::array<Operand, 2> operands{updates(launch.output()), reads(launch.output())};
  run_formula::relu(gpu, {&formulas::relu::def, nullptr, launch.output().type().dtype, operands});
}

/// Copies raw bits, so one kernel serves all types of the same size.
inline void copy_elements(Context& gpu, const View& to, const Operand& from) {
  const std::array<Operand, 2> operands{writes(to), from};
  switch (to.type().bytes) {
    case 1:
      return launch_elementwise<Identity, std::uint8_t, std::uint8_t>(gpu, operands);
    case 2:
      return launch_elementwise<Identity, std::uint16_t, std::uint16_t>(gpu, operands);
    case 4:
      return launch_elementwise<Identity, std::uint32_t, std::uint32_t>(gpu, operands);
    default:
      return launch_elementwise<Identity, std::uint64_t, std::uint64_t>(gpu, operands);
  }
}

inline void run_copy(Context& gpu, const Launch& launch) {
  copy_elements(gpu, launch.output(), launch.operands[ops::Copy::input]);
}

template <class To, class From>
void cast_elements(Context& gpu, const View& to, const View& from) {
  const std::array<Operand, 2> operands{writes(to), reads(from)};
  launch_elementwise<Convert<To, From>, Stored<To>, Stored<From>>(gpu, operands);
}

inline void convert_elements(Context& gpu, const View& to, const View& from) {
  visit(to.type().dtype, [&]<class To>(std::type_identity<To>) {
    visit(from.type().dtype, [&]<class From>(std::type_identity<From>) {
      if constexpr (std::is_same_v<To, From>) {
        copy_elements(gpu, to, reads(from));
      } else {
        cast_elements<To, From>(gpu, to, from);
      }
    });
  });
}

inline void run_cast(Context& gpu, const Launch& launch) {
  convert_elements(gpu, launch.output(), launch.view(ops::Cast::input));
}

template <>
inline constexpr Launcher launcher<ops::Copy> = &run_copy;
template <>
inline constexpr Launcher launcher<ops::WeightCopy> = &run_cast;
template <>
inline constexpr Launcher launcher<ops::Widen> = &run_cast;

}  // namespace gradwell::detail::cuda

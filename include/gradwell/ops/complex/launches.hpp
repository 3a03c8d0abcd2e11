// Launches the complex kernels, off the tape, and translates the core ops' launches into them.
//
// Only ops that are linear over the reals are translated, since only their derivatives need no conjugate. That serves
// copies, fills, indexing, padding, `where` and sums. Equality has no derivative. Every other op throws, and names
// itself.
#pragma once

#include <array>
#include <cstdint>

#include "gradwell/ops/complex/cpu/complex.hpp"
#include "gradwell/ops/complex/types.hpp"
#include "gradwell/ops/methods.hpp"

namespace gradwell::detail {

inline const ElementOps& real_type_for(DType dtype) {
  return part_type(dtype) == DType::float32 ? element_type<float>() : element_type<double>();
}

inline const ElementOps& complex_type_for(DType dtype) { return complex_ops().type(complex_type(dtype)); }

/// The output operand comes first.
template <class Op, class... Inputs>
void launch_complex(const Operand& output, const Inputs&... inputs) {
  const std::array<Operand, 1 + sizeof...(Inputs)> operands{output, inputs...};
  run({&Op::def, &cpu::complex_formula_kernel<Op>, part_type(output.view->type().dtype), operands});
}

/// A new tensor of `type`, in the inputs' broadcast shape.
template <class Op, class... Inputs>
AnyTensor complex_formula(const ElementType& type, const Inputs&... inputs) {
  std::array<Operand, 1 + sizeof...(Inputs)> operands{Operand{}, inputs...};
  return launch_elementwise(Op::def, &cpu::complex_formula_kernel<Op>, part_type(type.dtype), type, operands);
}

/// Zero in either precision.
inline Operand zero_part() { return immediate(0.0); }

/// A 0-d tensor, from two immediates.
inline AnyTensor complex_constant(const ElementType& type, Backend& backend, const Operand& re, const Operand& im) {
  AnyTensor result = allocate("complex", type, {}, backend);
  launch_complex<complex_formulas::Make>(writes(result), re, im);
  return result;
}

/// Both views are contiguous.
inline void launch_copy_parts(const View& target, const View& source) {
  const std::array<Operand, ops::CopyParts::operand_count> operands{writes(target), reads(source)};
  run({&ops::CopyParts::def, &cpu::copy_parts_kernel, part_type(target.type().dtype), operands});
}

/// One of a core op's launches on complex operands.
class ComplexLaunch {
 public:
  explicit ComplexLaunch(const Launch& launch) : launch_(launch), output_(launch.output()) {}

  void translate() const {
    const NoGrad no_grad;
    if (is<ops::Copy>()) return copy();
    if (is<formulas::neg>()) return launch_complex<complex_formulas::Neg>(launch_.operands[0], launch_.operands[1]);
    if (is<formulas::add>()) return binary<complex_formulas::Add>();
    if (is<formulas::sub>()) return binary<complex_formulas::Sub>();
    if (is<formulas::mul>() && needs_no_conjugate()) return binary<complex_formulas::Mul>();
    if (is<formulas::div>() && needs_no_conjugate()) return binary<complex_formulas::Div>();
    if (is<formulas::where>()) return choose();
    if (is<formulas::eq>()) return compare_parts<formulas::eq>(false);
    if (is<formulas::ne>()) return compare_parts<formulas::ne>(true);
    if (is<ops::Sum>()) return add_up();
    if (is<ops::Gather>()) return gather_parts();
    if (is<ops::Scatter>()) return scatter_parts();
    fail_complex(launch_.name(), launch_.dtype);
  }

 private:
  using Pair = std::array<AnyTensor, 2>;

  template <class Op>
  [[nodiscard]] bool is() const {
    return launch_.op == &Op::def;
  }

  /// True for a real factor, and in place, which is never on the tape.
  [[nodiscard]] bool needs_no_conjugate() const {
    return launch_.operands[2].view == nullptr || launch_.operands[0].access == Access::update;
  }

  [[nodiscard]] AnyTensor input(std::size_t index) const {
    const Operand& operand = launch_.operands[index];
    if (operand.view != nullptr) return alias(*operand.view);
    return complex_constant(complex_type_for(launch_.dtype), output_.backend(), operand, zero_part());
  }

  [[nodiscard]] AnyTensor new_real(const Shape& sizes) const {
    return allocate(launch_.name(), real_type_for(launch_.dtype), sizes, output_.backend());
  }

  [[nodiscard]] Pair parts_of_operand(std::size_t index) const {
    const AnyTensor z = input(index);
    const ElementType& type = real_type_for(launch_.dtype);
    return {complex_formula<complex_formulas::Real>(type, reads(z)),
            complex_formula<complex_formulas::Imag>(type, reads(z))};
  }

  void write_parts(const Pair& parts) const {
    launch_complex<complex_formulas::Make>(launch_.operands[0], reads(parts[0]), reads(parts[1]));
  }

  /// The same op on real operands.
  template <class Op, class... Operands>
  void launch_real(const ParameterBytes& parameters, const Operands&... each) const {
    const std::array<Operand, sizeof...(Operands)> operands{each...};
    const DType dtype = part_type(launch_.dtype);
    const CpuKernel kernel =
        visit_parts(dtype, [&]<class T>(std::type_identity<T>) { return cpu_kernel<Op, Kernels<T>>(dtype); });
    run({&Op::def, kernel, dtype, operands, parameters});
  }

  void copy() const {
    const Operand& source = launch_.operands[ops::Copy::input];
    if (source.view == nullptr) return launch_complex<complex_formulas::Make>(launch_.operands[0], source, zero_part());
    run({&ops::ComplexCopy::def, &cpu::complex_copy_kernel, part_type(launch_.dtype), launch_.operands});
  }

  template <class Op>
  void binary() const {
    launch_complex<Op>(launch_.operands[0], reads(input(1)), reads(input(2)));
  }

  void choose() const {
    const Pair if_set = parts_of_operand(2);
    const Pair if_clear = parts_of_operand(3);
    const Pair chosen{new_real(output_.sizes), new_real(output_.sizes)};
    for (std::size_t i = 0; i < 2; ++i)
      launch_real<formulas::where>({}, writes(chosen[i]), launch_.operands[1], reads(if_set[i]), reads(if_clear[i]));
    write_parts(chosen);
  }

  /// `decisive` is the outcome for one part that decides the whole.
  template <class Op>
  void compare_parts(bool decisive) const {
    const Pair left = parts_of_operand(1);
    const Pair right = parts_of_operand(2);
    const auto compared = [&](std::size_t part) {
      AnyTensor mask = allocate(launch_.name(), element_type<bool>(), output_.sizes, output_.backend());
      launch_real<Op>({}, writes(mask), reads(left[part]), reads(right[part]));
      return typed<bool>(std::move(mask));
    };
    const Tensor<bool> re = compared(0);
    const Tensor<bool> im = compared(1);
    launch_copy(output_, reads(decisive ? re | im : re & im));
  }

  /// The real kernel reads its dense operands only through the Axis, so the parts can be its innermost dimension.
  void add_up() const {
    Axis axis = launch_.parameters.as<Axis>();
    axis.inner *= 2;
    launch_real<ops::Sum>(axis, launch_.operands[ops::Sum::output], launch_.operands[ops::Sum::input]);
  }

  void gather_parts() const {
    const auto& each = launch_.operands;
    // The kernel moves words of up to 8 bytes, whatever they hold.
    if (launch_.dtype == DType::complex64)
      return launch_real<ops::Gather>(launch_.parameters, each[0], each[1], each[2]);
    const Pair source = parts_of_operand(ops::Gather::source);
    const Pair picked{new_real(output_.sizes), new_real(output_.sizes)};
    for (std::size_t i = 0; i < 2; ++i) {
      launch_real<ops::Gather>(launch_.parameters, writes(picked[i]), reads(source[i]),
                               launch_.operands[ops::Gather::index]);
    }
    write_parts(picked);
  }

  void scatter_parts() const {
    const Pair target = parts_of_operand(ops::Scatter::target);
    const Pair source = parts_of_operand(ops::Scatter::source);
    for (std::size_t i = 0; i < 2; ++i) {
      launch_real<ops::Scatter>(launch_.parameters, updates(target[i]), reads(source[i]),
                                launch_.operands[ops::Scatter::index]);
    }
    write_parts(target);
  }

  const Launch& launch_;
  const View& output_;
};

}  // namespace gradwell::detail

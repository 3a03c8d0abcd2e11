// Launches an elementwise formula on broadcast operands. Recording is up to the op.
#pragma once

#include <array>
#include <cmath>
#include <concepts>
#include <span>
#include <type_traits>

#include "gradwell/autograd/view_history.hpp"

namespace gradwell::detail {

/// Refers to a tensor of T, or holds a number, which is not rounded to a half type.
template <class T>
class Term : public MaybeTensor {
 public:
  Term(const AnyTensor& tensor) : MaybeTensor(tensor) {
    if (core() == nullptr) fail_undefined();
  }
  Term(Widened<T> number) : number_(number) {}
  /// For derivatives: the saved tensor, or the number that stood in its place.
  Term(const AnyTensor& saved, Widened<T> number) : MaybeTensor(saved), number_(number) {}

  [[nodiscard]] Operand operand() const { return core() != nullptr ? reads(core()->view) : immediate(number_); }
  [[nodiscard]] Widened<T> number() const { return number_; }

 private:
  Widened<T> number_{};
};

/// Operand 0 is set here, to the result. That has the order in memory of the first input that has its shape.
[[gnu::noinline]] inline AnyTensor launch_elementwise(const char* op, CpuKernel kernel, const ElementType& type,
                                                      std::span<Operand> operands) {
  const View* model = nullptr;
  const Shape* sizes = nullptr;
  Shape broadcast;
  for (const Operand& input : operands.subspan(1)) {
    if (input.view == nullptr || (sizes != nullptr && *sizes == input.view->sizes)) continue;
    if (sizes != nullptr) broadcast = broadcast_shapes(op, *sizes, input.view->sizes);
    if (sizes == nullptr || broadcast == input.view->sizes) model = input.view;
    sizes = sizes == nullptr ? &model->sizes : &broadcast;
  }
  if (model == nullptr) fail_undefined();
  AnyTensor output = sizes == &model->sizes || *sizes == model->sizes ? allocate_like(op, type, *model)
                                                                      : allocate(op, type, *sizes, model->backend());
  operands[0] = writes(output);
  run({op, kernel, operands});
  return output;
}

template <class Result, std::same_as<Operand>... Inputs>
Tensor<Result> elementwise(const char* op, CpuKernel kernel, const Inputs&... inputs) {
  std::array<Operand, 1 + sizeof...(Inputs)> operands{Operand{}, inputs...};
  return typed<Result>(launch_elementwise(op, kernel, element_type<Result>(), operands));
}

template <FormulaName name, class T, class Result = T, class... Inputs>
Tensor<Result> formula(const Inputs&... inputs) {
  return elementwise<Result>(name, &cpu::formula_kernel<name, T>, Term<T>(inputs).operand()...);
}

/// A user's number as an element. One that an integer type cannot hold is an error.
template <class T, Scalar Number>
T element_from(const char* op, Number number) {
  if (!fits<T>(number)) fail({op, ": ", +number, " does not fit in ", dtype_of<T>});
  return convert<T>(number);
}

/// A number to fill a tensor with. As in PyTorch, a finite one that would become infinite is an error too.
template <class T, Scalar Number>
T fill_value(const char* op, Number number) {
  const T element = element_from<T>(op, number);
  if constexpr (Floating<T>) {
    if (std::isinf(static_cast<double>(element)) && !std::isinf(static_cast<double>(number)))
      fail({op, ": ", +number, " does not fit in ", dtype_of<T>, ": give a smaller number, or infinity"});
  }
  return element;
}

/// Whether T holds this whole number exactly.
template <class T>
bool holds_exactly(__int128_t whole) {
  const auto rounded = static_cast<double>(convert<T>(static_cast<double>(whole)));
  return std::abs(rounded) < 0x1p100 && static_cast<__int128_t>(rounded) == whole;
}

/// A factory's element type: `Named`, or float if the caller named none.
template <class Named>
using NamedOrFloat = std::conditional_t<std::is_void_v<Named>, float, Named>;

/// The number, if it is an integer that a float T rounds, and otherwise 0.
template <class T, Scalar Number>
std::int64_t rounded_whole(Number number) {
  if constexpr (std::same_as<T, float> && std::integral<Number>) {
    if (!holds_exactly<float>(number)) return static_cast<std::int64_t>(number);
  }
  return 0;
}

/// PyTorch would keep an integer in int64, so where the caller named no type, float must not round it.
inline void refuse_rounded_whole(const char* op, std::int64_t whole) {
  if (whole == 0) return;
  fail({op, ": the whole number ", whole, " does not fit in float32: name the type, as in ", op, "<std::int64_t>"});
}

}  // namespace gradwell::detail

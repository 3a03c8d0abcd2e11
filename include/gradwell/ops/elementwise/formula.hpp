// Launches an elementwise formula on broadcast operands. Recording it on the tape is up to the op.
#pragma once

#include <array>
#include <cstddef>
#include <initializer_list>
#include <span>

#include "gradwell/ops/element_type.hpp"

namespace gradwell::detail {

/// An operand of a formula: it refers to a tensor, or holds a number.
class Term : public MaybeTensor {
 public:
  Term(const Handle& tensor) : MaybeTensor(tensor) {
    if (core() == nullptr) fail_undefined();
  }
  Term(const Number& number) : number_(number) {}
  template <Scalar S>
  Term(S number) : number_(number) {}
  /// For derivatives: the saved tensor, or the number that stood in its place.
  Term(const Handle& saved, const Number& number) : MaybeTensor(saved), number_(number) {}

  [[nodiscard]] bool is_number() const { return core() == nullptr; }
  [[nodiscard]] const Number& number() const { return number_; }
  [[nodiscard]] const ElementType& type() const { return core()->view.type(); }

  /// For a formula on `dtype`. A number is not rounded to a half type.
  [[nodiscard]] Operand operand(const char* op, DType dtype) const {
    if (!is_number()) {
      if (type().dtype != dtype) fail_mixed_types(op, dtype, type().dtype);
      return reads(core()->view);
    }
    number_.check_fits(op, dtype);
    return {Access::immediate, nullptr, number_.as_element(is_half(dtype) ? DType::float32 : dtype)};
  }

 private:
  Number number_;
};

/// Of two terms, at most one is a number.
inline const Number& number_among(const Term& left, const Term& right) {
  return (left.is_number() ? left : right).number();
}

/// Whether `expanded` repeats along some dimension, and has the rest in the order of `other`, which has its shape.
GRADWELL_FUNCTION bool leaves_order_to(const View& expanded, const View& other) {
  const auto has_place = [&](int dim) { return expanded.sizes[dim] > 1 && expanded.strides[dim] != 0; };
  bool repeats = false;
  for (int i = 0; i < expanded.ndim(); ++i) {
    repeats = repeats || (expanded.sizes[i] > 1 && expanded.strides[i] == 0);
    for (int k = 0; k < i; ++k) {
      if (has_place(i) && has_place(k) &&
          (expanded.strides[i] < expanded.strides[k]) != (other.strides[i] < other.strides[k]))
        return false;
    }
  }
  return repeats && is_dense(other);
}

/// Allocates a result of `type` as the first operand, and runs the launch. The result takes the memory order of the
/// first input that has the result's shape. As in PyTorch, a later one settles what an expanded input leaves open.
GRADWELL_FUNCTION AnyTensor launch_elementwise(const OpDef& op, CpuKernel kernel, DType dtype, const ElementType& type,
                                               std::span<Operand> operands) {
  const View* model = nullptr;
  const Shape* sizes = nullptr;
  Shape broadcast;
  for (const Operand& input : operands.subspan(1)) {
    if (input.view == nullptr) continue;
    if (sizes != nullptr && *sizes == input.view->sizes) {
      if (!model->contiguous && model->sizes == *sizes && leaves_order_to(*model, *input.view)) model = input.view;
      continue;
    }
    if (sizes != nullptr) broadcast = broadcast_shapes(op.name, *sizes, input.view->sizes);
    if (sizes == nullptr || broadcast == input.view->sizes) model = input.view;
    sizes = sizes == nullptr ? &model->sizes : &broadcast;
  }
  if (model == nullptr) fail_undefined();
  AnyTensor output = sizes == &model->sizes || *sizes == model->sizes
                         ? allocate_like(op.name, type, *model)
                         : allocate(op.name, type, *sizes, model->backend());
  operands.front() = writes(output);
  run({&op, kernel, dtype, operands});
  return output;
}

/// It computes in the type of the tensors among `inputs`. The result has that type too, unless `result_type` is given.
GRADWELL_FUNCTION AnyTensor launch_formula(const OpDef& op, KernelForType kernel_for,
                                           std::initializer_list<Term> inputs, const ElementType* result_type) {
  const Term* tensor = inputs.begin();
  while (tensor->is_number()) {
    if (++tensor == inputs.end()) fail_undefined();
  }
  const ElementType& type = tensor->type();
  // Each is built in place: clearing the array and then copying into it costs a tiny op a tenth of its time.
  const auto input = [&](std::size_t i) {
    return i < inputs.size() ? inputs.begin()[i].operand(op.name, type.dtype) : Operand{};
  };
  std::array<Operand, 4> operands{Operand{}, input(0), input(1), input(2)};
  return launch_elementwise(op, kernel_for(type.dtype), type.dtype, result_type != nullptr ? *result_type : type,
                            {operands.data(), inputs.size() + 1});
}

template <class Formula, class K, class... Inputs>
AnyTensor formula(const Inputs&... inputs) {
  return launch_formula(Formula::def, &cpu_kernel<Formula, Kernels<K>>, {Term(inputs)...}, nullptr);
}

/// For a formula that gives a mask.
template <class Formula, class K, class... Inputs>
Tensor<bool> predicate(const Inputs&... inputs) {
  return typed<bool>(
      launch_formula(Formula::def, &cpu_kernel<Formula, Kernels<K>>, {Term(inputs)...}, &element_type<bool>()));
}

}  // namespace gradwell::detail

// The in-place forms of the elementwise ops, beyond plain arithmetic.
#pragma once

#include <array>
#include <initializer_list>

#include "gradwell/ops/elementwise/blending.hpp"
#include "gradwell/ops/elementwise/division.hpp"

namespace gradwell::detail {

/// `self = function(self)`. A derivative may save its input, so while the write is recorded that is a copy.
template <class T, class Function>
void replace_by(const char* op, const Tensor<T>& self, const Function& function) {
  (void)check_write(op, self, {});
  const AnyTensor result = function(is_grad_enabled() ? clone(self) : self);
  if (result.dtype() != self.dtype())
    fail_element_type(op, "only a floating tensor can hold this result in place", self.dtype());
  if (sizes_of(result) != sizes_of(self))
    fail({op, ": the result ", sizes_of(result), " does not have the shape being written, ", sizes_of(self)});
  copy_into(self, result);
}

/// Runs a formula straight into a floating `self`, unless the write must be recorded. Returns whether it did.
GRADWELL_LAZY bool write_formula(const char* op, const AnyTensor& self, const OpDef& formula, KernelForType kernel_for,
                                 std::initializer_list<Term> inputs) {
  if (!self.is_floating_point() || check_write(op, self, {})) return false;
  std::array<Operand, 4> operands{updates(self)};
  std::size_t count = 1;
  for (const Term& input : inputs) {
    operands[count++] = input.operand(op, self.dtype());
    if (input.is_number()) continue;
    const View& view = input.core()->view;
    const bool overlaps = may_share_memory(view, view_of(self)) && !shows_same_elements(view, view_of(self));
    if (needs_grad(input) || overlaps || !broadcasts_to(view.sizes, sizes_of(self))) return false;
  }
  run({&formula, kernel_for(self.dtype()), self.dtype(), {operands.data(), count}});
  return true;
}

template <class Formula, class T, class... Inputs>
bool write_formula(const char* op, const Tensor<T>& self, const Inputs&... inputs) {
  return write_formula<>(op, self, Formula::def, &cpu_kernel<Formula, Kernels<T>>, {Term(inputs)...});
}

// Defines the function behind a method with no arguments. The rest is a formula and inputs that give its result.
#define GRADWELL_IN_PLACE(name, is_fractional, Formula, ...)                   \
  template <class T>                                                           \
  void name##_method(Method /*tag*/, const Tensor<T>& self) {                  \
    check_holds_result<is_fractional>(#name "_", self);                        \
    if (!write_formula<formulas::Formula>(#name "_", self, __VA_ARGS__))       \
      replace_by(#name "_", self, [](const Tensor<T>& x) { return name(x); }); \
  }
GRADWELL_IN_PLACE(neg, false, neg, self)
GRADWELL_IN_PLACE(abs, false, abs, self)
GRADWELL_IN_PLACE(sign, false, sign, self)
GRADWELL_IN_PLACE(floor, false, floor, self)
GRADWELL_IN_PLACE(ceil, false, ceil, self)
GRADWELL_IN_PLACE(round, false, round, self)
GRADWELL_IN_PLACE(trunc, false, trunc, self)
GRADWELL_IN_PLACE(relu, false, relu, self)
GRADWELL_IN_PLACE(square, false, mul, self, self)
GRADWELL_IN_PLACE(reciprocal, true, div, 1, self)
GRADWELL_IN_PLACE(exp, true, exp, self)
GRADWELL_IN_PLACE(expm1, true, expm1, self)
GRADWELL_IN_PLACE(log, true, log, self)
GRADWELL_IN_PLACE(log1p, true, log1p, self)
GRADWELL_IN_PLACE(log2, true, log2, self)
GRADWELL_IN_PLACE(sqrt, true, sqrt, self)
GRADWELL_IN_PLACE(rsqrt, true, rsqrt, self)
GRADWELL_IN_PLACE(sin, true, sin, self)
GRADWELL_IN_PLACE(cos, true, cos, self)
GRADWELL_IN_PLACE(erf, true, erf, self)
GRADWELL_IN_PLACE(erfinv, true, erfinv, self)
GRADWELL_IN_PLACE(sigmoid, true, sigmoid, self)
GRADWELL_IN_PLACE(tanh, true, tanh, self)
#undef GRADWELL_IN_PLACE

// The same for a method that takes a number or a tensor.
#define GRADWELL_IN_PLACE(name)                                                                        \
  template <class T, TensorOrScalar Other>                                                             \
  void name##_method(Method /*tag*/, const Tensor<T>& self, const Other& other) {                      \
    check_holds_result<Floating<Other>>(#name "_", self);                                              \
    replace_by(#name "_", self, [&](const Tensor<T>& x) { return name(x, apart_from(self, other)); }); \
  }

/// An operand that a derivative can still read after `self` is written.
template <class Other>
Other apart_from(const AnyTensor& self, const Other& other) {
  if constexpr (is_tensor<Other>) {
    if (is_grad_enabled() && view_of(other).storage.get() == view_of(self).storage.get()) return clone(other);
  }
  return other;
}

GRADWELL_IN_PLACE(remainder)
GRADWELL_IN_PLACE(fmod)
GRADWELL_IN_PLACE(floor_divide)
#undef GRADWELL_IN_PLACE

template <class T, TensorOrScalar Other>
void pow_method(Method /*tag*/, const Tensor<T>& self, const Other& exponent) {
  check_holds_result<Floating<Other>>("pow_", self);
  if constexpr (!is_tensor<Other>) {
    if (exponent == 2) return void(self.square_());
  }
  replace_by("pow_", self, [&](const Tensor<T>& x) { return pow(x, apart_from(self, exponent)); });
}

template <class T, TensorOrScalar Other>
void clamp_min_method(Method /*tag*/, const Tensor<T>& self, const Other& other) {
  if (!write_formula<formulas::maximum>("clamp_min_", self, self, other)) self.clamp_(other);
}

template <class T, TensorOrScalar Other>
void clamp_max_method(Method /*tag*/, const Tensor<T>& self, const Other& other) {
  if (!write_formula<formulas::minimum>("clamp_max_", self, self, other)) self.clamp_({}, other);
}

template <class T>
void logical_not_method(Method /*tag*/, const Tensor<T>& self) {
  assign(self, cast_like(logical_not(self), self));
}

template <class T, TensorOrScalar Other>
void add_method(Method /*tag*/, const Tensor<T>& self, const Other& other, const AddOptions& options) {
  check_holds_result<Floating<Other>>("add_", self);
  if (!write_formula<formulas::scale_and_shift>("add_", self, other, options.alpha, self))
    replace_by("add_", self, [&](const Tensor<T>& x) { return add(x, other, options); });
}

template <class T, TensorOrScalar Other>
void sub_method(Method tag, const Tensor<T>& self, const Other& other, const AddOptions& options) {
  add_method(tag, self, other, {-options.alpha});
}

template <class T, TensorOrScalar Other>
void div_method(Method /*tag*/, const Tensor<T>& self, const Other& other, const DivOptions& options) {
  replace_by("div_", self, [&](const Tensor<T>& x) { return div(x, apart_from(self, other), options); });
}

template <class T, class U, class Weight>
void lerp_method(Method /*tag*/, const Tensor<T>& self, const Tensor<U>& end, const Weight& weight) {
  if (!write_formula<formulas::lerp>("lerp_", self, self, end, weight))
    replace_by("lerp_", self,
               [&](const Tensor<T>& x) { return lerp(x, apart_from(self, end), apart_from(self, weight)); });
}

/// Runs `ops::AddTerm` if it applies, and returns whether it did.
template <class T>
bool add_term(const char* op, const Tensor<T>& self, const AnyTensor& left, const AnyTensor& right,
              ops::AddTerm::Parameters how) {
  if constexpr (may_be_floating<T> && !Half<T>) {
    const View& target = view_of(self);
    const auto lines_up = [&](const AnyTensor& x) {
      return x.shape() == self.shape() && x.is_contiguous() && x.device() == self.device() && !needs_grad(x) &&
             (!may_share_memory(view_of(x), target) || shows_same_elements(view_of(x), target));
    };
    if (!target.backend().supports(ops::AddTerm::def, self.dtype()) || !self.is_contiguous() || !lines_up(left) ||
        !lines_up(right) || check_write(op, self, {}))
      return false;
    Number(how.factor).check_fits(op, self.dtype());
    launch<ops::AddTerm, T>(self.dtype(), {.target = updates(self), .left = reads(left), .right = reads(right)}, how);
    return true;
  }
  return false;
}

template <class T, class U, class V>
void addcmul_method(Method /*tag*/, const Tensor<T>& self, const Tensor<U>& left, const Tensor<V>& right,
                    const AddcmulOptions& options) {
  check_same_type("addcmul_", self, left, right);
  if (options.value == 1 && write_formula<formulas::scale_and_shift>("addcmul_", self, left, right, self)) return;
  if (add_term("addcmul_", self, left, right, {options.value, false})) return;
  if (!is_half(self.dtype())) return void(self.add_(apart_from(self, left) * apart_from(self, right), {options.value}));
  replace_by("addcmul_", self,
             [&](const Tensor<T>& x) { return addcmul(x, apart_from(self, left), apart_from(self, right), options); });
}

template <class T, class U, class V>
void addcdiv_method(Method /*tag*/, const Tensor<T>& self, const Tensor<U>& left, const Tensor<V>& right,
                    const AddcmulOptions& options) {
  check_floating("addcdiv_", self);
  check_same_type("addcdiv_", self, left, right);
  if (add_term("addcdiv_", self, left, right, {options.value, true})) return;
  if (!is_half(self.dtype())) return void(self.add_(apart_from(self, left) / apart_from(self, right), {options.value}));
  replace_by("addcdiv_", self, [&](const Tensor<T>& x) { return addcdiv(x, left, right, options); });
}

template <class T>
void nan_to_num_method(Method /*tag*/, const Tensor<T>& self, const NanToNumOptions& options) {
  const double limit = largest_finite(self.dtype());
  const bool is_symmetric = options.posinf.value_or(limit) == -options.neginf.value_or(-limit);
  if (is_symmetric &&
      write_formula<formulas::nan_to_num>("nan_to_num_", self, self, options.nan, options.posinf.value_or(limit)))
    return;
  replace_by("nan_to_num_", self, [&](const Tensor<T>& x) { return nan_to_num(x, options); });
}

}  // namespace gradwell::detail

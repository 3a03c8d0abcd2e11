// Gives the core its complex element types and ops, as the program starts.
#pragma once

#include <complex>

#include "gradwell/ops/complex/arithmetic.hpp"

namespace gradwell::detail {

inline AnyTensor add_complex_gradients(const AnyTensor& left, const AnyTensor& right, bool in_place) {
  if (!in_place) return complex_sum<complex_formulas::Add>(left, right);
  update_in_place("add_", left, right,
                  in_place_op<formulas::add, Kernels<std::complex<float>>>(&complex_sum<complex_formulas::Add>));
  return left;
}

template <class T>
GRADWELL_SHARED inline constexpr ElementOps complex_element_ops{
    {dtype_of<T>, sizeof(T)}, &add_complex_gradients, &sum_to<Kernels<T>>};

inline const ElementOps& complex_element_type(DType dtype) {
  return dtype == DType::complex64 ? complex_element_ops<std::complex<float>>
                                   : complex_element_ops<std::complex<double>>;
}

inline void translate_complex_launch(const Launch& launch) { ComplexLaunch(launch).translate(); }

inline constexpr ComplexOps all_complex_ops{
    {&translate_complex_launch, &ops::ComplexCopy::def, &cpu::complex_copy_kernel},
    &complex_element_type,
    &complex_cast,
    &complex_unary,
    &complex_sum<complex_formulas::Add>,
    &complex_sum<complex_formulas::Sub>,
    &complex_mul,
    &complex_div,
    &complex_pow,
    &complex_matmul};

// An inline variable is initialized before any variable that is defined after it, so a user's global may be complex.
GRADWELL_SHARED inline const ComplexKernels* const registered_complex_ops = complex_kernels = &all_complex_ops;

}  // namespace gradwell::detail

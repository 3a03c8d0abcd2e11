// What the separately built parts of mixed_builds offer.
#pragma once

#include <gradwell/gradwell.hpp>

#pragma GCC visibility push(default)
int library_threads();
bool library_grad_enabled();
float library_draw();
gradwell::Tensor<float> library_triple(const gradwell::Tensor<float>& x);
#pragma GCC visibility pop

float sum_with_other_flags(const gradwell::Tensor<float>& x);
int larger_by_macro(int a, int b);

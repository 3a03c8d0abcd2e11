// Built with -mavx2 and without NDEBUG, and with the macros of <windows.h>.
#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) > (b) ? (a) : (b))

#include "parts.hpp"

float sum_with_other_flags(const gradwell::Tensor<float>& x) { return (x * 3).sum().item(); }
int larger_by_macro(int a, int b) { return max(min(a, 9), b); }

// A shared library with hidden symbols and its own copy of gradwell, built at -O0.
#include "parts.hpp"

int library_threads() { return gradwell::get_num_threads(); }
bool library_grad_enabled() { return gradwell::is_grad_enabled(); }
float library_draw() { return gradwell::rand({}).item(); }
gradwell::Tensor<float> library_triple(const gradwell::Tensor<float>& x) { return x * 3 + gradwell::zeros({2}); }

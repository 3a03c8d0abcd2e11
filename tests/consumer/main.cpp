#include <gradwell/gradwell.hpp>

int main() try {
  const auto x = gradwell::tensor({1, 2, 3}).requires_grad_();
  gradwell::matmul(x, x).backward();
  return x.grad().to_vector() == std::vector<float>{2, 4, 6} ? 0 : 1;
} catch (const std::exception&) {
  return 2;
}

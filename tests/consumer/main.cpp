#include <gradwell/gradwell.hpp>
#ifdef PHOTO
#include <gradwell/image.hpp>
#endif

int main() try {
#ifdef WITH_CUDA
  if (gradwell::device_report().find("cuDNN") == std::string::npos) return 3;
#endif
#ifdef PHOTO
  if (gradwell::data::read_image(PHOTO).size(1) != 16) return 4;
#endif
  const auto x = gradwell::tensor({1, 2, 3}, gradwell::Device::best()).requires_grad_();
  gradwell::matmul(x, x).backward();
  return x.grad().to_vector() == std::vector<float>{2, 4, 6} ? 0 : 1;
} catch (const std::exception&) {
  return 2;
}

#include <gradwell/devices.hpp>
#include <iostream>

int wrapped();

namespace {
const bool known_before_main = gradwell::detail::gpu_provider != nullptr;
}

int main() try {
  std::cout << gradwell::device_report();
  return known_before_main ? wrapped() : 1;
} catch (const std::exception&) {
  return 2;
}

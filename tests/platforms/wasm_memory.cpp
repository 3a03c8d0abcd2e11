// Memory with 32-bit addresses. It is run as WebAssembly.
#include <cstdint>
#include <gradwell/gradwell.hpp>
#include <iostream>

namespace gw = gradwell;

namespace {

bool is_refused(std::int64_t floats) {
  try {
    (void)gw::empty({floats});
    std::cerr << "a tensor of " << floats << " floats was not refused\n";
    return false;
  } catch (const gw::OutOfMemoryError&) {
    return true;
  }
}

}  // namespace

int main() try {
  // As 32-bit sizes, these would be 4 bytes, and 0 once rounded up.
  if (!is_refused((1 << 30) + 1) || !is_refused((1 << 30) - 1)) return 1;
  // More in all than there are addresses, so each must really be given back.
  for (int round = 0; round < 100; ++round) {
    (void)gw::empty({16 << 20});
    gw::empty_cache();
  }
  std::cout << "memory ok\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

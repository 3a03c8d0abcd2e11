// Lists the CPU and the GPUs that gradwell can use, or says why there is no GPU.
#include <gradwell/gradwell.hpp>
#include <iostream>
#include <string_view>

int main(int argc, char** argv) try {
  if (argc > 1) {
    const bool asked = std::string_view(argv[1]) == "--help" || std::string_view(argv[1]) == "-h";
    (asked ? std::cout : std::cerr) << "Lists the CPU and the GPUs that gradwell can use. It takes no options.\n";
    return asked ? 0 : 2;
  }
  std::cout << gradwell::device_report();
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}

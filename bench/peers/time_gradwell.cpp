// Prints the time of each workload or, after --peak, the most bytes that tensors hold in an iteration of one.
#include <string_view>

#include "../iterations.hpp"
#include "timer.hpp"

int main(int argc, char** argv) try {
  const auto make_iteration = [](const bench::Workload& workload) { return bench::make_iteration(workload); };
  if (argc != 3 || argv[1] != std::string_view("--peak")) return bench::time_workload(argc, argv, make_iteration);
  const auto iteration = make_iteration(bench::Workload(argv[2]));
  for (int warm_up = 0; warm_up < 3; ++warm_up) iteration();
  gradwell::reset_peak_memory_stats();
  iteration();
  std::cout << gradwell::memory_stats().peak_allocated << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

#include "../iterations.hpp"
#include "timer.hpp"

int main(int argc, char** argv) {
  return bench::time_workload(argc, argv,
                              [](const bench::Workload& workload) { return bench::make_iteration(workload); });
}

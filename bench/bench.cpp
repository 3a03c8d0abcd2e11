// Google Benchmark over the rows of workloads.txt, and over ranges of sizes.
#include <benchmark/benchmark.h>

#include <fstream>
#include <iostream>
#include <sstream>
#include <string>

#include "iterations.hpp"

namespace {

void run(benchmark::State& state, const bench::Workload& workload) {
  const auto iteration = bench::make_iteration(workload);
  iteration();
  while (state.KeepRunning()) iteration();

  double elements = 1;
  for (const std::int64_t size : workload.sizes) elements *= static_cast<double>(size);
  const auto rate = benchmark::Counter::kIsIterationInvariantRate;
  if (workload.kind == "matmul") state.counters["FLOP"] = {2 * elements, rate};
  if (workload.kind == "add") state.counters["bytes"] = {3 * sizeof(float) * elements, rate};
}

void add(const std::string& name, const std::string& workload) {
  benchmark::RegisterBenchmark(name.c_str(), run, bench::Workload(workload))
      ->UseRealTime()
      ->Unit(benchmark::kMicrosecond);
}

void add_all() {
  std::ifstream table(GRADWELL_WORKLOADS);
  if (!table) throw std::runtime_error("cannot read " GRADWELL_WORKLOADS);
  for (std::string line; std::getline(table, line);) {
    std::istringstream words(line);
    std::string name;
    std::string target;
    std::string workload;
    if (!line.starts_with('#') && words >> name >> target && std::getline(words, workload)) add(name, workload);
  }
  for (const char* n : {"100", "256", "512", "2048", "4096"}) {
    add(std::string("matmul/") + n, std::string("matmul none ") + n + " " + n + " " + n);
  }
  for (const int n : {4, 1 << 10, 1 << 20, 64 << 20}) add("add/" + std::to_string(n), "add none " + std::to_string(n));
}

}  // namespace

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::AddCustomContext("instruction set", gradwell::cpu_isa());
  benchmark::AddCustomContext("threads", std::to_string(gradwell::get_num_threads()));
  add_all();
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
} catch (const std::exception& error) {
  std::cerr << "bench: " << error.what() << '\n';
  return 1;
}

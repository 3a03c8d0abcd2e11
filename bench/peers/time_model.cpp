// Prints the seconds that an ONNX model takes, and the process's peak memory in bytes.
// Usage: time_model MODEL.onnx INPUTS.npz infer|train|compiled-train|explain
#include <sys/resource.h>

#include <cstdio>
#include <gradwell/io.hpp>
#include <gradwell/onnx.hpp>

#include "timer.hpp"

namespace gw = gradwell;

int main(int argc, char** argv) try {
  if (argc != 4) return 2;
  const std::string mode = argv[3];
  gw::onnx::Model model = gw::onnx::load(argv[1]);
  const gw::StateDict inputs = gw::load(argv[2]);
  std::function<void()> step = [&] {
    const gw::NoGrad no_grad;
    (void)model.run(inputs);
  };
  if (mode.ends_with("train")) {
    model.train();
    step = [&,
            optimizer = std::make_shared<gw::optim::AdamW>(model.parameters(), gw::optim::AdamWOptions{.lr = 1e-5})] {
      optimizer->zero_grad();
      model.run(inputs).begin()->second.square().mean().backward();
      optimizer->step();
    };
    if (mode != "train") step = gw::compile(step);
  }
  const double seconds = bench::median_seconds(step);
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::printf("%g %ld\n", seconds, usage.ru_maxrss * 1024);
  if (mode == "explain") {
    gw::Profiler profiler;
    for (int call = 0; call < 20; ++call) step();
    std::printf("%s%s", model.explain().c_str(), profiler.table(60).c_str());
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

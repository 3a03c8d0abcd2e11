// Times a compiled model on a device, from inputs in host memory to outputs there.
#pragma once

#include <algorithm>
#include <cmath>
#include <gradwell/gradwell.hpp>
#include <map>
#include <numeric>
#include <vector>

#include "../shared/onnx_inputs.hpp"
#include "energy.hpp"
#include "results.hpp"
#include "stopwatch.hpp"

namespace examples::hardware {

namespace gw = gradwell;

inline Row summarize(std::int64_t batch, std::vector<double> times) {
  std::sort(times.begin(), times.end());
  const auto count = static_cast<double>(times.size());
  Row row{.batch = batch, .mean = std::accumulate(times.begin(), times.end(), 0.0) / count, .calls = std::ssize(times)};
  for (const double time : times) row.deviation += (time - row.mean) * (time - row.mean);
  row.deviation = std::sqrt(row.deviation / (count - 1));
  row.p99 = times[static_cast<std::size_t>(std::ceil(0.99 * count)) - 1];
  return row;
}

inline gw::Tensor<float> moved_to(gw::Device device, const gw::Tensor<float>& tensor) { return tensor.to(device); }
using examples::moved_to;

template <class Model, class Input>
Parts time_parts(const Model& model, const Input& input, gw::Device device, double seconds) {
  Parts totals{};
  const auto call = [&] {
    Stopwatch watch;
    const Input there = moved_to(device, input);
    gw::synchronize(device);
    totals.upload += watch.lap();
    const auto output = model(there);
    gw::synchronize(device);
    totals.compute += watch.lap();
    (void)moved_to(gw::Device::cpu(), output);
    totals.download += watch.lap();
  };
  const auto calls = static_cast<double>(time_calls(call, seconds).size());
  return {totals.upload / calls, totals.compute / calls, totals.download / calls};
}

struct Trial {
  gw::Device device;
  double seconds;        ///< for each batch
  double assumed_watts;  ///< where no counter can be read
};

/// `model` is compiled, and on the trial's device. `inputs` has a tensor or a StateDict for each size of batch.
template <class Model, class Input>
std::vector<Row> measure(const Model& model, const std::map<std::int64_t, Input>& inputs, const Trial& trial) {
  const gw::NoGrad no_grad;
  const gw::Device device = trial.device;
  const EnergyCounter counter = device.is_cpu() ? rapl_counter() : nvml_counter(device.index());
  std::vector<Row> rows;
  for (const auto& each : inputs) {
    const Input& input = each.second;
    const auto call = [&] {
      (void)(device.is_cpu() ? model(input) : moved_to(gw::Device::cpu(), model(moved_to(device, input))));
    };
    for (int first = 0; first < 2; ++first) call();  // they record
    time_calls(call, trial.seconds / 5);
    std::vector<double> times;
    double elapsed = 0;
    const std::optional<double> joules = counter.joules_of([&] {
      Stopwatch watch;
      times = time_calls(call, std::max(trial.seconds, counter.parts.empty() ? 0 : counter.least_seconds));
      elapsed = watch.lap();
    });
    Row& row = rows.emplace_back(summarize(each.first, std::move(times)));
    row.watts = joules ? *joules / elapsed : trial.assumed_watts;
    if (joules) row.power_source = counter.name;
    if (device.is_cuda()) row.parts = time_parts(model, input, device, trial.seconds / 2);
  }
  return rows;
}

}  // namespace examples::hardware

// Times a compiled model on a device, from inputs in host memory to outputs there.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <gradwell/gradwell.hpp>
#include <numeric>
#include <vector>

#include "energy.hpp"
#include "results.hpp"

namespace examples::hardware {

namespace gw = gradwell;

class Stopwatch {
 public:
  /// The seconds since it was made, or since the last lap.
  double lap() {
    const Clock::time_point before = std::exchange(last_, Clock::now());
    return std::chrono::duration<double>(last_ - before).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point last_ = Clock::now();
};

/// Each call's seconds, for about `seconds` in all. Slow calls get up to five times that, to make 100 for a p99.
template <class Call>
std::vector<double> time_calls(const Call& call, double seconds) {
  std::vector<double> times;
  double total = 0;
  while (total < (times.size() < 100 ? 5 : 1) * seconds || times.size() < 3) {
    Stopwatch watch;
    call();
    total += times.emplace_back(watch.lap());
  }
  return times;
}

inline Row summarize(std::int64_t batch, std::vector<double> times) {
  std::sort(times.begin(), times.end());
  const auto count = static_cast<double>(times.size());
  Row row{.batch = batch, .mean = std::accumulate(times.begin(), times.end(), 0.0) / count, .calls = std::ssize(times)};
  for (const double time : times) row.deviation += (time - row.mean) * (time - row.mean);
  row.deviation = std::sqrt(row.deviation / (count - 1));
  row.p99 = times[static_cast<std::size_t>(std::ceil(0.99 * count)) - 1];
  return row;
}

template <class Model>
Parts time_parts(const Model& model, const gw::Tensor<float>& input, gw::Device device, double seconds) {
  Parts totals{};
  const auto call = [&] {
    Stopwatch watch;
    const gw::Tensor<float> there = input.to(device);
    gw::synchronize(device);
    totals.upload += watch.lap();
    const gw::Tensor<float> output = model(there);
    gw::synchronize(device);
    totals.compute += watch.lap();
    (void)output.to(gw::Device::cpu());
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

/// It moves the network to the device.
inline std::vector<Row> measure(gw::nn::Sequential<>& network, const std::vector<gw::Tensor<float>>& inputs,
                                const Trial& trial) {
  const gw::NoGrad no_grad;
  const gw::Device device = trial.device;
  const EnergyCounter counter = device.is_cpu() ? rapl_counter() : nvml_counter(device.index());
  network.to(device);
  const auto model = gw::compile(network, {.assume_static = true});
  std::vector<Row> rows;
  for (const gw::Tensor<float>& input : inputs) {
    const auto call = [&] { (void)(device.is_cpu() ? model(input) : model(input.to(device)).to(gw::Device::cpu())); };
    call();  // it records
    time_calls(call, trial.seconds / 5);
    std::vector<double> times;
    double elapsed = 0;
    const std::optional<double> joules = counter.joules_of([&] {
      Stopwatch watch;
      times = time_calls(call, std::max(trial.seconds, counter.parts.empty() ? 0 : counter.least_seconds));
      elapsed = watch.lap();
    });
    Row& row = rows.emplace_back(summarize(input.size(0), std::move(times)));
    row.watts = joules ? *joules / elapsed : trial.assumed_watts;
    if (joules) row.power_source = counter.name;
    if (device.is_cuda()) row.parts = time_parts(model, input, device, trial.seconds / 2);
  }
  return rows;
}

}  // namespace examples::hardware

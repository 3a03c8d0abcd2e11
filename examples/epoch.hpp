// One pass over a data set: the training loop that the examples share.
#pragma once

#include <chrono>
#include <cstdint>
#include <gradwell/gradwell.hpp>

namespace examples {

struct Epoch {
  double mean_loss;
  double samples_per_second;
};

template <class Loader, class Loss>
Epoch train_epoch(gradwell::nn::Sequential<>& model, gradwell::optim::Optimizer& optimizer, Loader& loader,
                  const Loss& criterion) {
  const auto start = std::chrono::steady_clock::now();
  gradwell::data::ProgressBar progress(loader.size());
  gradwell::Tensor<float> total;  // stays on the device, so that no step waits to read a value
  std::int64_t samples = 0;

  model.train();
  for (const auto& [inputs, targets] : loader) {
    optimizer.zero_grad();
    const gradwell::Tensor<float> loss = criterion(model(inputs), targets);
    loss.backward();
    optimizer.step();

    if (!total.defined()) total = gradwell::zeros_like(loss);
    total += loss.detach() * inputs.size(0);
    samples += inputs.size(0);
    progress.update();
  }
  if (samples == 0) throw gradwell::Error("the training set is empty");
  const double mean_loss = total.item() / static_cast<double>(samples);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return {mean_loss, static_cast<double>(samples) / elapsed.count()};
}

}  // namespace examples

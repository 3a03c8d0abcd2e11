// Fits a small network to a generated function of four variables.
#include <cinttypes>
#include <cstdio>
#include <gradwell/gradwell.hpp>

#include "epoch.hpp"
#include "options.hpp"

namespace gw = gradwell;
namespace nn = gradwell::nn;

namespace {

gw::data::TensorDataset<float, float> generate(std::int64_t samples) {
  const auto x = gw::rand({samples, 4}) * 4 - 2;
  const auto column = [&](std::int64_t i) { return x.slice(1, i, i + 1); };
  return {x, column(0) * column(1) + gw::tanh(2 * column(2)) - gw::abs(column(3)) + 0.1 * gw::randn({samples, 1})};
}

void train(std::int64_t samples, const examples::TrainingOptions& options) {
  std::puts("data: generated, y = a b + tanh(2 c) - |d| + noise. The noise alone gives a loss of 0.01.");
  gw::data::DataLoader loader(generate(samples),
                              {.batch_size = options.batch_size, .shuffle = true, .device = options.device});
  const auto test_set = generate(2000);
  const auto test_inputs = test_set.inputs.to(options.device);
  const auto test_targets = test_set.targets.to(options.device);
  const float variance = gw::mse_loss(test_targets, test_targets.mean()).item();

  nn::MLP model({4, 64, 64, 1});
  model.to(options.device);
  gw::optim::Adam optimizer(model.parameters(), {.lr = options.lr});

  for (std::int64_t epoch = 1; epoch <= options.epochs; ++epoch) {
    const examples::Epoch result = examples::train_epoch(model, optimizer, loader, nn::MSELoss());
    const gw::NoGrad no_grad;
    model.eval();
    const double explained = 1 - gw::mse_loss(model(test_inputs), test_targets).item() / variance;
    std::printf("epoch %2" PRId64 "  loss %.4f  accuracy (R²) %.4f  %.0f samples/s\n", epoch, result.mean_loss,
                explained, result.samples_per_second);
    std::fflush(stdout);
  }
}

}  // namespace

int main(int argc, char** argv) {
  std::int64_t samples = 20000;
  return examples::run_example(argc, argv, "Fits a network to a generated function.", {.lr = 2e-3},
                               {{"--samples", &samples, "Training samples to generate"}},
                               [&](const auto& options) { train(samples, options); });
}

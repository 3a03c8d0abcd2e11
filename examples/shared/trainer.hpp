// The training loop that the examples share, with its checkpoints and what it prints.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <gradwell/io.hpp>
#include <string>
#include <vector>

#include "options.hpp"
#include "profiling.hpp"

namespace examples {

/// A run's figures so far. They are part of its checkpoint, so that a resumed run reports the same ones.
struct History {
  std::vector<double> losses;
  std::vector<double> scores;
  gradwell::Tensor<float> epoch_loss;  ///< stays on the device, so that no step waits to read a value
  std::int64_t epoch_samples = 0;

  [[nodiscard]] gradwell::StateDict state_dict() const;
  void load_state_dict(const gradwell::StateDict& state);
};

struct Task {
  gradwell::nn::Sequential<>& model;
  gradwell::optim::Optimizer& optimizer;
  gradwell::optim::LRScheduler* schedule = nullptr;
  std::function<double()> evaluate;  ///< gives the accuracy on the test set, or R²
  bool is_regression = false;
  const char* samples = "images";
  bool data_follows_seed = false;
};

class Trainer {
 public:
  Trainer(Task task, const TrainingOptions& options);

  template <class Loader, class Loss>
  const History& fit(Loader& loader, const Loss& criterion) {
    start({"loader", loader});
    const auto learn = [&](const auto& inputs, const auto& targets) {
      task_.optimizer.zero_grad();
      in_precision(options_.precision, [&] { descend(criterion(task_.model(inputs), targets), inputs.size(0)); });
    };
    const auto learn_fast = gradwell::compile(learn);
    Profiling profiling(options_);
    while (loader.epoch() < options_.epochs) {
      const auto region = profiling.region("epoch " + std::to_string(loader.epoch() + 1));
      begin_epoch();
      {
        gradwell::data::ProgressBar progress(loader.size());
        progress.update(loader.state_dict().template get<std::int64_t>("batch").item());
        for (const auto& [inputs, targets] : loader) {
          options_.compile ? learn_fast(inputs, targets) : learn(inputs, targets);
          end_step(inputs.size(0));
          progress.update();
        }
      }
      end_epoch();
    }
    profiling.finish();
    finish();
    return history_;
  }

 private:
  void start(const gradwell::Checkpoint::Part& loader);
  void begin_epoch();
  void descend(const gradwell::Tensor<float>& loss, std::int64_t samples);
  void end_step(std::int64_t samples);
  void end_epoch();
  void finish();
  void stop_if_asked();

  Task task_;
  const TrainingOptions& options_;
  History history_;
  std::uint64_t seed_ = options_.seed;
  gradwell::amp::GradScaler<> scaler_{{.device = options_.device, .enabled = options_.precision == Precision::float16}};
  gradwell::Checkpoint checkpoint_;
  std::chrono::steady_clock::time_point epoch_start_;
  std::int64_t resumed_samples_ = 0;
};

/// For --save. A safetensors file of linear layers also names their activation and the output function, which
/// ./run serve and ./run compare read.
void save_weights(const std::filesystem::path& path, const gradwell::nn::Module& model);

void describe_data(const std::filesystem::path& folder, std::int64_t training, std::int64_t test);
void describe_device(gradwell::Device device);

}  // namespace examples

// Quantizes, prunes and distils an MNIST network, and shows the accuracy, size and latency of each result.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <gradwell/io.hpp>
#include <string>
#include <vector>

#include "shared/folders.hpp"
#include "shared/trainer.hpp"

namespace gw = gradwell;
namespace nn = gradwell::nn;
namespace fs = std::filesystem;
using Images = gw::Tensor<float>;
using Labels = gw::Tensor<std::int64_t>;

namespace {

class Study {
 public:
  Study(const fs::path& folder, const examples::TrainingOptions& options)
      : options_(options),
        train_(gw::data::mnist(folder, gw::data::Split::train)),
        test_(gw::data::mnist(folder, gw::data::Split::test)) {
    examples::describe_data(folder, train_.size(), test_.size());
    if (examples::is_fashion_mnist(test_.targets)) std::puts("This is Fashion-MNIST, not MNIST.");
    examples::describe_device(options.device);
  }

  [[nodiscard]] nn::MLP<> network(std::vector<std::int64_t> widths) const {
    widths.insert(widths.begin(), train_.inputs.flatten(1).size(1));
    widths.push_back(10);
    nn::MLP<> model(widths);
    model.to(options_.device);
    return model;
  }

  /// With a teacher, the loss is the distillation loss.
  void train(nn::MLP<>& model, std::int64_t epochs, double lr, const nn::MLP<>* teacher = nullptr) const {
    gw::data::DataLoader loader(train_, {.batch_size = 128, .shuffle = true, .device = options_.device});
    gw::optim::Adam optimizer(model.parameters(), {.lr = lr});
    gw::optim::CosineAnnealingLR schedule(optimizer, epochs * static_cast<std::int64_t>(loader.size()));
    const auto learn = [&](const Images& images, const Labels& labels) {
      optimizer.zero_grad();
      const auto logits = model(images);
      (teacher != nullptr ? gw::distillation_loss(logits, (*teacher)(images), labels)
                          : gw::cross_entropy(logits, labels))
          .backward();
      optimizer.step();
      schedule.step();
    };
    const auto learn_fast = gw::compile(learn);
    for (std::int64_t epoch = 0; epoch < epochs; ++epoch) {
      for (const auto& [images, labels] : loader)
        options_.compile ? learn_fast(images.flatten(1), labels) : learn(images.flatten(1), labels);
    }
  }

  void show(const char* name, const nn::MLP<>& model) const {
    const gw::NoGrad no_grad;
    const Images images = test_.inputs.flatten(1).to(options_.device);
    double bytes = 0;
    for (const auto& [key, tensor] : model.state_dict())
      bytes += static_cast<double>(tensor.numel() * tensor.element_size());
    double zeros = 0;
    double weights = 0;
    for (const auto& [key, tensor] : model.state_dict()) {
      if (tensor.ndim() < 2) continue;
      zeros += static_cast<double>(gw::sum(tensor.cast<float>() == 0).item());
      weights += static_cast<double>(tensor.numel());
    }
    std::printf("%-34s %7.2f%% %9.1f %6.0f%% %10.1f %10.1f\n", name,
                100 * gw::metrics::accuracy(model(images), test_.targets.to(options_.device)), bytes / 1e3,
                100 * zeros / weights, microseconds(model, images.slice(0, 0, 1)),
                microseconds(model, images.slice(0, 0, 64)));
    std::fflush(stdout);
  }

 private:
  /// The median, with the wait for the result.
  [[nodiscard]] double microseconds(const nn::MLP<>& model, const Images& images) const {
    const auto compiled = gw::compile(model, {.assume_static = true});
    std::vector<double> times(501);
    for (double& time : times) {
      const auto start = std::chrono::steady_clock::now();
      (void)(options_.compile ? compiled(images) : model(images)).cpu();
      time = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
    }
    std::sort(times.begin(), times.end());
    return times[times.size() / 2];
  }

  const examples::TrainingOptions& options_;
  decltype(gw::data::mnist(fs::path(), gw::data::Split::train)) train_, test_;
};

void compare(const Study& study, std::int64_t epochs, std::uint64_t seed) {
  const std::int64_t retraining = (epochs + 1) / 2;
  std::printf("\n%-34s %8s %9s %7s %10s %10s\n", "", "accuracy", "kB", "zeros", "us for 1", "us for 64");
  nn::MLP<> original = study.network({512, 256});
  study.train(original, epochs, 2e-3);
  original.freeze();
  study.show("784-512-256-10 in float32", original);
  const auto copy = [&] {
    nn::MLP<> model = study.network({512, 256});
    model.load_state_dict(original.state_dict());
    return model;
  };

  nn::MLP<> model = copy();
  gw::quantize<gw::bfloat16>(model);
  study.show("weights in bfloat16", model);
  model = copy();
  gw::quantize(model);
  study.show("weights in int8", model);

  model = copy();
  nn::prune::global_unstructured(nn::prune::weights_of(model), 0.9);
  study.show("90% of weights pruned", model);
  study.train(model, retraining, 1e-3);
  study.show("  and fine-tuned", model);

  model = copy();
  nn::prune::remove_units(model, 0.75);
  study.show("75% of units removed", model);
  study.train(model, retraining, 1e-3);
  study.show("  and fine-tuned", model);
  gw::quantize(model);
  study.show("  and in int8", model);

  for (const bool distils : {false, true}) {
    gw::manual_seed(seed);  // the seed moves the result as much as the teacher does
    model = study.network({32});
    study.train(model, 2 * epochs, 5e-3, distils ? &original : nullptr);
    study.show(distils ? "784-32-10 distilled" : "784-32-10 from the labels", model);
  }
}

}  // namespace

int main(int argc, char** argv) {
  std::string folder;
  std::int64_t epochs = 6;
  return examples::run_example(
      argc, argv, "Compresses an MNIST network in each way, and compares the results.", {.epochs = 0},
      {{"--data", &folder, "The folder with the four IDX files; by default the cached download"},
       {"--epochs", &epochs, "Of the original's training. Fine-tuning takes half as many, and a student twice"}},
      [&](const auto& options) {
        examples::Profiling profiling(options);
        compare(Study(examples::mnist_folder(folder), options), epochs, options.seed);
        profiling.finish();
      });
}

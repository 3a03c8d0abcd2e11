// Trains a 784-128-64-10 network on MNIST's handwritten digits.
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <gradwell/gradwell.hpp>
#include <gradwell/io.hpp>
#include <string>

#include "epoch.hpp"
#include "options.hpp"

namespace gw = gradwell;
namespace nn = gradwell::nn;
namespace fs = std::filesystem;

namespace {

/// An empty variable counts as unset.
fs::path path_from(const char* variable, const fs::path& fallback) {
  const char* value = std::getenv(variable);
  return value != nullptr && *value != '\0' ? value : fallback;
}

bool has_all_files(const fs::path& folder) {
  std::error_code absent;
  int files = 0;
  for (const auto& entry : fs::directory_iterator(folder, absent)) {
    files += entry.path().filename().string().find("-ubyte") != std::string::npos ? 1 : 0;
  }
  return files >= 4;
}

/// The places that `./run mnist` fills.
fs::path default_folder() {
  const fs::path cache = path_from("XDG_CACHE_HOME", path_from("HOME", ".") / ".cache") / "gradwell" / "mnist";
  const fs::path fashion = path_from("GRADWELL_FASHION_MNIST", "/usr/share/datasets/fashion-mnist");
  for (const fs::path& folder : {cache, fashion}) {
    if (has_all_files(folder)) return folder;
  }
  throw gw::Error("there is no data in " + cache.string() + ": pass --data DIR, or let `./run mnist` download it");
}

/// The two data sets have the same file names, so their first test labels tell them apart.
bool is_fashion_mnist(const gw::Tensor<std::int64_t>& test_labels) {
  return test_labels.slice(0, 0, 10).to_vector() == std::vector<std::int64_t>{9, 2, 1, 1, 6, 1, 4, 6, 5, 7};
}

void train(const fs::path& folder, const examples::TrainingOptions& options) {
  const auto train_set = gw::data::mnist(folder, gw::data::Split::train);
  const auto test_set = gw::data::mnist(folder, gw::data::Split::test);
  std::printf("data: %s, %" PRId64 " training and %" PRId64 " test images\n", folder.c_str(), train_set.size(),
              test_set.size());
  if (is_fashion_mnist(test_set.targets)) {
    std::puts("This is Fashion-MNIST, not MNIST: pictures of clothes in the same format, where about 88% is right.");
  }
  std::printf("device: %s (CPU kernels: %s, %d threads)\n", to_string(options.device).c_str(), gw::cpu_isa().c_str(),
              gw::get_num_threads());

  const std::int64_t pixels = train_set.inputs.flatten(1).size(1);
  nn::Sequential model{nn::Flatten(), nn::Linear(pixels, 128), nn::ReLU(), nn::Linear(128, 64),
                       nn::ReLU(),    nn::Linear(64, 10)};
  model.to(options.device);
  gw::optim::Adam optimizer(model.parameters(), {.lr = options.lr});
  gw::data::DataLoader loader(train_set, {.batch_size = options.batch_size, .shuffle = true, .device = options.device});
  const auto test_inputs = test_set.inputs.to(options.device);
  const auto test_targets = test_set.targets.to(options.device);

  for (std::int64_t epoch = 1; epoch <= options.epochs; ++epoch) {
    const examples::Epoch result = examples::train_epoch(model, optimizer, loader, nn::CrossEntropyLoss());
    const gw::NoGrad no_grad;
    model.eval();
    const double accuracy = gw::metrics::accuracy(model(test_inputs), test_targets);
    std::printf("epoch %2" PRId64 "  loss %.4f  accuracy %.2f%%  %.0f images/s\n", epoch, result.mean_loss,
                100 * accuracy, result.samples_per_second);
    std::fflush(stdout);
  }
}

}  // namespace

int main(int argc, char** argv) {
  std::string folder;
  return examples::run_example(
      argc, argv, "Trains a 784-128-64-10 network on MNIST.", {},
      {{"--data", &folder, "The folder with the four IDX files; by default the cached download"}},
      [&](const auto& options) { train(folder.empty() ? default_folder() : fs::path(folder), options); });
}

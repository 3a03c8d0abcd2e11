// Trains the MNIST or the CIFAR-10 network on several processes.
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <gradwell/distributed.hpp>
#include <gradwell/io.hpp>
#include <string>

#include "shared/cifar10.hpp"
#include "shared/trainer.hpp"

namespace gw = gradwell;
namespace nn = gradwell::nn;
namespace dist = gradwell::distributed;
using examples::TrainingOptions;
using Inputs = gw::Tensor<float>;
using Labels = gw::Tensor<std::int64_t>;

namespace {

bool is_first() { return dist::get_rank() == 0; }

void describe_job(const std::filesystem::path& folder, std::int64_t training, std::int64_t test,
                  const TrainingOptions& options) {
  if (!is_first()) return;
  examples::describe_data(folder, training, test);
  examples::describe_device(options.device);
  std::printf("ranks: %d, each with a batch of %" PRId64 "\n", dist::get_world_size(), options.batch_size);
  std::fflush(stdout);
}

/// The ranks share the test set too.
template <class Dataset>
double test_accuracy(const nn::Sequential<>& network, const Dataset& test_set, const TrainingOptions& options) {
  const gw::NoGrad no_grad;
  gw::metrics::Accuracy accuracy;
  for (const auto& [inputs, labels] : gw::data::DataLoader(
           test_set, {.batch_size = options.batch_size, .device = options.device, .seed = 0, .shard = dist::shard()}))
    accuracy.update(network(inputs), labels);
  return dist::across_ranks(accuracy).compute();
}

template <class Loader, class Dataset>
void train(nn::Sequential<>& network, gw::optim::Optimizer& optimizer, gw::optim::LRScheduler* schedule, Loader& loader,
           const Dataset& test_set, const TrainingOptions& options) {
  dist::DistributedDataParallel model(network);
  gw::amp::GradScaler scaler({.device = options.device, .enabled = options.precision == examples::Precision::float16});
  gw::Checkpoint checkpoint{{"model", network}, {"optimizer", optimizer}, {"loader", loader}};
  if (schedule != nullptr) checkpoint.add({"schedule", *schedule});
  if (scaler.is_enabled()) checkpoint.add({"scaler", scaler});
  if (!options.resume.empty()) dist::load(checkpoint, options.resume);

  const auto total_loss = gw::zeros({}, options.device);
  const auto find_gradients = [&](const Inputs& inputs, const Labels& labels) {
    optimizer.zero_grad();
    examples::in_precision(options.precision, [&] {
      const auto loss = gw::cross_entropy(model(inputs), labels);
      scaler.scale(loss).backward();
      total_loss.add_(loss.detach() * inputs.size(0));
    });
  };
  // A replay cannot talk to other ranks, so its gradients are averaged after it.
  const auto find_own_gradients = gw::compile([&](const Inputs& inputs, const Labels& labels) {
    const auto local = model.no_sync();
    find_gradients(inputs, labels);
  });

  while (loader.epoch() < options.epochs) {
    const auto start = std::chrono::steady_clock::now();
    std::int64_t own_images = 0;
    total_loss.zero_();
    model.train();
    for (const auto& [inputs, labels] : loader) {
      if (options.compile) {
        find_own_gradients(inputs, labels);
        model.average_gradients(inputs.size(0));
      } else {
        find_gradients(inputs, labels);
      }
      scaler.step(optimizer);
      scaler.update();
      if (schedule != nullptr) schedule->step();
      own_images += inputs.size(0);
    }
    const auto images = static_cast<double>(dist::across_ranks(own_images));
    const double loss = dist::across_ranks(total_loss.item()) / images;
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    model.eval();
    const double accuracy = test_accuracy(network, test_set, options);
    if (!options.checkpoint.empty()) dist::save(checkpoint, options.checkpoint);
    if (!is_first()) continue;
    std::printf("epoch %2" PRId64 "  loss %.4f  accuracy %.2f%%  %.0f images/s\n", loader.epoch(), loss, 100 * accuracy,
                images / elapsed.count());
    std::fflush(stdout);
  }
  if (is_first() && !options.weights.empty()) examples::save_weights(options.weights, network);
}

gw::data::DataLoaderOptions loading(const TrainingOptions& options) {
  // On the CPU, a worker would take a core from another rank.
  return {.batch_size = options.batch_size,
          .shuffle = true,
          .num_workers = options.device.is_cuda() ? 1 : 0,
          .device = options.device,
          .shard = dist::shard()};
}

void train_mlp(const std::string& given, const TrainingOptions& options) {
  const auto folder = examples::mnist_folder(given);
  const auto train_set = gw::data::mnist(folder, gw::data::Split::train);
  const auto test_set = gw::data::mnist(folder, gw::data::Split::test);
  describe_job(folder, train_set.size(), test_set.size(), options);
  if (is_first() && examples::is_fashion_mnist(test_set.targets)) std::puts("This is Fashion-MNIST, not MNIST.");
  nn::Sequential network{nn::Flatten(), nn::Linear(train_set.inputs[0].numel(), 128),
                         nn::ReLU(),    nn::Linear(128, 64),
                         nn::ReLU(),    nn::Linear(64, 10)};
  network.to(options.device);
  gw::optim::Adam optimizer(network.parameters(), {.lr = options.lr});
  gw::data::DataLoader loader(train_set, loading(options));
  train(network, optimizer, nullptr, loader, test_set, options);
}

void train_cnn(const std::string& folder, const TrainingOptions& options) {
  const examples::ImageData data = examples::read_cifar10(folder);
  describe_job(data.folder, data.train_set.size(), data.test_set.size(), options);
  if (is_first()) std::fputs(data.remark.c_str(), stdout);
  const gw::data::Normalize normalize = examples::normalize_like(data.train_set);
  const gw::data::TransformedDataset train_set(data.train_set, gw::data::RandomHorizontalFlip(), gw::data::ToFloat(),
                                               normalize);
  const gw::data::TransformedDataset test_set(data.test_set, gw::data::ToFloat(), normalize);
  nn::CNN network = examples::cifar10_network(data);
  network.to(options.device);
  gw::optim::AdamW optimizer(network.parameters(), {.weight_decay = 0.05});
  gw::data::DataLoader loader(train_set, loading(options));
  gw::optim::OneCycleLR schedule(optimizer, options.lr, {.epochs = options.epochs, .steps_per_epoch = loader.size()});
  train(network, optimizer, &schedule, loader, test_set, options);
}

}  // namespace

int main(int argc, char** argv) {
  std::string folder;
  std::string model = "mnist";
  return examples::run_example(
      argc, argv,
      "Trains on several processes. `./run distributed --ranks N` starts them, 2 by default, and so do mpirun and "
      "srun.\n"
      "--batch-size is each rank's. It and --lr are by default as in ./run mnist or ./run cifar10.",
      {.epochs = 5, .batch_size = 0, .lr = 0, .has_ranks = true},
      {{"--data", &folder, "The data set's folder; by default the cached download"},
       {"--model", &model, "mnist or cifar10; by default mnist"}},
      [&](TrainingOptions options) {
        const bool is_mlp = model == "mnist";
        if (!is_mlp && model != "cifar10") throw gw::Error("--model must be mnist or cifar10, but is " + model);
        if (options.batch_size == 0) options.batch_size = is_mlp ? 64 : 128;
        if (options.lr == 0) options.lr = is_mlp ? 0.001 : 0.003;
        dist::init_process_group();
        if (options.device.is_cuda()) options.device = dist::local_device();
        options.profile = options.profile && is_first();
        examples::Profiling profiling(options);
        is_mlp ? train_mlp(folder, options) : train_cnn(folder, options);
        profiling.finish();
        dist::destroy_process_group();
      });
}

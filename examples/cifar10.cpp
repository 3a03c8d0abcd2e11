// Trains a six-layer convolutional network on CIFAR-10's photographs, or on a folder of your own.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <gradwell/image.hpp>
#include <gradwell/io.hpp>
#include <string>
#include <vector>

#include "shared/cifar10.hpp"
#include "shared/fast_recipe.hpp"
#include "shared/report.hpp"

namespace gw = gradwell;
namespace fs = std::filesystem;
using examples::ImageData;
using examples::Images;

namespace {

/// At CIFAR-10's size. Every fifth image is kept for the test.
ImageData read_image_folder(const fs::path& folder, const gw::data::ImageOptions& options) {
  const gw::data::ImageFolder files(folder, options);
  if (files.size() < 5 || files.classes.size() < 2)
    throw gw::Error(folder.string() + " needs at least 5 images, in at least 2 folders");
  if (!files.other_files.empty())
    std::printf("left out %zu files that are not usable images, such as %s\n", files.other_files.size(),
                files.other_files[0].c_str());
  const auto images = gw::empty<std::uint8_t>({files.size(), 3, 32, 32});
  std::vector<std::int64_t> labels;
  std::vector<std::string> test_files;
  for (std::int64_t i = 0; i < files.size(); ++i) {
    images[i].copy_(gw::data::CenterCrop(32)(gw::data::Resize(32)(files.get(i).input)));
    labels.push_back(files.samples[i].label);
    if (i % 5 == 4) test_files.push_back(files.samples[i].path.lexically_relative(folder).string());
  }
  const auto is_test = gw::zeros<bool>({files.size()});
  is_test.slice(0, 4, files.size(), 5).fill_(true);
  const auto part = [&](const gw::Tensor<bool>& mask) { return Images{images[mask], gw::tensor(labels)[mask]}; };
  return {"Your images", folder, part(~is_test), part(is_test), files.classes, test_files};
}

void report(const std::string& path, const ImageData& data, const examples::History& history,
            const gw::Tensor<float>& logits) {
  const auto name_of = [&](std::int64_t item) {
    return data.test_files.empty() ? examples::test_image_name(item) : data.test_files[item];
  };
  const auto picture_of = [&](std::int64_t item) { return data.test_set.inputs[item]; };
  examples::report_classification({path, data.title, data.folder.string(), history, name_of, picture_of}, logits,
                                  data.test_set.targets, data.classes);
}

void train(const ImageData& data, std::int64_t crop, const examples::TrainingOptions& options) {
  const gw::Shape image = data.train_set.inputs[0].shape();
  const gw::data::Normalize normalize = examples::normalize_like(data.train_set);
  const gw::data::TransformedDataset augmented(data.train_set,
                                               gw::data::RandomCrop({image[1], image[2]}, {.padding = crop}),
                                               gw::data::RandomHorizontalFlip(), gw::data::ToFloat(), normalize);
  gw::data::DataLoader loader(
      augmented, {.batch_size = options.batch_size, .shuffle = true, .num_workers = 1, .device = options.device});

  gw::nn::CNN model = examples::cifar10_network(data);
  model.to(options.device);
  gw::optim::AdamW optimizer(model.parameters(), {.weight_decay = 0.05});
  gw::optim::OneCycleLR schedule(optimizer, options.lr, {.epochs = options.epochs, .steps_per_epoch = loader.size()});

  const auto test_logits = [&] {
    const gw::NoGrad no_grad;
    std::vector<gw::Tensor<float>> logits;
    for (const auto& batch : data.test_set.inputs.split(options.batch_size))
      logits.push_back(model(normalize(gw::data::ToFloat()(batch.to(options.device)))));
    return gw::cat(logits);
  };
  const auto evaluate = [&] { return gw::metrics::accuracy(test_logits(), data.test_set.targets); };
  examples::Trainer trainer({.model = model, .optimizer = optimizer, .schedule = &schedule, .evaluate = evaluate},
                            options);
  const examples::History& history = trainer.fit(loader, gw::nn::CrossEntropyLoss());
  if (!options.report.empty()) report(options.report, data, history, test_logits());
}

void train_fast(const ImageData& data, const examples::TrainingOptions& options) {
  const auto test_images = data.test_set.inputs.to(options.device);
  const auto start = std::chrono::steady_clock::now();
  examples::FastRecipe recipe(data.train_set.inputs.to(options.device), data.train_set.targets.to(options.device),
                              std::ssize(data.classes));
  examples::History history;
  gw::Tensor<float> logits;
  examples::Profiling profiling(options);
  examples::in_precision(options.precision, [&] {
    recipe.train({options.epochs, options.batch_size, options.lr}, [&](const gw::Tensor<float>& loss) {
      history.losses.push_back(loss.item());
      history.scores.push_back(gw::metrics::accuracy(recipe.logits(test_images, false), data.test_set.targets));
      std::printf("epoch %2zu  loss %.4f  test accuracy %.2f%%\n", history.losses.size(), history.losses.back(),
                  100 * history.scores.back());
      std::fflush(stdout);
    });
    logits = recipe.logits(test_images, true);
  });
  profiling.finish();
  const double accuracy = gw::metrics::accuracy(logits, data.test_set.targets);
  std::printf("test accuracy %.2f%% with mirrored and shifted copies, after %.1f s\n", 100 * accuracy,
              std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  if (!options.weights.empty()) examples::save_weights(options.weights, recipe.model);
  if (!options.report.empty()) report(options.report, data, history, logits);
}

/// The recipe decides the other options' defaults, so it is looked for before they are parsed.
bool asks_for_fast_recipe(const std::vector<std::string>& words) {
  const std::vector<std::string> pair{"--recipe", "fast"};
  return !std::ranges::search(words, pair).empty() || std::ranges::count(words, "--recipe=fast") > 0;
}

}  // namespace

int main(int argc, char** argv) {
  std::string folder;
  std::string images;
  gw::data::ImageOptions reading;
  std::int64_t crop = 0;
  std::string recipe = "plain";
  const examples::RecipeOptions fast;
  return examples::run_example(
      argc, argv, "Trains a six-layer convolutional network on CIFAR-10. --lr is the peak of a one-cycle schedule.",
      asks_for_fast_recipe({argv, argv + argc}) ? examples::TrainingOptions{fast.epochs, fast.batch_size, fast.lr}
                                                : examples::TrainingOptions{5, 128, 0.003},
      {{"--data", &folder, "The folder with the binary batches; by default the cached download"},
       {"--recipe", &recipe,
        "plain, or fast: the wider network and the SGD schedule of arXiv 2404.00498, always compiled"},
       {"--images", &images, "Train on JPEG, PNG, WebP and BMP files instead, in a folder for each class"},
       {"--allow-loss", &reading.allow_loss, "With --images: cut 16-bit samples to their high byte"},
       {"--skip-unusable", &reading.skip_unusable, "With --images: leave out images of other formats, or in no class"},
       {"--crop", &crop, "Also shift each image by up to this many pixels, which helps longer runs", true}},
      [&](const auto& options) {
        if (recipe != "plain" && recipe != "fast") throw gw::Error("--recipe must be plain or fast, but is " + recipe);
        if (recipe == "fast" && (crop > 0 || !options.checkpoint.empty() || !options.resume.empty()))
          throw gw::Error(
              "--recipe fast has its own augmentation and no checkpoints: leave out --crop, --checkpoint and --resume");
        const ImageData data = images.empty() ? examples::read_cifar10(folder) : read_image_folder(images, reading);
        std::fputs(data.remark.c_str(), stdout);
        examples::describe_data(data.folder, data.train_set.size(), data.test_set.size());
        examples::describe_device(options.device);
        recipe == "fast" ? train_fast(data, options) : train(data, crop, options);
      });
}

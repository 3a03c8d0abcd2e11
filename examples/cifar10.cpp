// Trains a six-layer convolutional network on CIFAR-10's photographs, or on a folder of your own.
#include <cstdio>
#include <gradwell/image.hpp>
#include <gradwell/io.hpp>
#include <string>
#include <vector>

#include "shared/cifar10.hpp"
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

void train(const ImageData& data, std::int64_t crop, const examples::TrainingOptions& options) {
  std::fputs(data.remark.c_str(), stdout);
  examples::describe_data(data.folder, data.train_set.size(), data.test_set.size());
  examples::describe_device(options.device);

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

  if (options.report.empty()) return;
  const auto name_of = [&](std::int64_t item) {
    return data.test_files.empty() ? examples::test_image_name(item) : data.test_files[item];
  };
  const auto picture_of = [&](std::int64_t item) { return data.test_set.inputs[item]; };
  examples::report_classification({options.report, data.title, data.folder.string(), history, name_of, picture_of},
                                  test_logits(), data.test_set.targets, data.classes);
}

}  // namespace

int main(int argc, char** argv) {
  std::string folder;
  std::string images;
  gw::data::ImageOptions reading;
  std::int64_t crop = 0;
  return examples::run_example(
      argc, argv, "Trains a six-layer convolutional network on CIFAR-10. --lr is the peak of a one-cycle schedule.",
      {.epochs = 5, .batch_size = 128, .lr = 0.003},
      {{"--data", &folder, "The folder with the binary batches; by default the cached download"},
       {"--images", &images, "Train on JPEG, PNG, WebP and BMP files instead, in a folder for each class"},
       {"--allow-loss", &reading.allow_loss, "With --images: cut 16-bit samples to their high byte"},
       {"--skip-unusable", &reading.skip_unusable, "With --images: leave out images of other formats, or in no class"},
       {"--crop", &crop, "Also shift each image by up to this many pixels, which helps longer runs", true}},
      [&](const auto& options) {
        train(images.empty() ? examples::read_cifar10(folder) : read_image_folder(images, reading), crop, options);
      });
}

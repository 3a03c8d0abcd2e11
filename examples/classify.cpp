// Names what a photograph shows, with a ResNet that was trained on ImageNet, or any ONNX classifier.
#include <cmath>
#include <cstdio>
#include <fstream>
#include <functional>
#include <gradwell/image.hpp>
#include <gradwell/io.hpp>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "shared/hub_models.hpp"
#include "shared/onnx_inputs.hpp"
#include "shared/profiling.hpp"

namespace gw = gradwell;
namespace fs = std::filesystem;
using Json = nlohmann::json;

namespace {

/// What timm's config.json says. The defaults are those of timm/resnet18.a1_in1k.
struct Recipe {
  std::string architecture = "resnet18";
  std::int64_t side = 224;
  double crop_share = 0.95;
  std::string interpolation = "bicubic";
  std::vector<double> mean{0.485, 0.456, 0.406};
  std::vector<double> deviation{0.229, 0.224, 0.225};
  std::vector<std::string> classes;
  bool is_stated = false;  ///< the file says how to prepare a picture
};

Recipe read_recipe(const fs::path& path) try {
  Recipe recipe;
  if (!fs::exists(path)) return recipe;
  const Json config = Json::parse(std::ifstream(path));
  const Json input = config.value("pretrained_cfg", Json::object());
  recipe = {config.value("architecture", recipe.architecture),
            input.contains("input_size") ? input["input_size"].at(1).get<std::int64_t>() : recipe.side,
            input.value("crop_pct", recipe.crop_share),
            input.value("interpolation", recipe.interpolation),
            input.value("mean", recipe.mean),
            input.value("std", recipe.deviation),
            config.value("label_names", recipe.classes),
            !input.empty()};
  const Json by_number = config.value("id2label", Json::object());
  while (recipe.classes.size() < by_number.size())
    recipe.classes.push_back(by_number.at(std::to_string(recipe.classes.size())));
  if (recipe.side < 1 || recipe.side > 4096 || !(recipe.crop_share >= 0.1 && recipe.crop_share <= 2))
    throw gw::Error(path.string() + ": input_size or crop_pct is out of range");
  return recipe;
} catch (const Json::exception& error) {
  throw gw::Error(path.string() + ": " + error.what());
}

/// Hugging Face's exports keep this in a file of its own. Its ways of cropping are many, and are not followed.
void read_preprocessor(const fs::path& path, Recipe& recipe) try {
  if (recipe.is_stated || !fs::exists(path)) return;
  const Json config = Json::parse(std::ifstream(path));
  const bool normalizes = config.value("do_normalize", true);
  recipe.is_stated = !normalizes || (config.contains("image_mean") && config.contains("image_std"));
  recipe.mean = normalizes ? config.value("image_mean", recipe.mean) : std::vector<double>{0, 0, 0};
  recipe.deviation = normalizes ? config.value("image_std", recipe.deviation) : std::vector<double>{1, 1, 1};
  const Json size = config.value(config.value("do_center_crop", false) ? "crop_size" : "size", Json(recipe.side));
  recipe.side =
      size.is_object() ? size.value("height", size.value("shortest_edge", recipe.side)) : size.get<std::int64_t>();
  if (recipe.side < 1 || recipe.side > 4096) throw gw::Error(path.string() + ": the size is out of range");
} catch (const Json::exception& error) {
  throw gw::Error(path.string() + ": " + error.what());
}

/// timm's models do not carry the names, so they come from another model's settings.
std::vector<std::string> imagenet_classes() try {
  const auto pinned = examples::hub_options("34c2154c194f829b11125337b98c8f5f9965ff19");
  return read_recipe(gw::hub::download("microsoft/resnet-50", {"config.json"}, pinned) / "config.json").classes;
} catch (const gw::Error& error) {
  std::fprintf(stderr, "classes are shown by number: %s\n", error.what());
  return {};
}

gw::nn::ResNet<> load_model(const fs::path& folder, const std::string& architecture) {
  const std::map<std::string, gw::nn::ResNet<> (*)(const gw::nn::ResNetOptions&)> known{
      {"resnet18", gw::nn::resnet18<>},
      {"resnet34", gw::nn::resnet34<>},
      {"resnet50", gw::nn::resnet50<>},
      {"resnet101", gw::nn::resnet101<>},
      {"resnet152", gw::nn::resnet152<>}};
  if (!known.contains(architecture))
    throw gw::Error(folder.string() + ": the model is a " + architecture +
                    ", and this knows resnet18, 34, 50, 101 and 152");
  const gw::StateDict weights = gw::load(folder);
  gw::nn::ResNet<> model =
      known.at(architecture)({.num_classes = weights.contains("fc.bias") ? weights.at("fc.bias").numel() : 1000});
  model.load_state_dict(weights);
  model.eval();
  return model;
}

using Classifier = std::function<gw::Tensor<float>(const gw::Tensor<float>&)>;

Classifier resnet_classifier(const fs::path& folder, const Recipe& recipe, const examples::TrainingOptions& options) {
  const auto model = std::make_shared<gw::nn::ResNet<>>(load_model(folder, recipe.architecture));
  model->to(options.device);
  const auto eager = [model](const gw::Tensor<float>& batch) { return (*model)(batch); };
  return options.compile ? Classifier(gw::compile(eager)) : eager;
}

/// The picture's side is the file's, if that fixes one.
Classifier onnx_classifier(const fs::path& file, Recipe& recipe, gw::Device device) {
  const auto model = std::make_shared<gw::onnx::Model>(gw::onnx::load(file));
  const std::vector<gw::onnx::Dimension> shape =
      model->inputs().size() == 1 ? model->inputs()[0].shape.value_or(std::vector<gw::onnx::Dimension>())
                                  : std::vector<gw::onnx::Dimension>();
  if (shape.size() != 4 || (shape[1].size != 3 && shape[1].size >= 0) || shape[2].size != shape[3].size ||
      model->inputs()[0].dtype > gw::DType::float16)
    throw gw::Error(file.string() + ": a classifier takes one floating input [batch, 3, side, side], but this is " +
                    model->extra_repr());
  read_preprocessor(file.parent_path() / "preprocessor_config.json", recipe);
  if (shape[2].size > 0) recipe.side = shape[2].size;
  model->to(device);
  // PyTorch's exporter fixes the batch at its example's, unless it is told otherwise.
  return [model, file, rows = std::max<std::int64_t>(shape[0].size, 1)](const gw::Tensor<float>& batch) {
    const auto scores = gw::cast<float>((*model)(gw::cast(batch.repeat({rows, 1, 1, 1}), model->inputs()[0].dtype)));
    if (scores.ndim() < 2 || scores.size(1) < 2 || rows * scores.size(1) != scores.numel())
      throw gw::Error(file.string() + ": a classifier gives [batch, classes] for 2 or more classes, but this gives " +
                      to_string(scores.shape()));
    return scores.reshape({rows, -1}).narrow(0, 0, 1);
  };
}

/// Many exported classifiers end in a softmax, and a second one would flatten their chances.
gw::Tensor<float> chances_from(const gw::Tensor<float>& scores) {
  const bool are_chances = scores.min().item() >= 0 && std::abs(scores.sum().item() - 1) < 5e-3;
  return are_chances ? scores : scores.softmax(0);
}

void classify(const std::vector<std::string>& photos, fs::path folder, const std::string& logits_file,
              const gw::data::ImageOptions& reading, const examples::TrainingOptions& options) {
  for (const std::string& photo : photos) {
    if (examples::is_onnx(photo)) throw gw::Error(photo + " is no picture: name a model with --model");
  }
  const bool is_onnx = examples::is_onnx(folder);
  if (!is_onnx) folder = examples::model_folder(folder.string(), "timm/resnet18.a1_in1k");
  Recipe recipe = read_recipe((is_onnx ? folder.parent_path() : folder) / "config.json");
  const Classifier model =
      is_onnx ? onnx_classifier(folder, recipe, options.device) : resnet_classifier(folder, recipe, options);
  if (is_onnx && !recipe.is_stated)
    std::fprintf(stderr,
                 "no config.json or preprocessor_config.json beside the model says how to prepare a picture, so it "
                 "gets ImageNet's usual mean and deviation\n");
  const auto resize = gw::data::Resize(static_cast<std::int64_t>(static_cast<double>(recipe.side) / recipe.crop_share),
                                       {recipe.interpolation});
  const gw::data::Normalize normalize(recipe.mean, recipe.deviation);

  const gw::NoGrad no_grad;
  examples::Profiling profiling(options);
  std::vector<gw::Tensor<float>> all_logits;
  for (const std::string& photo : photos) {
    const auto region = profiling.region(photo);
    const auto pixels = gw::data::CenterCrop(recipe.side)(resize(gw::data::read_image(photo, reading)));
    const auto batch = normalize(gw::data::ToFloat()(pixels)).unsqueeze(0).to(options.device);
    const auto logits = all_logits.emplace_back(model(batch).cpu());
    if (recipe.classes.empty() && logits.numel() == 1000 && all_logits.size() == 1) recipe.classes = imagenet_classes();
    const auto [chances, labels] = chances_from(logits[0]).topk(std::min<std::int64_t>(5, logits.numel()));
    std::printf("%s\n", photo.c_str());
    for (std::int64_t rank = 0; rank < labels.numel(); ++rank) {
      const auto label = static_cast<std::size_t>(labels[rank].item());
      std::printf("  %6.2f%%  %4zu  %s\n", 100 * chances[rank].item(), label,
                  label < recipe.classes.size() ? recipe.classes[label].c_str() : "");
    }
  }
  profiling.finish();
  if (!logits_file.empty()) gw::save_npy(logits_file, gw::cat(all_logits));
}

}  // namespace

int main(int argc, char** argv) {
  std::vector<std::string> photos;
  std::string folder;
  std::string logits_file;
  gw::data::ImageOptions reading;
  return examples::run_example(argc, argv,
                               "Prints the five likeliest classes of each photograph, with their chances and numbers.",
                               {.epochs = 0},
                               {{"photos", &photos, "JPEG, PNG, WebP or BMP files"},
                                {"--model", &folder,
                                 "A folder with a ResNet's model.safetensors and timm's config.json, its name on the "
                                 "Hub, or an ONNX file; by default timm/resnet18.a1_in1k"},
                                {"--allow-loss", &reading.allow_loss, "Cut 16-bit samples to their high byte"},
                                {"--logits", &logits_file, "Also save the logits, as a .npy file"}},
                               [&](const auto& options) { classify(photos, folder, logits_file, reading, options); });
}

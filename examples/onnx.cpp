// Describes and times an ONNX model, or runs it on arrays from a file.
#include <cstdio>
#include <gradwell/io.hpp>

#include "hardware/stopwatch.hpp"
#include "shared/onnx_inputs.hpp"
#include "shared/profiling.hpp"

namespace gw = gradwell;

namespace {

struct Settings {
  std::vector<std::string> models, sizes;
  std::string input, output;
};

/// Names come from the file, and could hold a terminal's control codes.
std::string printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char byte) { return byte < 0x20 || byte == 0x7F; }, '?');
  return text;
}

void describe(const gw::onnx::Model& model) {
  for (const auto& [title, values] : {std::pair("inputs", &model.inputs()), {"outputs", &model.outputs()}}) {
    std::printf("%s:\n", title);
    for (const gw::onnx::ValueInfo& value : *values)
      std::printf("  %s\n", printable(value.name + ": " + to_string(value)).c_str());
  }
  std::string operators;
  for (const auto& [name, count] : model.operators())
    operators += (operators.empty() ? "" : ", ") + name + " " + std::to_string(count);
  std::int64_t numbers = 0;
  for (const gw::AnyTensor& parameter : model.parameters()) numbers += parameter.numel();
  std::printf("operators: %s\nparameters: %s, in %zu tensors\n", printable(operators).c_str(),
              std::to_string(numbers).c_str(), model.parameters().size());
}

void run(const Settings& settings, const examples::TrainingOptions& options) {
  if (settings.models.size() != 1) throw gw::Error("name one ONNX file");
  if (settings.input.empty() && !settings.output.empty()) throw gw::Error("--output needs --input");
  if (!settings.input.empty() && !settings.sizes.empty())
    throw gw::Error("--size is for made-up inputs, and those of --input have their own sizes");
  const std::filesystem::path ending = std::filesystem::path(settings.output).extension();
  if (!settings.output.empty() && ending != ".npz" && ending != ".safetensors" && ending != ".npy")
    throw gw::Error("--output needs a name that ends in .npz, .safetensors or .npy");
  gw::onnx::Model model = gw::onnx::load(settings.models[0]);
  describe(model);
  if (ending == ".npy" && model.outputs().size() != 1)
    throw gw::Error("a .npy file holds one array, and the model has several outputs: name a .npz file");
  model.to(options.device);
  gw::StateDict inputs = settings.input.empty()
                             ? examples::made_up_inputs(model, examples::parse_sizes(model, settings.sizes))
                             : gw::load(settings.input);
  // A .npy file, or numpy.savez with no names, gives arr_0, arr_1 and so on.
  for (std::size_t place = 0; const gw::onnx::ValueInfo& wanted : model.inputs()) {
    const std::string unnamed = "arr_" + std::to_string(place++);
    if (inputs.contains(wanted.name) || !inputs.contains(unnamed)) continue;
    inputs.set(wanted.name, inputs.at(unnamed));
    inputs.erase(unnamed);
  }
  const gw::NoGrad no_grad;
  const auto call = [&] {
    return examples::moved_to(gw::Device::cpu(), model.run(examples::moved_to(options.device, inputs)));
  };
  const std::string shapes = printable(examples::shapes_of(inputs));
  gw::StateDict outputs;
  try {
    outputs = call();
  } catch (const gw::Error& error) {
    if (!settings.input.empty()) throw;
    throw gw::Error(error.what() +
                    (". The inputs were made up, as " + shapes + ": give --size NAME=NUMBER, or --input"));
  }
  if (!settings.output.empty()) {
    ending == ".npy" ? gw::save_npy(settings.output, outputs.begin()->second) : gw::save(settings.output, outputs);
    return void(std::printf("wrote %s\n", settings.output.c_str()));
  }
  for (int warm = 0; warm < 2; ++warm) call();
  examples::Profiling profiling(options);
  std::vector<double> times = examples::hardware::time_calls(call, 0.5);
  std::ranges::sort(times);
  std::printf("on %s, for %s: %.4g ms, the median of %zu calls\n", to_string(options.device).c_str(), shapes.c_str(),
              times[times.size() / 2] * 1e3, times.size());
  profiling.finish();
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  return examples::run_example(
      argc, argv,
      "Prints an ONNX model's inputs, outputs and operators, and times it. With --output it saves its results instead.",
      {.epochs = 0},
      {{"model", &settings.models, "The .onnx file"},
       {"--input", &settings.input,
        "Arrays by the inputs' names, as .npz, .safetensors or .pt, or one as .npy; by default they are made up"},
       {"--output", &settings.output, "Where the outputs go, as .npz, .safetensors or .npy"},
       {"--size", &settings.sizes, "NAME=NUMBER, for a dimension of the made-up inputs that may vary; by default 1"}},
      [&](const auto& options) { run(settings, options); });
}

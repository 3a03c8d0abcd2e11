// Serves the Python checks: it reads commands from its input, with tabs between the words, and answers each in a line.
//
//   run MODEL IN OUT     OUT gets the outputs of an eager run, as "0/NAME", and of a compiled one, as "1/NAME"
//   train MODEL IN OUT   in training mode; IN has "seed", the first output's gradient
//   grad MODEL IN OUT    in eval mode. OUT gets "output", "buffer/NAME", and the gradients "grad/NAME" and
//   "input/NAME". step MODEL IN OUT    as `grad`, and then a step of SGD at rate 1. OUT gets the parameters. tune MODEL
//   IN OUT    moves each weight a little, runs as `run` does, and saves the model as OUT.onnx ops MODEL IN OUT     OUT
//   gets the number of launches of each op in an eager run
//
// With an empty MODEL, the last one is used again, plans and all. A fifth word, "tied" or "separate", is a load option.
#include <gradwell/io.hpp>
#include <gradwell/onnx.hpp>
#include <iostream>
#include <optional>
#include <sstream>

namespace gw = gradwell;

namespace {

gw::StateDict run_twice(const gw::onnx::Model& model, const gw::StateDict& inputs) {
  const gw::NoGrad no_grad;
  gw::StateDict results;
  // The second call makes a plan, and the third replays it.
  for (const char* prefix : {"0/", "1/", "1/"}) {
    for (const auto& [name, output] : model.run(inputs)) results.set(prefix + name, output);
  }
  return results;
}

gw::StateDict differentiate(const gw::onnx::Model& model, gw::StateDict inputs) {
  const gw::AnyTensor seed = inputs.at("seed");
  inputs.erase("seed");
  for (const auto& [name, input] : inputs) {
    if (input.is_floating_point()) input.requires_grad_();
  }
  const gw::StateDict outputs = model.run(inputs);
  const gw::AnyTensor output = outputs.begin()->second;
  output.backward(seed);
  const auto gradient_of = [](const gw::AnyTensor& x) { return x.grad().defined() ? x.grad() : gw::zeros_like(x); };
  gw::StateDict results;
  results.set("output", output.detach());
  for (const auto& [name, each] : outputs) results.set("value/" + name, each.detach());
  for (const auto& [name, buffer] : model.named_buffers()) results.set("buffer/" + name, buffer);
  for (const auto& [name, parameter] : model.named_parameters()) results.set("grad/" + name, gradient_of(parameter));
  for (const auto& [name, input] : inputs) {
    if (input.is_floating_point()) results.set("input/" + name, gradient_of(input));
  }
  return results;
}

gw::StateDict count_ops(const gw::onnx::Model& model, const gw::StateDict& inputs) {
  gw::Profiler profiler;
  (void)model.run(inputs);
  gw::StateDict counts;
  for (const gw::OpProfile& op : profiler.ops()) counts.set(op.op, gw::full<std::int64_t>({}, op.calls));
  return counts;
}

gw::onnx::LoadOptions options_for(const std::string& word) {
  using enum gw::onnx::SharedWeights;
  return {.shared_weights = word == "tied" ? tied : word == "separate" ? separate : unknown};
}

void carry_out(const std::string& command, gw::onnx::Model& model, const std::string& in, const std::string& out) {
  model.train(command == "train");
  model.zero_grad();
  if (command == "train" || command == "grad") return gw::save(out, differentiate(model, gw::load(in)));
  if (command == "ops") return gw::save(out, count_ops(model, gw::load(in)));
  if (command == "step") {
    differentiate(model, gw::load(in));
    gw::optim::SGD(model.parameters(), {.lr = 1}).step();
    return gw::save(out, model.named_parameters());
  }
  if (command == "tune") {
    for (const gw::AnyTensor& parameter : model.parameters()) parameter.detach().mul_(1.01);
    gw::onnx::save(out + ".onnx", model);
  }
  gw::save(out, run_twice(model, gw::load(in)));
}

}  // namespace

int main() {
  std::optional<gw::onnx::Model> model;
  for (std::string line; std::getline(std::cin, line);) {
    std::array<std::string, 5> words;
    std::istringstream stream(line);
    for (std::string& word : words) std::getline(stream, word, '\t');
    const char* stage = "refused";
    try {
      if (!words[1].empty()) model.emplace(gw::onnx::load(words[1], options_for(words[4])));
      stage = "failed";
      carry_out(words[0], model.value(), words[2], words[3]);
      std::cout << "ok" << std::endl;  // NOLINT(performance-avoid-endl): the caller waits for it
    } catch (const std::exception& error) {
      std::cout << stage << ": " << error.what() << std::endl;  // NOLINT(performance-avoid-endl)
    }
  }
}

// Serves the Python checks: it reads commands from its input, with tabs between the words, and answers each in a line.
//
//   run MODEL IN OUT     OUT gets the outputs of an eager run, as "0/NAME", and of a compiled one, as "1/NAME"
//   train MODEL IN OUT   in training mode; IN has "seed", the first output's gradient
//   grad MODEL IN OUT    in eval mode. OUT gets "output", the buffers, and each parameter's gradient under its name.
//   tune MODEL IN OUT    moves each weight a little, runs as `run` does, and saves the model as OUT.onnx
#include <gradwell/io.hpp>
#include <gradwell/onnx.hpp>
#include <iostream>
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
  const gw::AnyTensor output = model.run(inputs).begin()->second;
  output.backward(seed);
  gw::StateDict results = model.named_buffers();
  results.set("output", output.detach());
  for (const auto& [name, parameter] : model.named_parameters())
    results.set(name, parameter.grad().defined() ? parameter.grad() : gw::zeros_like(parameter));
  return results;
}

void carry_out(const std::string& command, gw::onnx::Model& model, const std::string& in, const std::string& out) {
  model.train(command == "train");
  if (command == "train" || command == "grad") return gw::save(out, differentiate(model, gw::load(in)));
  if (command == "tune") {
    for (const gw::AnyTensor& parameter : model.parameters()) parameter.detach().mul_(1.01);
    gw::onnx::save(out + ".onnx", model);
  }
  gw::save(out, run_twice(model, gw::load(in)));
}

}  // namespace

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    std::array<std::string, 4> words;
    std::istringstream stream(line);
    for (std::string& word : words) std::getline(stream, word, '\t');
    const char* stage = "refused";
    try {
      gw::onnx::Model model = gw::onnx::load(words[1]);
      stage = "failed";
      carry_out(words[0], model, words[2], words[3]);
      std::cout << "ok" << std::endl;  // NOLINT(performance-avoid-endl): the caller waits for it
    } catch (const std::exception& error) {
      std::cout << stage << ": " << error.what() << std::endl;  // NOLINT(performance-avoid-endl)
    }
  }
}

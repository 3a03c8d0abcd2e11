// What the examples that take an ONNX model need to know of its inputs, and made-up ones for timing it.
#pragma once

#include <algorithm>
#include <cctype>
#include <charconv>
#include <gradwell/onnx.hpp>
#include <map>

namespace examples {

namespace gw = gradwell;

inline bool is_onnx(const std::filesystem::path& path) {
  return path.extension() == ".onnx" || path.extension() == ".ONNX";
}

/// Whether the file's name for the first dimension says that it counts samples. One that merely varies may be time.
inline bool has_batch_dimension(const gw::onnx::ValueInfo& value) {
  if (!value.shape || value.shape->empty() || value.shape->front().size >= 0) return false;
  std::string name = value.shape->front().name;
  std::ranges::transform(name, name.begin(),
                         [](unsigned char letter) { return static_cast<char>(std::tolower(letter)); });
  return name == "n" || name.find("batch") != std::string::npos;
}

/// The sizes of dimensions by name, from words such as "length=128".
inline std::map<std::string, std::int64_t> parse_sizes(const gw::onnx::Model& model,
                                                       const std::vector<std::string>& words) {
  std::map<std::string, std::int64_t> sizes;
  for (const std::string& word : words) {
    const std::size_t equals = word.rfind('=');
    std::int64_t& size = sizes[word.substr(0, equals)];
    const char* const end = word.data() + word.size();
    if (equals == std::string::npos || std::from_chars(word.data() + equals + 1, end, size).ptr != end || size < 1)
      throw gw::Error("--size takes NAME=NUMBER, such as length=128, but got " + word);
    const auto has_it = [&](const gw::onnx::ValueInfo& input) {
      return input.shape && std::ranges::count(*input.shape, word.substr(0, equals), &gw::onnx::Dimension::name) > 0;
    };
    if (std::ranges::none_of(model.inputs(), has_it))
      throw gw::Error("no input has a dimension named " + word.substr(0, equals));
  }
  return sizes;
}

/// Floats are random, and integers and masks are all 1. A first dimension that varies and is not in `sizes` gets
/// `batch`, and any other gets 1.
inline gw::StateDict made_up_inputs(const gw::onnx::Model& model, const std::map<std::string, std::int64_t>& sizes,
                                    std::int64_t batch = 1) {
  gw::StateDict inputs;
  for (const gw::onnx::ValueInfo& input : model.inputs()) {
    if (!input.shape) throw gw::Error("the file gives no shape for the input " + input.name);
    gw::Shape shape;
    for (const auto& [size, name] : *input.shape)
      shape.push_back(size >= 0 ? size : sizes.contains(name) ? sizes.at(name) : shape.empty() ? batch : 1);
    const gw::AnyTensor ones = gw::cast(gw::ones(shape), input.dtype);
    inputs.set(input.name, ones.is_floating_point() ? gw::randn_like(ones) : ones);
  }
  return inputs;
}

inline gw::StateDict moved_to(gw::Device device, const gw::StateDict& tensors) {
  gw::StateDict moved;
  for (const auto& [name, tensor] : tensors) moved.set(name, tensor.to(device));
  return moved;
}

}  // namespace examples

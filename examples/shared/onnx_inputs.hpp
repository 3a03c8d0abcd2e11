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

/// Whether the file's name for a dimension says that it counts samples. One that merely varies may be time.
inline bool is_batch(const gw::onnx::Dimension& dimension) {
  std::string name = dimension.name;
  std::ranges::transform(name, name.begin(),
                         [](unsigned char letter) { return static_cast<char>(std::tolower(letter)); });
  return dimension.size < 0 && (name == "n" || name.find("batch") != std::string::npos);
}

/// The sizes of dimensions by name, from words such as "length=128".
inline std::map<std::string, std::int64_t> parse_sizes(const gw::onnx::Model& model,
                                                       const std::vector<std::string>& words) {
  std::map<std::string, std::int64_t> sizes;
  for (const std::string& word : words) {
    const std::size_t equals = word.rfind('=');
    std::int64_t& size = sizes[word.substr(0, equals)] = 0;
    const char* const end = word.data() + word.size();
    if (equals == std::string::npos || std::from_chars(word.data() + equals + 1, end, size).ptr != end || size < 1)
      throw gw::Error("--size takes NAME=NUMBER, such as length=128, but got " + word);
    const auto has_it = [&](const gw::onnx::ValueInfo& input) {
      return input.shape && std::ranges::count(*input.shape, word.substr(0, equals), &gw::onnx::Dimension::name) > 0;
    };
    if (std::ranges::none_of(model.inputs(), has_it))
      throw gw::Error("no input has a dimension named " + word.substr(0, equals) + ": the model is " +
                      model.extra_repr());
  }
  return sizes;
}

/// Floats are random, and integers and masks are all 1. Of the dimensions that vary and are not in `sizes`, those named
/// as a batch get `batch`, or the first ones do if none is named so. The rest get `other`.
inline gw::StateDict made_up_inputs(const gw::onnx::Model& model, const std::map<std::string, std::int64_t>& sizes,
                                    std::int64_t batch = 1, std::int64_t other = 1) {
  const bool names_batch = std::ranges::any_of(model.inputs(), [](const gw::onnx::ValueInfo& input) {
    return input.shape && std::ranges::any_of(*input.shape, is_batch);
  });
  gw::StateDict inputs;
  for (const gw::onnx::ValueInfo& input : model.inputs()) {
    if (!input.shape) throw gw::Error("the file gives no shape for the input " + input.name);
    gw::Shape shape;
    for (const gw::onnx::Dimension& each : *input.shape) {
      const std::int64_t chosen = (names_batch ? is_batch(each) : shape.empty()) ? batch : other;
      shape.push_back(each.size >= 0 ? each.size : sizes.contains(each.name) ? sizes.at(each.name) : chosen);
    }
    const gw::AnyTensor ones = gw::cast(gw::ones(shape), input.dtype);
    inputs.set(input.name, ones.is_floating_point() ? gw::randn_like(ones) : ones);
  }
  return inputs;
}

/// Such as "ids [1, 128], mask [1, 128]".
inline std::string shapes_of(const gw::StateDict& tensors) {
  std::string shapes;
  for (const auto& [name, tensor] : tensors)
    shapes += (shapes.empty() ? "" : ", ") + name + " " + to_string(tensor.shape());
  return shapes.empty() ? "no inputs" : shapes;
}

inline gw::StateDict moved_to(gw::Device device, const gw::StateDict& tensors) {
  gw::StateDict moved;
  for (const auto& [name, tensor] : tensors) moved.set(name, tensor.to(device));
  return moved;
}

}  // namespace examples

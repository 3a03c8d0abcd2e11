// Rebuilds a network of linear layers from its weights, and the names of the functions between them.
#pragma once

#include <algorithm>
#include <cctype>
#include <charconv>
#include <filesystem>
#include <gradwell/io.hpp>
#include <string>
#include <vector>

namespace examples {

namespace gw = gradwell;

/// What the weights cannot tell. By default each is in the file's metadata, under the same name.
struct MlpFunctions {
  std::string activation = {};  ///< between the layers; it is never guessed
  std::string output = {};      ///< after the last; else none
};

struct SavedMlp {
  gw::nn::Sequential<> network;
  std::vector<std::int64_t> widths;  ///< the input's first
  MlpFunctions functions;
  std::string description;
};

inline void add_function(gw::nn::Sequential<>& network, const std::string& name) {
  if (name == "relu") return network.push_back(gw::nn::ReLU());
  if (name == "tanh") return network.push_back(gw::nn::Tanh());
  if (name == "sigmoid") return network.push_back(gw::nn::Sigmoid());
  if (name == "gelu") return network.push_back(gw::nn::GELU());
  if (name == "silu") return network.push_back(gw::nn::SiLU());
  if (name == "softmax") return network.push_back(gw::nn::Softmax(1));
  if (name != "none") throw gw::Error("expected relu, tanh, sigmoid, gelu, silu, softmax or none, but got " + name);
}

/// So that "fc2." comes before "fc10.".
inline std::string with_padded_numbers(const std::string& name) {
  std::string padded;
  for (std::size_t at = 0; at < name.size();) {
    const std::size_t digits = std::min(name.find_first_not_of("0123456789", at), name.size()) - at;
    if (digits > 0 && digits < 20) padded.append(20 - digits, '0');
    padded += name.substr(at, std::max<std::size_t>(digits, 1));
    at += std::max<std::size_t>(digits, 1);
  }
  return padded;
}

/// A Sequential numbers its activations too. Where it skips a number after one layer and none after another, as in 0, 2
/// and 3, the last two have no activation between them.
inline void check_room_for_activations(const std::vector<std::string>& layers) {
  const auto place_of = [](std::string prefix) {
    prefix.pop_back();
    const std::size_t start = prefix.rfind('.') + 1;
    std::int64_t number = -1;
    std::from_chars(prefix.data() + start, prefix.data() + prefix.size(), number);
    return std::pair(prefix.substr(0, start), number);
  };
  bool has_gap = false;
  std::string adjacent;
  for (std::size_t i = 1; i < layers.size(); ++i) {
    const auto [parent, number] = place_of(layers[i - 1]);
    const auto [next_parent, next] = place_of(layers[i]);
    if (parent != next_parent || number < 0) continue;
    has_gap = has_gap || next - number > 1;
    if (next - number == 1) adjacent = layers[i - 1] + "weight and " + layers[i] + "weight";
  }
  if (has_gap && !adjacent.empty())
    throw gw::Error("the numbers leave no room for an activation between " + adjacent +
                    ", but do between other layers");
}

/// The layers' prefixes, in the order of their numbers if they differ only in those, or else in the one order in which
/// their sizes fit.
inline std::vector<std::string> layers_in(const gw::StateDict& state) {
  std::vector<std::string> layers;
  for (const auto& [name, tensor] : state) {
    const std::string prefix = name.substr(0, name.rfind('.') + 1);
    if (name == prefix + "weight" && tensor.ndim() == 2) {
      layers.push_back(prefix);
    } else if (name != prefix + "bias" || !state.contains(prefix + "weight")) {
      throw gw::Error("\"" + name + "\" " + to_string(tensor.shape()) +
                      " is no part of a linear layer, and only those can be rebuilt from their weights");
    }
  }
  if (layers.empty()) throw gw::Error("it holds no tensors");
  const auto by_name = [](const auto& a, const auto& b) { return with_padded_numbers(a) < with_padded_numbers(b); };
  const auto misfit = [&](const auto& a, const auto& b) {
    return state.at(a + "weight").size(0) != state.at(b + "weight").size(1);
  };
  const auto do_fit = [&] { return std::adjacent_find(layers.begin(), layers.end(), misfit) == layers.end(); };
  std::sort(layers.begin(), layers.end(), by_name);
  const auto differ_in_letters = [](std::string a, std::string b) {
    for (std::string* name : {&a, &b}) std::erase_if(*name, [](char letter) { return letter >= '0' && letter <= '9'; });
    return a != b;
  };
  const auto fault = [&](std::string message) {
    for (const std::string& prefix : layers)
      message += " " + prefix + "weight " + to_string(state.at(prefix + "weight").shape());
    return gw::Error(message);
  };
  if (std::adjacent_find(layers.begin(), layers.end(), differ_in_letters) == layers.end()) {
    // The reverse order would fit weights that are stored as [inputs, outputs].
    if (!do_fit()) throw fault("in the order of their numbers, its layers of [outputs, inputs] do not fit each other:");
    check_room_for_activations(layers);
    return layers;
  }
  std::vector<std::vector<std::string>> orders;
  do {
    if (do_fit()) orders.push_back(layers);
  } while (layers.size() <= 8 && std::next_permutation(layers.begin(), layers.end(), by_name));
  if (orders.size() == 1 && layers.size() <= 8) return orders[0];
  throw fault(orders.empty() ? "its layers do not fit each other:" : "number its layers, whose order is not clear:");
}

inline SavedMlp mlp_from(const gw::StateDict& state, gw::Metadata metadata, MlpFunctions functions) {
  const std::vector<std::string> layers = layers_in(state);
  if (layers.size() == 1) metadata.emplace("activation", "none");
  if (functions.activation.empty()) functions.activation = metadata["activation"];
  if (functions.activation.empty()) {
    throw gw::Error(
        "it does not say which activation lies between its layers: give --activation, such as relu or tanh, "
        "or save it as safetensors with \"activation\" in the metadata");
  }
  if (functions.output.empty()) functions.output = metadata.emplace("output", "none").first->second;
  SavedMlp mlp;
  mlp.functions = functions;
  gw::nn::Sequential<> unused;
  add_function(unused, functions.activation);  // a single layer would never check it
  for (const std::string& prefix : layers) {
    const gw::Shape shape = state.at(prefix + "weight").shape();
    mlp.widths.empty() ? mlp.widths.push_back(shape[1]) : add_function(mlp.network, functions.activation);
    mlp.widths.push_back(shape[0]);
    gw::nn::Linear layer(shape[1], shape[0], {.bias = state.contains(prefix + "bias")});
    gw::StateDict own;
    for (const auto& [name, tensor] : layer.state_dict()) own.set(name, state.at(prefix + name));
    layer.load_state_dict(own);
    mlp.network.push_back(std::move(layer));
  }
  add_function(mlp.network, functions.output);
  mlp.network.freeze();
  for (const std::int64_t width : mlp.widths)
    mlp.description += (mlp.description.empty() ? "" : "-") + std::to_string(width);
  mlp.description += ", activation " + functions.activation + ", output " + functions.output;
  if (metadata.contains("description")) mlp.description += ". " + metadata["description"];
  return mlp;
}

inline gw::Metadata metadata_of(const std::filesystem::path& path) {
  const auto lacks_it = [&](const char* ending) { return path.extension() == ending; };
  return std::ranges::any_of(std::array{".npz", ".pt", ".pth", ".bin"}, lacks_it) ? gw::Metadata{}
                                                                                  : gw::load_metadata(path);
}

/// `functions` take precedence over the file's metadata, and that over `defaults`.
inline SavedMlp load_mlp(const std::filesystem::path& path, const MlpFunctions& functions = {},
                         const gw::Metadata& defaults = {}) {
  const gw::StateDict state = gw::load(path);
  gw::Metadata metadata = metadata_of(path);
  metadata.insert(defaults.begin(), defaults.end());
  try {
    return mlp_from(state, metadata, functions);
  } catch (const gw::Error& error) {
    throw gw::Error(path.string() + ": " + error.what());
  }
}

}  // namespace examples

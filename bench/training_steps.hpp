// A training step of each of seven common kinds of model. peers/training_steps.py has PyTorch's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <gradwell/gradwell.hpp>
#include <memory>
#include <numbers>
#include <string>
#include <utility>
#include <vector>

#include "workload.hpp"

namespace bench {

namespace gw = gradwell;
namespace nn = gradwell::nn;

/// A model's parameters, a batch for it, and its loss on that batch.
struct Task {
  std::vector<gw::AnyTensor> parameters = {};
  gw::AnyTensor batch = {};
  std::function<gw::Tensor<float>(const gw::AnyTensor&)> loss = {};

  /// Moves a module to the device and the heap, and lists its parameters.
  template <class Module>
  std::shared_ptr<Module> add(Module module, gw::Device device) {
    module.to(device);
    for (const gw::AnyTensor& parameter : module.parameters()) parameters.push_back(parameter);
    return std::make_shared<Module>(std::move(module));
  }
};

inline Task transformer_task(const Workload& workload, gw::Device device) {
  const auto [batch, length, width, heads, depth, words] = workload.first<6>();
  Task task{.batch = gw::randint(words, {batch, length}, device)};
  std::vector<std::shared_ptr<nn::TransformerEncoderLayer<>>> layers;
  layers.reserve(static_cast<std::size_t>(depth));
  const nn::TransformerLayerOptions options{
      .dim_feedforward = 4 * width, .activation = workload.activation, .batch_first = true, .norm_first = true};
  for (std::int64_t i = 0; i < depth; ++i)
    layers.push_back(task.add(nn::TransformerEncoderLayer<>(width, heads, options), device));
  task.loss = [layers, embed = task.add(nn::Embedding(words, width), device),
               positions = task.add(nn::Embedding(length, width), device),
               head = task.add(nn::Sequential{nn::LayerNorm(width), nn::Linear(width, words)}, device),
               targets = gw::randint(words, {batch * length}, device)](const gw::AnyTensor& tokens) {
    gw::Tensor<float> x = (*embed)(tokens.as<std::int64_t>()) + positions->weight;
    for (const auto& layer : layers) x = (*layer)(x, {.is_causal = true});
    return gw::cross_entropy((*head)(x).flatten(0, 1), targets);
  };
  return task;
}

template <class Layer>
Task recurrent_task(const Workload& workload, gw::Device device) {
  const auto [batch, length, width, hidden, depth, words] = workload.first<6>();
  Task task{.batch = gw::randint(words, {batch, length}, device)};
  task.loss = [embed = task.add(nn::Embedding(words, width), device),
               layers = task.add(Layer(width, hidden, {.num_layers = depth, .batch_first = true}), device),
               head = task.add(nn::Linear(hidden, words), device),
               targets = gw::randint(words, {batch * length}, device)](const gw::AnyTensor& tokens) {
    return gw::cross_entropy((*head)((*layers)((*embed)(tokens.as<std::int64_t>())).first).flatten(0, 1), targets);
  };
  return task;
}

inline void push_activation(nn::Sequential<>& layers, const std::string& name) {
  if (name == "silu") return layers.push_back(nn::SiLU());
  if (name == "gelu") return layers.push_back(nn::GELU());
  if (name == "tanh") return layers.push_back(nn::Tanh());
  layers.push_back(nn::ReLU());
}

inline Task mobile_task(const Workload& workload, gw::Device device) {
  const std::vector<std::int64_t>& n = workload.sizes;
  const auto unit = [&](nn::Sequential<>& layers, std::int64_t inputs, std::int64_t outputs, std::int64_t kernel,
                        std::int64_t stride, std::int64_t groups, bool is_linear = false) {
    layers.push_back(nn::Conv2d(inputs, outputs, kernel,
                                {.stride = stride, .padding = kernel / 2, .groups = groups, .bias = false}));
    layers.push_back(nn::BatchNorm2d(outputs));
    if (!is_linear) push_activation(layers, workload.activation);
  };
  Task task{.batch = gw::randn({n[0], 3, n.at(1), n[1]}, device)};
  std::vector<std::pair<std::shared_ptr<nn::Sequential<>>, bool>> blocks;  // and whether each is residual
  std::int64_t width = n.at(2);
  nn::Sequential<> stem;
  unit(stem, 3, width, 3, 2, 1);
  blocks.emplace_back(task.add(std::move(stem), device), false);
  for (std::size_t i = 3; i < n.size(); width = n[i], i += 2) {
    nn::Sequential<> block;
    unit(block, width, 4 * width, 1, 1, 1);
    unit(block, 4 * width, 4 * width, 3, n.at(i + 1), 4 * width);
    unit(block, 4 * width, n[i], 1, 1, 1, true);
    blocks.emplace_back(task.add(std::move(block), device), n[i] == width && n[i + 1] == 1);
  }
  task.loss = [blocks, targets = gw::randint(10, {n[0]}, device),
               head = task.add(nn::Sequential{nn::AdaptiveAvgPool2d(1), nn::Flatten(), nn::Linear(width, 10)}, device)](
                  const gw::AnyTensor& images) {
    gw::Tensor<float> x = images.as<float>();
    for (const auto& [block, is_residual] : blocks) x = is_residual ? x + (*block)(x) : (*block)(x);
    return gw::cross_entropy((*head)(x), targets);
  };
  return task;
}

inline Task regression_task(nn::Sequential<> layers, const gw::Shape& input, const gw::Shape& output,
                            gw::Device device) {
  Task task{.batch = gw::randn(input, device)};
  task.loss = [model = task.add(std::move(layers), device), targets = gw::randn(output, device)](
                  const gw::AnyTensor& x) { return gw::mse_loss((*model)(x.as<float>()), targets); };
  return task;
}

inline Task decoder_task(const Workload& workload, gw::Device device) {
  const std::vector<std::int64_t>& n = workload.sizes;
  nn::Sequential<> layers;
  std::int64_t side = n.at(1);
  for (std::size_t i = 3; i < n.size(); ++i, side *= 2) {
    layers.push_back(nn::ConvTranspose2d(n[i - 1], n[i], 4, {.stride = 2, .padding = 1}));
    if (i + 1 == n.size()) continue;
    layers.push_back(nn::GroupNorm(8, n[i]));
    push_activation(layers, workload.activation);
  }
  return regression_task(std::move(layers), {n[0], n.at(2), n[1], n[1]}, {n[0], n.back(), side, side}, device);
}

inline Task unet_task(const Workload& workload, gw::Device device) {
  const std::vector<std::int64_t>& n = workload.sizes;
  const gw::Shape volumes{n[0], 1, n.at(1), n[1], n[1]};
  Task task{.batch = gw::randn(volumes, device)};
  const auto block = [&](std::int64_t inputs, std::int64_t outputs) {
    nn::Sequential<> layers;
    for (const std::int64_t from : {inputs, outputs}) {
      layers.push_back(nn::Conv3d(from, outputs, 3, {.padding = 1, .bias = false}));
      if (workload.activation == "instance") {
        layers.push_back(nn::InstanceNorm3d(outputs, {.affine = true}));
      } else {
        layers.push_back(nn::BatchNorm3d(outputs));
      }
      layers.push_back(nn::ReLU());
    }
    return task.add(std::move(layers), device);
  };
  struct Level {
    std::shared_ptr<nn::Sequential<>> down;
    std::shared_ptr<nn::ConvTranspose3d<>> enlarge;
    std::shared_ptr<nn::Sequential<>> up;
  };
  const auto stem = block(1, n.at(2));
  std::vector<Level> levels;
  for (std::size_t i = 3; i < n.size(); ++i) {
    levels.push_back({block(n[i - 1], n[i]), task.add(nn::ConvTranspose3d(n[i], n[i - 1], 2, {.stride = 2}), device),
                      block(2 * n[i - 1], n[i - 1])});
  }
  task.loss = [stem, levels, head = task.add(nn::Conv3d(n[2], 2, 1), device),
               targets = gw::randint(2, {n[0], n[1], n[1], n[1]}, device)](const gw::AnyTensor& given) {
    gw::Tensor<float> x = (*stem)(given.as<float>());
    std::vector<gw::Tensor<float>> skips;
    for (const Level& level : levels) {
      skips.push_back(x);
      x = (*level.down)(gw::max_pool3d(x, 2));
    }
    for (std::size_t i = levels.size(); i-- > 0;) x = (*levels[i].up)(gw::cat({skips[i], (*levels[i].enlarge)(x)}, 1));
    return gw::cross_entropy((*head)(x), targets);
  };
  return task;
}

inline Task audio_task(const Workload& workload, gw::Device device) {
  const auto [batch, samples, channels, depth] = workload.first<4>();
  nn::Sequential<> layers{nn::Conv1d(1, channels, 1)};
  for (std::int64_t dilation = 1; dilation < std::int64_t{1} << depth; dilation *= 2) {
    layers.push_back(nn::Conv1d(channels, channels, 3, {.padding = dilation, .dilation = dilation}));
    push_activation(layers, workload.activation);
  }
  layers.push_back(nn::Conv1d(channels, 1, 1));
  return regression_task(std::move(layers), {batch, 1, samples}, {batch, 1, samples}, device);
}

inline Task pinn_task(const Workload& workload, gw::Device device) {
  const std::vector<std::int64_t> widths = workload.widths();
  nn::Sequential<> layers;
  for (std::size_t i = 1; i < widths.size(); ++i) {
    if (i > 1) push_activation(layers, workload.activation);
    layers.push_back(nn::Linear(widths[i - 1], widths[i]));
  }
  Task task{.batch = gw::rand({workload.sizes[0], 2}, device)};
  task.loss = [model = task.add(std::move(layers), device)](const gw::AnyTensor& given) {
    const gw::Tensor<float> points = given.as<float>().detach().requires_grad_();  // columns: place and time
    const auto slopes = [&](const gw::Tensor<float>& of) { return gw::grad(of.sum(), points, {.create_graph = true}); };
    const gw::Tensor<float> u = (*model)(points).squeeze(1);
    const gw::Tensor<float> first = slopes(u);
    const gw::Tensor<float> u_x = first.select(1, 0);
    const gw::Tensor<float> residual =
        first.select(1, 1) + u * u_x - 0.01 / std::numbers::pi * slopes(u_x).select(1, 0);
    return (residual * residual).mean();
  };
  return task;
}

/// The task has no loss if the workload is of another kind.
inline Task make_task(const Workload& workload, gw::Device device) {
  if (workload.kind == "transformer") return transformer_task(workload, device);
  if (workload.kind == "lstm") return recurrent_task<nn::LSTM<>>(workload, device);
  if (workload.kind == "gru") return recurrent_task<nn::GRU<>>(workload, device);
  if (workload.kind == "mobile") return mobile_task(workload, device);
  if (workload.kind == "decoder") return decoder_task(workload, device);
  if (workload.kind == "unet") return unet_task(workload, device);
  if (workload.kind == "audio") return audio_task(workload, device);
  if (workload.kind == "pinn") return pinn_task(workload, device);
  return {};
}

}  // namespace bench

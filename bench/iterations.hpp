// One iteration of each workload, through gradwell's public interface.
#pragma once

#include <functional>
#include <gradwell/fft.hpp>
#include <gradwell/gradwell.hpp>
#include <memory>

#include "training_steps.hpp"
#include "workload.hpp"

namespace bench {

namespace gw = gradwell;

inline std::shared_ptr<gw::nn::MLP<>> make_model(const Workload& workload, gw::Device device) {
  using gw::nn::Activation;
  const Activation activation = workload.activation == "tanh"      ? Activation::tanh
                                : workload.activation == "sigmoid" ? Activation::sigmoid
                                                                   : Activation::relu;
  auto model = std::make_shared<gw::nn::MLP<>>(workload.widths(), gw::nn::MLPOptions{.activation = activation});
  model->to(device);
  return model;
}

inline gw::nn::Conv2d<> make_conv(const ConvLayer& layer, bool bias, gw::Device device) {
  return {
      layer.inputs,
      layer.outputs,
      layer.kernel,
      {.stride = layer.stride, .padding = layer.kernel / 2, .groups = layer.groups, .bias = bias, .device = device}};
}

inline std::shared_ptr<gw::nn::Sequential<>> make_cnn(const std::vector<ConvLayer>& layers, gw::Device device) {
  auto model = std::make_shared<gw::nn::Sequential<>>();
  for (const ConvLayer& layer : layers) {
    model->push_back(make_conv(layer, false, device));
    model->push_back(gw::nn::BatchNorm2d(layer.outputs));
    model->push_back(gw::nn::ReLU());
    if (layer.pool > 1) model->push_back(gw::nn::MaxPool2d(layer.pool));
  }
  model->push_back(gw::nn::Flatten());
  model->push_back(gw::nn::Linear(layers.back().outputs * layers.back().side * layers.back().side, 10));
  model->to(device);
  return model;
}

/// Calls `function(inputs...)`, through gradwell::compile if the workload says so.
template <class Function, class... Inputs>
std::function<void()> repeat(const Workload& workload, const Function& function, const Inputs&... inputs) {
  if (!workload.is_compiled) return [function, inputs...] { (void)function(inputs...); };
  return [fast = gw::compile(function, {.assume_static = workload.is_static}), inputs...] { (void)fast(inputs...); };
}

inline std::function<void()> make_step(const Workload& workload, const std::shared_ptr<gw::nn::Sequential<>>& model,
                                       const gw::Tensor<float>& x, std::int64_t classes) {
  const auto optimizer = std::make_shared<gw::optim::Adam>(model->parameters());
  const auto step = [model, optimizer](const gw::Tensor<float>& inputs, const gw::Tensor<std::int64_t>& labels) {
    optimizer->zero_grad();
    const gw::Tensor<float> loss = gw::cross_entropy((*model)(inputs), labels);
    loss.backward();
    optimizer->step();
    return loss.detach();
  };
  return repeat(workload, step, x, gw::randint(0, classes, {x.size(0)}, x.device()));
}

template <class Model>
std::function<void()> make_inference(const Workload& workload, const std::shared_ptr<Model>& model,
                                     const gw::Tensor<float>& x) {
  const auto infer = [model](const gw::Tensor<float>& inputs) {
    const gw::NoGrad no_grad;
    return (*model)(inputs);
  };
  return repeat(workload, infer, x);
}

inline std::function<void()> make_single_op(const Workload& workload, gw::Device device) {
  const std::vector<std::int64_t>& n = workload.sizes;
  const std::string& variant = workload.activation;
  if (workload.kind == "matmul") {
    const auto matrix = [&](std::int64_t rows, std::int64_t columns, bool is_transposed) {
      return is_transposed ? gw::randn({columns, rows}, device).t() : gw::randn({rows, columns}, device);
    };
    return
        [a = matrix(n[0], n.at(1), variant == "tn"), b = matrix(n[1], n.at(2), variant == "nt")] { gw::matmul(a, b); };
  }
  if (workload.kind == "add") return [a = gw::randn({n[0]}, device), b = gw::randn({n[0]}, device)] { a + b; };
  if (workload.kind == "stft") {
    const gw::StftOptions options{.hop_length = n.at(2), .window = gw::hann_window(n[1], {}, device)};
    return [x = gw::randn({n[0]}, device), n_fft = n[1], options] { (void)gw::stft(x, n_fft, options); };
  }
  const auto input = [&] { return gw::randn(workload.shape(), device); };
  if (workload.kind == "permute")
    return [x = input(), order = workload.order()] { (void)x.permute(order).contiguous(); };
  if (workload.kind == "softmax") return [x = input(), dim = n[0]] { gw::softmax(x, dim); };
  if (workload.kind != "reduce") throw std::invalid_argument("unknown workload kind: " + workload.kind);
  if (variant == "sum") return [x = input(), dim = n[0]] { gw::sum(x, dim); };
  if (variant == "mean") return [x = input(), dim = n[0]] { gw::mean(x, dim); };
  if (variant == "amax") return [x = input(), dim = n[0]] { gw::amax(x, dim); };
  throw std::invalid_argument("expected sum, mean or amax, but got " + variant);
}

inline std::function<void()> make_iteration(const Workload& workload, gw::Device device = {}) {
  const std::vector<std::int64_t>& n = workload.sizes;
  if (const Task task = make_task(workload, device); task.loss) {
    const auto step = [task, optimizer = std::make_shared<gw::optim::AdamW>(task.parameters)](const gw::AnyTensor& x) {
      optimizer->zero_grad();
      const gw::Tensor<float> loss = task.loss(x);
      loss.backward();
      optimizer->step();
      return loss.detach();
    };
    return repeat(workload, step, task.batch);
  }
  if (workload.kind == "train")
    return make_step(workload, make_model(workload, device), gw::randn({n[0], n.at(1)}, device), n.back());
  if (workload.kind == "conv" || workload.kind == "cnn") {
    const std::vector<ConvLayer> layers = workload.layers();
    const gw::Tensor<float> x = gw::randn({n[0], n[1], n[2], n[2]}, device);
    if (workload.kind == "cnn") return make_step(workload, make_cnn(layers, device), x, 10);
    return make_inference(workload, std::make_shared<gw::nn::Conv2d<>>(make_conv(layers[0], true, device)), x);
  }
  if (workload.kind == "resnet18") {
    const auto model = std::make_shared<gw::nn::ResNet<>>(gw::nn::resnet18({.in_channels = n.at(1)}));
    model->to(device);
    model->eval();
    return make_inference(workload, model, gw::randn({n[0], n[1], n.at(2), n[2]}, device));
  }
  if (workload.kind == "infer")
    return make_inference(workload, make_model(workload, device), gw::randn({n[0], n.at(1)}, device));
  if (workload.kind == "chain") {
    const auto chain = [](const gw::Tensor<float>& x, const gw::Tensor<float>& y) {
      return gw::sigmoid(gw::tanh(gw::relu(x * 2 + y) * x - 0.5) * y);
    };
    return repeat(workload, chain, gw::randn({n[0]}, device), gw::randn({n[0]}, device));
  }
  if (workload.kind == "tape") {
    const auto chain = [length = n[0]](const gw::Tensor<float>& x, const gw::Tensor<float>& w) {
      gw::Tensor<float> y = x;
      for (std::int64_t i = 0; i < length; ++i) y = y * w;
      y.sum().backward();
    };
    return repeat(workload, chain, gw::randn({n.at(1)}, device).requires_grad_(),
                  gw::ones({n[1]}, device).requires_grad_());
  }
  if (workload.is_compiled) throw std::invalid_argument("this workload is not compiled: " + workload.kind);
  return make_single_op(workload, device);
}

}  // namespace bench

// The workloads in libtorch, at its best: inference mode, the fused Adam kernel, and subnormals flushed.
#include <torch/torch.h>

#include <functional>

#include "timer.hpp"

namespace {

torch::nn::Sequential make_model(const bench::Workload& workload) {
  const std::vector<std::int64_t> widths = workload.widths();
  torch::nn::Sequential model;
  for (std::size_t i = 1; i < widths.size(); ++i) {
    model->push_back(torch::nn::Linear(widths[i - 1], widths[i]));
    if (i + 1 == widths.size()) break;
    if (workload.activation == "tanh") {
      model->push_back(torch::nn::Tanh());
    } else if (workload.activation == "sigmoid") {
      model->push_back(torch::nn::Sigmoid());
    } else {
      model->push_back(torch::nn::ReLU(torch::nn::ReLUOptions().inplace(true)));
    }
  }
  return model;
}

torch::nn::Conv2d make_conv(const bench::ConvLayer& layer, bool bias) {
  torch::nn::Conv2d conv(torch::nn::Conv2dOptions(layer.inputs, layer.outputs, layer.kernel)
                             .stride(layer.stride)
                             .padding(layer.kernel / 2)
                             .groups(layer.groups)
                             .bias(bias));
  conv->weight.set_data(conv->weight.detach().contiguous(torch::MemoryFormat::ChannelsLast));
  return conv;
}

torch::nn::Sequential make_cnn(const std::vector<bench::ConvLayer>& layers) {
  torch::nn::Sequential model;
  for (const bench::ConvLayer& layer : layers) {
    model->push_back(make_conv(layer, false));
    model->push_back(torch::nn::BatchNorm2d(layer.outputs));
    model->push_back(torch::nn::ReLU(torch::nn::ReLUOptions().inplace(true)));
    if (layer.pool > 1) model->push_back(torch::nn::MaxPool2d(layer.pool));
  }
  model->push_back(torch::nn::Flatten());
  model->push_back(torch::nn::Linear(layers.back().outputs * layers.back().side * layers.back().side, 10));
  return model;
}

std::function<torch::Tensor(torch::Tensor)> make_resnet18(std::int64_t channels) {
  const auto unit = [](std::int64_t inputs, std::int64_t outputs, std::int64_t kernel, std::int64_t stride) {
    torch::nn::Sequential layers(make_conv({inputs, outputs, kernel, stride, 1, 1, 0}, false),
                                 torch::nn::BatchNorm2d(outputs));
    layers->eval();
    return layers;
  };
  std::vector<std::vector<torch::nn::Sequential>> blocks;
  for (std::int64_t inputs = 64; const std::int64_t outputs : {64, 64, 128, 128, 256, 256, 512, 512}) {
    blocks.push_back({unit(inputs, outputs, 3, outputs / inputs), unit(outputs, outputs, 3, 1)});
    if (inputs != outputs) blocks.back().push_back(unit(inputs, outputs, 1, 2));
    inputs = outputs;
  }
  return [blocks, stem = unit(channels, 64, 7, 2), head = torch::nn::Linear(512, 1000)](torch::Tensor x) mutable {
    x = torch::max_pool2d(stem->forward(x).relu_(), 3, 2, 1);
    for (auto& block : blocks)
      x = block[1]->forward(block[0]->forward(x).relu_()).add_(block.size() > 2 ? block[2]->forward(x) : x).relu_();
    return head(torch::adaptive_avg_pool2d(x, {1, 1}).flatten(1));
  };
}

// Converted to channels-last beforehand, so that is not timed.
torch::Tensor make_images(const std::vector<std::int64_t>& n) {
  return torch::randn({n[0], n.at(1), n.at(2), n[2]}).contiguous(torch::MemoryFormat::ChannelsLast);
}

// torch::optim::Adam has no fused form, so this calls the kernel as Python's does.
std::function<void()> make_training_step(torch::nn::Sequential model, const torch::Tensor& x, std::int64_t classes) {
  const std::vector<torch::Tensor> parameters = model->parameters();
  std::vector<torch::Tensor> means;
  std::vector<torch::Tensor> squares;
  for (const torch::Tensor& parameter : parameters) {
    means.push_back(torch::zeros_like(parameter));
    squares.push_back(torch::zeros_like(parameter));
  }
  const std::vector<torch::Tensor> steps(parameters.size(), torch::zeros({}));
  return [=, y = torch::randint(classes, {x.size(0)})]() mutable {
    for (const torch::Tensor& parameter : parameters) parameter.mutable_grad().reset();
    torch::cross_entropy_loss(model->forward(x), y).backward();
    const torch::NoGradGuard no_grad;
    std::vector<torch::Tensor> gradients;
    for (const torch::Tensor& parameter : parameters) gradients.push_back(parameter.grad());
    steps[0].add_(1);
    at::_fused_adam_(parameters, gradients, means, squares, {}, steps, 1e-3, 0.9, 0.999, 0, 1e-8, false, false);
  };
}

std::function<void()> make_function(const bench::Workload& workload) {
  const std::vector<std::int64_t>& n = workload.sizes;
  const std::string& variant = workload.activation;
  if (workload.kind == "train")
    return make_training_step(make_model(workload), torch::randn({n[0], n.at(1)}), n.back());
  if (workload.kind == "cnn") return make_training_step(make_cnn(workload.layers()), make_images(n), 10);
  if (workload.kind == "tape") {
    return [length = n[0], x = torch::randn({n.at(1)}).requires_grad_(), w = torch::ones({n[1]}).requires_grad_()] {
      torch::Tensor y = x;
      for (std::int64_t i = 0; i < length; ++i) y = y * w;
      y.sum().backward();
    };
  }
  static const c10::InferenceMode inference;
  if (workload.kind == "infer") {
    return [model = make_model(workload), x = torch::randn({n[0], n.at(1)})]() mutable { model->forward(x); };
  }
  if (workload.kind == "resnet18") return [model = make_resnet18(n.at(1)), x = make_images(n)] { model(x); };
  if (workload.kind == "conv") {
    return [conv = make_conv(workload.layers()[0], true), x = make_images(n)]() mutable { conv->forward(x); };
  }
  if (workload.kind == "matmul") {
    const auto matrix = [](std::int64_t rows, std::int64_t columns, bool is_transposed) {
      return is_transposed ? torch::randn({columns, rows}).t() : torch::randn({rows, columns});
    };
    return [a = matrix(n[0], n.at(1), variant == "tn"), b = matrix(n[1], n.at(2), variant == "nt")] {
      torch::matmul(a, b);
    };
  }
  if (workload.kind == "permute")
    return [x = torch::randn(workload.shape()), order = workload.order()] { (void)x.permute(order).contiguous(); };
  if (workload.kind == "softmax") return [x = torch::randn(workload.shape()), dim = n[0]] { x.softmax(dim); };
  if (workload.kind == "reduce") {
    const torch::Tensor x = torch::randn(workload.shape());
    if (variant == "amax") return [x, dim = n[0]] { x.amax(dim); };
    if (variant == "mean") return [x, dim = n[0]] { x.mean(dim); };
    return [x, dim = n[0]] { x.sum(dim); };
  }
  if (workload.kind == "chain") {
    return [x = torch::randn({n[0]}), y = torch::randn({n[0]})] {
      (x * 2).add_(y).relu_().mul_(x).sub_(0.5).tanh_().mul_(y).sigmoid_();
    };
  }
  if (workload.kind == "stft") {
    return [x = torch::randn({n[0]}), window = torch::hann_window(n.at(1)), hop = n.at(2)] {
      torch::stft(x, window.numel(), hop, std::nullopt, window, true, "reflect", false, std::nullopt, true);
    };
  }
  if (workload.kind == "add") return [a = torch::randn({n[0]}), b = torch::randn({n[0]})] { a + b; };
  throw std::invalid_argument("unknown workload kind: " + workload.kind);
}

}  // namespace

int main(int argc, char** argv) {
  at::globalContext().setFlushDenormal(true);
  return bench::time_workload(argc, argv, make_function);
}

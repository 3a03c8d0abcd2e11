// One iteration of each workload, through gradwell's public interface.
#pragma once

#include <functional>
#include <gradwell/gradwell.hpp>
#include <memory>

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

inline std::function<void()> make_iteration(const Workload& workload, gw::Device device = {}) {
  const std::vector<std::int64_t>& n = workload.sizes;
  if (workload.kind == "train") {
    const auto model = make_model(workload, device);
    const auto optimizer = std::make_shared<gw::optim::Adam>(model->parameters());
    return [model, optimizer, x = gw::randn({n[0], n.at(1)}, device), y = gw::randint(0, n.back(), {n[0]}, device)] {
      optimizer->zero_grad();
      gw::cross_entropy((*model)(x), y).backward();
      optimizer->step();
    };
  }
  if (workload.kind == "infer") {
    return [model = make_model(workload, device), x = gw::randn({n[0], n.at(1)}, device)] {
      const gw::NoGrad no_grad;
      (*model)(x);
    };
  }
  if (workload.kind == "tape") {
    return [length = n[0], x = gw::randn({n.at(1)}, device).requires_grad_(),
            w = gw::ones({n[1]}, device).requires_grad_()] {
      gw::Tensor<float> y = x;
      for (std::int64_t i = 0; i < length; ++i) y = y * w;
      y.sum().backward();
    };
  }
  if (workload.kind == "matmul") {
    return [a = gw::randn({n[0], n.at(1)}, device), b = gw::randn({n[1], n.at(2)}, device)] { gw::matmul(a, b); };
  }
  if (workload.kind == "add") return [a = gw::randn({n[0]}, device), b = gw::randn({n[0]}, device)] { a + b; };
  throw std::invalid_argument("unknown workload kind: " + workload.kind);
}

}  // namespace bench

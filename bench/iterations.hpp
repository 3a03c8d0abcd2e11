// One iteration of each workload, through gradwell's public interface.
#pragma once

#include <functional>
#include <gradwell/gradwell.hpp>
#include <memory>

#include "workload.hpp"

namespace bench {

namespace gw = gradwell;

inline std::shared_ptr<gw::nn::MLP<>> make_model(const Workload& workload) {
  using gw::nn::Activation;
  const Activation activation = workload.activation == "tanh"      ? Activation::tanh
                                : workload.activation == "sigmoid" ? Activation::sigmoid
                                                                   : Activation::relu;
  return std::make_shared<gw::nn::MLP<>>(workload.widths(), gw::nn::MLPOptions{.activation = activation});
}

inline std::function<void()> make_iteration(const Workload& workload) {
  const std::vector<std::int64_t>& n = workload.sizes;
  if (workload.kind == "train") {
    const auto model = make_model(workload);
    const auto optimizer = std::make_shared<gw::optim::Adam>(model->parameters());
    return [model, optimizer, x = gw::randn({n[0], n.at(1)}), y = gw::randint(0, n.back(), {n[0]})] {
      optimizer->zero_grad();
      gw::cross_entropy((*model)(x), y).backward();
      optimizer->step();
    };
  }
  if (workload.kind == "infer") {
    return [model = make_model(workload), x = gw::randn({n[0], n.at(1)})] {
      const gw::NoGrad no_grad;
      (*model)(x);
    };
  }
  if (workload.kind == "tape") {
    return [length = n[0], x = gw::randn({n.at(1)}).requires_grad_(), w = gw::ones({n[1]}).requires_grad_()] {
      gw::Tensor<float> y = x;
      for (std::int64_t i = 0; i < length; ++i) y = y * w;
      y.sum().backward();
    };
  }
  if (workload.kind == "matmul") {
    return [a = gw::randn({n[0], n.at(1)}), b = gw::randn({n[1], n.at(2)})] { gw::matmul(a, b); };
  }
  if (workload.kind == "add") return [a = gw::randn({n[0]}), b = gw::randn({n[0]})] { a + b; };
  throw std::invalid_argument("unknown workload kind: " + workload.kind);
}

}  // namespace bench

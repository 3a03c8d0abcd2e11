// A training step of each large model. peers/large_models.py has PyTorch's.
#pragma once

#include <functional>
#include <gradwell/gpt2/model.hpp>
#include <gradwell/gradwell.hpp>
#include <memory>
#include <stdexcept>

#include "workload.hpp"

namespace bench {

namespace gw = gradwell;

inline std::function<void()> make_large_step(const Workload& workload, gw::Device device) {
  if (workload.is_compiled) throw std::invalid_argument("this workload is not compiled: " + workload.kind);
  const std::int64_t batch = workload.sizes[0];
  const std::int64_t extent = workload.sizes.at(1);
  std::shared_ptr<gw::nn::Module> model;
  std::function<gw::Tensor<float>()> forward;
  if (workload.kind == "gpt2") {
    const auto gpt2 =
        std::make_shared<gw::gpt2::Model>(gw::gpt2::Config{.resid_pdrop = 0, .embd_pdrop = 0, .attn_pdrop = 0});
    forward = [gpt2, tokens = gw::randint(gpt2->config().vocab_size, {batch, extent}, device)] {
      return gpt2->loss(tokens);
    };
    model = gpt2;
  } else {
    const auto resnet = std::make_shared<gw::nn::ResNet<>>(gw::nn::resnet50());
    forward = [resnet, x = gw::randn({batch, 3, extent, extent}, device), y = gw::randint(1000, {batch}, device)] {
      return gw::cross_entropy((*resnet)(x), y);
    };
    model = resnet;
  }
  model->to(device);
  return [forward, optimizer = std::make_shared<gw::optim::AdamW>(model->parameters()),
          in_bfloat16 = workload.activation == "bfloat16"] {
    optimizer->zero_grad();
    const gw::Autocast autocast(in_bfloat16);
    forward().backward();
    optimizer->step();
  };
}

}  // namespace bench

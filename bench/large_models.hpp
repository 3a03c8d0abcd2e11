// A step of each large model. peers/large_models.py has PyTorch's.
#pragma once

#include <cstdlib>
#include <fstream>
#include <functional>
#include <gradwell/gpt2/generate.hpp>
#include <gradwell/gradwell.hpp>
#include <memory>
#include <stdexcept>
#include <string>

#include "../examples/shared/fast_recipe.hpp"
#include "workload.hpp"

namespace bench {

namespace gw = gradwell;

inline std::shared_ptr<gw::gpt2::Model> make_gpt2(gw::Device device) {
  auto model = std::make_shared<gw::gpt2::Model>(gw::gpt2::Config{.resid_pdrop = 0, .embd_pdrop = 0, .attn_pdrop = 0});
  model->to(device);
  return model;
}

inline std::function<void()> make_training_step(const Workload& workload, gw::Device device) {
  const auto [batch, extent] = workload.first<2>();
  std::shared_ptr<gw::nn::Module> model;
  std::function<gw::Tensor<float>()> forward;
  if (workload.kind == "gpt2") {
    const auto gpt2 = make_gpt2(device);
    forward = [gpt2, tokens = gw::randint(gpt2->config().vocab_size, {batch, extent}, device)] {
      return gpt2->loss(tokens);
    };
    model = gpt2;
  } else {
    const auto resnet = std::make_shared<gw::nn::ResNet<>>(gw::nn::resnet50());
    resnet->to(device);
    forward = [resnet, x = gw::randn({batch, 3, extent, extent}, device), y = gw::randint(1000, {batch}, device)] {
      return gw::cross_entropy((*resnet)(x), y);
    };
    model = resnet;
  }
  auto step = [forward, optimizer = std::make_shared<gw::optim::AdamW>(model->parameters())] {
    optimizer->zero_grad();
    forward().backward();
    optimizer->step();
  };
  if (workload.is_compiled) return gw::compile(step, {.assume_static = workload.is_static});
  return step;
}

/// Each call chooses a token and reads it. When the context is full, the call also reads the prompt again.
inline std::function<void()> make_decoding_step(const Workload& workload, gw::Device device) {
  const auto model = make_gpt2(device);
  model->eval();
  return [model, batch = workload.sizes[0], prompt = std::vector<std::int64_t>(workload.sizes.at(1), 1),
          generator = std::shared_ptr<gw::gpt2::Generator>()]() mutable {
    if (!generator || generator->room() == 0) {
      generator.reset();
      generator =
          std::make_shared<gw::gpt2::Generator>(*model, prompt, gw::gpt2::GeneratorOptions{{.greedy = true}, batch});
    }
    (void)generator->next();
  };
}

/// CIFAR-10's training records, a label and then pixels in each row, from the batches in the folder that
/// BENCH_CIFAR10 names. Without that they are random. io.hpp would need zlib, which a GPU machine may lack.
inline gw::Tensor<std::uint8_t> cifar10_records(std::int64_t count) {
  const auto records = gw::cast<std::uint8_t>(gw::randint(256, {count, 1 + 3 * 32 * 32}));
  records.select(1, 0).copy_(gw::cast<std::uint8_t>(gw::randint(10, {count})));
  const char* const folder = std::getenv("BENCH_CIFAR10");  // NOLINT(concurrency-mt-unsafe)
  if (folder == nullptr || *folder == '\0') return records;
  for (int number = 1; auto& batch : records.split(10000)) {
    const std::string path = std::string(folder) + "/data_batch_" + std::to_string(number++) + ".bin";
    if (!std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(batch.data()), batch.numel()))
      throw std::runtime_error("cannot read a whole batch from " + path);
  }
  return records;
}

/// A whole run: the whitening, the epochs, and a test on a fifth as many images.
inline std::function<void()> make_recipe_run(const Workload& workload, gw::Device device) {
  const auto [count, epochs] = workload.first<2>();
  const auto records = cifar10_records(count).to(device);
  return [epochs = epochs, images = records.slice(1, 1).contiguous().view({count, 3, 32, 32}),
          labels = gw::cast<std::int64_t>(records.select(1, 0))] {
    examples::FastRecipe recipe(images, labels, 10);
    recipe.train({.epochs = epochs}, [](const gw::Tensor<float>& /*loss*/) {});
    (void)recipe.logits(images.slice(0, 0, images.size(0) / 5), true);
  };
}

inline std::function<void()> make_large_step(const Workload& workload, gw::Device device) {
  const auto make = workload.kind == "gpt2-decode" ? &make_decoding_step
                    : workload.kind == "recipe"    ? &make_recipe_run
                                                   : &make_training_step;
  return [step = make(workload, device), in_bfloat16 = workload.activation == "bfloat16"] {
    const gw::Autocast autocast(in_bfloat16);
    step();
  };
}

}  // namespace bench

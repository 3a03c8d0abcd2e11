// The training recipe of Keller Jordan, "94% on CIFAR-10 in 3.29 Seconds on a Single GPU" (arXiv 2404.00498).
// The images stay on the device as bytes, and each batch is augmented there, inside the compiled step.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <gradwell/gradwell.hpp>
#include <vector>

namespace examples {

namespace gw = gradwell;

struct RecipeOptions {
  std::int64_t epochs = 10;
  std::int64_t batch_size = 1024;
  double lr = 11.5;  ///< the distance moved in 1,024 samples of a constant gradient, whatever the batch and momentum
};

class FastRecipe {
 public:
  using Bytes = gw::Tensor<std::uint8_t>;
  using Integers = gw::Tensor<std::int64_t>;
  using Floats = gw::Tensor<float>;

  /// `images` is [count, channels, side, side]. It and the labels are on the device to train on.
  FastRecipe(Bytes images, Integers labels, std::int64_t classes)
      : images_(std::move(images)), labels_(std::move(labels)) {
    if (images_.size(2) != images_.size(3) || images_.size(2) < 9)
      throw gw::Error("the fast recipe needs square images, of 9 pixels a side or more");
    const Floats sample = gw::cast<float>(images_.slice(0, 0, 5000));
    mean_ = sample.mean({0, 2, 3}, true);
    scale_ = 1 / sample.std({0, 2, 3}, {.keepdim = true}).clamp_min(1);
    build(whitening_filters((sample - mean_) * scale_), classes);
  }

  /// Calls `on_epoch` with each epoch's mean loss, which is still on the device.
  void train(const RecipeOptions& options, const std::function<void(const Floats& loss)>& on_epoch) {
    const std::int64_t count = images_.size(0);
    const std::int64_t batch = std::min(options.batch_size, count);
    const std::int64_t steps = count / batch * options.epochs;
    gw::optim::SGD optimizer = make_optimizer(options.lr, batch);
    gw::optim::LambdaLR schedule(optimizer, [steps](std::int64_t step) {
      const double done = static_cast<double>(step) / static_cast<double>(steps);
      return done < 0.23 ? std::lerp(0.2, 1.0, done / 0.23) : std::lerp(1.0, 0.07, (done - 0.23) / 0.77);
    });
    const Floats total = gw::zeros({}, device());
    const auto learn = gw::compile([&](const Integers& items, const Integers& shifts, const gw::Tensor<bool>& flips) {
      optimizer.zero_grad();
      const Floats logits = model(pick(images_, items, shifts, flips)) * logit_scale;
      const Floats loss =
          gw::cross_entropy(logits, labels_.index_select(0, items), {.reduction = "sum", .label_smoothing = 0.2});
      loss.backward();
      optimizer.step();
      total.add_(loss.detach());
    });
    Lookahead lookahead(model);
    const gw::Tensor<bool> flips_at_first = gw::rand({count}, device()) < 0.5;
    for (std::int64_t epoch = 0, step = 0; epoch < options.epochs; ++epoch) {
      model.train();
      whitening_bias_.requires_grad_(epoch < 3);
      const Integers order = gw::randperm(count, device());
      // Each image is mirrored in every other epoch, which repeats less than a fresh draw does.
      const gw::Tensor<bool> flips = (epoch % 2 == 0 ? flips_at_first : ~flips_at_first).index_select(0, order);
      const Integers shifts = gw::randint(-2, 3, {count, 2}, device());
      total.zero_();
      for (std::int64_t first = 0; first + batch <= count; first += batch) {
        learn(order.narrow(0, first, batch), shifts.narrow(0, first, batch), flips.narrow(0, first, batch));
        schedule.step();
        const double done = static_cast<double>(++step) / static_cast<double>(steps);
        if (step % 5 == 0) lookahead.pull_back(std::pow(0.95, 5) * done * done * done);
      }
      on_epoch(total / static_cast<double>(count - count % batch));
    }
  }

  /// With `augments`, the mean over mirrored and shifted copies of each image.
  Floats logits(const Bytes& images, bool augments) {
    const gw::NoGrad no_grad;
    model.eval();
    std::vector<Floats> parts;
    for (const Bytes& part : images.split(1000)) {
      const std::int64_t count = part.size(0);
      const auto of_view = [&](std::int64_t shift, bool flip) {
        return model(pick(part, gw::arange<std::int64_t>(count, device()),
                          gw::full<std::int64_t>({count, 2}, shift, device()),
                          gw::full<bool>({count}, flip, device()))) *
               logit_scale;
      };
      const auto both_ways = [&](std::int64_t shift) { return (of_view(shift, false) + of_view(shift, true)) / 2; };
      parts.push_back(augments ? both_ways(0) / 2 + (both_ways(-1) + both_ways(1)) / 4 : of_view(0, false));
    }
    return gw::cat(parts);
  }

  gw::nn::Sequential<> model;

 private:
  static constexpr double logit_scale = 1.0 / 9;

  /// Slow weights, which the model's are pulled back to every few steps (Zhang and others, 2019).
  class Lookahead {
   public:
    explicit Lookahead(const gw::nn::Module& network) {
      for (const auto& [name, tensor] : network.state_dict()) {
        if (tensor.is_floating_point()) pairs_.emplace_back(tensor.detach(), tensor.detach().clone());
      }
    }

    void pull_back(double share) const {
      for (const auto& [fast, slow] : pairs_) fast.copy_(slow.lerp_(fast, 1 - share));
    }

   private:
    std::vector<std::pair<gw::AnyTensor, gw::AnyTensor>> pairs_;
  };

  [[nodiscard]] gw::Device device() const { return images_.device(); }

  /// Some of the images, normalized, shifted by [items, 2] pixels with their edges reflected, and mirrored.
  [[nodiscard]] Floats pick(const Bytes& images, const Integers& items, const Integers& shifts,
                            const gw::Tensor<bool>& flips) const {
    const std::int64_t side = images.size(2);
    const Integers moved = gw::arange<std::int64_t>(side, device()) + shifts.unsqueeze(2);
    const Integers places = side - 1 - (side - 1 - moved.abs()).abs();
    const Integers columns = gw::where(flips.unsqueeze(1), side - 1 - places.select(1, 1), places.select(1, 1));
    const Integers pixels = (places.select(1, 0).unsqueeze(2) * side + columns.unsqueeze(1)).flatten(1).unsqueeze(1);
    const Bytes planes = images.index_select(0, items).flatten(2);
    return (gw::cast<float>(planes.gather(2, pixels.expand(planes.shape()))).unflatten(2, {side, side}) - mean_) *
           scale_;
  }

  /// The principal components of 2×2 patches, scaled to unit variance, each with both signs. The matrix is so small
  /// that repeated squaring finds them, and so the program needs no LAPACK.
  static Floats whitening_filters(const Floats& images) {
    const Floats patches = gw::unfold(images, 2).transpose(1, 2).flatten(0, 1);
    gw::Tensor<double> rest = gw::cast<double>(gw::matmul(patches.t(), patches).to(gw::Device{})) / patches.size(0);
    rest = rest + 5e-4 * gw::eye<double>(rest.size(0));
    std::vector<gw::Tensor<double>> filters;
    while (std::ssize(filters) < rest.size(0)) {
      gw::Tensor<double> power = rest;
      for (int i = 0; i < 30; ++i) power = gw::matmul(power, power) / power.square().sum();
      const auto direction = gw::normalize(power[power.diagonal().argmax().item()], {.dim = 0});
      const auto variance = gw::dot(direction, gw::matmul(rest, direction));
      rest = rest - variance * gw::outer(direction, direction);
      filters.push_back(direction / variance.sqrt());
    }
    const Floats all = gw::cast<float>(gw::stack(filters)).reshape({rest.size(0), images.size(1), 2, 2});
    return gw::cat({all, -all});
  }

  void build(const Floats& filters, std::int64_t classes) {
    namespace nn = gw::nn;
    const gw::NoGrad no_grad;
    std::int64_t channels = filters.size(0);
    nn::Conv2d<> whitening(filters.size(1), channels, 2);
    whitening.weight.requires_grad_(false).copy_(filters);
    whitening.bias.zero_();
    model.push_back(std::move(whitening));
    model.push_back(nn::GELU());
    for (const std::int64_t width : {64, 256, 256}) {
      for (const bool pools : {true, false}) {
        // Its first filters start as the identity.
        nn::Conv2d<> convolution(channels, width, 3, {.padding = 1, .bias = false});
        convolution.weight.slice(0, 0, channels).zero_().select(3, 1).select(2, 1).diagonal().fill_(1);
        model.push_back(std::move(convolution));
        if (pools) model.push_back(nn::MaxPool2d(2));
        nn::BatchNorm2d<> norm(width, {.eps = 1e-12, .momentum = 0.4});
        norm.weight.requires_grad_(false);
        model.push_back(std::move(norm));
        model.push_back(nn::GELU());
        channels = width;
      }
    }
    model.push_back(nn::MaxPool2d((images_.size(2) - 1) / 8));
    model.push_back(nn::Flatten());
    model.push_back(nn::Linear<>(channels, classes, {.bias = false}));
    model.to(device());
    whitening_bias_ = model[0].as<nn::Conv2d<>>().bias;
  }

  /// The norms' biases learn 64 times as fast. The decay is given apart from the rate, so it is divided by it.
  gw::optim::SGD make_optimizer(double lr, std::int64_t batch) {
    constexpr double momentum = 0.85;
    const double per_sample = 1024 * (1 + 1 / (1 - momentum));
    const double rate = lr / per_sample;
    const double decay = 0.0153 * static_cast<double>(batch) / per_sample;
    std::vector<gw::AnyTensor> biases;
    std::vector<gw::AnyTensor> others;
    for (const auto& [name, parameter] : model.named_parameters()) {
      if (parameter.requires_grad())
        (name.ends_with("bias") && name != "0.bias" ? biases : others).push_back(parameter);
    }
    return gw::optim::SGD({{.params = biases, .lr = 64 * rate, .weight_decay = decay / (64 * rate)},
                           {.params = others, .lr = rate, .weight_decay = decay / rate}},
                          {.momentum = momentum, .nesterov = true});
  }

  Bytes images_;
  Integers labels_;
  Floats mean_, scale_;
  Floats whitening_bias_;
};

}  // namespace examples

// Seeded random programs, compiled and eager. They mix what the passes rewrite: chains, broadcasts, views, writes in
// place, products and norms with what follows them, dropout, dead values and gradients. Unless they are compiled with
// `assume_static`, they also read and change C++ state.
#include <random>

#include "support/checks.hpp"

namespace random_programs {
namespace {

using Values = std::vector<Tensor<double>>;

/// What a program captures. It changes between calls, and the program changes it too.
struct State {
  double factor = 0.5;
  std::int64_t index = 0;
  bool flag = false;
  int calls = 0;
  Tensor<double> kept = {};
};

/// Builds the same program from the same seed. All values are [2, channels, side, side], and stay near 1.
class Program {
 public:
  Program(unsigned seed, Values values, const Values& weights, State* captured)
      : engine_(seed), values_(std::move(values)), weights_(weights), captured_(captured), shape_(values_[0].shape()) {}

  Values run(bool with_gradients) {
    const gw::GradMode mode(with_gradients);
    for (std::size_t steps = 4 + below(24); steps > 0; --steps) values_.push_back(next_value(with_gradients));
    Values results{values_.back(), pick().slice(1, 1)};
    if (with_gradients) {
      const Tensor<double> loss = (results[0] * pick()).mean() + (weights_[scale] * weights_[scale]).sum();
      for (const Tensor<double>& gradient :
           gw::grad(loss, Values(weights_.begin(), weights_.begin() + mean), {.allow_unused = true})) {
        if (gradient.defined()) results.push_back(gradient);
      }
    }
    return results;
  }

  enum Weight : std::size_t { filter, matrix, scale, shift, mean, variance, state };

 private:
  std::size_t below(std::size_t limit) { return engine_() % limit; }
  Tensor<double> pick() { return values_[below(3) > 0 ? values_.size() - 1 - below(2) : below(values_.size())]; }

  Tensor<double> with_state(const Tensor<double>& a, const Tensor<double>& b) {
    State& now = *captured_;
    switch (below(8)) {
      case 0:
        return gw::tanh(a * now.factor + b);
      case 1:
        return a[now.index] * 0.5 + b * 0.25;
      case 2:
        return now.flag ? gw::sin(a) : a - b;
      case 3:
        return a * (++now.calls % 3 * 0.25);
      case 4: {
        const Tensor<double> last = std::exchange(now.kept, a.detach() * 0.5);
        return last.defined() ? last + b * 0.5 : b;
      }
      case 5:
        return a.sum().item() > b.sum().item() + 1e-6 ? a * gw::tensor<double>(now.factor, test_device()) : b;
      case 6:
        return gw::dropout(gw::tanh(a), now.factor / 2);
      default: {
        Tensor<double> copy = a.clone();
        copy[now.index].mul_(now.factor);
        return copy;
      }
    }
  }

  Tensor<double> normalized(const Tensor<double>& a, const Tensor<double>& b) {
    // A large eps, or a norm of nearly equal values would magnify their rounding.
    switch (below(4)) {
      case 0:
        return gw::silu(gw::batch_norm(a, {}, {}, weights_[scale], weights_[shift], {.training = true, .eps = 0.1}));
      case 1:
        return gw::gelu(gw::group_norm(a, 1, weights_[scale], weights_[shift], {.eps = 0.1}) + b * 0.5);
      case 2:
        return gw::layer_norm(a, {shape_.back()}, {}, {}, {.eps = 0.1});
      default:
        return gw::dropout(a, 0.25) * 0.5;
    }
  }

  Tensor<double> next_value(bool with_gradients) {
    const Tensor<double> a = pick();
    const Tensor<double> b = pick();
    const auto by_channel = [&](Weight which) { return weights_[which].reshape({-1, 1, 1}); };
    if (captured_ != nullptr && below(4) == 0) return with_state(a, b);
    if (below(6) == 0) return normalized(a, b);
    switch (below(with_gradients ? 17 : 22)) {
      case 0:
        return a * 0.5 + b * 0.25;
      case 1:
        return gw::tanh(a * b);
      case 2:
        return gw::relu(a) - 0.25;
      case 3:
        return gw::relu(a);
      case 4:
        return a + by_channel(shift);
      case 5:
        return gw::where(a > b, gw::sigmoid(a), b * by_channel(scale));
      case 6:
        return a.transpose(2, 3);
      case 7:
        return gw::gelu(a.reshape({2, -1})).reshape(shape_);
      case 8:
        return a - b.mean(static_cast<std::int64_t>(below(4)), true);
      case 9:
        return gw::conv2d(a, weights_[filter], below(2) == 0 ? weights_[shift] : Tensor<double>(), {.padding = 1});
      case 10:
        return gw::batch_norm(a, weights_[mean], weights_[variance], weights_[scale], weights_[shift]);
      case 11:
        return gw::linear(a.permute({0, 2, 3, 1}), weights_[matrix]).permute({0, 3, 1, 2});
      case 12:
        return gw::cat({gw::abs(a.slice(1, 0, 1)), -b.slice(1, 1)}, 1);
      case 13:
        return (a * 2).sub_(b).mul_(0.25);
      case 14:
        return a * gw::cast<double>(b > 0) + gw::cast<double>(gw::cast<float>(b > a));
      case 15: {
        Tensor<double> copy = a.clone();
        copy[0].add_(b[1]).mul_(0.5);
        return copy;
      }
      case 16:
        return a * gw::tensor<double>({{9, 0.5}, {9, -1}}, test_device()).t()[1].clone().reshape({2, 1, 1, 1});
      // These change values that other steps have read, or will.
      case 17:
        return a.mul_(0.5).add_(b.transpose(2, 3));
      case 18:
        return a[1].copy_(gw::sin(b[0])), b;
      case 19:
        return weights_[state].mul_(0.5).add_(a * 0.25);
      case 20:
        return a.slice(3, 1).sub_(a.slice(3, 0, -1)), a * 0.5;
      default:
        return weights_[shift].mul_(-1), a.clamp_(-1, 1);
    }
  }

  std::mt19937 engine_;
  Values values_;
  const Values& weights_;
  State* captured_;
  Shape shape_;
};

Values copies_of(const Values& tensors) {
  Values copies;
  for (const Tensor<double>& tensor : tensors)
    copies.push_back(tensor.detach().clone().requires_grad_(tensor.requires_grad()));
  return copies;
}

std::size_t number_after(const std::string& text, const std::string& words) {
  return std::stoull(text.substr(text.find(words) + words.size()));
}

void check_program(unsigned seed) {
  SCOPED_TRACE("seed " + std::to_string(seed));
  gw::manual_seed(seed);
  const bool with_gradients = seed % 3 == 0;
  const std::int64_t channels = 2 + seed % 19;
  const std::int64_t side = test_device().is_cpu() && seed % 20 >= 18 ? 37 : 2 + seed % 7;
  const auto random = [](const Shape& shape) { return gw::randn<double>(shape, test_device()); };
  Values weights{random({channels, channels, 3, 3}) / (3 * channels), random({channels, channels}) / channels,
                 random({channels}) / 2, random({channels}) / 2};
  for (const Tensor<double>& weight : weights) weight.requires_grad_();
  weights.insert(weights.end(), {random({channels}), random({channels}).abs() + 1, random({2, channels, side, side})});
  const Values eager_weights = copies_of(weights);

  const bool is_static = seed / 3 % 2 == 0;
  std::array<State, 2> states;
  const auto run = [&](const Values& inputs, const Values& own, State& state) {
    return Program(seed, inputs, own, is_static ? nullptr : &state).run(with_gradients);
  };
  const auto fast =
      gw::compile([&](const Values& inputs) { return run(inputs, weights, states[0]); }, {.assume_static = is_static});
  std::vector<Values> compiled;
  std::vector<Values> eager;
  for (int call = 0; call < (is_static ? 4 : 6); ++call) {
    const Values inputs{random({2, channels, side, side}), random({2, side, side, channels}).permute({0, 3, 1, 2})};
    const Values eager_inputs = copies_of(inputs);
    gw::manual_seed(seed + call);
    compiled.insert(compiled.end(), {fast(inputs), inputs});
    gw::manual_seed(seed + call);
    eager.insert(eager.end(), {run(eager_inputs, eager_weights, states[1]), eager_inputs});
    for (State& state : states) {
      state.factor = 0.25 + 0.125 * call;
      state.index = call % 2;
      state.flag = call >= 3;
    }
    const gw::NoGrad no_grad;
    for (const Tensor<double>& weight : {weights[seed % 6], eager_weights[seed % 6]}) weight.mul_(call == 1 ? 0.75 : 1);
  }
  // Only now, so that a later call that overwrote an earlier result would show.
  compiled.push_back(weights);
  eager.push_back(eager_weights);
  const std::string plan = fast.explain();
  for (std::size_t list = 0; list < eager.size(); ++list) {
    ASSERT_EQ(compiled[list].size(), eager[list].size());
    for (std::size_t i = 0; i < eager[list].size(); ++i)
      ASSERT_TRUE(all_close(values_of(compiled[list][i]), values_of(eager[list][i]), 1e-11, 1e-11))
          << "list " << list << ", tensor " << i << '\n'
          << plan;
  }
  EXPECT_EQ(states[0].calls, states[1].calls);
  if (!is_static) return;
  EXPECT_EQ(number_after(plan, "replayed "), 3U) << plan;
  EXPECT_TRUE(has_replayed(plan));
  EXPECT_LE(number_after(plan, "arena: "), number_after(plan, "peak was ")) << plan;
}

TEST(RandomPrograms, CompileToTheSame) {
  const Threads threads(3);
  const char* const asked = std::getenv("GRADWELL_RANDOM_PROGRAMS");
  const unsigned long count = asked != nullptr ? std::stoul(asked) : test_device().is_cpu() ? 400 : 10;
  for (unsigned seed = 0; seed < count && !HasFailure(); ++seed) check_program(seed);
}

}  // namespace
}  // namespace random_programs

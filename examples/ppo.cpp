// Teaches a simulated cart to balance a pole, by proximal policy optimization.
#include <algorithm>
#include <chrono>
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <gradwell/distributions.hpp>
#include <gradwell/io.hpp>
#include <numbers>
#include <numeric>
#include <string>
#include <vector>

#include "shared/html.hpp"
#include "shared/profiling.hpp"

namespace gw = gradwell;
namespace nn = gradwell::nn;
namespace html = examples::html;
using Floats = gw::Tensor<float>;
using Actions = gw::Tensor<std::int64_t>;

namespace {

struct Arguments {
  std::int64_t updates = 200, carts = 16, horizon = 128;
  double lr = 1e-3;
};

/// The cart and pole of Barto, Sutton and Anderson (1983), with the limits of Gymnasium's CartPole-v1.
struct CartPole {
  static constexpr int most_steps = 500;
  static constexpr double tick = 0.02;  // seconds

  double place = 0, speed = 0, angle = 0, spin = 0;
  int steps = 0;

  static CartPole random() {
    const std::vector<double> start = gw::empty<double>({4}).uniform_(-0.05, 0.05).to_vector();
    return {start[0], start[1], start[2], start[3]};
  }

  /// Action 1 pushes to the right, and 0 to the left.
  void step(std::int64_t action) {
    constexpr double gravity = 9.8, mass = 1.1, pole_mass = 0.1, half_length = 0.5;
    const double push = ((action == 1 ? 10 : -10) + pole_mass * half_length * spin * spin * std::sin(angle)) / mass;
    const double turning = (gravity * std::sin(angle) - std::cos(angle) * push) /
                           (half_length * (4.0 / 3 - pole_mass * std::pow(std::cos(angle), 2) / mass));
    place += tick * speed;
    speed += tick * (push - pole_mass * half_length * turning * std::cos(angle) / mass);
    angle += tick * spin;
    spin += tick * turning;
    ++steps;
  }

  [[nodiscard]] double degrees() const { return angle * 180 / std::numbers::pi; }
  [[nodiscard]] bool has_failed() const { return std::abs(place) > 2.4 || std::abs(degrees()) > 12; }
  [[nodiscard]] bool has_ended() const { return has_failed() || steps == most_steps; }
};

Floats observed(const std::vector<CartPole>& carts, gw::Device device) {
  std::vector<double> values;
  for (const CartPole& cart : carts) values.insert(values.end(), {cart.place, cart.speed, 10 * cart.angle, cart.spin});
  return gw::tensor<float>(values, {carts.size(), 4}, device);
}

struct Agent : nn::Module {
  nn::MLP<> actor{{4, 64, 64, 2}, {.activation = nn::Activation::tanh}};
  nn::MLP<> critic{{4, 64, 64, 1}, {.activation = nn::Activation::tanh}};

  /// Validation would read the logits on the host, which splits a compiled step.
  [[nodiscard]] gw::distributions::Categorical<> policy(const Floats& states) const {
    return gw::distributions::Categorical<>::from_logits(actor(states), {.validate_args = false});
  }
  [[nodiscard]] Floats value(const Floats& states) const { return critic(states)[{gw::Ellipsis, 0}]; }

  void members(nn::Members& list) override {
    list.module("actor", actor);
    list.module("critic", critic);
  }
};

struct Experience {
  Floats states;
  Actions actions;
  Floats log_probs, advantages, returns;
};

/// Runs the carts for `horizon` steps, and appends the length of each episode that ends to `lengths`.
Experience collect(const Agent& agent, std::vector<CartPole>& carts, std::int64_t horizon, std::vector<double>& lengths,
                   gw::Device device) {
  const gw::NoGrad no_grad;
  const std::int64_t count = std::ssize(carts);
  Floats states = gw::empty({horizon, count, 4}, device);
  Floats next_states = gw::empty_like(states);
  Actions actions = gw::empty<std::int64_t>({horizon, count}, device);
  Floats stands = gw::ones({horizon, count}, device);
  Floats goes_on = gw::ones_like(stands);
  for (std::int64_t step = 0; step < horizon; ++step) {
    states[step] = observed(carts, device);
    actions[step] = agent.policy(states[step]).sample();
    const std::vector<std::int64_t> chosen = actions[step].to_vector();
    for (std::int64_t i = 0; i < count; ++i) carts[i].step(chosen[i]);
    next_states[step] = observed(carts, device);
    for (std::int64_t i = 0; i < count; ++i) {
      if (!carts[i].has_ended()) continue;
      goes_on[{step, i}] = 0;
      if (carts[i].has_failed()) stands[{step, i}] = 0;
      lengths.push_back(carts[i].steps);
      carts[i] = CartPole::random();
    }
  }

  // Generalized advantage estimation. An episode that only ran out of time keeps the value of its last state.
  constexpr double discount = 0.99, trace_decay = 0.95, reward = 1 - discount;  // so that values lie from 0 to 1
  const Floats values = agent.value(states);
  Floats advantages = reward + discount * stands * agent.value(next_states) - values;
  for (std::int64_t step = horizon - 2; step >= 0; --step)
    advantages[step] += discount * trace_decay * goes_on[step] * advantages[step + 1];
  const Floats normalized = (advantages - advantages.mean()) / (advantages.std({}, {.correction = 0}) + 1e-8);
  return {states.flatten(0, 1), actions.flatten(), agent.policy(states).log_prob(actions).flatten(),
          normalized.flatten(), (advantages + values).flatten()};
}

/// The clipped objective, which gains nothing from moving an action's probability by more than a fifth.
Floats ppo_loss(const Agent& agent, const Experience& all, const Actions& rows) {
  const Floats states = all.states[rows];
  const Floats advantages = all.advantages[rows];
  const auto policy = agent.policy(states);
  const Floats ratio = gw::exp(policy.log_prob(all.actions[rows]) - all.log_probs[rows]);
  const Floats gain = gw::minimum(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages).mean();
  return gw::mse_loss(agent.value(states), all.returns[rows]) - gain - 0.01 * policy.entropy().mean();
}

/// One episode from a tilted start, with the likeliest action at each step.
std::vector<CartPole> demonstration(const Agent& agent, gw::Device device) {
  const gw::NoGrad no_grad;
  std::vector<CartPole> path{{.angle = 0.05}};
  for (CartPole cart = path[0]; !cart.has_ended(); path.push_back(cart))
    cart.step(agent.policy(observed({cart}, device)).mode().item());
  return path;
}

std::string episode_figures(const std::vector<CartPole>& untrained, const std::vector<CartPole>& trained) {
  html::Curves angles{
      "The pole's angle in degrees; it fails at ±12", "seconds", {}, {{"trained", {}}, {"untrained", {}, 2}}};
  for (int step = 0; step <= CartPole::most_steps; ++step) angles.x.push_back(step * CartPole::tick);
  html::Curves places = angles;
  places.title = "The cart's place in meters; it fails at ±2.4";
  for (const std::size_t series : {0, 1}) {
    for (const CartPole& cart : series == 0 ? trained : untrained) {
      angles.series[series].y.push_back(cart.degrees());
      places.series[series].y.push_back(cart.place);
    }
  }
  return html::curves_figure(angles) + html::curves_figure(places);
}

void train(const Arguments& given, const examples::TrainingOptions& options) {
  Agent agent;
  agent.to(options.device);
  const std::vector<CartPole> untrained = demonstration(agent, options.device);
  gw::optim::Adam optimizer(agent.parameters(), {.lr = given.lr});
  const auto eager = [&](const Experience& all, const Actions& rows) {
    optimizer.zero_grad();
    ppo_loss(agent, all, rows).backward();
    gw::optim::clip_grad_norm_(agent.parameters(), 0.5);
    optimizer.step();
  };
  auto compiled = gw::compile(eager);

  std::vector<CartPole> carts(given.carts);
  std::generate(carts.begin(), carts.end(), CartPole::random);
  std::vector<double> lengths;
  html::Curves progress{"Mean length of the last 100 episodes", "thousands of steps", {}, {{"while training", {}}}};
  examples::Profiling profiling(options);
  const auto start = std::chrono::steady_clock::now();
  const std::int64_t batch = given.carts * given.horizon;
  std::int64_t updates = 0;
  double mean_length = 0;
  bool balances = false;
  while (!balances && updates < given.updates) {
    const Experience all = collect(agent, carts, given.horizon, lengths, options.device);
    for (int epoch = 0; epoch < 8; ++epoch) {
      for (const Actions& rows : gw::randperm(batch, options.device).split(256))
        options.compile ? compiled(all, rows) : eager(all, rows);
    }
    const std::int64_t recent = std::min<std::int64_t>(std::ssize(lengths), 100);
    if (recent > 0) mean_length = std::accumulate(lengths.end() - recent, lengths.end(), 0.0) / recent;
    balances = recent == 100 && mean_length >= 475;  // Gymnasium's threshold
    progress.x.push_back(static_cast<double>(++updates * batch) / 1000);
    progress.series[0].y.push_back(mean_length);
    if (updates % 5 == 0) std::printf("update %3" PRId64 "  mean episode %5.1f steps\n", updates, mean_length);
  }
  const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  std::printf("%s after %" PRId64 " steps and %.1f s: recent episodes last %.1f steps of %d\n",
              balances ? "it balances" : "it does not balance yet", updates * batch, seconds, mean_length,
              CartPole::most_steps);
  profiling.finish();

  if (options.report.empty()) return;
  const std::string body =
      "<p>An episode ends when the pole falls, the cart leaves the track, or 500 steps have passed. The agent balances "
      "once 100 episodes in a row last 475 steps on average.</p>\n" +
      html::headline({{"Balances", balances ? "yes" : "not yet"},
                      {"Mean episode", html::number("%.1f steps", mean_length)},
                      {"Steps simulated", std::to_string(updates * batch)},
                      {"Training time", html::number("%.1f s", seconds)}}) +
      "<div class='charts'>" + html::curves_figure(progress) +
      episode_figures(untrained, demonstration(agent, options.device)) + "</div>\n";
  gw::save_text(options.report, html::page("Balancing a pole with PPO", body));
}

}  // namespace

int main(int argc, char** argv) {
  Arguments given;
  return examples::run_example(argc, argv,
                               "Teaches a simulated cart to balance a pole, by proximal policy optimization.",
                               {.epochs = 0, .has_report = true},
                               {{"--updates", &given.updates, "The most rounds of simulating and learning"},
                                {"--carts", &given.carts, "Carts that are simulated side by side"},
                                {"--horizon", &given.horizon, "Steps that each cart takes in a round"},
                                {"--lr", &given.lr, "Adam's learning rate"}},
                               [&](const examples::TrainingOptions& options) { train(given, options); });
}

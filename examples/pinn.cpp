// Solves Burgers' equation with a physics-informed network, by Adam and then L-BFGS.
//
// The equation is u_t + u u_x = ν u_xx, for x from -1 to 1 and t from 0 to 1. It starts at u = -sin(πx), which steepens
// into a shock at x = 0. The network is trained only on the equation, and never sees the exact solution.
#include <algorithm>
#include <chrono>
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <gradwell/io.hpp>
#include <numbers>
#include <string>
#include <vector>

#include "shared/html.hpp"
#include "shared/profiling.hpp"

namespace gw = gradwell;
namespace html = examples::html;
using Floats = gw::Tensor<float>;
using gw::Ellipsis;
using gw::None;
using gw::Slice;
using std::numbers::pi;

namespace {

struct Arguments {
  std::int64_t points = 2000, adam_steps = 1000, lbfgs_steps = 2000;
  double viscosity = 0.01 / pi, lr = 3e-3;
};

/// The Cole-Hopf transform turns the equation into the heat equation, whose solution is a Gaussian average.
Floats exact_solution(const Floats& points, double viscosity) {
  const Floats x = points[{Ellipsis, 0, None}];
  const Floats t = points[{Ellipsis, 1, None}];
  const Floats z = gw::linspace(-20, 20, 201, points.device());
  const Floats y = x - gw::sqrt(4 * viscosity * t) * z;
  const Floats weights = gw::softmax(-z * z - gw::cos(pi * y) / (2 * pi * viscosity), -1);
  return -(weights * gw::sin(pi * y)).sum(-1);
}

/// It meets the initial and boundary conditions whatever its weights, so the loss needs no terms for them.
struct Solution : gw::nn::Module {
  gw::nn::MLP<> network{{2, 16, 16, 16, 16, 1}, {.activation = gw::nn::Activation::tanh}};

  Solution() {
    for (const gw::AnyTensor& weight : network.parameters()) {
      if (weight.ndim() == 2) gw::nn::init::xavier_normal_(weight.as<float>());
    }
  }

  /// u at points [..., 2], each of which is an x and a t.
  [[nodiscard]] Floats forward(const Floats& points) const {
    const Floats x = points[{Ellipsis, 0}];
    const Floats t = points[{Ellipsis, 1}];
    return t * (1 - x * x) * network(gw::stack({2 * x, 2 * t - 1}, -1)).squeeze(-1) - gw::sin(pi * x);
  }

  void members(gw::nn::Members& list) override { list.module("network", network); }
};

/// The mean square of what is left of the equation at the points.
Floats residual_loss(const Solution& solution, const Floats& points, double viscosity) {
  const Floats u = solution.forward(points);
  const Floats slopes = gw::grad(u.sum(), points, {.create_graph = true});
  const Floats u_x = slopes[{Slice(), 0}];
  const Floats u_t = slopes[{Slice(), 1}];
  const Floats u_xx = gw::grad(u_x.sum(), points, {.create_graph = true})[{Slice(), 0}];
  return (u_t + u * u_x - viscosity * u_xx).square().mean();
}

/// The points on which the error is measured, [times, places, 2], and the exact solution there.
struct Grid {
  Floats x, t, points, exact;

  Grid(double viscosity, gw::Device device)
      : x(gw::linspace(-1, 1, 256, device)),
        t(gw::linspace(0, 1, 41, device)),
        points(gw::stack(gw::meshgrid({x, t}, {.indexing = "xy"}), -1)),
        exact(exact_solution(points, viscosity)) {}

  [[nodiscard]] Floats of(const Solution& solution) const {
    const gw::NoGrad no_grad;
    return solution.forward(points);
  }

  [[nodiscard]] double error_of(const Solution& solution) const {
    return ((of(solution) - exact).norm() / exact.norm()).item();
  }
};

std::vector<double> numbers_in(const Floats& tensor) {
  const std::vector<float> values = tensor.to_vector();
  return {values.begin(), values.end()};
}

std::string solution_figures(const Grid& grid, const Floats& found) {
  html::HeatMap field{"The network's u, with x upwards: blue is -1, and orange 1", "t", {0, 1}, {-1, 1}, {}};
  for (const Floats& row : found.unflatten(1, {-1, 4}).mean(-1).unbind()) field.columns.push_back(numbers_in(row));
  std::string figures = html::heat_figure(field);
  for (const std::int64_t row : {10, 30}) {
    const html::Series exact{"exact", numbers_in(grid.exact[row])};
    const html::Series network{"network", numbers_in(found[row]), 2, true};
    figures += html::curves_figure(
        {html::number("u at t = %g", grid.t[row].item()), "x", numbers_in(grid.x), {exact, network}});
  }
  return figures;
}

void solve(const Arguments& given, const examples::TrainingOptions& options) {
  if (given.viscosity < 1e-3) throw gw::Error("--viscosity must be 0.001 or more, for the exact solution's quadrature");
  const Grid grid(given.viscosity, options.device);
  Solution solution;
  solution.to(options.device);
  // The points crowd towards x = 0, where the solution is steep.
  Floats points = gw::rand({given.points, 2}, options.device);
  const Floats even = 2 * points[{Slice(), 0}] - 1;
  points[{Slice(), 0}] = 0.1 * even + 0.9 * even.pow(3);

  const auto eager = [&] {
    solution.zero_grad();
    const Floats loss = residual_loss(solution, points.detach().requires_grad_(), given.viscosity);
    loss.backward();
    return loss.detach();
  };
  auto compiled = gw::compile(eager);
  const auto closure = [&] { return options.compile ? compiled() : eager(); };

  examples::Profiling profiling(options);
  const auto start = std::chrono::steady_clock::now();
  const auto seconds = [&] { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(); };
  html::Curves errors{"Relative error, as a power of ten", "step", {}, {{"Adam", {}}, {"L-BFGS", {}, 1}}};
  const auto note = [&](std::size_t phase, std::int64_t step) {
    const double error = grid.error_of(solution);
    errors.x.push_back(static_cast<double>(step));
    errors.series[phase].y.push_back(std::log10(error));
    errors.series[1 - phase].y.push_back(step == given.adam_steps ? std::log10(error) : NAN);
    std::printf("%-6s  step %5" PRId64 "  residual %.2e  error %.2e  %.1f s\n", errors.series[phase].name.c_str(), step,
                closure().item(), error, seconds());
  };
  constexpr std::int64_t between_notes = 200;

  gw::optim::Adam adam(solution.parameters(), {.lr = given.lr});
  note(0, 0);
  for (std::int64_t step = 1; step <= given.adam_steps; ++step) {
    adam.step(closure);
    if (step % between_notes == 0 || step == given.adam_steps) note(0, step);
  }
  gw::optim::LBFGS lbfgs(solution.parameters());
  for (std::int64_t done = 0; done < given.lbfgs_steps;) {
    const std::int64_t steps = std::min(between_notes, given.lbfgs_steps - done);
    lbfgs.set_options({.max_iter = steps,
                       .max_eval = 25 + 2 * steps,
                       .tolerance_change = 1e-12,
                       .history_size = 50,
                       .line_search_fn = "strong_wolfe"});
    lbfgs.step(closure);
    done += steps;
    note(1, given.adam_steps + done);
  }
  const std::string error = html::number("%.3g%%", 100 * grid.error_of(solution));
  std::printf("relative L2 error against the Cole-Hopf solution: %s\n", error.c_str());
  profiling.finish();

  if (options.report.empty()) return;
  const std::string body =
      "<p>u<sub>t</sub> + u u<sub>x</sub> = " + html::number("%.3g", given.viscosity) +
      " u<sub>xx</sub>, from u = −sin(πx). The network is trained only on the equation. Its error is measured against "
      "the exact Cole-Hopf solution, on an even grid.</p>\n" +
      html::headline({{"Relative L2 error", error},
                      {"Training points", std::to_string(given.points)},
                      {"Training time", html::number("%.1f s", seconds())}}) +
      "<div class='charts'>" + html::curves_figure(errors) + solution_figures(grid, grid.of(solution)) + "</div>\n";
  gw::save_text(options.report, html::page("Burgers' equation", body));
}

}  // namespace

int main(int argc, char** argv) {
  Arguments given;
  return examples::run_example(
      argc, argv, "Solves Burgers' equation with a physics-informed network.", {.epochs = 0, .has_report = true},
      {{"--points", &given.points, "Random points at which the equation is enforced"},
       {"--viscosity", &given.viscosity, "The equation's ν. A smaller one gives a sharper shock"},
       {"--adam-steps", &given.adam_steps, "Steps of Adam", true},
       {"--lr", &given.lr, "Adam's learning rate"},
       {"--lbfgs-steps", &given.lbfgs_steps, "The most iterations of L-BFGS after that", true}},
      [&](const examples::TrainingOptions& options) { solve(given, options); });
}

// Elementwise functions beyond arithmetic: special functions, activations, bounds and masks.
#include <numbers>

#include "ops/table.hpp"

namespace op_table {

namespace {

gw::AnyTensor special_values(const gw::AnyTensor& x) { return flat({x}, {x.isnan(), x.isinf(), x.isfinite()}); }

}  // namespace

std::vector<Row> math_rows() {
  const std::vector<Sample> one{{Index{}}, {{0, 3}}, {{2, 3}}, {{37, 113}}};
  const std::vector<Sample> two{{{}, {}}, {{0, 3}, {3}}, {{3, 1}, {2, 1, 4}}, {{37, 113}, {113}}};
  const Domain positive = Domain::positive;
  using std::numbers::pi;
  return {
      Row{"sin", OP(x[0].sin()), EACH(std::sin(x[0])), one}.on_integers(),
      Row{"cos", OP(x[0].cos()), EACH(std::cos(x[0])), one}.on_integers(),
      Row{"erf", OP(x[0].erf()), EACH(std::erf(x[0])), one}.on_integers(),
      Row{"log1p", OP(x[0].log1p()), EACH(std::log1p(x[0])), one, positive}.on_integers(),
      Row{"expm1", OP(x[0].expm1()), EACH(std::expm1(x[0])), one}.on_integers(),
      Row{"rsqrt", OP(x[0].rsqrt()), EACH(1 / std::sqrt(x[0])), one, positive}.on_integers(),
      Row{"reciprocal", OP(x[0].reciprocal()), EACH(1 / x[0]), one}.on_integers(),
      Row{"sign", OP(x[0].sign()), EACH(std::copysign(1, x[0])), one}.on_integers(),
      Row{"floor", OP((x[0] * 4).floor()), EACH(std::floor(x[0] * 4)), one}.on_integers(),
      Row{"ceil", OP((x[0] * 4).ceil()), EACH(std::ceil(x[0] * 4)), one}.on_integers(),
      Row{"round", OP((x[0] * 4).round()), EACH(std::rint(x[0] * 4)), one}.on_integers(),
      Row{"maximum", OP(x[0].maximum(x[1])), EACH(std::max(x[0], x[1])), two}.on_integers().refusing(
          {{2, 3}, {4}}, "do not broadcast"),
      Row{"minimum", OP(x[0].minimum(x[1])), EACH(std::min(x[0], x[1])), two}.on_integers().refusing(
          {{2, 3}, {4}}, "do not broadcast"),
      Row{"pow_tensors", OP(x[0].pow(x[1])), EACH(std::pow(x[0], x[1])), two, positive}.on_integers().refusing(
          {{2, 3}, {4}}, "do not broadcast"),
      Row{"pow_of_number", OP(gw::pow(2.5, x[0])), EACH(std::pow(2.5, x[0])), one}.on_integers(),
      {"clamp", OP(x[0].clamp(-1, 0.5) + x[0].clamp(1) + x[0].clone().clamp_({}, -1.5)),
       EACH(std::clamp(x[0], -1.0, 0.5) + std::max(x[0], 1.0) + std::min(x[0], -1.5)), one},
      Row{"clamp_tensors",
          OP(x[0].clamp(x[1], x[2])),
          EACH(std::min(std::max(x[0], x[1]), x[2])),
          {{{4, 5}, {5}, {4, 1}}, {{37, 19}, {37, 19}, {19}}}}
          .on_integers()
          .refusing({{2}, {3}, {2}}, "do not broadcast"),
      {"gelu", OP(gw::gelu(x[0] * 2)), EACH(x[0] * std::erfc(-x[0] * std::numbers::sqrt2)), one},
      {"gelu_tanh", OP(gw::gelu(x[0] * 2, {.approximate = "tanh"})),
       EACH(x[0] * (1 + std::tanh(std::sqrt(2 / pi) * (2 * x[0] + 0.044715 * std::pow(2 * x[0], 3))))), one},
      {"silu", OP(gw::silu(x[0])), EACH(x[0] / (1 + std::exp(-x[0]))), one},
      {"softplus", OP(gw::softplus(x[0]) + gw::softplus(x[0], {.beta = 2, .threshold = 3})),
       EACH(std::log1p(std::exp(x[0])) + (x[0] > 1.5 ? x[0] : std::log1p(std::exp(2 * x[0])) / 2)), one},
      {"elu", OP(gw::elu(x[0], {.alpha = 0.75})), EACH(x[0] > 0 ? x[0] : 0.75 * std::expm1(x[0])), one},
      {"leaky_relu", OP(gw::leaky_relu(x[0], 0.25)), EACH(x[0] > 0 ? x[0] : x[0] / 4), one},
      Row{"masked_fill", OP(x[0].masked_fill(x[1] > 0, 3) * x[1]), EACH((x[1] > 0 ? 3 : x[0]) * x[1]), two}
          .on_integers()
          .refusing({{2, 3}, {4}}, "do not broadcast"),
      Row{"logic",
          OP(flat(x, {(x[0] > 0) & (x[1] > 0), (x[0] > 0) | (x[1] > 0), (x[0] > 0) ^ (x[1] > 0), ~(x[0] > 0)}))}
          .on_integers()
          .mixing_types(),
      {"special_values", OP(special_values(x[0].log() / like(x, x[0] < 1)))},
      Row{"isclose", OP(like(x, gw::isclose(x[0], x[1], {.rtol = 0.5, .atol = 0.25})))}.on_integers().refusing(
          {{2, 3}, {4}}, "do not broadcast"),
  };
}

TABLE_FAMILY(Math, "ops.txt", math_rows());

}  // namespace op_table

#include <cmath>

#include "ops/table.hpp"

namespace op_table {

std::vector<Row> elementwise_rows() {
  const std::vector<Sample> one{{Index{}}, {{0, 3}}, {{1}}, {{37}}, {{2, 3, 4}}, {{3, 101, 113}}};
  const std::vector<Sample> two{{{}, {}},
                                {{0, 3}, {3}},
                                {{37}, {37}},
                                {{2, 3}, {}},
                                {{3, 1}, {2, 1, 4}},
                                {{5, 67}, {5, 1}},
                                {{3001, 3}, {3}},
                                {{181, 183}, {181, 183}},
                                {{2, 1, 3, 17}, {4, 1, 17}}};
  const std::vector<Sample> in_place{{{}, {}}, {{0, 3}, {3}}, {{2, 3}, {3}}, {{37}, {37}}, {{181, 183}, {181, 1}}};
  const std::vector<Sample> three{
      {{}, {}, {}}, {{0}, {1}, {}}, {{2, 1}, {3}, {2, 3}}, {{1}, {37}, {37}}, {{181, 183}, {183}, {181, 183}}};
  const Domain positive = Domain::positive;
  const Domain mixed = Domain::mixed;
  return {
      Row{"add", OP(x[0] + x[1]), EACH(x[0] + x[1]), two}.on_integers().refusing({{2, 3}, {4}}, "do not broadcast"),
      Row{"sub", OP(x[0] - x[1]), EACH(x[0] - x[1]), two}.on_integers().refusing({{2, 3}, {4}}, "do not broadcast"),
      Row{"mul", OP(x[0] * x[1]), EACH(x[0] * x[1]), two}.on_integers().refusing({{2, 3}, {4}}, "do not broadcast"),
      Row{"div", OP(x[0] / x[1]), EACH(x[0] / x[1]), two}.on_integers().refusing({{2, 3}, {4}}, "do not broadcast"),
      Row{"numbers_right", OP((x[0] + 2) * 0.5F / 4U - 1.25), EACH((x[0] + 2) * 0.5 / 4 - 1.25), one}.on_integers(),
      Row{"numbers_left", OP(1 - 3 * (2 + 0.5 / x[0])), EACH(1 - 3 * (2 + 0.5 / x[0])), one}.on_integers(),
      Row{"add_", OP(x[0].clone() += x[1]), EACH(x[0] + x[1]), in_place}.on_integers().refusing(
          {{3}, {2, 3}}, "does not broadcast to"),
      Row{"sub_", OP(x[0].clone() -= x[1]), EACH(x[0] - x[1]), in_place}.on_integers().refusing(
          {{3}, {2, 3}}, "does not broadcast to"),
      Row{"mul_", OP(x[0].clone() *= x[1]), EACH(x[0] * x[1]), in_place}.on_integers().refusing(
          {{3}, {2, 3}}, "does not broadcast to"),
      Row{"div_", OP(x[0].clone() /= x[1]), EACH(x[0] / x[1]), in_place}.refusing({{3}, {2, 3}},
                                                                                  "does not broadcast to"),
      Row{"copy_", OP(x[0].clone().copy_(x[1])), EACH(x[1]), in_place}.on_integers().refusing({{3}, {2, 3}},
                                                                                              "does not broadcast to"),
      Row{"fill_", OP(x[0].clone().fill_(3) * x[0]), EACH(3 * x[0]), one}.on_integers(),
      Row{"clone", OP(x[0].clone()), EACH(x[0]), one}.on_integers(),
      Row{"contiguous", OP(x[0].contiguous()), EACH(x[0]), one}.on_integers(),
      Row{"cast", OP(like(x, gw::cast<double>(x[0]) * 3)), EACH(3 * x[0]), one}.on_integers(),
      {"cast_to_integer", OP(like(x, gw::cast<std::int16_t>(x[0] * 4))), EACH(std::trunc(4 * x[0])), one, mixed, false},
      Row{"eq", OP(like(x, gw::relu(x[0]) == gw::relu(x[1]))), EACH(std::fmax(x[0], 0) == std::fmax(x[1], 0)), two,
          mixed, false}
          .on_integers()
          .refusing({{2, 3}, {4}}, "do not broadcast"),
      Row{"ne", OP(like(x, gw::relu(x[0]) != 0)), EACH(x[0] > 0), one, mixed, false}.on_integers(),
      Row{"lt", OP(like(x, gw::relu(x[0]) < gw::relu(x[1]))), EACH(x[1] > 0 && x[0] < x[1]), two, mixed, false}
          .on_integers()
          .refusing({{2, 3}, {4}}, "do not broadcast"),
      Row{"le", OP(like(x, gw::relu(x[0]) <= gw::relu(x[1]))), EACH(x[0] < 0 || x[0] <= x[1]), two, mixed, false}
          .on_integers(),
      Row{"gt", OP(like(x, gw::relu(x[0]) > gw::relu(x[1]))), EACH(x[0] > 0 && x[0] > x[1]), two, mixed, false}
          .on_integers(),
      Row{"ge", OP(like(x, 0 >= gw::relu(x[0]))), EACH(x[0] < 0), one, mixed, false}.on_integers(),
      Row{"where", OP(gw::where(x[0] > 0, x[1] * x[0], x[2])), EACH(x[0] > 0 ? x[1] * x[0] : x[2]), three}
          .on_integers()
          .refusing({{2}, {2}, {3}}, "do not broadcast"),
      Row{"where_number", OP(gw::where(x[0] > 0, 7, x[0])), EACH(x[0] > 0 ? 7 : x[0]), one}.on_integers(),
      Row{"neg", OP(-x[0]), EACH(-x[0]), one}.on_integers(),
      Row{"abs", OP(x[0].abs()), EACH(std::abs(x[0])), one}.on_integers(),
      Row{"exp", OP(x[0].exp()), EACH(std::exp(x[0])), one}.on_integers(),
      Row{"log", OP(x[0].log()), EACH(std::log(x[0])), one, positive}.on_integers(),
      Row{"sqrt", OP(x[0].sqrt()), EACH(std::sqrt(x[0])), one, positive}.on_integers(),
      Row{"relu", OP(x[0].relu()), EACH(std::fmax(x[0], 0)), one}.on_integers(),
      Row{"sigmoid", OP(x[0].sigmoid()), EACH(1 / (1 + std::exp(-x[0]))), one}.on_integers(),
      Row{"tanh", OP(x[0].tanh()), EACH(std::tanh(x[0])), one}.on_integers(),
      {"pow_whole", OP(x[0].pow(4) + x[0].pow(3) + x[0].pow(-2)),
       EACH(std::pow(x[0], 4) + std::pow(x[0], 3) + std::pow(x[0], -2)), one},
      {"pow_fraction", OP(x[0].pow(1.5) + x[0].pow(-1)), EACH(std::pow(x[0], 1.5) + 1 / x[0]), one, positive},
  };
}

TABLE_FAMILY(Elementwise, "ops.txt", elementwise_rows());

}  // namespace op_table

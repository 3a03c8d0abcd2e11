// Special functions, whole-number arithmetic, and the less common activations and losses.
#include "ops/table.hpp"

namespace op_table {
namespace {

gw::AnyTensor bit_results(const Inputs& x) {
  const auto i = gw::cast<std::int64_t>(x[0] * 16);
  const auto j = gw::cast<std::int64_t>(x[1] * 4);
  return flat(x, {i & j, i | j, i ^ j, ~i, i << j.abs(), i >> j.abs(), 3 & i});
}

gw::AnyTensor ctc_results(const Inputs& x) {
  const gw::AnyTensor log_probs = x[0].log_softmax(2);
  const auto labels = places({3, 9}, 3) + 1;
  const auto lengths = [](std::initializer_list<std::int64_t> values) { return gw::tensor(values); };
  const auto steps = lengths({x[0].size(0), 5, 2});
  return flat(x,
              {gw::ctc_loss(log_probs, labels, steps, lengths({9, 0, 3}), {.reduction = "none", .zero_infinity = true}),
               gw::ctc_loss(log_probs, labels.flatten().slice(0, 0, 8) - 1, steps, lengths({5, 2, 1}), {.blank = 3})});
}

#define UNARY(name) Row{#name, OP(x[0].name())}.on_integers()
#define BINARY(name) Row{#name, OP(x[0].name(x[1]))}.on_integers().refusing({{2, 3}, {4}}, "do not broadcast")
#define ACTIVATION(name) \
  Row { #name, OP(gw::name(x[0] * 4)) }

std::vector<Row> function_rows() {
  // clang-format off
  return {
      UNARY(atan), UNARY(sinh), UNARY(cosh), UNARY(asinh), UNARY(exp2), UNARY(erfc), UNARY(sinc), UNARY(tan), UNARY(asin),
      UNARY(acos), UNARY(atanh), UNARY(erfinv), UNARY(logit), UNARY(log2), UNARY(log10), UNARY(lgamma), UNARY(digamma),
      BINARY(atan2), BINARY(hypot), BINARY(copysign), BINARY(logaddexp), BINARY(remainder), BINARY(fmod),
      ACTIVATION(logsigmoid), ACTIVATION(hardswish), ACTIVATION(hardsigmoid), ACTIVATION(relu6), ACTIVATION(mish),
      ACTIVATION(selu),
      // clang-format on
      {"acosh", OP((x[0] * 4 + 1).acosh())},
      {"logit_eps", OP(x[0].logit({.eps = 0.25}))},
      Row{"trunc", OP((x[0] * 4).trunc())}.on_integers(),
      Row{"xlogy", OP(gw::xlogy(x[0], x[1].abs()))}.on_integers(),
      {"with_numbers", OP(flat(x, {x[0] % 0.75, 2 % x[0], x[0].fmod(-0.5), gw::xlogy(2, x[0] * x[0])}))},
      Row{"floor_divide", OP(flat(x, {x[0].floor_divide(x[1]), x[0].div(x[1], {.rounding_mode = "trunc"})}))}
          .on_integers(),
      Row{"bitwise", bit_results}.mixing_types(),
      {"lerp", OP(flat(x, {x[0].lerp(x[1], x[2]), x[0].lerp(x[1], 0.25)}))},
      Row{"addcmul", OP(flat(x, {x[0].addcmul(x[1], x[2]), x[0].addcmul(x[1], x[2], {.value = -2})}))}.on_integers(),
      {"addcdiv", OP(x[0].addcdiv(x[1], x[2], {.value = 0.5}))},
      Row{"alpha", OP(flat(x, {x[0].add(x[1], {.alpha = 3}), x[0].sub(x[1], {.alpha = 2})}))}.on_integers(),
      {"nan_to_num", OP(gw::where(x[0] > -1, gw::where(x[0] < 1, x[0], inf), not_a_number).nan_to_num({2, 3}))},
      Row{"in_place", OP(x[0].clone()
                             .relu_()
                             .add_(x[1], {.alpha = 2})

                             .lerp_(x[1], 0.25)
                             .addcmul_(x[1], x[1], {.value = 0.5})
                             .square_()
                             .clamp_max_(2)
                             .pow_(2))}
          .refusing({{5}, {2, 5}}, "does not have the shape being written"),
      Row{"atleast", OP(flat(x, {gw::atleast_1d(x[0][0]), gw::atleast_2d(x[0]).sum(0)}))}.on_integers(),
      {"logspace", OP(x[0] * gw::cast(gw::logspace<double>(0, 2, 3, {2, x[0].device()}), x[0].dtype()))},
      {"hardtanh", OP(gw::hardtanh(x[0], {.min_val = -0.5}))},
      Row{"glu", OP(flat(x, {gw::glu(x[0]), gw::glu(x[0], 0)}))}.refusing({{3}}, "must have an even size"),
      Row{"prelu", OP(gw::prelu(x[0], x[1]))}.refusing({{2, 3}, {2}}, "does not fit the 3 channels"),
      Row{"smooth_l1_loss", OP(gw::smooth_l1_loss(x[0], x[1], {.reduction = "none", .beta = 0.75}))}.refusing(
          {{3, 1}, {3}}, "smooth_l1_loss: the input"),
      Row{"gaussian_nll_loss", OP(gw::gaussian_nll_loss(x[0], x[1], x[2].abs(), {.full = true, .reduction = "none"}))}
          .refusing({{3, 4}, {3, 4}, {4}}, "do not fit the input"),
      Row{"cosine_embedding_loss",
          OP(gw::cosine_embedding_loss(x[0], x[1], places({4}, 2) * 2 - 1, {.margin = -0.9, .reduction = "none"}))}
          .refusing({{3}, {3}}, "do not fit the target"),
      Row{"triplet_margin_loss",
          OP(flat(x, {gw::triplet_margin_loss(x[0], x[1], x[2]),
                      gw::triplet_margin_loss(x[0], x[1], x[2],
                                              {.margin = 4, .p = 1, .swap = true, .reduction = "none"})}))}
          .refusing({{4, 3}, {3}, {4, 3}}, "must have as many dimensions"),
      Row{"ctc_loss", ctc_results}
          .running_on_cpu()
          .refusing({{20, 2, 4}}, "do not fit a batch of 2")
          .refusing({{4, 3, 4}}, "the input length 5")
          .refusing({{20, 3, 3}}, "out of range for 3 classes"),
  };
}

#undef ACTIVATION
#undef BINARY
#undef UNARY

}  // namespace

TABLE_FAMILY(Functions, "functions.txt", function_rows());

}  // namespace op_table

// Seeded random chains of ops on random shapes, each beside the same chain of references.
#include <random>

#include "ops/table.hpp"

namespace op_table {
namespace {

/// Takes the value so far, and the chain's second input, which has one element.
struct Step {
  Op op;
  reference::Function reference;
};

Step random_step(std::mt19937& engine, const Index& shape) {
  const auto dim = static_cast<std::int64_t>(engine() % 3);
  const std::int64_t size = shape[dim];
  const auto moved = [=](std::int64_t length, const std::function<std::int64_t(std::int64_t)>& source) {
    Index result = shape;
    result[dim] = length;
    return [=](const Arrays& x) {
      return reference::rearrange(x[0], result, [&](Index at) {
        at[dim] = source(at[dim]);
        return at;
      });
    };
  };
  const auto wrapped = [size](std::int64_t i) { return i % size; };
  switch (engine() % 10) {
    case 0:
      return {OP(x[0].sin() * x[1] + x[0]), EACH(std::sin(x[0]) * x[1] + x[0])};
    case 1:
      return {OP(gw::silu(x[0]).mul_(x[0].tanh())), EACH(x[0] / (1 + std::exp(-x[0])) * std::tanh(x[0]))};
    case 2:
      return {OP(x[0].permute({1, 2, 0})), [](const Arrays& x) {
                const Index& n = x[0].shape;
                return reference::rearrange(x[0], {n[1], n[2], n[0]}, [](const Index& at) {
                  return Index{at[2], at[0], at[1]};
                });
              }};
    case 3:
      return {[=](const Inputs& x) { return x[0].slice(dim, 0, size, 2); },
              moved((size + 1) / 2, [](std::int64_t i) { return 2 * i; })};
    case 4:
      return {[=](const Inputs& x) { return x[0].flip(dim); },
              moved(size, [size](std::int64_t i) { return size - 1 - i; })};
    case 5:
      return {[=](const Inputs& x) { return gw::cat({x[0], x[0].slice(dim, 0, 1)}, dim); }, moved(size + 1, wrapped)};
    case 6:
      return {[=](const Inputs& x) { return x[0].chunk(2, dim)[0]; }, moved((size + 1) / 2, wrapped)};
    case 7:
      return {[=](const Inputs& x) { return x[0] - x[0].mean(dim, true) * x[1]; },
              [=](const Arrays& x) {
                return EACH(x[0] - x[1] * x[2])({x[0], reference::reduce(x[0], {dim}, true, reference::mean), x[1]});
              }};
    case 8:
      return {[=](const Inputs& x) { return x[0] - x[0].logsumexp(dim, true); },
              [=](const Arrays& x) { return reference::log_softmax(x[0], dim); }};
    default:  // a write through one of several views
      return {[=](const Inputs& x) {
                auto copy = x[0].clone();
                copy.split(1, dim)[0].mul_(x[1]);
                return copy;
              },
              [=](const Arrays& x) {
                return reference::generate(
                    shape, [&](const Index& at) { return x[0].at(at) * (at[dim] == 0 ? x[1].values[0] : 1); });
              }};
  }
}

}  // namespace

std::vector<Row> chain_rows() {
  std::mt19937 engine(23);
  std::vector<Row> rows;
  for (int number = 0; number < 30; ++number) {
    const auto size = [&] { return static_cast<std::int64_t>(4 + engine() % 9); };
    const Index shape{size(), size(), size()};
    Array probe = reference::generate(shape, [](const Index&) { return 1; });
    std::vector<Step> steps;
    for (int i = 0; i < 6; ++i)
      probe = steps.emplace_back(random_step(engine, probe.shape)).reference({probe, {{1}, {1}}});
    const auto op = [steps](Inputs x) {
      x[0] = x[0] * x[1];
      for (const Step& step : steps) x[0] = step.op(x);
      return x[0];
    };
    const auto plain = [steps](Arrays x) {
      x[0] = EACH(x[0] * x[1])(x);
      for (const Step& step : steps) x[0] = step.reference(x);
      return x[0];
    };
    rows.push_back({"chain" + std::to_string(number), op, plain, {{shape, {1}}}, Domain::probability});
  }
  return rows;
}

TABLE_FAMILY(Chains, "ops.txt", chain_rows());

}  // namespace op_table

// The ops that draw random numbers. Their tensors are contiguous. `generator` holds two int64, a seed and a counter,
// and the counter advances.
#pragma once

#include <cstdint>

#include "gradwell/runtime/launch.hpp"

namespace gradwell::detail {

enum class Distribution : std::uint8_t { uniform, normal, bernoulli };

struct RandomParameters {
  double first = 0;   ///< the low end, the mean, or the chance of a non-zero
  double second = 0;  ///< the high end, the standard deviation, or that non-zero
};

constexpr RandomParameters kept_by_dropout(double p) { return {1 - p, p < 1 ? 1 / (1 - p) : 0}; }

struct RandomIntegers {
  std::int64_t low = 0;
  std::uint64_t count = 0;
};

namespace ops {

template <Distribution kind>
struct Draw {
  static constexpr Distribution distribution = kind;
  GRADWELL_OPERANDS(output, generator);
  using Parameters = RandomParameters;
};

struct Uniform : Draw<Distribution::uniform> {
  GRADWELL_OP(.name = "uniform", .types = float_types);
};

struct Normal : Draw<Distribution::normal> {
  GRADWELL_OP(.name = "normal", .types = float_types);
};

struct Bernoulli : Draw<Distribution::bernoulli> {
  GRADWELL_OP(.name = "bernoulli", .types = float_types);
};

/// The output is the input times the mask that Bernoulli would draw. `mask` may be absent.
struct Dropout {
  GRADWELL_OPERANDS(output, generator, input, mask);
  using Parameters = RandomParameters;
  GRADWELL_OP(.name = "dropout", .types = float_types, .optional_output = mask);
};

/// Where Dropout would keep an element, as bool. `compile` uses it on the CPU. Its type is the one that Dropout's had.
struct DropoutMask : Draw<Distribution::bernoulli> {
  GRADWELL_OP(.name = "dropout_mask", .types = float_types);
};

struct Randint {
  GRADWELL_OPERANDS(output, generator);
  using Parameters = RandomIntegers;
  GRADWELL_OP(.name = "randint", .types = DType::int64);
};

struct Randperm {
  GRADWELL_OPERANDS(output, generator);
  using Parameters = NoParameters;
  GRADWELL_OP(.name = "randperm", .types = DType::int64);
};

}  // namespace ops
}  // namespace gradwell::detail

#define GRADWELL_RANDOM_OPS(X) \
  X(ops::Uniform) X(ops::Normal) X(ops::Bernoulli) X(ops::Dropout) X(ops::Randint) X(ops::Randperm)

// clang-format off
#define GRADWELL_RANDOM_METHODS(METHOD, IN_PLACE) \
  METHOD(bernoulli, (), (), Tensor) \
  /** Fills this tensor with 1 at the probability `p`, a number or a floating tensor, and otherwise 0. */ \
  template <class Chance = double> IN_PLACE(bernoulli_, (const Chance& p = 0.5), (p)) \
  /** Fills this floating tensor with draws from the exponential distribution of that rate. None is 0. */ \
  IN_PLACE(exponential_, (double lambd = 1), (lambd)) \
  /** Fills this floating tensor with draws from [from, to). Throws if `from` is above `to`. */ \
  IN_PLACE(uniform_, (double from = 0, double to = 1), (from, to)) \
  /** Fills this floating tensor with draws from a normal distribution. Throws if `std` is negative. */ \
  IN_PLACE(normal_, (double mean = 0, double std = 1), (mean, std))
// clang-format on

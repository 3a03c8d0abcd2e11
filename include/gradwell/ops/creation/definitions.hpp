// The op behind `arange` and `linspace`.
#pragma once

#include <cstdint>

#include "gradwell/runtime/launch.hpp"

namespace gradwell::detail {

/// Element i is first + i * step. With `has_last`, the second half is measured from `last`, so that both ends are
/// exact.
struct Sequence {
  double first = 0;
  double step = 0;
  double last = 0;
  bool has_last = false;
  Unused<7> unused = {};
};

struct IntegerSequence {
  std::int64_t first = 0;
  std::int64_t step = 0;
};

namespace ops {

/// The output is contiguous.
struct FillSequence {
  GRADWELL_OPERANDS(output);
  struct Parameters {
    Sequence of_floats = {};
    IntegerSequence of_integers = {};
  };
  GRADWELL_OP(.name = "sequence", .types = number_types);
};

}  // namespace ops
}  // namespace gradwell::detail

#define GRADWELL_CREATION_OPS(X) X(ops::FillSequence)

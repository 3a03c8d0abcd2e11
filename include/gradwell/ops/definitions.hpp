// Every family's definitions: its ops, their parameters, and the list of its methods on Tensor.
//
// They need only runtime/, so the back ends, Tensor and the tape may all include them.
#pragma once

#include "gradwell/ops/attention/definitions.hpp"
#include "gradwell/ops/convolution/definitions.hpp"
#include "gradwell/ops/creation/definitions.hpp"
#include "gradwell/ops/elementwise/definitions.hpp"
#include "gradwell/ops/indexing/definitions.hpp"
#include "gradwell/ops/loss/definitions.hpp"
#include "gradwell/ops/matmul/definitions.hpp"
#include "gradwell/ops/normalization/definitions.hpp"
#include "gradwell/ops/ordering/definitions.hpp"
#include "gradwell/ops/pooling/definitions.hpp"
#include "gradwell/ops/random/definitions.hpp"
#include "gradwell/ops/recurrent/definitions.hpp"
#include "gradwell/ops/reduction/definitions.hpp"
#include "gradwell/ops/sampling/definitions.hpp"
#include "gradwell/ops/shape/definitions.hpp"
#include "gradwell/ops/update/definitions.hpp"

// clang-format off
/// Every op whose kernels are picked by one element type, apart from the formulas.
#define GRADWELL_ALL_OPS(X) \
  GRADWELL_ATTENTION_OPS(X) \
  GRADWELL_CONVOLUTION_OPS(X) \
  GRADWELL_CREATION_OPS(X) \
  GRADWELL_ELEMENTWISE_OPS(X) \
  GRADWELL_INDEXING_OPS(X) \
  GRADWELL_LOSS_OPS(X) \
  GRADWELL_MATMUL_OPS(X) \
  GRADWELL_NORMALIZATION_OPS(X) \
  GRADWELL_ORDERING_OPS(X) \
  GRADWELL_POOLING_OPS(X) \
  GRADWELL_RANDOM_OPS(X) \
  GRADWELL_RECURRENT_OPS(X) \
  GRADWELL_REDUCTION_OPS(X) \
  GRADWELL_SAMPLING_OPS(X) \
  GRADWELL_UPDATE_OPS(X)

/// The ops that have no CPU kernel. Only what a back end says of itself leads to them.
#define GRADWELL_GPU_OPS(X) \
  X(ops::BatchStatistics) X(ops::FusedAttention) X(ops::FusedAttentionBackward) X(ops::WeightCopy) X(ops::Widen)

#define GRADWELL_ALL_METHODS(METHOD, IN_PLACE) \
  GRADWELL_ELEMENTWISE_METHODS(METHOD, IN_PLACE) \
  GRADWELL_INDEXING_METHODS(METHOD, IN_PLACE) \
  GRADWELL_MATMUL_METHODS(METHOD, IN_PLACE) \
  GRADWELL_ORDERING_METHODS(METHOD, IN_PLACE) \
  GRADWELL_RANDOM_METHODS(METHOD, IN_PLACE) \
  GRADWELL_REDUCTION_METHODS(METHOD, IN_PLACE) \
  GRADWELL_SHAPE_METHODS(METHOD, IN_PLACE)
// clang-format on

namespace gradwell::detail {

/// Calls `action(Op{})` for each op of GRADWELL_ALL_OPS, and for each formula.
template <class Action>
void for_each_op(const Action& action) {
#define GRADWELL_VISIT(Op) action(Op{});
#define GRADWELL_FORMULA(name, ...) GRADWELL_VISIT(formulas::name)
  GRADWELL_ALL_OPS(GRADWELL_VISIT)
#include "gradwell/ops/elementwise/formulas.inl"
#undef GRADWELL_FORMULA
#undef GRADWELL_VISIT
}

}  // namespace gradwell::detail

// Checks a tensor's values without reading them on the host, so that a GPU need not wait and a plan can be replayed.
#pragma once

#include "gradwell/ops/indexing/gather.hpp"
#include "gradwell/ops/reduction/statistics.hpp"

namespace gradwell::detail {

/// Throws the message of `fault` if the mask has a true element. It gathers from a list of one with the mask's maximum
/// as the index, so a GPU reports it as it does any bad index.
GRADWELL_LAZY void refuse_any(IndexingOp fault, const Tensor<bool>& mask) {
  const Tensor<std::int64_t> index = reshape(cast<std::int64_t>(any(mask)), {1, 1, 1});
  (void)gather_lines<Kernels<std::int64_t>>(index, index, {fault});
}

}  // namespace gradwell::detail

// Sizes past which a call to cuDNN is split. They are variables so that tests can reach those paths.
#pragma once

#include <cstdint>

#include "gradwell/base/config.hpp"

namespace gradwell::detail::cuda {

/// The most scores that attention's backward pass may keep gradients for, in 1 GiB of workspace.
GRADWELL_SHARED inline constinit std::int64_t most_kept_scores = std::int64_t{1} << 29;

/// Past this, cuDNN finds a weight's gradient in a half type only without tensor cores.
GRADWELL_SHARED inline constinit std::int64_t most_convolved_elements = INT32_MAX;

}  // namespace gradwell::detail::cuda

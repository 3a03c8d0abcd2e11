// Binary search, for kernels on any device.
#pragma once

#include <cstdint>

#include "gradwell/base/config.hpp"

namespace gradwell::detail {

/// The first index below `count` for which `is_past` is true, or `count` if there is none. Once true, `is_past` must
/// stay true for all later indices.
template <class IsPast>
GRADWELL_HOST_DEVICE std::int64_t first_place(std::int64_t count, const IsPast& is_past) {
  std::int64_t low = 0;
  while (low < count) {
    const std::int64_t middle = (low + count) / 2;
    if (is_past(middle)) {
      count = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

}  // namespace gradwell::detail

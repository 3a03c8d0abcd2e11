// Estimates a launch's floating-point operations and memory traffic from its OpDef and its operands' shapes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "gradwell/runtime/launch.hpp"

namespace gradwell::detail {

/// Each element counts once for being read, and once for being written.
inline double bytes_moved(const Launch& launch) {
  const std::size_t limit = launch.op->traffic_limit;
  const std::int64_t most = limit != no_operand ? launch.view(limit).numel : std::numeric_limits<std::int64_t>::max();
  double bytes = 0;
  for (const Operand& operand : launch.operands) {
    if (operand.view == nullptr) continue;
    const View& view = *operand.view;
    const bool is_updated_one = operand.access == Access::read && &view == &launch.output();
    const int passes = is_updated_one ? 0 : operand.access == Access::update ? 2 : 1;
    bytes += static_cast<double>(passes * std::min({view.numel, extent(view), most}) * view.type().bytes);
  }
  return bytes;
}

inline double floating_operations(const Launch& launch) {
  if (launch.op->flops != nullptr) return launch.op->flops(launch);
  std::int64_t largest = 0;
  for (const Operand& operand : launch.operands) {
    if (operand.view != nullptr && is_floating(operand.view->type().dtype))
      largest = std::max(largest, operand.view->numel);
  }
  return static_cast<double>(largest);
}

}  // namespace gradwell::detail

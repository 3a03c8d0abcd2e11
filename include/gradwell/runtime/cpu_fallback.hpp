// Runs an op on the CPU where the device of its operands has no kernel for it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "gradwell/runtime/launch.hpp"

namespace gradwell::detail {

/// Whether the launch's operands are on a device that lacks its kernel.
inline bool falls_back_to_cpu(const Launch& launch) {
  const Backend& backend = launch.output().backend();
  return !backend.device().is_cpu() && !backend.supports(*launch.op, launch.dtype);
}

/// Copies to the host the part of each storage that the launch uses, and copies back what it wrote. Operands that share
/// a storage share its copy. The downloads wait for the device's earlier work.
[[gnu::cold]] GRADWELL_FUNCTION void run_on_cpu(const Launch& launch) {
  Backend& device = launch.output().backend();
  const std::size_t count = launch.operands.size();
  List<View> copies(count);
  List<Operand> operands(count);
  const auto copy = [&](const View& to, const View& from) {
    const auto bytes = static_cast<std::size_t>(extent(from) * from.type().bytes);
    if (bytes == 0) return;
    device.copy(to.address(), to.backend().device(), from.address(), from.backend().device(), bytes,
                CopyOrder::in_turn);
  };
  for (std::size_t i = 0; i < count; ++i) {
    operands[i] = launch.operands[i];
    if (operands[i].view == nullptr) continue;
    const View& view = launch.view(i);
    std::int64_t begin = view.offset;
    std::int64_t end = begin;
    Ref<Storage> storage;
    for (std::size_t other = 0; other < count; ++other) {
      if (launch.operands[other].view == nullptr || launch.view(other).storage.get() != view.storage.get()) continue;
      begin = std::min(begin, launch.view(other).offset);
      end = std::max(end, launch.view(other).offset + extent(launch.view(other)));
      if (other < i) storage = copies[other].storage;
    }
    copies[i] = view;
    copies[i].storage = storage ? storage : Ref<Storage>(new Storage(view.type(), end - begin, host_backend()));
    copies[i].offset -= begin;
    operands[i].view = &copies[i];
    // A strided output is copied back with its gaps, so it must be downloaded first to preserve them.
    if (operands[i].access != Access::write || !is_dense(view)) copy(copies[i], view);
  }
  host_backend().run(with_operands(launch, operands));
  for (std::size_t i = 0; i < count; ++i) {
    if (operands[i].access >= Access::write) copy(launch.view(i), copies[i]);
  }
}

}  // namespace gradwell::detail

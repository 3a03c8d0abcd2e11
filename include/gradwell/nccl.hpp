// Collectives on GPUs. Include this in one file of a program and link -lnccl, or link gradwell::distributed.
#pragma once

#include "gradwell/distributed/nccl_link.hpp"

/// Registers NCCL for collectives on GPUs, without calling it. In a static library, `-Wl,-u,gradwell_nccl` keeps the
/// linker from dropping it.
// NOLINTNEXTLINE(misc-definitions-in-headers)
extern "C" GRADWELL_SHARED __attribute__((constructor(101))) void gradwell_nccl() {
  using namespace gradwell::detail::ranks;
  make_gpu_link = [](const GpuLinkRequest& request) -> std::unique_ptr<GpuLink> {
    return std::make_unique<NcclLink>(request);
  };
}

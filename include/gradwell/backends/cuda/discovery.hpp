// Finds the GPUs, or the reason why there are none, without creating a CUDA context on any of them.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "gradwell/backends/cuda/status.hpp"

namespace gradwell::detail::cuda {

struct GpuFacts {
  std::string name;
  std::size_t bytes;
  int capability;  ///< 90 for 9.0
};

struct Discovery {
  std::vector<GpuFacts> gpus;
  std::string why_none;
  int driver_version = 0;  ///< the newest CUDA that the driver runs, and 0 with no driver
};

inline std::string cuda_version_text(int version) { return join({version / 1000, ".", version % 1000 / 10}); }
inline std::string capability_text(int capability) { return join({capability / 10, ".", capability % 10}); }

/// Why `gpu` cannot run kernels built for compute capability `oldest_built` and later. Empty if it can.
inline std::string why_unusable(const GpuFacts& gpu, int oldest_built) {
  if (gpu.capability >= oldest_built) return {};
  return join({gpu.name, " has compute capability ", capability_text(gpu.capability),
               ", but the kernels were built for ", capability_text(oldest_built), " and later"});
}

inline std::string why_count_failed(cudaError_t status, int driver_version) {
  if (driver_version == 0 || status == cudaErrorStubLibrary) return "no NVIDIA driver is installed";
  if (status == cudaErrorInsufficientDriver) {
    return join({"the NVIDIA driver is too old: it runs CUDA ", cuda_version_text(driver_version),
                 ", and this program needs ", cuda_version_text(CUDART_VERSION)});
  }
  if (status != cudaSuccess && status != cudaErrorNoDevice) {
    return join({"CUDA did not start: ", cudaGetErrorString(status), " (", cudaGetErrorName(status), ")"});
  }
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible != nullptr ? join({"none is visible: CUDA_VISIBLE_DEVICES is \"", visible, "\""})
                            : "none is visible to the driver";
}

inline Discovery discover(int oldest_built) {
  Discovery found;
  clear_error(cudaDriverGetVersion(&found.driver_version));  // a failure leaves 0, and the next call says why
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  clear_error(status);
  if (status != cudaSuccess || count == 0) {
    found.why_none = why_count_failed(status, found.driver_version);
    return found;
  }
  for (int index = 0; index < count; ++index) {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, index), "cudaGetDeviceProperties");
    found.gpus.push_back({properties.name, properties.totalGlobalMem, 10 * properties.major + properties.minor});
  }
  const auto is_usable = [&](const GpuFacts& gpu) { return why_unusable(gpu, oldest_built).empty(); };
  if (std::none_of(found.gpus.begin(), found.gpus.end(), is_usable)) {
    found.why_none = why_unusable(found.gpus[0], oldest_built);
    found.gpus.clear();
  }
  return found;
}

inline std::string describe(const Discovery& found) {
  std::string text;
  for (std::size_t index = 0; index < found.gpus.size(); ++index) {
    const GpuFacts& gpu = found.gpus[index];
    text += join({"cuda:", index, ": ", gpu.name, ", ", gpu.bytes >> 20, " MiB, compute capability ",
                  capability_text(gpu.capability), "\n"});
  }
  const std::size_t dnn = cudnnGetVersion();
  const std::string driver = found.driver_version == 0 ? "none" : "for CUDA " + cuda_version_text(found.driver_version);
  return join({text, "CUDA ", cuda_version_text(CUDART_VERSION), ", cuDNN ", dnn / 10000, ".", dnn / 100 % 100, ".",
               dnn % 100, ", driver: ", driver, "\n"});
}

}  // namespace gradwell::detail::cuda

// What was set in cuDNN's descriptors, from which the emulator runs a plan.
#pragma once

#include <cudnn.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "emulator/calls.hpp"
#include "emulator/convolution.hpp"
#include "gradwell/runtime/device.hpp"

namespace emulator {

using Name = cudnnBackendAttributeName_t;

struct Record {
  cudnnBackendDescriptorType_t type;
  std::map<Name, std::vector<std::int64_t>> numbers = {};  ///< each value widened to 8 bytes
  std::map<Name, std::shared_ptr<Record>> links = {};
  std::vector<std::shared_ptr<Record>> operations = {};  ///< of a graph
  bool is_final = false;
  bool is_destroyed = false;

  [[nodiscard]] const std::vector<std::int64_t>& list(Name name) const {
    if (!numbers.contains(name)) stop("cuDNN's attribute " + std::to_string(name) + " was never set");
    return numbers.at(name);
  }

  [[nodiscard]] bool has_in(Name name, std::int64_t value) const { return std::ranges::count(list(name), value) > 0; }

  [[nodiscard]] const Record& link(Name name) const {
    if (!links.contains(name)) stop("cuDNN's attribute " + std::to_string(name) + " was never set");
    if (links.at(name)->is_destroyed) stop("a cuDNN descriptor was destroyed before the plan that was made from it");
    return *links.at(name);
  }
};

inline cudaDataType_t floating_type(std::int64_t type) {
  const std::map<std::int64_t, cudaDataType_t> types{{CUDNN_DATA_FLOAT, CUDA_R_32F},
                                                     {CUDNN_DATA_DOUBLE, CUDA_R_64F},
                                                     {CUDNN_DATA_HALF, CUDA_R_16F},
                                                     {CUDNN_DATA_BFLOAT16, CUDA_R_16BF}};
  return types.at(type);
}

/// The tensor, at the address that the variant pack gives it.
inline DnnTensor read_tensor(const Record& tensor, const Record& pack) {
  const std::vector<std::int64_t>& ids = pack.list(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const std::int64_t id = tensor.list(CUDNN_ATTR_TENSOR_UNIQUE_ID)[0];
  if (std::ranges::count(ids, id) != 1) stop("a cuDNN tensor's id is shared, or is not in the variant pack");
  const std::int64_t address =
      pack.list(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(std::ranges::find(ids, id) - ids.begin());
  if (address % tensor.list(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)[0] != 0)
    stop("a cuDNN tensor lacks the alignment that was promised");
  return {tensor.list(CUDNN_ATTR_TENSOR_DIMENSIONS), tensor.list(CUDNN_ATTR_TENSOR_STRIDES),
          std::bit_cast<void*>(address)};
}

inline void note_unrepeatable_run() {
  if (gradwell::detail::gpu_must_repeat) stop("this cuDNN engine does not repeat its bits");
  ++counters().unrepeatable_runs;
}

/// What a plan does on a device, with all that it was given frozen, and the size of its operands.
struct DnnJob {
  std::function<void(int device)> run;
  std::size_t bytes;
};

// They check what the real planner does not look at.
DnnJob read_convolution(const Record& plan, const Record& operation, const Record& pack);
DnnJob read_fusion(const Record& plan, const Record& graph, const Record& pack);

}  // namespace emulator

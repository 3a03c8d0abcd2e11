// A device's cuDNN handle.
#pragma once

#include "gradwell/cuda/stream.hpp"

namespace gradwell::detail::cuda {

class Dnn {
 public:
  explicit Dnn(cudaStream_t stream) {
    cudnnHandle_t handle = nullptr;
    check(cudnnCreate(&handle), "cudnnCreate");
    handle_.reset(handle);
    check(cudnnSetStream(handle, stream), "cudnnSetStream");
  }

  [[nodiscard]] cudnnHandle_t handle() const { return handle_.get(); }

 private:
  Owned<cudnnHandle_t, cudnnDestroy> handle_;
};

}  // namespace gradwell::detail::cuda

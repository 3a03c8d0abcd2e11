// Device memory that belongs to no tensor.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gradwell/core/pool.hpp"
#include "gradwell/cuda/stream.hpp"

namespace gradwell::detail::cuda {

/// For the life of a device, and so outside the pool, where it would pin a segment for good.
template <class T>
using FixedMemory = Owned<T*, cudaFree>;

template <class T>
FixedMemory<T> allocate_fixed(std::size_t count) {
  void* address = nullptr;
  check(cudaMalloc(&address, count * sizeof(T)), "cudaMalloc");
  return FixedMemory<T>(static_cast<T*>(address));
}

/// Working space from the pool. It may go out of scope once its kernels are queued: the next user queues behind them.
template <class T>
class Scratch {
 public:
  /// `count` is 1 or more.
  Scratch(Pool& pool, std::int64_t count)
      : pool_(pool), block_(pool.allocate(static_cast<std::size_t>(count) * sizeof(T))) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { pool_.free(block_); }

  [[nodiscard]] T* get() const { return reinterpret_cast<T*>(block_->address); }

 private:
  Pool& pool_;
  Block* block_;
};

}  // namespace gradwell::detail::cuda

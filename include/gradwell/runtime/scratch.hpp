// Kernels' working space.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "gradwell/runtime/pool.hpp"

namespace gradwell::detail {

/// A stack allocator for the scratch memory of a compiled plan. It takes no lock, and its addresses stay fixed for a
/// captured graph. A request that does not fit goes to the pool, and the plan then grows the stack to `needed`.
struct Workspace {
  Pool* pool = nullptr;
  std::byte* memory = nullptr;
  std::size_t bytes = 0;
  std::size_t used = 0;
  std::size_t needed = 0;
  int holders = 0;
  bool must_suffice = false;  ///< set during graph capture: the graph could not keep a block from the pool alive
};

/// Set while a plan replays on this thread.
GRADWELL_SHARED inline constinit thread_local Workspace* current_workspace = nullptr;

class ScratchBytes {
 public:
  [[gnu::noinline]] ScratchBytes(Pool& pool, std::size_t bytes) : pool_(pool) {
    if (current_workspace != nullptr && current_workspace->pool == &pool) workspace_ = current_workspace;
    if (workspace_ != nullptr) {
      begin_ = workspace_->used;
      end_ = begin_ + (bytes + 255) / 256 * 256;
    }
    if (workspace_ != nullptr && workspace_->must_suffice && end_ > workspace_->bytes)
      fail({"a kernel wants more working space than it did before"});
    if (workspace_ == nullptr || end_ > workspace_->bytes) block_ = pool.allocate(bytes);
    address_ = block_ != nullptr ? block_->address : workspace_->memory + begin_;
    if (workspace_ == nullptr) return;
    workspace_->used = end_;
    workspace_->needed = std::max(workspace_->needed, end_);
    ++workspace_->holders;
  }
  ScratchBytes(const ScratchBytes&) = delete;
  ScratchBytes& operator=(const ScratchBytes&) = delete;
  [[gnu::noinline]] ~ScratchBytes() {
    if (block_ != nullptr) pool_.free(block_);
    if (workspace_ == nullptr) return;
    if (workspace_->used == end_) workspace_->used = begin_;
    if (--workspace_->holders == 0) workspace_->used = 0;
  }

  [[nodiscard]] std::byte* address() const { return address_; }

 private:
  Pool& pool_;
  Workspace* workspace_ = nullptr;
  Block* block_ = nullptr;
  std::byte* address_ = nullptr;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
};

/// A temporary buffer for a kernel. On a GPU it may be destroyed as soon as the kernels that use it are queued, because
/// the memory's next user is queued after them.
template <class T>
class Scratch : ScratchBytes {
 public:
  Scratch(Pool& pool, std::int64_t count) : ScratchBytes(pool, bytes_of(std::max<std::int64_t>(count, 1), sizeof(T))) {}

  [[nodiscard]] T* get() const { return reinterpret_cast<T*>(address()); }
};

}  // namespace gradwell::detail

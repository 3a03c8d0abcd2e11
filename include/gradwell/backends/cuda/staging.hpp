// Asynchronous host-to-device copies, staged through pinned memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <deque>
#include <vector>

#include "gradwell/backends/cuda/stream.hpp"
#include "gradwell/runtime/pool.hpp"

namespace gradwell::detail::cuda {

/// For one device. Not thread-safe.
class Staging final : private MemorySource {
 public:
  /// `from` may be reused as soon as this returns. Blocks only if too many bytes are in flight, to bound pinned memory.
  void upload(void* to, const void* from, std::size_t bytes, const Stream& stream) {
    const std::size_t most_in_flight = std::clamp(4 * bytes, std::size_t{128} << 20, std::size_t{2} << 30);
    for (std::size_t done = 0; done < bytes; done += piece_bytes) {
      const std::size_t size = std::min(piece_bytes, bytes - done);
      reclaim(most_in_flight - size);
      const Piece& piece = begin_piece(size);
      std::memcpy(piece.block->address, static_cast<const std::byte*>(from) + done, size);
      check(cudaMemcpyAsync(static_cast<std::byte*>(to) + done, piece.block->address, size, cudaMemcpyHostToDevice,
                            stream.get()),
            "cudaMemcpyAsync");
      piece.sent.record(stream.get());
    }
  }

 private:
  /// Uploads are split into pieces, so that one is transferred while the host fills the next.
  static constexpr std::size_t piece_bytes = std::size_t{4} << 20;

  struct Piece {
    Block* block;
    StreamEvent sent;
  };

  void* allocate(std::size_t bytes) override {
    return allocate_or_null("cudaHostAlloc", [&](void** to) { return cudaHostAlloc(to, bytes, cudaHostAllocDefault); });
  }
  void free(void* address, std::size_t /*bytes*/) noexcept override { clear_error(cudaFreeHost(address)); }

  const Piece& begin_piece(std::size_t size) {
    if (spare_events_.empty()) spare_events_.emplace_back();
    Block* block = pool_.allocate(size);
    bytes_in_flight_ += block->bytes;
    in_flight_.push_back({block, std::move(spare_events_.back())});
    spare_events_.pop_back();
    return in_flight_.back();
  }

  /// Frees the pieces whose transfers have finished, and waits for more until at most `limit` bytes are in flight.
  void reclaim(std::size_t limit) {
    while (!in_flight_.empty()) {
      Piece& oldest = in_flight_.front();
      if (!oldest.sent.is_reached()) {
        if (bytes_in_flight_ <= limit) return;
        oldest.sent.wait();
      }
      spare_events_.push_back(std::move(oldest.sent));
      bytes_in_flight_ -= oldest.block->bytes;
      pool_.free(oldest.block);
      in_flight_.pop_front();
    }
  }

  Pool pool_{*this, "the host's pinned memory", 256, true};
  std::deque<Piece> in_flight_;
  std::size_t bytes_in_flight_ = 0;
  std::vector<StreamEvent> spare_events_;
};

}  // namespace gradwell::detail::cuda

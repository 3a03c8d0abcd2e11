// The caching allocator for tensor data, one per device.
//
// Requests up to 1 MiB share 2 MiB segments, those up to 10 MiB share 20 MiB segments, and larger ones get their own. A
// live block keeps its whole segment from being released, so a segment above 20 MiB is reused only for a block that
// fills about half of it or more. Blocks up to 4 KiB have a fast path: free lists by size, sharded by thread.
//
// Free segments go back to the system when memory runs out, on `empty_cache`, and before the pool would grow past 1.25
// times the peak use. If a program keeps requesting sizes that were just released, that limit rises to at most twice
// the peak.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <new>
#include <string>
#include <utility>

#include "gradwell/base/spin_lock.hpp"
#include "gradwell/base/thread_state.hpp"
#include "gradwell/runtime/arena.hpp"

namespace gradwell {

/// The memory use of one device's caching allocator, from `memory_stats`. Sizes are in bytes.
struct MemoryStats {
  std::int64_t allocated = 0;           ///< held by live tensors
  std::int64_t peak_allocated = 0;      ///< the most ever allocated, counting cached blocks of up to 4 KiB
  std::int64_t reserved = 0;            ///< taken from the system, whether in use or cached
  std::int64_t peak_reserved = 0;       ///< the most ever reserved
  std::int64_t system_allocations = 0;  ///< how often the pool has asked the system for memory
};

namespace detail {

/// Where a pool gets its segments.
class MemorySource {
 public:
  virtual ~MemorySource() = default;
  /// Returns null if memory has run out.
  virtual void* allocate(std::size_t bytes) = 0;
  virtual void free(void* address, std::size_t bytes) noexcept = 0;
  /// What the system has left, or -1 if it cannot tell.
  virtual std::int64_t free_bytes() { return -1; }
};

class Pool {
 public:
  /// `alignment` is a power of two, 64 or more.
  Pool(MemorySource& source, std::string name, std::size_t alignment, bool caching = caching_enabled())
      : source_(source), name_(std::move(name)), alignment_(alignment), caching_(caching) {}

  [[nodiscard]] std::size_t alignment() const { return alignment_; }

  Block* allocate(std::size_t bytes) {
    if (!caching_) return allocate_from_arena(bytes);
    bytes = (bytes + alignment_ - 1) & ~(alignment_ - 1);
    if (bytes > small_bytes) return allocate_from_arena(bytes);

    if (this_thread.pool_shard == 0) this_thread.pool_shard = ++threads_seen_;
    const auto index = static_cast<std::uint8_t>(this_thread.pool_shard % shard_count);
    Shard& shard = shards_[index];
    {
      const std::lock_guard lock(shard.lock);
      if (Block*& list = shard.lists[bytes / 64]; list != nullptr) {
        shard.bytes -= bytes;
        return std::exchange(list, list->next);
      }
    }
    Block* block = allocate_from_arena(bytes);
    block->shard = index;
    return block;
  }

  void free(Block* block) noexcept {
    if (caching_ && block->bytes <= small_bytes) {
      Shard& shard = shards_[block->shard];
      const std::lock_guard lock(shard.lock);
      if (shard.bytes < shard_bytes) {
        shard.bytes += block->bytes;
        block->next = std::exchange(shard.lists[block->bytes / 64], block);
        return;
      }
    }
    const std::lock_guard lock(mutex_);
    give_back(block);
    if (!caching_) release_segments();
  }

  void empty_cache() {
    const std::lock_guard lock(mutex_);
    flush_shards();
    release_segments();
    most_used_ = stats_.allocated;
    largest_trimmed_ = asked_again_ = 0;
  }

  MemoryStats stats() {
    const std::lock_guard lock(mutex_);
    MemoryStats stats = stats_;
    for (Shard& shard : shards_) {
      const std::lock_guard shard_lock(shard.lock);
      stats.allocated -= static_cast<std::int64_t>(shard.bytes);
    }
    return stats;
  }

  void reset_peaks() {
    const std::lock_guard lock(mutex_);
    flush_shards();
    stats_.peak_allocated = stats_.allocated;
    stats_.peak_reserved = stats_.reserved;
  }

  /// Held across `fork`, so that the child never inherits a lock from a thread it does not have.
  void lock() {
    mutex_.lock();
    for (Shard& shard : shards_) shard.lock.lock();
  }
  void unlock() {
    for (Shard& shard : shards_) shard.lock.unlock();
    mutex_.unlock();
  }

 private:
  static constexpr std::size_t small_bytes = 4096;
  static constexpr std::size_t shard_bytes = std::size_t{4} << 20;
  static constexpr std::size_t shard_count = 16;
  static constexpr std::size_t segment_bytes = std::size_t{2} << 20;
  static constexpr std::size_t shared_segment_bytes = std::size_t{20} << 20;

  struct alignas(64) Shard {
    SpinLock lock;
    std::size_t bytes = 0;
    std::array<Block*, small_bytes / 64 + 1> lists{};
  };

  static std::size_t round_to_segments(std::size_t bytes) {
    return (bytes + segment_bytes - 1) / segment_bytes * segment_bytes;
  }

  /// A block pins its whole segment, so it must fill half of a large one.
  static std::size_t largest_segment_for(std::size_t bytes) {
    return std::max(2 * round_to_segments(bytes), shared_segment_bytes);
  }

  Arena& arena_for(std::size_t bytes) { return arenas_[bytes <= segment_bytes / 2 ? 0 : 1]; }

  GRADWELL_MEMBER Block* allocate_from_arena(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    Arena& arena = arena_for(bytes);
    try {
      arena.prepare();
    } catch (const std::bad_alloc&) {
      fail_host_allocation(sizeof(Block));
    }
    Block* block = arena.take(bytes, largest_segment_for(bytes));
    if (block == nullptr) block = grow_and_take(arena, bytes);
    stats_.allocated += static_cast<std::int64_t>(bytes);
    stats_.peak_allocated = std::max(stats_.peak_allocated, stats_.allocated);
    most_used_ = std::max(most_used_, stats_.allocated);
    return block;
  }

  [[gnu::cold]] Block* grow_and_take(Arena& arena, std::size_t bytes) {
    const std::size_t least = caching_ ? round_to_segments(bytes) : bytes;
    const bool shares = caching_ && bytes > segment_bytes / 2 && bytes <= shared_segment_bytes / 2;
    std::size_t size = shares ? shared_segment_bytes : least;
    trim_before_growing(static_cast<std::int64_t>(size));

    void* address = source_.allocate(size);
    if (address == nullptr) {
      flush_shards();
      release_segments();
      if (Block* block = arena.take(bytes)) return block;
      size = least;
      address = source_.allocate(size);
    }
    if (address == nullptr) {
      const std::int64_t left = source_.free_bytes();
      throw OutOfMemoryError(join({"out of memory on ", name_, ": requested ", bytes, " bytes, with ", stats_.allocated,
                                   " allocated and ", stats_.reserved, " reserved",
                                   left < 0 ? std::string() : join({", and ", left, " free on the device"})}));
    }
    arena.add_segment(static_cast<std::byte*>(address), size);
    ++stats_.system_allocations;
    stats_.reserved += static_cast<std::int64_t>(size);
    stats_.peak_reserved = std::max(stats_.peak_reserved, stats_.reserved);
    return arena.take(bytes, largest_segment_for(bytes));
  }

  void trim_before_growing(std::int64_t growth) {
    // Raise the limit if a released segment could have served this request. That happens in a loop that alternates
    // between sizes, but not when sizes only grow, as a decoder's do.
    if (growth <= largest_trimmed_) asked_again_ += growth;
    const std::int64_t peak = std::max(most_used_, stats_.allocated + growth);
    const std::int64_t limit =
        std::min(peak + peak / 4 + asked_again_, 2 * peak) + 2 * std::int64_t{shared_segment_bytes};
    largest_trimmed_ = std::max(largest_trimmed_, release_segments(limit - growth));
  }

  void give_back(Block* block) noexcept {
    stats_.allocated -= static_cast<std::int64_t>(block->bytes);
    arena_for(block->bytes).give_back(block);
  }

  void flush_shards() {
    for (Shard& shard : shards_) {
      const std::lock_guard lock(shard.lock);
      for (Block*& list : shard.lists) {
        while (list != nullptr) give_back(std::exchange(list, list->next));
      }
      shard.bytes = 0;
    }
  }

  /// Releases free segments until at most `kept` bytes are reserved. Returns the size of the largest.
  std::int64_t release_segments(std::int64_t kept = 0) noexcept {
    std::int64_t largest = 0;
    for (std::size_t i = arenas_.size(); i-- > 0;) {
      arenas_[i].release_free_segments([&](std::byte* address, std::size_t bytes) {
        if (stats_.reserved <= kept) return false;
        source_.free(address, bytes);
        stats_.reserved -= static_cast<std::int64_t>(bytes);
        largest = std::max(largest, static_cast<std::int64_t>(bytes));
        return true;
      });
    }
    return largest;
  }

  std::array<Shard, shard_count> shards_;
  MemorySource& source_;
  std::string name_;
  std::size_t alignment_;
  bool caching_;
  std::atomic<unsigned> threads_seen_{0};
  std::array<Arena, 2> arenas_;
  std::mutex mutex_;
  MemoryStats stats_;  // here `allocated` includes the blocks that wait in shards
  // These three count from the last `empty_cache`.
  std::int64_t most_used_ = 0;
  std::int64_t largest_trimmed_ = 0;  // of the segments that were released to make room
  std::int64_t asked_again_ = 0;      // bytes of new segments that were no larger than that
};

}  // namespace detail
}  // namespace gradwell

// A best-fit allocator that splits and merges blocks within segments. It never touches the memory, which may be a
// GPU's.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace gradwell::detail {

struct Block {
  std::byte* address = nullptr;
  std::size_t bytes = 0;
  std::size_t segment_bytes = 0;  // of the whole segment that it lies in
  Block* before = nullptr;        // neighbours in the segment
  Block* after = nullptr;
  Block* previous = nullptr;  // neighbours in a free list
  Block* next = nullptr;
  bool free = false;
  std::uint8_t shard = 0;  // the pool's cache that a small block returns to
};

/// Not thread-safe: the pool locks around it.
class Arena {
 public:
  Arena() = default;
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena() {
    while (spare_ != nullptr) delete std::exchange(spare_, spare_->next);
  }

  /// Preallocates the bookkeeping for the next `add_segment` and `take`, so that neither can fail midway.
  void prepare() {
    while (spare_ == nullptr || spare_->next == nullptr) recycle(new Block);
  }

  void add_segment(std::byte* address, std::size_t bytes) {
    link(make_block({.address = address, .bytes = bytes, .segment_bytes = bytes}));
  }

  /// The smallest free block that fits, in a segment of at most `segment_limit`, cut to size. Null if there is none.
  Block* take(std::size_t bytes, std::size_t segment_limit = ~std::size_t{0}) {
    Block* best = nullptr;
    for (std::size_t bin = bin_of(bytes); bin < bins_.size() && best == nullptr; ++bin) {
      Block* block = bins_[bin];
      for (int seen = 0; block != nullptr && seen < max_candidates; block = block->next) {
        if (block->segment_bytes > segment_limit) continue;
        ++seen;
        if (block->bytes >= bytes && (best == nullptr || block->bytes < best->bytes)) best = block;
        if (block->bytes == bytes) break;
      }
    }
    if (best == nullptr) return nullptr;
    unlink(best);
    if (best->bytes > bytes) {
      Block* rest = make_block({.address = best->address + bytes,
                                .bytes = best->bytes - bytes,
                                .segment_bytes = best->segment_bytes,
                                .before = best,
                                .after = best->after});
      if (rest->after != nullptr) rest->after->before = rest;
      best->after = rest;
      best->bytes = bytes;
      link(rest);
    }
    return best;
  }

  void give_back(Block* block) noexcept {
    if (block->after != nullptr && block->after->free) {
      unlink(block->after);
      absorb_next(block);
    }
    if (block->before != nullptr && block->before->free) {
      block = block->before;
      unlink(block);
      absorb_next(block);
    }
    link(block);
  }

  /// Calls `release(address, bytes)` on each entirely free segment, largest first, and drops those for which it returns
  /// true.
  template <class Release>
  void release_free_segments(const Release& release) {
    for (std::size_t bin = bins_.size(); bin-- > 0;) {
      for (Block* block = bins_[bin]; block != nullptr;) {
        Block* next = block->next;
        if (block->bytes == block->segment_bytes && release(block->address, block->bytes)) {
          unlink(block);
          recycle(block);
        }
        block = next;
      }
    }
  }

 private:
  /// How far a bin is searched, so that thousands of similar holes cannot make allocation slow.
  static constexpr int max_candidates = 32;

  /// Four bins for each power of two.
  static std::size_t bin_of(std::size_t bytes) {
    const auto top = static_cast<std::size_t>(std::bit_width(bytes | 4U)) - 1;
    return top * 4 + ((bytes >> (top - 2)) & 3U);
  }

  Block* make_block(const Block& fields) {
    Block* block = std::exchange(spare_, spare_->next);
    *block = fields;
    return block;
  }

  void recycle(Block* block) { block->next = std::exchange(spare_, block); }

  void absorb_next(Block* block) {
    Block* next = block->after;
    block->bytes += next->bytes;
    block->after = next->after;
    if (block->after != nullptr) block->after->before = block;
    recycle(next);
  }

  // The newest block goes first: it is the likeliest to be in the processor's cache.
  void link(Block* block) {
    block->free = true;
    block->previous = nullptr;
    block->next = std::exchange(bins_[bin_of(block->bytes)], block);
    if (block->next != nullptr) block->next->previous = block;
  }

  void unlink(Block* block) {
    block->free = false;
    (block->previous != nullptr ? block->previous->next : bins_[bin_of(block->bytes)]) = block->next;
    if (block->next != nullptr) block->next->previous = block->previous;
  }

  std::array<Block*, 256> bins_{};
  Block* spare_ = nullptr;
};

}  // namespace gradwell::detail

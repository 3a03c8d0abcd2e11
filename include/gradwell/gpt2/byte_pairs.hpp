// Byte-pair encoding of one word: merges the adjacent pair with the lowest rank, until no pair can be merged.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <queue>
#include <unordered_map>
#include <utility>
#include <vector>

namespace gradwell::detail {

class BytePairs {
 public:
  /// Call it in order of rank, lowest first.
  void add_merge(std::int32_t left, std::int32_t right, std::int32_t joined) {
    merges_[key(left, right)] = {ranks_++, joined};
  }

  /// Merges in place. `tokens` starts with one token for each byte. A priority queue keeps a long word from taking
  /// quadratic time.
  void merge(std::vector<std::int32_t>& tokens) const {
    constexpr std::int32_t gone = -1;
    const std::size_t count = tokens.size();
    std::vector<std::size_t> next(count);
    std::vector<std::size_t> previous(count);
    using Candidate = std::pair<std::int32_t, std::size_t>;  // the rank, and the left token's place
    std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
    const auto merge_at = [&](std::size_t at) -> const Merge* {
      if (at >= count || next[at] >= count) return nullptr;
      const auto found = merges_.find(key(tokens[at], tokens[next[at]]));
      return found != merges_.end() ? &found->second : nullptr;
    };
    const auto offer = [&](std::size_t at) {
      if (const Merge* found = merge_at(at)) queue.emplace(found->rank, at);
    };
    for (std::size_t at = 0; at < count; ++at) {
      next[at] = at + 1;
      previous[at] = at == 0 ? count : at - 1;
      offer(at);
    }
    while (!queue.empty()) {
      const auto [rank, at] = queue.top();
      queue.pop();
      const Merge* const found = merge_at(at);
      if (found == nullptr || found->rank != rank) continue;  // stale: one of the pair has since been merged
      tokens[at] = found->joined;
      tokens[next[at]] = gone;
      next[at] = next[next[at]];
      if (next[at] < count) previous[next[at]] = at;
      offer(previous[at]);
      offer(at);
    }
    std::erase(tokens, gone);
  }

 private:
  struct Merge {
    std::int32_t rank;
    std::int32_t joined;
  };

  static std::uint64_t key(std::int32_t left, std::int32_t right) {
    return std::uint64_t{static_cast<std::uint32_t>(left)} << 32U | static_cast<std::uint32_t>(right);
  }

  std::unordered_map<std::uint64_t, Merge> merges_;
  std::int32_t ranks_ = 0;
};

}  // namespace gradwell::detail

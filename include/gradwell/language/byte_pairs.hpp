// Byte-pair encoding of one word: merges the adjacent pair with the lowest rank, until no pair can be merged.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <queue>
#include <unordered_map>
#include <vector>

namespace gradwell::detail {

class BytePairs {
 public:
  /// Call it in order of rank, lowest first.
  void add_merge(std::int32_t left, std::int32_t right, std::int32_t joined) {
    merges_[key(left, right)] = {ranks_++, joined};
  }

  /// Merges in place. `tokens` starts with one token for each character.
  void merge(std::vector<std::int32_t>& tokens) const {
    tokens.size() <= short_word ? merge_by_scanning(tokens) : merge_by_queue(tokens);
  }

 private:
  static constexpr std::size_t short_word = 32;

  struct Merge {
    std::int32_t rank = INT32_MAX;
    std::int32_t joined = -1;
  };

  /// Most words are short, and this allocates nothing.
  void merge_by_scanning(std::vector<std::int32_t>& tokens) const {
    std::array<Merge, short_word> pairs;  // of each token with the next
    const auto look_up = [&](std::size_t at) {
      const auto found = at + 1 < tokens.size() ? merges_.find(key(tokens[at], tokens[at + 1])) : merges_.end();
      pairs[at] = found != merges_.end() ? found->second : Merge();
    };
    for (std::size_t at = 0; at < tokens.size(); ++at) look_up(at);
    while (tokens.size() > 1) {
      Merge* const end = pairs.data() + tokens.size();
      Merge* const best = std::min_element(pairs.data(), end, [](Merge a, Merge b) { return a.rank < b.rank; });
      if (best->joined < 0) return;
      const auto at = static_cast<std::size_t>(best - pairs.data());
      tokens[at] = best->joined;
      tokens.erase(tokens.begin() + (best - pairs.data()) + 1);
      std::copy(best + 1, end, best);
      look_up(at);
      if (at > 0) look_up(at - 1);
    }
  }

  /// A priority queue keeps a long word from taking quadratic time.
  void merge_by_queue(std::vector<std::int32_t>& tokens) const {
    constexpr std::int32_t gone = -1;
    const std::size_t count = tokens.size();
    std::vector<std::size_t> next(count);
    std::vector<std::size_t> previous(count);
    // The rank, and below it the left token's place.
    constexpr unsigned place_bits = 36;
    std::priority_queue<std::uint64_t, std::vector<std::uint64_t>, std::greater<>> queue;
    const auto merge_at = [&](std::size_t at) -> const Merge* {
      if (at >= count || next[at] >= count) return nullptr;
      const auto found = merges_.find(key(tokens[at], tokens[next[at]]));
      return found != merges_.end() ? &found->second : nullptr;
    };
    const auto offer = [&](std::size_t at) {
      if (const Merge* found = merge_at(at)) queue.push(static_cast<std::uint64_t>(found->rank) << place_bits | at);
    };
    for (std::size_t at = 0; at < count; ++at) {
      next[at] = at + 1;
      previous[at] = at == 0 ? count : at - 1;
      offer(at);
    }
    while (!queue.empty()) {
      const auto rank = static_cast<std::int32_t>(queue.top() >> place_bits);
      const auto at = static_cast<std::size_t>(queue.top() % (std::uint64_t{1} << place_bits));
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

  static std::uint64_t key(std::int32_t left, std::int32_t right) {
    return std::uint64_t{static_cast<std::uint32_t>(left)} << 32U | static_cast<std::uint32_t>(right);
  }

  std::unordered_map<std::uint64_t, Merge> merges_;
  std::int32_t ranks_ = 0;
};

}  // namespace gradwell::detail

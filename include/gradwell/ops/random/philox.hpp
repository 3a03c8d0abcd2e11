// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): 128 random bits as a pure function of a key and a counter.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace gradwell::detail {

struct Philox {
  static constexpr int rounds = 10;
  static constexpr std::uint64_t multiplier0 = 0xD2511F53;
  static constexpr std::uint64_t multiplier1 = 0xCD9E8D57;
  static constexpr std::uint32_t key_step0 = 0x9E3779B9;
  static constexpr std::uint32_t key_step1 = 0xBB67AE85;

  std::uint64_t key = 0;
  std::uint64_t stream = 0;  ///< the counter's upper half

  [[nodiscard]] constexpr std::array<std::uint32_t, 4> block(std::uint64_t counter) const {
    std::array<std::uint32_t, 4> words{low(counter), high(counter), low(stream), high(stream)};
    std::uint32_t key0 = low(key);
    std::uint32_t key1 = high(key);
    for (int round = 0; round < rounds; ++round, key0 += key_step0, key1 += key_step1) {
      const std::uint64_t product0 = multiplier0 * words[0];
      const std::uint64_t product1 = multiplier1 * words[2];
      words = {high(product1) ^ words[1] ^ key0, low(product1), high(product0) ^ words[3] ^ key1, low(product0)};
    }
    return words;
  }

  /// An integer below `count`. It scales all 128 bits, so the bias is under 2^-64 and no rejection sampling is needed.
  [[nodiscard]] constexpr std::uint64_t below(std::uint64_t count, std::uint64_t counter) const {
    const auto words = block(counter);
    const std::uint64_t upper = words[0] | std::uint64_t{words[1]} << 32;
    const std::uint64_t lower = words[2] | std::uint64_t{words[3]} << 32;
    return static_cast<std::uint64_t>((__uint128_t{upper} * count + (__uint128_t{lower} * count >> 64)) >> 64);
  }

  /// Writes 0 to count - 1 in an order drawn uniformly, using the counters from `first_counter` on.
  void permutation(std::int64_t* values, std::int64_t count, std::uint64_t first_counter) const {
    for (std::uint64_t i = 0; i < static_cast<std::uint64_t>(count); ++i) {
      values[i] = static_cast<std::int64_t>(i);
      std::swap(values[i], values[below(i + 1, first_counter + i)]);
    }
  }

 private:
  static constexpr std::uint32_t low(std::uint64_t value) { return static_cast<std::uint32_t>(value); }
  static constexpr std::uint32_t high(std::uint64_t value) { return static_cast<std::uint32_t>(value >> 32); }
};

}  // namespace gradwell::detail

// The tables that transforms of one length share, and their cache. Roots of unity are computed in double.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <mutex>
#include <numbers>
#include <utility>
#include <vector>

#include "gradwell/ops/complex/definitions.hpp"

namespace gradwell::detail::cpu {

/// A larger prime factor costs more than Bluestein's algorithm does.
inline constexpr std::int64_t largest_radix = 61;

/// Whether no prime factor of `n` exceeds `largest_radix`.
inline bool is_smooth(std::int64_t n) {
  for (std::int64_t factor = 2; factor <= largest_radix && n > 1; ++factor) {
    while (n % factor == 0) n /= factor;
  }
  return n == 1;
}

/// exp(-2πik/n). The angle is reduced in integers, so that 1, -1, i and -i are exact.
template <class T>
Parts<T> unit_root(std::int64_t k, std::int64_t n) {
  const std::int64_t turn = 4 * (k % n);
  const std::int64_t quarters = (turn + n / 2) / n;
  const double angle = static_cast<double>(turn - quarters * n) / static_cast<double>(n) * (std::numbers::pi / 2);
  Parts<T> root{static_cast<T>(std::cos(angle)), static_cast<T>(-std::sin(angle))};
  for (std::int64_t i = 0; i < quarters; ++i) root = {root.im, -root.re};
  return root;
}

/// The stages of an in-place transform, by decimation in frequency. `n` is smooth.
template <class T>
struct StagePlan {
  /// Splits each block of `radix * span` elements into `radix` blocks of `span`.
  struct Stage {
    std::int64_t radix;
    std::int64_t span;
    std::vector<Parts<T>> twiddles = {};  ///< [span, radix - 1]
    std::vector<Parts<T>> roots = {};     ///< of order `radix`
  };

  explicit StagePlan(std::int64_t n) {
    std::int64_t span = n;
    for (std::int64_t radix = largest_radix; radix > 2; radix -= 2) {
      while (is_prime(radix) && span % radix == 0) add_stage(radix, span /= radix);
    }
    while (span > 1) {
      const std::int64_t radix = span == 16 ? 4 : std::min<std::int64_t>(span, 8);
      add_stage(radix, span /= radix);
    }
    for (std::int64_t k = 0; k < n; ++k) {
      std::int64_t rest = k;
      std::int64_t place = 0;
      for (const Stage& stage : stages) place += std::exchange(rest, rest / stage.radix) % stage.radix * stage.span;
      forward_places.push_back(place);
    }
    inverse_places = forward_places;
    std::reverse(inverse_places.begin() + 1, inverse_places.end());
  }

  std::vector<Stage> stages;
  std::vector<std::int64_t> forward_places;  ///< where the stages leave each frequency
  std::vector<std::int64_t> inverse_places;  ///< the inverse transform's result k is the forward one's -k

 private:
  static bool is_prime(std::int64_t odd) { return odd < 9 || (odd % 3 != 0 && odd % 5 != 0 && odd % 7 != 0); }

  void add_stage(std::int64_t radix, std::int64_t span) {
    Stage& stage = stages.emplace_back(Stage{radix, span});
    for (std::int64_t j = 0; j < span; ++j) {
      for (std::int64_t q = 1; q < radix; ++q) stage.twiddles.push_back(unit_root<T>(j * q, radix * span));
    }
    for (std::int64_t q = 0; q < radix; ++q) stage.roots.push_back(unit_root<T>(q, radix));
  }
};

/// The four-step algorithm sees a line as a matrix [rows, columns]. Between the transforms down its columns and along
/// its rows, element [k, j] is multiplied by the root k * j. Two small tables give those as a product.
template <class T>
struct FourStepPlan {
  static constexpr std::int64_t width = 16;  ///< a multiple of every vector's lanes

  explicit FourStepPlan(std::int64_t n) {
    for (std::int64_t divisor = 1; divisor * divisor <= n; ++divisor) rows = n % divisor == 0 ? divisor : rows;
    columns = n / rows;
    for (std::int64_t first = 0; first < columns; first += width) {
      for (std::int64_t k = 0; k < rows; ++k) coarse.push_back(unit_root<T>(k * first, n));
    }
    fine.resize(static_cast<std::size_t>(2 * width * rows));
    for (std::int64_t k = 0; k < rows; ++k) {
      T* const row = fine.data() + 2 * width * k;
      for (std::int64_t j = 0; j < width; ++j) {
        const Parts<T> root = unit_root<T>(k * j, n);
        row[j] = root.re;
        row[width + j] = root.im;
      }
    }
  }

  std::int64_t rows = 1;
  std::int64_t columns = 1;
  std::vector<Parts<T>> coarse;  ///< [columns / width, rows]
  std::vector<T> fine;           ///< [rows, 2, width]: real parts, and then imaginary ones
};

/// A real transform of even length `n` is a complex one of half that, whose results k and n / 2 - k are then combined.
template <class T>
struct RealPlan {
  explicit RealPlan(std::int64_t n) {
    for (std::int64_t k = 0; k <= n / 4; ++k) {
      const Parts<T> root = unit_root<T>(k, n);
      twiddles.push_back({root.im, -root.re});
    }
  }

  std::vector<Parts<T>> twiddles;  ///< -i times each root
};

/// The plan for a length. The latest few of each kind are kept.
template <class Plan>
std::shared_ptr<const Plan> cached_plan(std::int64_t n) {
  constexpr std::size_t most_kept = 16;
  using Entry = std::pair<std::int64_t, std::shared_ptr<const Plan>>;
  struct Cache {
    std::mutex mutex;
    std::vector<Entry> entries;  // the latest is last
  };
  static auto* const cache = new Cache;  // never destroyed: another thread may still be computing as the process ends
  std::vector<Entry>& entries = cache->entries;
  {
    const std::lock_guard lock(cache->mutex);
    const auto found = std::find_if(entries.begin(), entries.end(), [n](const Entry& each) { return each.first == n; });
    if (found != entries.end()) {
      std::rotate(found, found + 1, entries.end());
      return entries.back().second;
    }
  }
  auto plan = std::make_shared<const Plan>(n);  // without the lock, since a plan may need others
  const std::lock_guard lock(cache->mutex);
  if (entries.size() == most_kept) entries.erase(entries.begin());
  entries.emplace_back(n, plan);
  return plan;
}

}  // namespace gradwell::detail::cpu

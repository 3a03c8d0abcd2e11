// Shards a data set among the ranks, and merges their metrics.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <type_traits>

#include "gradwell/base/type_name.hpp"
#include "gradwell/data/shard.hpp"
#include "gradwell/distributed/collectives.hpp"

namespace gradwell {
namespace detail::ranks {

template <class Metric>
concept Mergeable = requires(Metric metric) {
  metric.merge_state(metric.state());
};

inline std::uint64_t agree_on_seed(std::uint64_t seed, std::int64_t items, std::int64_t batch_size, bool shuffles) {
  const std::string what =
      join({"making a DataLoader of ", items, " items in batches of ", batch_size, shuffles ? ", shuffled" : ""});
  Handshake handshake(group_for("DataLoader"), what,
                      {static_cast<double>(seed >> 32), static_cast<double>(seed & 0xFFFFFFFF)});
  handshake.wait();
  const Handshake::Numbers halves = handshake.numbers_of(0);
  return static_cast<std::uint64_t>(halves[0]) << 32 | static_cast<std::uint64_t>(halves[1]);
}

}  // namespace detail::ranks

namespace distributed {

/// The value for a DataLoader's `shard` option that gives this rank its part of every batch. All ranks must then
/// construct their loaders together, and they use rank 0's seed.
/// @throws Error if there is no process group.
inline data::Shard shard() {
  const detail::ranks::Group& group = detail::ranks::group_for("shard");
  return {group.rank(), group.size(), &detail::ranks::agree_on_seed};
}

/// Merges a metric over the ranks. All ranks call it, with the same type of metric.
/// @return A new metric that covers the items of all ranks.
template <detail::ranks::Mergeable Metric>
Metric across_ranks(const Metric& metric) {
  const std::string what = detail::join({"across_ranks of a ", detail::type_name(typeid(Metric))});
  Metric merged = metric;
  merged.reset();
  for (const AnyTensor& state :
       detail::ranks::gather_all(detail::ranks::group_for("across_ranks"), tensor<double>(metric.state()), what))
    merged.merge_state(state.as<double>().to_vector());
  return merged;
}

/// Reduces one number over the ranks: the sum, unless `options.op` says otherwise. All ranks call it. Integers are
/// reduced in `int64_t`, and other numbers in `double`.
/// @throws Error if `avg` is used on an integer, or the ranks' calls differ.
template <detail::Scalar Number>
Number across_ranks(Number number, const AllReduceOptions& options = {}) {
  const auto value = tensor<std::conditional_t<std::integral<Number>, std::int64_t, double>>(number);
  all_reduce(value, options);
  return static_cast<Number>(value.item());
}

}  // namespace distributed
}  // namespace gradwell

#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "gradwell/base/dtype.hpp"

namespace gradwell {
namespace distributed {

/// How `all_reduce` combines the ranks' values: `sum`, `product`, `min`, `max`, or `avg`, the mean, which needs a
/// floating type.
enum class ReduceOp : std::uint8_t { sum, product, min, max, avg };

/// The enumerator's name, such as "sum".
inline std::string to_string(ReduceOp op) {
  constexpr auto names = std::to_array({"sum", "product", "min", "max", "avg"});
  return names[static_cast<std::size_t>(op)];
}

}  // namespace distributed

namespace detail::ranks {

using distributed::ReduceOp;

/// The type that elements of T are reduced in: one that both MPI and NCCL have.
template <class T>
using Reducible = std::conditional_t<std::same_as<T, std::int16_t>, std::int32_t,
                                     std::conditional_t<std::same_as<T, bool>, std::uint8_t, Widened<T>>>;

}  // namespace detail::ranks
}  // namespace gradwell

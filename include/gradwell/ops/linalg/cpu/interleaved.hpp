// Factors small matrices a vector's worth at a time, with one matrix in each lane. A single small matrix cannot fill a
// vector, and waits on each square root and division in turn.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gradwell/ops/linalg/cpu/blocks.hpp"

namespace gradwell::detail::cpu {

/// The largest that is interleaved. Its vectors take 16 KiB, and stay in the first-level cache.
inline constexpr std::int64_t interleaved_size = 16;

inline bool interleaves(std::int64_t count, std::int64_t size) { return count >= 8 && size <= interleaved_size; }

}  // namespace gradwell::detail::cpu

#define GRADWELL_LOOPS "gradwell/ops/linalg/cpu/interleaved_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

// Copies a matrix between two buffers with arbitrary strides.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "gradwell/backends/cpu/vectors.hpp"

namespace gradwell::detail::cpu {

/// Strides in bytes, between columns and between rows.
struct Steps {
  std::int64_t column;
  std::int64_t row;
};

struct BlockCopy {
  std::byte* to;
  Steps to_steps;
  const std::byte* from;
  Steps from_steps;
  std::int64_t rows;
  std::int64_t columns;
};

/// For rows so short that calling memmove would cost more than the copy. Copies fixed-size chunks, which the compiler
/// inlines; a row's last chunk may overlap the one before it.
template <std::int64_t chunk>
void copy_short_rows(BlockCopy c, std::int64_t bytes) {
  for (; c.rows > 0; --c.rows, c.to += c.to_steps.row, c.from += c.from_steps.row) {
    for (std::int64_t at = 0; at + chunk < bytes; at += chunk) std::memmove(c.to + at, c.from + at, chunk);
    std::memmove(c.to + bytes - chunk, c.from + bytes - chunk, chunk);
  }
}

[[gnu::noinline]] inline void copy_rows(const BlockCopy& c, std::int64_t bytes) {
  if (bytes < 16) return bytes < 4 ? copy_short_rows<1>(c, bytes) : copy_short_rows<4>(c, bytes);
  if (bytes <= 256) return copy_short_rows<16>(c, bytes);
  for (std::int64_t row = 0; row < c.rows; ++row)
    std::memmove(c.to + row * c.to_steps.row, c.from + row * c.from_steps.row, static_cast<std::size_t>(bytes));
}

#ifdef __NVCC__
#pragma nv_diagnostic push
#pragma nv_diag_suppress 1675  // the unroll pragma is for the host compiler
#endif
/// Transposes in square tiles one 16-byte vector wide; edge tiles overlap their neighbours. Only the
/// size of `T` matters.
template <class T>
void copy_transposed(BlockCopy c) {
  constexpr std::int64_t size = sizeof(T);
  constexpr std::int64_t side = 16 / size;
  for (std::int64_t next_row = 0; next_row < c.rows; next_row += side) {
    const std::int64_t row = std::min(next_row, c.rows - side);
    for (std::int64_t next_column = 0; next_column < c.columns; next_column += side) {
      const std::int64_t column = std::min(next_column, c.columns - side);
      baseline::Vec<T> square[side];
      GRADWELL_UNROLL
      for (std::int64_t i = 0; i < side; ++i)
        std::memcpy(square + i, c.from + (column + i) * c.from_steps.column + row * size, 16);
      baseline::transpose_pieces(square);
      GRADWELL_UNROLL
      for (std::int64_t i = 0; i < side; ++i)
        std::memcpy(c.to + (row + i) * c.to_steps.row + column * size, square + i, 16);
    }
  }
}
#ifdef __NVCC__
#pragma nv_diagnostic pop
#endif

template <class Word>
void copy_elements(const BlockCopy& given) {
  constexpr std::int64_t size = sizeof(Word);
  BlockCopy c = given;
  if (c.columns < 8 && c.rows > c.columns) {  // the inner loop takes the longer side
    c = {c.to, {c.to_steps.row, c.to_steps.column}, c.from, {c.from_steps.row, c.from_steps.column}, c.columns, c.rows};
  }
  for (; c.rows > 0; --c.rows, c.to += c.to_steps.row, c.from += c.from_steps.row) {
    std::int64_t column = 0;
    if (c.to_steps.column == size && c.from_steps.column == 0) {
      Word value;
      std::memcpy(&value, c.from, size);
      std::array<Word, 32 / sizeof(Word)> values;
      values.fill(value);
      for (; column + 32 / size <= c.columns; column += 32 / size) std::memcpy(c.to + column * size, &values, 32);
    }
    for (; column < c.columns; ++column) {
      std::memmove(c.to + column * c.to_steps.column, c.from + column * c.from_steps.column, size);
    }
  }
}

[[gnu::noinline]] inline void copy_block(std::int64_t element_bytes, const BlockCopy& c) {
  if (c.columns == 0) return;
  if (c.to_steps.column == element_bytes) {
    if (c.from_steps.column == element_bytes) return copy_rows(c, c.columns * element_bytes);
    if (c.from_steps.row == element_bytes && c.from_steps.column != 0 &&
        std::min(c.rows, c.columns) * element_bytes >= 16) {
      if (element_bytes == 4) return copy_transposed<float>(c);
      if (element_bytes == 8) return copy_transposed<double>(c);
    }
  }
  if (element_bytes == 16) {
    copy_elements<std::uint64_t>(c);
    return copy_elements<std::uint64_t>({c.to + 8, c.to_steps, c.from + 8, c.from_steps, c.rows, c.columns});
  }
  const auto copy = element_bytes == 4   ? &copy_elements<std::uint32_t>
                    : element_bytes == 8 ? &copy_elements<std::uint64_t>
                    : element_bytes == 2 ? &copy_elements<std::uint16_t>
                                         : &copy_elements<std::uint8_t>;
  copy(c);
}

}  // namespace gradwell::detail::cpu

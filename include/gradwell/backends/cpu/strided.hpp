// Iterates over the operands of an elementwise launch, with any strides, and passes contiguous runs to an inner loop.
//
// Dimensions are sorted by the output's strides and coalesced. Operands that are still not contiguous are "staged":
// copied through small buffers, a block at a time. So each op needs only one simple loop, and this code compiles once.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "gradwell/backends/cpu/copy_block.hpp"
#include "gradwell/backends/cpu/thread_pool.hpp"
#include "gradwell/runtime/launch.hpp"

namespace gradwell::detail::cpu {

inline constexpr std::size_t max_elementwise_operands = 5;

/// Fewer elements than this are not worth another thread.
inline constexpr std::int64_t elementwise_grain = 16384;
/// An exponential costs about as much as eight plain operations.
inline constexpr std::int64_t costly_grain = elementwise_grain / 8;

/// An output this large will not stay in cache, so it is written with non-temporal (streaming) stores.
inline constexpr std::int64_t streamed_bytes = 16 << 20;

inline constexpr std::int64_t staged_elements = 1024;
inline constexpr std::int64_t widest_element = 16;  ///< the bytes of complex128

/// The arguments of an inner loop: `count` contiguous elements of each operand. Operand 0 is the output.
struct Run {
  std::array<std::byte*, max_elementwise_operands> data;
  std::int64_t count;
  unsigned repeated;  ///< bit i: operand i is one element, broadcast `count` times
  unsigned numbers;   ///< bit i: that element is an immediate
  bool streaming;     ///< write with non-temporal stores: the output is too large to cache
  bool continues;     ///< more runs follow, so the caller issues the store fence
};

using Loop = void (*)(const Run&);

/// An elementwise kernel's inner loop, and its minimum elements per thread. To query these, call the kernel with no
/// operands and a pointer to this struct as its parameters: it fills in the struct and runs nothing.
struct ElementwiseLoop {
  Loop loop;
  std::int64_t grain;
};

inline std::byte* first_element(const Operand& operand) {
  return operand.view != nullptr ? operand.view->address() : const_cast<std::byte*>(operand.value.data());
}

/// Whether the output is too large to stay in the caches, and is only written.
inline bool is_streamed(const Launch& launch) {
  return launch.operands.front().access == Access::write &&
         launch.output().numel * launch.output().type().bytes >= streamed_bytes;
}

/// How the caller uses each block, which decides the block's shape.
enum class BlockUse : std::uint8_t {
  looped,  ///< rows go straight to the inner loop where possible, and are otherwise staged
  staged,
  copied,  ///< a plain copy, whose blocks may span several planes
};

/// Cuts the operands of an elementwise launch into blocks of rows and columns.
template <std::size_t max_operands>
class BlockWalk {
 public:
  struct Block {
    std::array<std::byte*, max_operands> data;
    std::int64_t rows;
    std::int64_t columns;
    std::int64_t planes;
  };

  BlockWalk(const Launch& launch, std::int64_t grain, BlockUse use) : grain_(grain), operands_(launch.operands.size()) {
    const View& output = launch.output();
    for (std::size_t i = 0; i < operands_; ++i) {
      data_[i] = first_element(launch.operands[i]);
      bytes_[i] = (launch.operands[i].view != nullptr ? launch.view(i) : output).type().bytes;
    }
    for (const std::int64_t dim : memory_order(output)) add_dimension(launch, static_cast<int>(dim));
    for (; ndim_ < 3; ++ndim_) sizes_[ndim_] = 1;
    choose_blocks(use, output.numel);
  }

  template <class Body>
  void for_each(const Body& body) const {
    std::int64_t blocks = 1;
    for (std::size_t dim = 0; dim < ndim_; ++dim) blocks *= divide_up(sizes_[dim], extent(dim));
    parallel_for(blocks, grain_ / (extents_[0] * extents_[1] * extents_[2]), [&](Range range) {
      std::array<std::int64_t, max_dims> index{};
      std::int64_t rest = range.begin;
      for (std::size_t dim = 0; rest > 0; ++dim) {
        const std::int64_t parts = divide_up(sizes_[dim], extent(dim));
        index[dim] = std::exchange(rest, rest / parts) % parts * extent(dim);
      }
      for (std::int64_t block = range.begin; block < range.end; ++block) {
        body(block_at(index));
        for (std::size_t dim = 0; dim < ndim_; ++dim) {
          index[dim] += extent(dim);
          if (index[dim] < sizes_[dim]) break;
          index[dim] = 0;
        }
      }
    });
  }

  /// Whether rows are contiguous or broadcast, so need no staging, and are long enough to be worth a call each.
  [[nodiscard]] bool goes_row_by_row() const { return row_by_row_; }
  [[nodiscard]] Steps steps(std::size_t i) const { return {strides_[0][i], strides_[1][i]}; }

  [[nodiscard]] bool is_one_element(const Block& block, std::size_t i) const {
    return strides_[0][i] == 0 && (block.rows == 1 || strides_[1][i] == 0);
  }
  [[nodiscard]] bool is_run(const Block& block, std::size_t i) const {
    return strides_[0][i] == bytes_[i] && (block.rows == 1 || strides_[1][i] == packed(block, i).row);
  }

  void gather(std::byte* run, const Block& block, std::size_t i) const {
    copy_block(bytes_[i], {run, packed(block, i), block.data[i], steps(i), block.rows, block.columns});
  }
  void scatter(const std::byte* run, const Block& block, std::size_t i) const {
    copy_block(bytes_[i], {block.data[i], steps(i), run, packed(block, i), block.rows, block.columns});
  }
  /// Copies the block from operand 1 to operand 0.
  void copy(const Block& block) const {
    for (std::int64_t plane = 0; plane < block.planes; ++plane) {
      copy_block(bytes_[0], {block.data[0] + plane * strides_[2][0], steps(0), block.data[1] + plane * strides_[2][1],
                             steps(1), block.rows, block.columns});
    }
  }

 private:
  using PerOperand = std::array<std::int64_t, max_operands>;

  [[nodiscard]] Steps packed(const Block& block, std::size_t i) const { return {bytes_[i], bytes_[i] * block.columns}; }
  [[nodiscard]] std::int64_t extent(std::size_t dim) const { return dim < extents_.size() ? extents_[dim] : 1; }

  void add_dimension(const Launch& launch, int dim) {
    const View& output = launch.output();
    PerOperand strides{};
    bool merges = ndim_ > 0;
    for (std::size_t i = 0; i < operands_; ++i) {
      if (launch.operands[i].view != nullptr)
        strides[i] = broadcast_stride(launch.view(i), dim, output.ndim()) * bytes_[i];
      merges = merges && strides[i] == strides_[ndim_ - 1][i] * sizes_[ndim_ - 1];
    }
    if (merges) {
      sizes_[ndim_ - 1] *= output.sizes[dim];
    } else {
      sizes_[ndim_] = output.sizes[dim];
      strides_[ndim_++] = strides;
    }
  }

  void choose_blocks(BlockUse use, std::int64_t count) {
    bool gaps = strides_[0][0] != bytes_[0];
    bool transposed = false;
    for (std::size_t i = 1; i < operands_ && !transposed; ++i) {
      if (strides_[0][i] <= bytes_[i]) continue;
      gaps = true;
      // Tile a transposed input along its own fastest dimension too, so that whole cache lines are used.
      std::size_t fastest = 0;
      for (std::size_t dim = 1; dim < ndim_; ++dim) {
        if (strides_[dim][i] != 0 && strides_[dim][i] < strides_[fastest][i]) fastest = dim;
      }
      transposed = fastest != 0;
      if (transposed) {
        std::swap(sizes_[1], sizes_[fastest]);
        std::swap(strides_[1], strides_[fastest]);
      }
    }
    row_by_row_ = use == BlockUse::looped && !gaps && sizes_[0] >= 8;
    const std::int64_t elements = use == BlockUse::copied ? std::clamp(count / 16, grain_ / 8, grain_)
                                  : row_by_row_           ? grain_
                                                          : staged_elements;
    const std::int64_t least_rows =
        transposed ? std::min<std::int64_t>(sizes_[1], use == BlockUse::copied ? elements / 128 : 32) : 1;
    extents_[0] = std::min(sizes_[0], elements / least_rows);
    extents_[1] = std::min(sizes_[1], elements / extents_[0]);
    // An even number of equal blocks, since a few rows would otherwise be all that a second thread gets.
    if (row_by_row_ && extents_[1] < sizes_[1])
      extents_[1] = divide_up(sizes_[1], round_up(divide_up(sizes_[1], extents_[1]), 2));
    if (use != BlockUse::copied) return;
    // Round to whole cache lines and even out the blocks. This may enlarge them, so staged blocks cannot do it.
    extents_[0] = even_block(sizes_[0], extents_[0], 16);
    extents_[1] = even_block(sizes_[1], extents_[1], transposed ? 16 : 1);
    extents_[2] = std::clamp<std::int64_t>(elements / (extents_[0] * extents_[1]), 1, sizes_[2]);
  }

  [[nodiscard]] Block block_at(const std::array<std::int64_t, max_dims>& index) const {
    const auto cut = [&](std::size_t dim) { return std::min(extents_[dim], sizes_[dim] - index[dim]); };
    Block block{data_, cut(1), cut(0), cut(2)};
    for (std::size_t dim = 0; dim < ndim_; ++dim) {
      for (std::size_t i = 0; i < operands_; ++i) block.data[i] += index[dim] * strides_[dim][i];
    }
    return block;
  }

  std::int64_t grain_;
  std::size_t operands_;
  std::size_t ndim_ = 0;
  std::array<std::byte*, max_operands> data_{};
  PerOperand bytes_{};
  std::array<std::int64_t, max_dims> sizes_{};    // the innermost comes first
  std::array<PerOperand, max_dims> strides_{};    // in bytes
  std::array<std::int64_t, 3> extents_{1, 1, 1};  // a block's columns, rows and planes
  bool row_by_row_ = false;
};

/// Short rows go to the loop several at a time, if each operand either continues from row to row or repeats its row,
/// as one for each channel does. False if they cannot.
template <class Walk>
bool run_joined_rows(const Walk& walk, const typename Walk::Block& block, std::size_t operands, Run run, Loop loop) {
  typename Walk::Block joined = block;
  joined.rows = staged_elements / block.columns;
  if (joined.rows < 8 || block.rows < 4 * joined.rows) return false;
  for (std::size_t i = 0; i < operands; ++i) {
    if (!walk.is_run(block, i) && (i == 0 || walk.steps(i).row != 0)) return false;
  }
  alignas(64) std::array<std::array<std::byte, staged_elements * widest_element>, max_elementwise_operands - 1> staging;
  for (std::size_t i = 1; i < operands; ++i) {
    if (walk.steps(i).row == 0 && walk.steps(i).column != 0)
      walk.gather(run.data[i] = staging[i - 1].data(), joined, i);
  }
  for (std::int64_t row = 0; row < block.rows; row += joined.rows) {
    for (std::size_t i = 0; row > 0 && i < operands; ++i) run.data[i] += joined.rows * walk.steps(i).row;
    run.count = std::min(joined.rows, block.rows - row) * block.columns;
    loop(run);
  }
  return true;
}

/// Runs `loop` on operands with any strides. A null `loop` copies operand 1 to the output.
[[gnu::noinline]] inline void walk_strided(const Launch& launch, Loop loop, std::int64_t grain) {
  using Walk = BlockWalk<max_elementwise_operands>;
  const Walk walk(launch, grain, loop == nullptr ? BlockUse::copied : BlockUse::looped);
  const std::size_t operands = launch.operands.size();
  const bool streaming = is_streamed(launch);
  unsigned numbers = 0;
  for (std::size_t i = 1; i < operands; ++i) numbers |= launch.operands[i].view == nullptr ? 1U << i : 0;
  walk.for_each([&](const Walk::Block& block) {
    if (loop == nullptr) return walk.copy(block);
    if (walk.goes_row_by_row()) {
      Run run{block.data, block.columns, 0, numbers, streaming && block.columns >= staged_elements, false};
      for (std::size_t i = 1; i < operands; ++i) run.repeated |= walk.steps(i).column == 0 ? 1U << i : 0;
      if (run_joined_rows(walk, block, operands, run, loop)) return;
      for (std::int64_t row = 0; row < block.rows; ++row) {
        for (std::size_t i = 0; row > 0 && i < operands; ++i) run.data[i] += walk.steps(i).row;
        loop(run);
      }
      return;
    }

    alignas(64) std::array<std::array<std::byte, staged_elements * widest_element>, max_elementwise_operands> staging;
    Run run{block.data, block.rows * block.columns, 0, numbers, false, false};
    for (std::size_t i = 0; i < operands; ++i) {
      if (i > 0 && walk.is_one_element(block, i)) {
        run.repeated |= 1U << i;
      } else if (!walk.is_run(block, i)) {
        run.data[i] = staging[i].data();
        if (i > 0) walk.gather(run.data[i], block, i);
      }
    }
    run.streaming = streaming && run.data[0] == block.data[0] && run.count >= staged_elements;
    loop(run);
    if (run.data[0] != block.data[0]) walk.scatter(run.data[0], block, 0);
  });
}

inline void run_contiguous(const Run& run, Loop loop, std::int64_t element_bytes) {
  if (loop != nullptr) return loop(run);
  copy_block(element_bytes,
             {run.data[0], {element_bytes, 0}, run.data[1], {run.repeated != 0 ? 0 : element_bytes, 0}, 1, run.count});
}

/// Runs `loop` over the launch, with at least `grain` elements per thread. A null `loop` copies operand
/// 1 to the output.
[[gnu::noinline]] inline void run_elementwise(const Launch& launch, Loop loop, std::int64_t grain = elementwise_grain) {
  if (launch.operands.empty()) return void(*launch.parameters.as<ElementwiseLoop*>() = {loop, grain});
  const View& output = launch.output();
  if (output.numel == 0) return;
  if (!output.contiguous) return walk_strided(launch, loop, grain);

  // Fast path: every input is contiguous or a single element.
  Run run{{output.address()}, output.numel, 0, 0, false, false};
  for (std::size_t i = 1; i < launch.operands.size(); ++i) {
    const View* input = launch.operands[i].view;
    run.data[i] = first_element(launch.operands[i]);
    if (input == nullptr || input->numel == 1) {
      run.repeated |= 1U << i;
      run.numbers |= input == nullptr ? 1U << i : 0;
    } else if (!input->contiguous || input->numel != output.numel) {
      return walk_strided(launch, loop, grain);
    }
  }
  if (run.count < 2 * grain) return run_contiguous(run, loop, output.type().bytes);

  const auto run_part = [&](Range range) {
    Run part{run.data, range.size(), run.repeated, run.numbers, is_streamed(launch), false};
    for (std::size_t i = 0; i < launch.operands.size(); ++i) {
      if (((run.repeated >> i) & 1U) == 0) part.data[i] += range.begin * launch.view(i).type().bytes;
    }
    run_contiguous(part, loop, output.type().bytes);
  };
  parallel_for(run.count, grain, run_part, 64);
}

}  // namespace gradwell::detail::cpu

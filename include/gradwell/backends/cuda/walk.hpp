// Plans how an elementwise kernel indexes its operands: dimensions are sorted by the output's strides and coalesced.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "gradwell/ops/elementwise/definitions.hpp"
#include "gradwell/runtime/launch.hpp"
#include "gradwell_kernels/elementwise.cuh"

namespace gradwell::detail::cuda {

template <std::size_t max_operands>
class WalkPlan {
 public:
  /// The first operand must be a non-empty output.
  explicit WalkPlan(std::span<const Operand> operands) : operands_(operands) {
    const View& output = *operands[FormulaOp::output].view;
    for (const std::int64_t dim : memory_order(output)) {
      Strides strides{};
      for (std::size_t i = 0; i < operands.size(); ++i) {
        const View* view = operands[i].view;
        if (view != nullptr) strides[i] = broadcast_stride(*view, static_cast<int>(dim), output.ndim());
      }
      add_dimension(output.sizes[dim], strides);
    }
    if (sizes_.empty()) add_dimension(1, {});
  }

  /// From the fastest dimension to the slowest. Strides count elements.
  [[nodiscard]] const Shape& sizes() const { return sizes_; }
  [[nodiscard]] std::int64_t stride(int dim, std::size_t operand) const { return strides_[dim][operand]; }

  /// The length of the fastest dimension.
  [[nodiscard]] std::int64_t run() const { return sizes_[0]; }
  [[nodiscard]] bool is_one_run() const { return sizes_.ndim() == 1; }

  /// Whether every operand allows aligned vector accesses of `width` elements along the fastest dimension, or is an
  /// input that is broadcast along it.
  [[nodiscard]] bool can_vectorize(int width) const {
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      const View* view = operands_[i].view;
      if (i > 0 && strides_[0][i] == 0) continue;
      if (strides_[0][i] != 1) return false;
      if (!is_aligned(view->address(), static_cast<std::size_t>(width * view->type().bytes))) return false;
      for (int dim = 1; dim < sizes_.ndim(); ++dim) {
        if (strides_[dim][i] % width != 0) return false;
      }
    }
    return true;
  }

  /// The kernel argument that covers elements `begin` to `end` of the fastest dimension, `width` at a time.
  template <int count>
  [[nodiscard, gnu::noinline]] Walk<count> walk(int width, std::int64_t begin, std::int64_t end) const {
    Walk<count> walk{};
    walk.packs = 1;
    walk.last_dim = sizes_.ndim() - 1;
    for (int dim = 0; dim < sizes_.ndim(); ++dim) {
      const std::int64_t size = dim == 0 ? (end - begin) / width : sizes_[dim];
      walk.packs *= size;
      if (dim < walk.last_dim) walk.sizes[dim] = FastDivmod::by(size);
    }
    for (int i = 0; i < count; ++i) {
      WalkOperand& operand = walk.operands[i];
      const View* view = operands_[i].view;
      operand.immediate = operands_[i].value.template as<std::uint64_t>();
      if (view == nullptr) continue;
      for (int dim = 0; dim < sizes_.ndim(); ++dim) operand.strides[dim] = strides_[dim][i] * view->type().bytes;
      operand.data = view->address() + begin * operand.strides[0];
      operand.strides[0] *= width;
    }
    return walk;
  }

 private:
  using Strides = std::array<std::int64_t, max_operands>;

  void add_dimension(std::int64_t size, const Strides& strides) {
    const int last = sizes_.ndim() - 1;
    bool continues = last >= 0;
    for (std::size_t i = 0; continues && i < strides.size(); ++i)
      continues = strides[i] == strides_[last][i] * sizes_[last];
    if (continues) {
      sizes_[last] *= size;
    } else {
      strides_[last + 1] = strides;
      sizes_.push_back(size);
    }
  }

  std::span<const Operand> operands_;
  Shape sizes_;
  std::array<Strides, max_dims> strides_{};  // in elements
};

}  // namespace gradwell::detail::cuda

// Layer and RMS norm. A team takes a row, in one kernel forward and one for the input's gradient. The gradients of the
// weight and the bias are a job for channels.cuh.
#pragma once

#include <cstdint>

#include "gradwell_kernels/channels.cuh"
#include "gradwell_kernels/formulas.cuh"

namespace gradwell::detail::cuda {

template <class T>
struct NormalizedRows {
  Reals<T> input;
  T* mean;  ///< null for RMS norm
  T* inverse_deviation;
  std::int64_t length;

  __device__ T center(std::int64_t row) const { return mean != nullptr ? mean[row] : 0; }
};

/// A thread's share of a row. Its first accesses stay in registers, which for most rows is all of them.
template <class T, int width>
class RowShare {
 public:
  __device__ RowShare(const Teams& teams, Reals<T> row, std::int64_t length)
      : row_(row), first_(teams.member() * width), step_(teams.size * width), length_(length) {
    GRADWELL_UNROLLED
    for (int i = 0; i < kept; ++i) {
      if (first_ + i * step_ < length) kept_[i] = row.template load<width>(first_ + i * step_);
    }
  }

  /// Calls `body(column, values)`.
  template <class Body>
  __device__ void for_each(const Body& body) const {
    GRADWELL_UNROLLED
    for (int i = 0; i < kept; ++i) {
      if (first_ + i * step_ < length_) body(first_ + i * step_, kept_[i]);
    }
    GRADWELL_KEEP_ROLLED
    for (std::int64_t at = first_ + kept * step_; at < length_; at += step_) body(at, row_.template load<width>(at));
  }

 private:
  static constexpr int kept = 4;

  Reals<T> row_;
  int first_, step_;
  std::int64_t length_;
  Lanes<T, width> kept_[kept] = {};
};

template <class T, int width>
__global__ void __launch_bounds__(block_threads, 2)
    row_norm_kernel(Reals<T> output, NormalizedRows<T> rows, Reals<T> weight, Reals<T> bias, T eps, Teams teams) {
  teams.for_each_line([&](std::int64_t row, bool in_bounds) {
    const RowShare<T, width> share(teams, rows.input + row * rows.length, in_bounds ? rows.length : 0);
    const auto means_around = [&](T center) {
      TwoSums<T> own{0, 0};
      share.for_each([&](std::int64_t /*column*/, const Lanes<T, width>& values) {
        for (const T value : values.values)
          own = {own.terms + (value - center), own.products + (value - center) * (value - center)};
      });
      own = teams.combine<TwoSums<T>>(own);
      return TwoSums<T>{own.terms / static_cast<T>(rows.length), own.products / static_cast<T>(rows.length)};
    };
    TwoSums<T> means = means_around(0);
    T center = 0;
    if (rows.mean != nullptr) {
      // A second pass avoids cancellation in the variance, and corrects the mean.
      center = means.terms;
      means = means_around(center);
      center += means.terms;
      means.products = at_least(means.products - means.terms * means.terms, 0);
    }
    const T inverse = 1 / square_root(means.products + eps);
    if (in_bounds && teams.member() == 0) {
      if (rows.mean != nullptr) rows.mean[row] = center;
      rows.inverse_deviation[row] = inverse;
    }
    share.for_each([&](std::int64_t column, Lanes<T, width> values) {
      const auto scales = weight.template load_or<width>(column, 1);
      const auto shifts = bias.template load_or<width>(column, 0);
      for (int lane = 0; lane < width; ++lane)
        values[lane] = (values[lane] - center) * inverse * scales[lane] + shifts[lane];
      output.store(row * rows.length + column, values);
    });
  });
}

template <class T, int width>
__global__ void __launch_bounds__(block_threads, 2)
    row_norm_backward_kernel(Reals<T> grad_input, NormalizedRows<T> rows, Reals<T> grad_output, Reals<T> weight,
                             Teams teams) {
  teams.for_each_line([&](std::int64_t row, bool in_bounds) {
    const T center = rows.center(row);
    const T inverse = rows.inverse_deviation[row];
    // Calls `body(offset, gradients times the weight, normalized inputs)`. The second time, the cache has the row.
    const auto for_each = [&](const auto& body) {
      GRADWELL_KEEP_ROLLED
      for (std::int64_t column = teams.member() * std::int64_t{width}; column < rows.length && in_bounds;
           column += teams.size * std::int64_t{width}) {
        const std::int64_t at = row * rows.length + column;
        auto units = rows.input.template load<width>(at);
        auto terms = grad_output.template load<width>(at);
        const auto scales = weight.template load_or<width>(column, 1);
        for (int lane = 0; lane < width; ++lane) {
          units[lane] = (units[lane] - center) * inverse;
          terms[lane] *= scales[lane];
        }
        body(at, terms, units);
      }
    };
    TwoSums<T> sums{0, 0};
    for_each([&](std::int64_t /*at*/, const Lanes<T, width>& terms, const Lanes<T, width>& units) {
      for (int lane = 0; lane < width; ++lane)
        sums = {sums.terms + terms[lane], sums.products + terms[lane] * units[lane]};
    });
    sums = teams.combine<TwoSums<T>>(sums);
    const T drift = rows.mean != nullptr ? sums.terms / static_cast<T>(rows.length) : 0;
    const T slope = sums.products / static_cast<T>(rows.length);
    for_each([&](std::int64_t at, Lanes<T, width> terms, const Lanes<T, width>& units) {
      for (int lane = 0; lane < width; ++lane) terms[lane] = (terms[lane] - drift - units[lane] * slope) * inverse;
      grad_input.store(at, terms);
    });
  });
}

template <class T>
struct RowNormWeightGradients {
  NormalizedRows<T> rows;
  Reals<T> grad_output;
  T* grad_bias;
  T* grad_weight;

  template <int width>
  __device__ Lanes<ChannelSums, width> sum(const ChannelSweep& sweep) const {
    Lanes<TwoSums<T>, width> sums{};
    sweep.for_each<width>([&](std::int64_t at, std::int64_t row) {
      const auto values = rows.input.template load<width>(at);
      const auto gradients = grad_output.template load<width>(at);
      const T center = rows.center(row);
      const T inverse = rows.inverse_deviation[row];
      for (int lane = 0; lane < width; ++lane) {
        sums[lane].terms += gradients[lane];
        sums[lane].products += gradients[lane] * ((values[lane] - center) * inverse);
      }
    });
    return in_double(sums);
  }

  __device__ void conclude(std::int64_t column, ChannelSums sums) const {
    grad_bias[column] = static_cast<T>(sums.terms);
    grad_weight[column] = static_cast<T>(sums.products);
  }
};

}  // namespace gradwell::detail::cuda

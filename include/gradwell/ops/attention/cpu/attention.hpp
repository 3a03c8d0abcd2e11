// FlashAttention (Dao, Fu, Ermon, Rudra and Ré, 2022): scores are computed in tiles that stay in cache. The forward
// pass uses an online softmax, rescaled as each tile of keys arrives. The backward pass recomputes the tiles.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <limits>

#include "gradwell/backends/cpu/kernel.hpp"
#include "gradwell/ops/attention/definitions.hpp"
#include "gradwell/ops/matmul/cpu/matmul.hpp"
#include "gradwell/ops/random/cpu/random.hpp"
#include "gradwell/runtime/scratch.hpp"

#define GRADWELL_LOOPS "gradwell/ops/attention/cpu/attention_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

/// Attention for one head of one batch item.
template <class T>
class AttentionHead : ops::AttentionBackward {
 public:
  static constexpr std::int64_t tile_rows = 96;
  /// For many queries that see all keys. The keys are packed again for each tile of rows.
  static constexpr std::int64_t tall_rows = 2 * tile_rows;
  static constexpr std::int64_t tile_keys = random_block;
  static constexpr std::int64_t tile_step = tile_keys + 16;

  /// `work` has room for two tiles, or one tall one.
  AttentionHead(const Launch& launch, std::int64_t index, T* work)
      : launch_(launch), index_(index), scores_(work), slopes_(work + std::min(queries_, tile_rows) * tile_step) {}

  void attend(std::int64_t first_row, std::int64_t height) const {
    const Range down{first_row, std::min(queries_, first_row + height)};
    const Matrix<T> out = matrix(result).from(down.begin, 0);
    std::array<T, tall_rows> largest;
    std::array<T, tall_rows> totals;
    std::fill_n(totals.begin(), down.size(), T{0});
    std::fill_n(largest.begin(), down.size(),
                std::numeric_limits<T>::lowest());  // or a masked row gives exp(-inf + inf)
    clear(out, down.size(), values_);
    for (std::int64_t first = 0; first < seen_by(down.end - 1); first += tile_keys) {
      const Range across = score_tile(down, first);
      for (std::int64_t r = 0; r < down.size(); ++r) {
        T* const row = scores_ + r * tile_step;
        const T high = std::max(largest[r], prepare(row, down.begin + r, across));
        const T shrink = first == 0 ? 1 : std::exp(largest[r] - high);
        totals[r] = totals[r] * shrink + weigh_(row, seen_in(down.begin + r, across), across.size(), high, 1);
        largest[r] = high;
        if (shrink != 1) scale_(writable(out, r), values_, shrink, nullptr);
        if (launch_.has(generator))
          scale_(row, seen_in(down.begin + r, across), 1, kept(down.begin + r, across).data());
      }
      add_product(out, {scores_, tile_step, 1}, matrix(value).from(first, 0), down.size(), values_, across.size());
    }
    for (std::int64_t r = 0; r < down.size(); ++r) {
      T* const summary = writable(matrix(rows), down.begin + r);
      summary[0] = largest[r];
      summary[1] = totals[r] == 0 ? 0 : 1 / totals[r];
      scale_(writable(out, r), values_, summary[1], nullptr);
    }
  }

  void differentiate() const {
    clear(matrix(result), queries_, features_);
    clear(matrix(grad_key), keys_, features_);
    clear(matrix(grad_value), keys_, values_);
    for (std::int64_t first = 0; first < queries_; first += tile_rows)
      differentiate_rows({first, std::min(queries_, first + tile_rows)});
  }

 private:
  void differentiate_rows(Range down) const {
    const Matrix<T> arrived = matrix(grad_output).from(down.begin, 0);
    const Matrix<T> out = matrix(output).from(down.begin, 0);
    const Matrix<T> summaries = matrix(rows).from(down.begin, 0);
    const auto through = GRADWELL_DISPATCH(softmax_backward_row<T>);
    std::array<T, tile_rows> means;  // per row, sum(weights * their gradient) = grad_output · output
    for (std::int64_t r = 0; r < down.size(); ++r)
      multiply({arrived.from(r, 0), out.from(r, 0).transposed(), &means[r], 1, nullptr, 1, 1, values_, false, false});
    for (std::int64_t first = 0; first < seen_by(down.end - 1); first += tile_keys) {
      const Range across = score_tile(down, first);
      const std::int64_t width = across.size();
      multiply({arrived, matrix(value).from(first, 0).transposed(), slopes_, tile_step, nullptr, down.size(), width,
                values_, false, false});
      for (std::int64_t r = 0; r < down.size(); ++r) {
        T* const weights = scores_ + r * tile_step;
        T* const slopes = slopes_ + r * tile_step;
        prepare(weights, down.begin + r, across);
        const std::int64_t seen = seen_in(down.begin + r, across);
        weigh_(weights, seen, width, *summaries.at(r, 0), *summaries.at(r, 1));
        std::array<T, tile_keys> factors;
        if (launch_.has(generator)) scale_(slopes, seen, 1, (factors = kept(down.begin + r, across)).data());
        through(slopes, weights, width, means[r], static_cast<T>(how_.scale));
        if (launch_.has(generator)) scale_(weights, seen, 1, factors.data());
      }
      add_product(matrix(grad_value).from(first, 0), {scores_, 1, tile_step}, arrived, width, values_, down.size());
      add_product(matrix(grad_key).from(first, 0), {slopes_, 1, tile_step}, matrix(query).from(down.begin, 0), width,
                  features_, down.size());
      add_product(matrix(result).from(down.begin, 0), {slopes_, tile_step, 1}, matrix(key).from(first, 0), down.size(),
                  features_, width);
    }
  }

  [[nodiscard]] Matrix<T> matrix(std::size_t operand) const {
    Matrix<T> item = matrix_of<T>(launch_.view(operand), false);
    if (item.data != nullptr) item.data += batch_offset(launch_.view(operand), launch_.view(rows), index_);
    return item;
  }

  static T* writable(const Matrix<T>& matrix, std::int64_t row) { return const_cast<T*>(matrix.at(row, 0)); }

  static void clear(const Matrix<T>& matrix, std::int64_t height, std::int64_t width) {
    for (std::int64_t row = 0; row < height; ++row) std::fill_n(writable(matrix, row), width, T{0});
  }

  [[gnu::noinline]] void multiply(const GemmProblem<T>& product) const { gemm_.multiply(product); }

  void add_product(const Matrix<T>& c, const Matrix<T>& a, const Matrix<T>& b, std::int64_t height, std::int64_t width,
                   std::int64_t depth) const {
    multiply({a, b, writable(c, 0), c.row_stride, nullptr, height, width, depth, true, false});
  }

  [[nodiscard]] std::int64_t seen_by(std::int64_t row) const { return std::min(keys_, row + how_.causal_offset + 1); }
  [[nodiscard]] std::int64_t seen_in(std::int64_t row, Range across) const {
    return std::clamp<std::int64_t>(seen_by(row) - across.begin, 0, across.size());
  }

  /// Computes the tile of raw scores for queries `down` and the keys from `first` on. Returns the range of those keys.
  [[nodiscard]] Range score_tile(Range down, std::int64_t first) const {
    const Range across{first, std::min(first + tile_keys, seen_by(down.end - 1))};
    multiply({matrix(query).from(down.begin, 0), matrix(key).from(first, 0).transposed(), scores_, tile_step, nullptr,
              down.size(), across.size(), features_, false, false});
    return across;
  }

  T prepare(T* scores, std::int64_t row, Range across) const {  // NOLINT(modernize-use-nodiscard)
    const std::int64_t count = seen_in(row, across);
    std::array<T, tile_keys> gathered;
    const T* added = mask_.data != nullptr ? mask_.at(row, across.begin) : nullptr;
    if (added != nullptr && mask_.column_stride != 1) {
      for (std::int64_t i = 0; i < count; ++i) gathered[i] = added[i * mask_.column_stride];
      added = gathered.data();
    }
    return prepare_(scores, count, static_cast<T>(how_.scale), added);
  }

  /// Dropout's factors for the keys that the row sees.
  [[nodiscard]] std::array<T, tile_keys> kept(std::int64_t row, Range across) const {
    const auto* const state = launch_.data<std::uint64_t>(generator);
    const auto place = static_cast<std::uint64_t>((index_ * queries_ + row) * round_up(keys_, 4) + across.begin);
    std::array<T, tile_keys> factors;
    GRADWELL_DISPATCH(draw_block<Distribution::bernoulli, T>)
    (factors.data(), seen_in(row, across), kept_by_dropout(how_.dropout), state[0],
     state[1] + place / (16 / sizeof(T)));
    return factors;
  }

  const Launch& launch_;
  AttentionParameters how_ = launch_.parameters.as<AttentionParameters>();
  std::int64_t queries_ = launch_.view(query).sizes[-2];
  std::int64_t keys_ = launch_.view(key).sizes[-2];
  std::int64_t features_ = launch_.view(key).sizes[-1];
  std::int64_t values_ = launch_.view(value).sizes[-1];
  std::int64_t index_;
  T* scores_;
  T* slopes_;
  Matrix<T> mask_ = launch_.has(mask) ? matrix(mask) : Matrix<T>{};
  Gemm<T> gemm_{*GRADWELL_DISPATCH(gemm_loops<T>)};
  decltype(&baseline::prepare_scores<T>) prepare_ = GRADWELL_DISPATCH(prepare_scores<T>);
  decltype(&baseline::weigh_scores<T>) weigh_ = GRADWELL_DISPATCH(weigh_scores<T>);
  decltype(&baseline::scale_row<T>) scale_ = GRADWELL_DISPATCH(scale_row<T>);
};

/// No operand is empty.
template <class T, bool backward>
void attention_kernel(const Launch& launch) {
  using Head = AttentionHead<T>;
  const View& key = launch.view(ops::AttentionBackward::key);
  const std::int64_t queries = launch.view(ops::AttentionBackward::query).sizes[-2];
  const std::int64_t heads = launch.view(ops::AttentionBackward::rows).numel / 2 / queries;
  const bool is_tall = launch.parameters.as<AttentionParameters>().causal_offset + 1 >= key.sizes[-2] &&
                       heads * (queries / Head::tall_rows) >= std::int64_t{16} * thread_pool.threads();
  const std::int64_t height = is_tall ? Head::tall_rows : Head::tile_rows;
  // The backward pass cannot split a head, since all its queries accumulate into the same key and value gradients.
  const std::int64_t blocks = backward ? 1 : divide_up(queries, height);
  const std::int64_t work = std::min(queries + 4, matmul_grain) * std::min(key.numel, matmul_grain * max_threads);
  const auto tasks = static_cast<int>(std::min<std::int64_t>(task_count(work, matmul_grain / 2), heads * blocks));
  const std::int64_t room = 2 * std::min(queries, Head::tile_rows) * Head::tile_step;
  const Scratch<T> tiles(host_backend().pool(), tasks * room);
  // Causal blocks differ in cost, so they are scheduled dynamically, starting with each head's costliest.
  std::atomic<std::int64_t> next{tasks};
  parallel_tasks(tasks, [&](int task) {
    const bool is_uneven = blocks > 1 || backward;
    for (std::int64_t item = task; item < heads * blocks; item = is_uneven ? next++ : item + tasks) {
      const Head head(launch, item / blocks, tiles.get() + task * room);
      if constexpr (backward) {
        head.differentiate();
      } else {
        head.attend((blocks - 1 - item % blocks) * height, height);
      }
    }
  });
}

template <class T>
void cached_attention_kernel(const Launch& launch) {
  using Op = ops::CachedAttention;
  const View& rows = launch.view(Op::rows);
  const std::int64_t count = rows.sizes[-2];
  std::int64_t& length = *launch.data<std::int64_t>(Op::length);
  // Returns the part of the room that is then in use.
  const auto append = [&](View room, const View& added) {
    for (std::int64_t head = 0; head < rows.numel / 2 / count; ++head) {
      T* const to = room.data<T>() + batch_offset(room, rows, head) + length * room.strides[-2];
      const T* const from = added.data<T>() + batch_offset(added, rows, head);
      for (std::int64_t row = 0; row < count; ++row) {
        for (std::int64_t i = 0; i < room.sizes[-1]; ++i)
          to[row * room.strides[-2] + i] = from[row * added.strides[-2] + i * added.strides[-1]];
      }
    }
    room.sizes[-2] = length + count;
    return make_view(launch.name(), room.storage, room);
  };
  const View keys = append(launch.view(Op::key), launch.view(Op::new_key));
  const View values = append(launch.view(Op::value), launch.view(Op::new_value));
  std::array<Operand, ops::Attention::operand_count> operands;
  std::copy_n(launch.operands.begin(), operands.size(), operands.begin());
  operands[Op::key] = reads(keys);
  operands[Op::value] = reads(values);
  Launch plain = with_operands(launch, operands);
  auto how = launch.parameters.as<AttentionParameters>();
  how.causal_offset += length;
  plain.parameters = how;
  attention_kernel<T, false>(plain);
  length += count;
}

template <class T>
inline constexpr CpuKernel kernel<ops::CachedAttention, T> = &cached_attention_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::Attention, T> = &attention_kernel<T, false>;
template <class T>
inline constexpr CpuKernel kernel<ops::AttentionBackward, T> = &attention_kernel<T, true>;

}  // namespace gradwell::detail::cpu

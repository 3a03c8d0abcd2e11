// Launches attention in a half type through cuDNN. What cuDNN refuses runs on our own kernels, in float.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <vector>

#include "gradwell/backends/cuda/limits.hpp"
#include "gradwell/ops/attention/cuda/attention.cuh"
#include "gradwell/ops/elementwise/cuda/elementwise.cuh"
#include "gradwell/ops/reduction/cuda/reductions.cuh"
#include "gradwell_kernels/attention_masks.cuh"

namespace gradwell::detail::cuda {

class FusedAttentionLauncher {
  using Op = ops::FusedAttentionBackward;
  using enum DnnAttention::Role;

 public:
  FusedAttentionLauncher(Context& gpu, const Launch& launch) : gpu_(gpu), launch_(launch) {
    stage(query, Op::query);
    stage(key, Op::key);
    stage(value, Op::value);
    stage(output, is_backward() ? Op::output : Op::result);
    if (is_backward()) {
      stage(grad_output, Op::grad_output);
      stage(grad_query, Op::result);
      stage(grad_key, Op::grad_key);
      stage(grad_value, Op::grad_value);
    }
    Layout per_row = launch.view(Op::rows);
    per_row.push_back(1, 1);
    views_[statistics] = view_in(launch.view(Op::rows), per_row);
  }

  void run() {
    if (launch_.has(Op::mask)) {
      make_bias();
      clear_rows(RowKind::swamped, views_[query], nullptr);
    }
    if (!run_cudnn()) run_own_kernels();
    if (launch_.has(Op::mask) && !is_backward())
      clear_rows(RowKind::blind, views_[output], views_[statistics].data<float>());
    if (launch_.has(Op::mask) && is_backward()) add_swamped_rows();
    for (const auto& [role, operand] : results_) convert_elements(gpu_, launch_.view(operand), views_[role]);
  }

 private:
  using Role = DnnAttention::Role;
  using Views = std::array<View, statistics + 1>;

  [[nodiscard]] bool is_backward() const { return launch_.op == &Op::def; }
  [[nodiscard]] const Shape& sizes() const { return views_[query].sizes; }
  [[nodiscard]] std::int64_t keys() const { return views_[key].sizes[2]; }
  [[nodiscard]] std::int64_t group() const { return sizes()[1] / views_[key].sizes[1]; }

  static View view_in(const View& view, const Layout& layout) { return make_view("attention", view.storage, layout); }

  /// cuDNN reads an operand in place if its rows are aligned, and none repeats. A mask may change the query.
  void stage(Role role, std::size_t operand) {
    const View& given = launch_.view(operand);
    Layout layout = given;
    bool fits =
        given.type().dtype == launch_.dtype && is_aligned(given.address(), pack_bytes) && layout.strides[3] == 1;
    for (int dim = 0; dim < 3; ++dim) {
      if (layout.sizes[dim] == 1) layout.strides[dim] = ceil_div(extent(given), wide_lanes) * wide_lanes;
      fits = fits && layout.strides[dim] > 0 && layout.strides[dim] % wide_lanes == 0;
    }
    if (fits && !overlaps_itself(given) && (role != query || !launch_.has(Op::mask)))
      return void(views_[role] = view_in(given, layout));
    views_[role] = scratch_view(given, half_scratch_type(launch_.dtype), row_major(given.sizes));
    if (launch_.operands[operand].access == Access::read) return convert_elements(gpu_, views_[role], given);
    results_.emplace_back(role, operand);
  }

  static HeadRows::Strides strides_of(const View& view) {
    const auto along = [&](int dim) { return view.sizes[dim] == 1 ? 0 : view.strides[dim]; };
    return {along(0), along(1), along(2), along(3)};
  }

  void make_bias() {
    const View& mask = launch_.view(Op::mask);
    const HeadRows::Strides strides = strides_of(mask);
    Shape shape{strides.batch == 0 ? 1 : sizes()[0], strides.head == 0 ? 1 : sizes()[1], sizes()[2], keys()};
    views_[bias] = scratch_view(mask, half_scratch_type(launch_.dtype), row_major(shape));
    shape[3] = 1;
    kinds_ = scratch_view(mask, scratch_type<std::uint8_t>, row_major(shape));
    const Teams teams = teams_for({kinds_.numel, keys(), 1});
    gpu_.launch(&make_bias_kernel, blocks_for(gpu_, teams), {views_[bias].address(), launch_.dtype}, row_kinds(),
                mask.data<float>(), {FastDivmod::by(shape[1]), FastDivmod::by(shape[2])}, strides, keys(),
                how_.causal_offset, teams);
  }

  void clear_rows(RowKind kind, const View& matrices, float* their_statistics) {
    const std::int64_t count = views_[statistics].numel;
    gpu_.launch(&clear_rows_kernel, gpu_.blocks_for(count), {matrices.address(), launch_.dtype}, strides_of(matrices),
                matrices.sizes[3], their_statistics, kind, row_kinds(), strides_of(kinds_),
                {FastDivmod::by(sizes()[1]), FastDivmod::by(sizes()[2])}, count);
  }

  void add_swamped_rows() {
    const auto of = [](const View& view) {
      return HeadMatrices{{view.address(), view.type().dtype}, strides_of(view)};
    };
    const Shape& key_sizes = views_[key].sizes;
    const std::int64_t count = key_sizes[0] * key_sizes[1] * keys();
    const SwampedRows rows{of(launch_.view(Op::query)),
                           of(views_[value]),
                           of(views_[output]),
                           of(views_[grad_output]),
                           of(views_[bias]),
                           of(views_[statistics]),
                           of(views_[grad_key]),
                           row_kinds(),
                           strides_of(kinds_),
                           {FastDivmod::by(key_sizes[1]), FastDivmod::by(keys())},
                           group(),
                           sizes()[2],
                           sizes()[3],
                           views_[value].sizes[3],
                           static_cast<float>(how_.scale)};
    gpu_.launch(&add_swamped_rows_kernel, gpu_.blocks_for(count), rows, count);
  }

  [[nodiscard]] RowKind* row_kinds() const { return reinterpret_cast<RowKind*>(kinds_.address()); }

  /// A repeatable backward pass takes a few samples, or a few of the keys' heads, at a time, to bound its workspace.
  bool run_cudnn() {
    const std::int64_t key_heads = views_[key].sizes[1];
    std::int64_t samples = sizes()[0];
    std::int64_t heads = key_heads;
    if (is_backward() && must_repeat_) {
      const std::int64_t fitting = most_kept_scores / (group() * sizes()[2] * keys());
      if (fitting == 0) return false;
      const auto largest_divisor = [](std::int64_t whole, std::int64_t most) {
        for (most = std::clamp<std::int64_t>(most, 1, whole); whole % most != 0;) --most;
        return most;
      };
      samples = largest_divisor(samples, fitting / key_heads);
      heads = largest_divisor(key_heads, fitting);
    }
    for (std::int64_t sample = 0; sample < sizes()[0]; sample += samples) {
      for (std::int64_t head = 0; head < key_heads; head += heads) {
        Views part = views_;
        for (View& view : part) {
          if (!view.storage) continue;
          const std::int64_t each = view.sizes[1] / key_heads;
          if (view.sizes[0] > 1) view = part_of(view, 0, sample, samples);
          if (view.sizes[1] > 1) view = part_of(view, 1, head * each, heads * each);
        }
        if (!run_cudnn_on(part)) return false;
      }
    }
    return true;
  }

  bool run_cudnn_on(const Views& views) {
    // NVIDIA does not support a bias with a shifted diagonal. The bias hides those keys too.
    const bool is_causal = how_.causal_offset < keys() - 1 && (how_.causal_offset == 0 || !launch_.has(Op::mask));
    DnnAttention problem{{}, is_causal ? how_.causal_offset : -1, launch_.dtype, must_repeat_};
    std::array<void*, one + 1> addresses{};
    for (std::size_t role = 0; role < views.size(); ++role) {
      if (!views[role].storage) continue;
      addresses[role] = views[role].address();
      if (!is_aligned(addresses[role], pack_bytes)) return false;
      if (role == statistics) continue;
      std::copy_n(views[role].sizes.begin(), 4, problem.operands[role].sizes.begin());
      std::copy_n(views[role].strides.begin(), 4, problem.operands[role].strides.begin());
    }
    if (!problem.is_trusted()) return false;
    Pool& pool = gpu_.backend().pool();
    const Scratch<float> for_rows(pool, is_backward() ? views[statistics].numel : 0);
    const Scratch<float> for_queries(pool, problem.adds_atomically() ? views[query].numel : 0);
    struct alignas(16) {
      alignas(16) float factor;
      alignas(16) std::int32_t shift;
      alignas(16) float hidden = -std::numeric_limits<float>::infinity();
      alignas(16) float unit = 1;
    } numbers{static_cast<float>(how_.scale), static_cast<std::int32_t>(how_.causal_offset)};
    addresses[row_sums] = for_rows.get();
    addresses[query_sums] = for_queries.get();
    addresses[scale] = &numbers.factor;
    addresses[offset] = &numbers.shift;
    addresses[minus_infinity] = &numbers.hidden;
    addresses[one] = &numbers.unit;
    std::vector<std::int64_t> ids;
    std::vector<void*> data;
    for (const Role role : problem.roles()) {
      ids.push_back(role);
      data.push_back(addresses[role]);
    }
    return gpu_.run_cudnn(problem, {ids, data});
  }

  /// As [batch, the keys' heads, group, rows, columns], broadcast where the view has fewer.
  [[nodiscard]] View grouped(const View& view) const {
    const HeadRows::Strides steps = strides_of(view);
    const bool has_all_heads = view.sizes[1] == sizes()[1];
    return view_in(view, {{sizes()[0], sizes()[1] / group(), group(), view.sizes[2], view.sizes[3]},
                          {steps.batch, steps.head * (has_all_heads ? group() : 1), has_all_heads ? steps.head : 0,
                           steps.query, view.strides[3]},
                          view.offset});
  }

  /// With room for each of the query's heads.
  [[nodiscard]] View floats_for(const View& view) const {
    return scratch_view(view, scratch_type<float>, row_major({sizes()[0], sizes()[1], view.sizes[2], view.sizes[3]}));
  }

  void run_own_kernels() {
    std::array<View, Op::operand_count> wide;
    std::array<Operand, Op::operand_count> operands{};
    const auto give = [&](std::size_t operand, const View& floats) {
      operands[operand] = reads(wide[operand] = grouped(floats));
    };
    const auto widen = [&](std::size_t operand, Role role) {
      if (!views_[role].storage) return;
      const View copy = scratch_view(views_[role], scratch_type<float>, row_major(views_[role].sizes));
      convert_elements(gpu_, copy, views_[role]);
      give(operand, copy);
    };
    widen(Op::query, query);
    widen(Op::key, key);
    widen(Op::value, value);
    widen(Op::mask, bias);
    // Our kernels keep each row's largest score, and the inverse of its sum. The logarithm of the sum, and 1, do as
    // well.
    const View rows =
        scratch_view(views_[query], scratch_type<float>, row_major({sizes()[0], sizes()[1], sizes()[2], 2}));
    const View largest = part_of(rows, 3, 0, 1);
    const View factors = part_of(rows, 3, 1, 1);
    const View result = floats_for(views_[is_backward() ? grad_query : output]);
    give(Op::rows, rows);
    give(Op::result, result);
    const Launch own{launch_.op, nullptr, DType::float32, operands, launch_.parameters};
    if (!is_backward()) {
      run_attention<false>(gpu_, own);
      convert_elements(gpu_, views_[output], result);
      const std::array<Operand, 2> logarithm{updates(factors), reads(factors)};
      run_formula::log(gpu_, {&formulas::log::def, nullptr, DType::float32, logarithm});
      const std::array<Operand, 3> difference{writes(views_[statistics]), reads(largest), reads(factors)};
      return run_formula::sub(gpu_, {&formulas::sub::def, nullptr, DType::float32, difference});
    }
    copy_elements(gpu_, largest, reads(views_[statistics]));
    copy_elements(gpu_, factors, immediate(1.0F));
    widen(Op::output, output);
    widen(Op::grad_output, grad_output);
    give(Op::grad_key, floats_for(views_[grad_key]));
    give(Op::grad_value, floats_for(views_[grad_value]));
    run_attention<true>(gpu_, own);
    convert_elements(gpu_, views_[grad_query], result);
    sum_groups(views_[grad_key], wide[Op::grad_key]);
    sum_groups(views_[grad_value], wide[Op::grad_value]);
  }

  void sum_groups(const View& target, const View& of_each_head) {
    const Shape& n = target.sizes;
    const View sums = scratch_view(target, scratch_type<float>, row_major(n));
    sum_reals(gpu_, sums.data<float>(), {of_each_head.address()}, {n[0] * n[1], group(), n[2] * n[3]});
    convert_elements(gpu_, target, sums);
  }

  Context& gpu_;
  const Launch& launch_;
  AttentionParameters how_ = launch_.parameters.as<AttentionParameters>();
  bool must_repeat_ = gpu_must_repeat.load(std::memory_order_relaxed);
  Views views_;
  View kinds_;
  std::vector<std::pair<Role, std::size_t>> results_;  // those that were staged, and their operands
};

inline void run_fused_attention(Context& gpu, const Launch& launch) { FusedAttentionLauncher(gpu, launch).run(); }

template <>
inline constexpr Launcher launcher<ops::FusedAttention> = &run_fused_attention;
template <>
inline constexpr Launcher launcher<ops::FusedAttentionBackward> = &run_fused_attention;

}  // namespace gradwell::detail::cuda

// Launches attention and its gradients.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gradwell/backends/cuda/reals.cuh"
#include "gradwell/backends/cuda/teams.cuh"
#include "gradwell/ops/attention/definitions.hpp"
#include "gradwell_kernels/few_queries.cuh"

namespace gradwell::detail::cuda {

template <class T>
class AttentionLauncher : ops::AttentionBackward {
 public:
  AttentionLauncher(Context& gpu, const Launch& launch) : gpu_(gpu), launch_(launch) {
    const auto how = launch.parameters.as<AttentionParameters>();
    const Shape& sizes = launch.view(query).sizes;
    p_.query = heads_of(query);
    p_.key = heads_of(key);
    p_.value = heads_of(value);
    p_.mask = heads_of(mask);
    p_.rows = launch.data<T>(rows);
    p_.generator = launch.data<Generator>(generator);
    p_.head_dims = sizes.ndim() - 2;
    for (int dim = 0; dim < p_.head_dims; ++dim) p_.head_sizes[dim] = FastDivmod::by(sizes[dim]);
    p_.queries = sizes[-2];
    p_.features = sizes[-1];
    p_.heads = launch.view(rows).numel / 2 / p_.queries;
    p_.keys = launch.view(value).sizes[-2];
    p_.values = launch.view(value).sizes[-1];
    p_.causal_offset = how.causal_offset;
    p_.scale = static_cast<T>(how.scale);
    p_.kept_share = static_cast<T>(kept_by_dropout(how.dropout).first);
    p_.kept_factor = static_cast<T>(kept_by_dropout(how.dropout).second);
  }

  void attend() {
    if (p_.queries > few_queries || p_.generator != nullptr) return fill(result, &attention_kernel<T>);
    attend_in_splits({});
  }

  void attend_with_cache() {
    using Op = ops::CachedAttention;
    FewQueries<T> job{};
    job.length = launch_.data<std::int64_t>(Op::length);
    job.new_key = heads_of(Op::new_key);
    job.new_value = heads_of(Op::new_value);
    attend_in_splits(job);
  }

  void differentiate() {
    const Teams teams{p_.heads * p_.queries, warp_threads, 1};
    const Scratch<T> means(gpu_.backend().pool(), teams.lines);
    p_.output = heads_of(output);
    p_.of_output = heads_of(grad_output);
    p_.means = means.get();
    gpu_.launch(&attention_means_kernel<T>, blocks_for(gpu_, teams), p_, teams, FastDivmod::by(p_.queries));
    fill(result, &query_gradient_kernel<T>);
    fill(grad_key, &key_gradient_kernel<T, false>);
    fill(grad_value, &key_gradient_kernel<T, true>);
  }

 private:
  [[nodiscard]] StridedHeads<T> heads_of(std::size_t operand) const {
    if (!launch_.has(operand)) return {};
    const View& view = launch_.view(operand);
    StridedHeads<T> heads{view.data<T>(), view.strides[-2], view.strides[-1], {}};
    for (int dim = 0; dim < view.ndim() - 2; ++dim) heads.head_strides[dim] = view.strides[dim];
    return heads;
  }

  void attend_in_splits(FewQueries<T> job) {
    constexpr std::int64_t most_splits = 32;
    const std::int64_t spans = ceil_div(p_.values, query_span);
    const std::int64_t lines = p_.heads * p_.queries * spans;
    const std::int64_t splits = std::clamp<std::int64_t>(
        std::min(ceil_div(p_.keys, query_span), LastBlockCounter::most_groups / lines), 1, most_splits);
    const Scratch<typename FewQueries<T>::Part> parts(gpu_.backend().pool(), lines * splits);
    job.problem = p_;
    job.result = reals_of<T>(launch_, result);
    job.result_steps = heads_of(result);
    job.result_steps.data = nullptr;
    job.parts = parts.get();
    job.queries = FastDivmod::by(p_.queries);
    job.spans = FastDivmod::by(spans);
    job.splits = FastDivmod::by(splits);
    gpu_.launch(&few_queries_kernel<T>, static_cast<unsigned>(lines * splits), job, gpu_.last_block_counter());
  }

  void fill(std::size_t operand, void (*kernel)(AttentionProblem<T>, TiledResult<T>)) {
    const Shape& sizes = launch_.view(operand).sizes;
    const std::int64_t down = ceil_div(sizes[-2], tile_side<T>);
    const std::int64_t across = ceil_div(sizes[-1], tile_side<T>);
    const TiledResult<T> target{
        heads_of(operand),       sizes[-2], sizes[-1], FastDivmod::by(down), FastDivmod::by(across),
        p_.heads * down * across};
    gpu_.launch(kernel, gpu_.blocks_for(target.tiles, 1), p_, target);
  }

  Context& gpu_;
  const Launch& launch_;
  AttentionProblem<T> p_{};
};

/// No operand is empty.
template <bool backward>
void run_attention(Context& gpu, const Launch& launch) {
  visit_floats(launch, [&]<class T>(std::type_identity<T>) {
    AttentionLauncher<T> launcher(gpu, launch);
    backward ? launcher.differentiate() : launcher.attend();
  });
}

inline void run_cached_attention(Context& gpu, const Launch& launch) {
  visit_floats(launch, [&]<class T>(std::type_identity<T>) { AttentionLauncher<T>(gpu, launch).attend_with_cache(); });
}

template <>
inline constexpr Launcher launcher<ops::CachedAttention> = &run_cached_attention;
template <>
inline constexpr Launcher launcher<ops::Attention> = &run_attention<false>;
template <>
inline constexpr Launcher launcher<ops::AttentionBackward> = &run_attention<true>;

}  // namespace gradwell::detail::cuda

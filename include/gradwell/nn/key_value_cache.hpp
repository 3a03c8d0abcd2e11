// The keys and values that attention reuses between decoding steps.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <utility>

#include "gradwell/ops/attention/attention.hpp"
#include "gradwell/ops/methods.hpp"

namespace gradwell::detail {

inline void refuse_cache_in_checkpoint() {
  if (!this_thread.in_checkpoint) return;
  fail({"checkpoint: the function changes a KeyValueCache, and would do so again when backward runs it again: ",
        "call it without checkpoint, or under NoGrad"});
}

}  // namespace gradwell::detail

namespace gradwell::nn {

/// The keys and values that one attention layer has seen so far, as [..., length, features]. They are stored without
/// their autograd history, so a backward pass that needs it throws.
template <class T = float>
class KeyValueCache {
 public:
  /// An empty cache. The first `append` allocates room for at least `capacity` positions, and the room doubles when it
  /// runs out.
  explicit KeyValueCache(std::int64_t capacity = 0) : capacity_(capacity) {}
  KeyValueCache(const KeyValueCache&) = delete;
  KeyValueCache& operator=(const KeyValueCache&) = delete;
  KeyValueCache(KeyValueCache&&) noexcept = default;
  KeyValueCache& operator=(KeyValueCache&&) noexcept = default;
  ~KeyValueCache() = default;

  /// Appends `key` and `value`, both [..., new positions, features].
  /// @return All keys and all values, with the new ones last. Gradients flow to the new ones only.
  /// @throws Error if their lengths differ, if their other sizes or device differ from those cached, or inside
  /// `checkpoint` or a function compiled with `assume_static`.
  std::pair<Tensor<T>, Tensor<T>> append(const Tensor<T>& key, const Tensor<T>& value) {
    detail::refuse_cache_in_checkpoint();
    const std::int64_t past = length();
    make_room(key, value, 0);
    {
      const NoGrad no_grad;
      keys_.slice(-2, past, past + key.size(-2)).copy_(key);
      values_.slice(-2, past, past + key.size(-2)).copy_(value);
    }
    set_length(past + key.size(-2), false);
    if (!is_grad_enabled()) return {keys_.slice(-2, 0, length_), values_.slice(-2, 0, length_)};
    // Return copies: autograd may save them for backward, and the next call writes to the cache's storage.
    std::pair all{cat({earlier(keys_, past, key), key}, -2), cat({earlier(values_, past, value), value}, -2)};
    if (key.requires_grad() || value.requires_grad()) first_with_history_ = std::min(first_with_history_, past);
    return all;
  }

  /// Appends `key` and `value`, and gives the `scaled_dot_product_attention` of `query` to all that is then cached.
  /// The cache sets `options.past_length`. For a few positions in float or double, with no mask, dropout or
  /// gradient, this is one kernel whose shapes stay the same from token to token, so that one plan of `compile`
  /// serves.
  /// @throws Error as those two do. With `assume_static`, also if it cannot be that kernel, for any number of
  /// positions.
  Tensor<T> attend(const Tensor<T>& query, const Tensor<T>& key, const Tensor<T>& value,
                   AttentionOptions options = {}) {
    if constexpr (!detail::Half<T>) {
      if (attends_in_one_kernel(query, key, value, options)) return attend_in_one_kernel(query, key, value, options);
    }
    options.past_length = length();
    const auto [keys, values] = append(key, value);
    try {
      return scaled_dot_product_attention(query, keys, values, options);
    } catch (...) {
      crop(options.past_length);
      throw;
    }
  }

  /// The positions that the next `count` keys will have, as [count]. Unlike `length`, it can be compiled in any way.
  [[nodiscard]] Tensor<std::int64_t> next_positions(std::int64_t count, Device device = {}) {
    if (detail::current_tracer == nullptr && detail::current_deferral == nullptr)
      return arange<std::int64_t>(length(), length() + count, device);
    advance_at_each_replay(0, device);
    return count == 1 ? counter_.reshape({1}).clone() : arange<std::int64_t>(count, device) + counter_;
  }

  /// Treats the positions cached so far as constants, so that a backward pass stops at them instead of throwing.
  void detach() { first_with_history_ = none; }

  /// The number of cached positions.
  /// @throws Error inside a function compiled with `assume_static`.
  [[nodiscard]] std::int64_t length() const {
    detail::refuse_if_tracing("a KeyValueCache, whose length changes,",
                              "use only its attend() and next_positions(), under NoGrad and with no mask or dropout, "
                              "or do without assume_static");
    return held();
  }

  /// Keeps at most the first `count` positions.
  /// @throws Error if `count` is negative.
  void crop(std::int64_t count) {
    if (count < 0) detail::fail({"KeyValueCache: the length to keep must be 0 or more, but is ", count});
    if (count < length()) detail::refuse_cache_in_checkpoint();
    if (count < length()) set_length(count, false);
    if (first_with_history_ >= length_) detach();
  }

  /// Drops all positions, and keeps the memory for reuse.
  void clear() { crop(0); }

 private:
  static constexpr std::int64_t none = std::numeric_limits<std::int64_t>::max();

  /// The first `past` positions. Keeping their autograd history would keep every step's graph alive, and dropping it
  /// silently would give wrong gradients, so they get a backward node that throws.
  [[nodiscard]] Tensor<T> earlier(const Tensor<T>& kept, std::int64_t past, const Tensor<T>& added) const {
    Tensor<T> part = kept.slice(-2, 0, past).detach();
    if (first_with_history_ >= past) return part;
    // A node is recorded only if an input needs a gradient.
    const Tensor<T> input = added.requires_grad() ? added : added.detach().requires_grad_();
    detail::record("KeyValueCache", part, {input}, {}, [](detail::Backward& /*pass*/) {
      detail::fail({"KeyValueCache: backward needs the history of earlier positions, which a cache does not keep: ",
                    "train on the whole sequence without a cache, or call its detach() before each append"});
    });
    return part;
  }

  [[nodiscard]] std::int64_t held() const { return keys_.defined() ? length_ : 0; }

  /// `kept`, or a larger copy of it that has room for `added` and for `spare` more positions.
  [[nodiscard]] Tensor<T> with_room(const Tensor<T>& kept, const Tensor<T>& added, std::int64_t spare) const {
    const std::int64_t past = held();
    const std::int64_t needed = past + added.size(-2) + spare;
    Shape sizes = added.shape();
    sizes[-2] = kept.defined() && kept.ndim() == added.ndim() ? kept.size(-2) : 0;
    const bool is_alike = kept.defined() && kept.shape() == sizes && kept.device() == added.device();
    if (!is_alike && past > 0) {
      detail::fail({"KeyValueCache: ", added.shape(), " on ", added.device(), " does not continue the ",
                    kept.slice(-2, 0, past).shape(), " on ", kept.device(), " that it holds: clear() it first"});
    }
    const detail::Storage* const storage = is_alike ? detail::view_of(kept).storage.get() : nullptr;
    const bool is_lost = is_alike && storage->awaits == storage;
    if (is_lost && past > 0)
      detail::fail({"KeyValueCache: a compiled step failed before it wrote its positions: clear() it"});
    if (is_alike && !is_lost && sizes[-2] >= needed) return kept;
    sizes[-2] = std::max({needed, capacity_, 2 * past});
    const Tensor<T> larger = empty<T>(sizes, added.device());
    detail::view_of(larger).storage->needs_every_write = true;
    if (past > 0) larger.slice(-2, 0, past).copy_(kept.slice(-2, 0, past));
    return larger;
  }

  /// Keys and values get the same room. It is made outside any plan, which then fits every call that needs no more.
  void make_room(const Tensor<T>& key, const Tensor<T>& value, std::int64_t spare) {
    if (key.ndim() < 2 || value.ndim() < 2 || key.size(-2) != value.size(-2)) {
      detail::fail({"KeyValueCache: the key ", key.shape(), " and the value ", value.shape(),
                    " must be [..., length, features], with one length"});
    }
    const NoGrad no_grad;
    const detail::Untraced untraced;
    const detail::Scoped<detail::Deferral*> undeferred(detail::current_deferral, nullptr);
    Tensor<T> keys = with_room(keys_, key, spare);
    Tensor<T> values = with_room(values_, value, spare);
    if (keys_.defined() && keys.is_same(keys_) && values.is_same(values_)) return;
    if (keys.size(-2) != values.size(-2)) {  // only one of them changed its shape, after a clear()
      keys = with_room({}, key, spare);
      values = with_room({}, value, spare);
    }
    length_ = held();
    keys_ = keys;
    values_ = values;
    room_.advance();
  }

  void set_length(std::int64_t length, bool is_counted) {
    length_ = length;
    is_counted_ = is_counted;
    if (keys_.defined() && length_ + most_in_a_replay_ > keys_.size(-2)) room_.advance();
  }

  /// Makes sure that `counter_` has the length for the next kernel, which will add `count` to it. A GPU's counter is
  /// set only if it has fallen behind, so that the launches stay the same.
  static void advance(void* object, std::uint64_t count) {
    auto& cache = *static_cast<KeyValueCache*>(object);
    if (!cache.is_counted_ || cache.counter_.device().is_cpu()) cache.counter_.fill_(cache.held());
    cache.set_length(cache.held() + static_cast<std::int64_t>(count), true);
  }

  void advance_at_each_replay(std::int64_t count, Device device) {
    if (const detail::Untraced untraced; !counter_.defined() || counter_.device() != device) {
      const detail::Scoped<detail::Deferral*> undeferred(detail::current_deferral, nullptr);
      counter_ = zeros<std::int64_t>({}, device);
      is_counted_ = false;
      identity_.advance();
    }
    detail::run_at_each_replay(&identity_,
                               {"KeyValueCache", &advance, this, static_cast<std::uint64_t>(count), !device.is_cpu()});
  }

  [[nodiscard]] bool attends_in_one_kernel(const Tensor<T>& query, const Tensor<T>& key, const Tensor<T>& value,
                                           const AttentionOptions& options) const {
    const Shape& sizes = detail::sizes_of(key);
    Shape asked = query.shape();
    const bool has_groups = options.enable_gqa && asked.ndim() > 2 && sizes.ndim() > 2 && sizes[-3] > 0;
    if (has_groups && asked[-3] % sizes[-3] == 0) asked[-3] = sizes[-3];
    if (query.ndim() < 2 || asked != sizes || value.ndim() != key.ndim() || query.numel() == 0 || value.numel() == 0 ||
        !std::equal(sizes.begin(), sizes.end() - 1, detail::sizes_of(value).begin()) ||
        query.device() != key.device() || value.device() != key.device())
      return false;
    const bool has_history =
        detail::needs_grad(query, key, value) || (is_grad_enabled() && first_with_history_ != none);
    return !has_history && !options.attn_mask.defined() && options.dropout_p == 0 &&
           (query.size(-2) <= detail::few_queries || detail::current_tracer != nullptr);
  }

  Tensor<T> attend_in_one_kernel(const Tensor<T>& query, const Tensor<T>& key, const Tensor<T>& value,
                                 const AttentionOptions& options) {
    detail::refuse_cache_in_checkpoint();
    const std::int64_t count = query.size(-2);
    const std::uint32_t trace = detail::current_trace();
    if (trace != 0) {
      in_last_trace_ = (std::exchange(last_trace_, trace) == trace ? in_last_trace_ : 0) + count;
      most_in_a_replay_ = std::max(most_in_a_replay_, in_last_trace_);
    }
    // While tracing, there must be room for the rest of this call and for one replay.
    make_room(key, value, trace != 0 ? 2 * most_in_a_replay_ - in_last_trace_ : 0);
    detail::depend_on(room_);
    const std::int64_t past = held();
    advance_at_each_replay(count, query.device());
    try {
      return detail::cached_attention<detail::Kernels<T>, T>(query, key, value, keys_, values_, counter_, options);
    } catch (...) {
      set_length(past, false);
      throw;
    }
  }

  Tensor<T> keys_;
  Tensor<T> values_;
  std::int64_t length_ = 0;
  std::int64_t capacity_;
  std::int64_t first_with_history_ = none;  // the first position that required grad when it was appended

  Tensor<std::int64_t> counter_;  // the length again, where kernels can read and advance it
  bool is_counted_ = false;       // whether it is up to date
  // For `assume_static`. Plans are dropped when the cache moves, and before a replay could run out of room.
  detail::Revision identity_, room_;
  std::int64_t most_in_a_replay_ = 0;
  std::int64_t in_last_trace_ = 0;
  std::uint32_t last_trace_ = 0;
};

}  // namespace gradwell::nn

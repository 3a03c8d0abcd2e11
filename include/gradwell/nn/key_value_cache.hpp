// The keys and values that attention reuses between decoding steps.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <utility>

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
  /// `checkpoint`.
  std::pair<Tensor<T>, Tensor<T>> append(const Tensor<T>& key, const Tensor<T>& value) {
    detail::refuse_cache_in_checkpoint();
    const std::int64_t past = length();
    if (key.ndim() < 2 || value.ndim() < 2 || key.size(-2) != value.size(-2)) {
      detail::fail({"KeyValueCache: the key ", key.shape(), " and the value ", value.shape(),
                    " must be [..., length, features], with one length"});
    }
    const Tensor<T> keys = extended(keys_, key);
    const Tensor<T> values = extended(values_, value);
    keys_ = keys;
    values_ = values;
    length_ += key.size(-2);
    if (!is_grad_enabled()) return {keys.slice(-2, 0, length_), values.slice(-2, 0, length_)};
    // Return copies: autograd may save them for backward, and the next call writes to the cache's storage.
    std::pair all{cat({earlier(keys, past, key), key}, -2), cat({earlier(values, past, value), value}, -2)};
    if (key.requires_grad() || value.requires_grad()) first_with_history_ = std::min(first_with_history_, past);
    return all;
  }

  /// Treats the positions cached so far as constants, so that a backward pass stops at them instead of throwing.
  void detach() { first_with_history_ = none; }

  /// The number of cached positions.
  /// @throws Error inside a function compiled with `assume_static`.
  [[nodiscard]] std::int64_t length() const {
    detail::refuse_if_tracing("a KeyValueCache, whose length changes,", "decode outside the compiled function");
    return keys_.defined() ? length_ : 0;
  }

  /// Keeps at most the first `count` positions.
  /// @throws Error if `count` is negative.
  void crop(std::int64_t count) {
    if (count < 0) detail::fail({"KeyValueCache: the length to keep must be 0 or more, but is ", count});
    if (count < length()) detail::refuse_cache_in_checkpoint();
    length_ = std::min(length(), count);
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

  /// `kept`, or a larger copy of it, with `added` written after the present length.
  [[nodiscard]] Tensor<T> extended(Tensor<T> kept, const Tensor<T>& added) const {
    const NoGrad no_grad;
    const std::int64_t past = length();
    const std::int64_t needed = past + added.size(-2);
    Shape sizes = added.shape();
    sizes[-2] = kept.defined() && kept.ndim() == added.ndim() ? kept.size(-2) : 0;
    const bool is_alike = kept.defined() && kept.shape() == sizes && kept.device() == added.device();
    if (!is_alike && past > 0) {
      detail::fail({"KeyValueCache: ", added.shape(), " on ", added.device(), " does not continue the ",
                    kept.slice(-2, 0, past).shape(), " on ", kept.device(), " that it holds: clear() it first"});
    }
    if (!is_alike || sizes[-2] < needed) {
      sizes[-2] = std::max({needed, capacity_, 2 * past});
      const Tensor<T> old = std::exchange(kept, empty<T>(sizes, added.device()));
      if (past > 0) kept.slice(-2, 0, past).copy_(old.slice(-2, 0, past));
    }
    kept.slice(-2, past, needed).copy_(added);
    return kept;
  }

  Tensor<T> keys_;
  Tensor<T> values_;
  std::int64_t length_ = 0;
  std::int64_t capacity_;
  std::int64_t first_with_history_ = none;  // the first position that required grad when it was appended
};

}  // namespace gradwell::nn

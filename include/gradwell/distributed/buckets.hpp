// Assigns each parameter's gradient a place in a bucket: one of a few flat tensors that the ranks all-reduce.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "gradwell/distributed/collectives.hpp"

namespace gradwell::detail::ranks {

class Buckets {
 public:
  struct Member {
    std::size_t parameter;
    std::int64_t offset;
  };

  struct Bucket {
    const ElementType* type;  ///< float for the half types
    Backend* backend;
    std::int64_t count = 0;
    std::vector<Member> members = {};
    AnyTensor outgoing = {};  ///< the send buffer, reused at each step; the padding between members is zero
  };

  /// Rebuilds the buckets if a parameter was frozen, unfrozen or moved. Parameters go in reverse order, since backward
  /// reaches the last ones first.
  void update(std::span<const AnyTensor> parameters, std::int64_t most_bytes) {
    std::string state;
    for (const AnyTensor& parameter : parameters)
      state += !parameter.requires_grad() ? '-' : parameter.device().is_cpu() ? 'c' : 'g';
    if (state == state_) return;
    std::vector<Bucket> buckets;
    for (std::size_t index = parameters.size(); index-- > 0;) {
      if (state[index] == '-') continue;
      const View& view = view_of(parameters[index]);
      if (is_complex(view.type().dtype))
        fail({"DistributedDataParallel: parameter ", index, " holds ", view.type().dtype, keep_as_pairs});
      const ElementType& type = is_half(view.type().dtype) ? element_type<float>() : view.type();
      // A small first bucket gets the transfers going early.
      const std::int64_t room = buckets.size() == 1 ? std::min<std::int64_t>(most_bytes, 1 << 20) : most_bytes;
      auto open = std::find_if(buckets.rbegin(), buckets.rend(), [&](const Bucket& bucket) {
        return bucket.type->dtype == type.dtype && bucket.backend == &view.backend();
      });
      const bool fits = open != buckets.rend() && (open->count + view.numel) * type.bytes <= room;
      Bucket& bucket = fits ? *open : buckets.emplace_back(Bucket{&type, &view.backend()});
      bucket.members.push_back({index, bucket.count});
      bucket.count += padded(view.numel, type);
    }
    for (Bucket& bucket : buckets) bucket.outgoing = flat_zeros(*bucket.type, bucket.count, *bucket.backend);
    buckets_ = std::move(buckets);
    state_ = std::move(state);
  }

  [[nodiscard]] std::size_t size() const { return buckets_.size(); }
  const Bucket& operator[](std::size_t index) const { return buckets_[index]; }

  /// Text that is equal on ranks whose buckets are equal, for the handshake to compare.
  [[nodiscard]] std::string signature() const {
    return join({std::ssize(state_) - std::count(state_.begin(), state_.end(), '-'), " parameters in ", size(),
                 " buckets, layout ", hash_of(state_) % 1'000'000'007});
  }

 private:
  std::string state_;  // a letter for each parameter: '-' frozen, 'c' on the CPU, 'g' on a GPU
  std::vector<Bucket> buckets_;
};

}  // namespace gradwell::detail::ranks

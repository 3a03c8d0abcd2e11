// A round: one averaging of one model's gradients over the ranks.
//
// Every rank starts the same transfers in the same order, whichever parameters it has used: the handshake, each bucket,
// and then flags for the parameters that have a gradient and the buffers that have changed. "Fresh" gradients come from
// the current backward pass, and "held" ones are those already accumulated in the parameters.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gradwell/distributed/replica.hpp"
#include "gradwell/distributed/shares.hpp"

namespace gradwell::detail::ranks {

class Round {
 public:
  Round(Replica& replica, Role role, std::optional<Weight> weight)
      : replica_(replica),
        stance_{role, weight, role != Role::joined || replica.has_local_passes},
        fresh_(replica.parameters().size()),
        is_awaited_(fresh_.size()),
        buffers_(replica.buffers()),
        own_flags_(
            flat_zeros(element_type<std::uint8_t>(), std::ssize(fresh_) + std::ssize(buffers_), host_backend())) {
    replica.check_parameters();
    for (const AnyTensor& parameter : replica.parameters())
      group_.check_device("DistributedDataParallel", parameter.device());
  }
  Round(const Round&) = delete;
  Round& operator=(const Round&) = delete;
  ~Round() {
    if (is_under_way_) group_.give_up(join({"an error interrupted ", what_}));
  }

  /// Replaces `advance` for a pass under `no_sync`. Exchanges the weights, and returns whether this rank's gradients
  /// must be scaled, in which case the round must receive them.
  bool must_scale() {
    handshake_.emplace(group_, what_, stance_.numbers()).wait();
    const Shares shares = find_shares(*handshake_, group_.size(), stance_);
    fresh_share_ = shares.fresh * shares.holders;
    return std::abs(*fresh_share_ - 1) > 1e-12;
  }

  [[nodiscard]] const Replica& replica() const { return replica_; }

  void await(const TensorCore& leaf) { is_awaited_[replica_.index_of(leaf)] = true; }
  void take(const TensorCore& leaf, AnyTensor gradient) {
    const std::size_t index = replica_.index_of(leaf);
    fresh_[index] = std::move(gradient);
    is_awaited_[index] = false;
  }

  /// Starts the transfers that are ready, and returns whether all have started. It blocks on the handshake only if
  /// `waits`.
  bool advance(bool waits) {
    const NoGrad no_grad;
    if (stance_.role == Role::local) return true;
    if (!shares_ && !meet(waits)) return false;
    if (is_over()) return true;
    while (sums_.size() < buckets_.size() && is_ready(buckets_[sums_.size()])) send(buckets_[sums_.size()]);
    if (sums_.size() == buckets_.size() && !flags_.defined()) send_flags();
    (void)transfers_.poll();
    return flags_.defined();
  }

  /// Whether every rank has called `join`.
  [[nodiscard]] bool is_over() const { return shares_->first_active < 0; }

  /// Waits for the transfers, which must all have started, and sets the gradients. Each is a view of its bucket's sum,
  /// so nothing is copied back.
  void finish() {
    const NoGrad no_grad;
    if (stance_.role == Role::local) return keep_scaled();
    transfers_.wait();
    const auto* const flags = view_of(flags_).data<std::uint8_t>();
    share_buffers(flags + fresh_.size());
    is_under_way_ = false;
    std::vector<AnyTensor> averages(fresh_.size());
    for (std::size_t i = 0; i < sums_.size(); ++i) {
      for (const auto& [index, offset] : buckets_[i].members) {
        if (flags[index] == 0) continue;
        const AnyTensor& parameter = replica_.parameters()[index];
        averages[index] = as_gradient_of(parameter, part_of(sums_[i], offset, row_major(parameter.shape())));
      }
    }
    for (std::size_t i = 0; i < averages.size(); ++i) {
      const AnyTensor& parameter = replica_.parameters()[i];
      if (averages[i].defined() || stance_.role == Role::joined) parameter.set_grad(averages[i]);
    }
    replica_.has_local_passes = replica_.has_weighted_passes = false;
  }

 private:
  bool meet(bool waits) {
    while (true) {
      if (!handshake_) handshake_.emplace(group_, what_, stance_.numbers());
      if (!waits && !handshake_->have_all_come()) return false;
      handshake_->wait();
      const Shares shares = find_shares(*handshake_, group_.size(), stance_);
      handshake_.reset();
      if (!fresh_share_) fresh_share_ = shares.fresh;
      if (stance_.is_pass()) stance_.weight = Weight{0};  // do not count it again in a repeated handshake
      if (shares.is_any_local) continue;
      shares_ = shares;
      is_under_way_ = !is_over();
      return true;
    }
  }

  template <class T>
  static Tensor<T> widen(const AnyTensor& gradient) {
    return typed<T>(is_half(gradient.dtype()) ? ops_of(gradient).convert(gradient) : gradient);
  }

  static AnyTensor as_gradient_of(const AnyTensor& parameter, const AnyTensor& wide) {
    const View& view = view_of(parameter);
    return laid_out_like(is_half(view.type().dtype) ? ops_of(view).convert(wide) : wide, view);
  }

  void keep_scaled() {
    if (*fresh_share_ == 0) return;
    const auto add = [&]<class T>(const AnyTensor& held, const AnyTensor& fresh, T /*type*/) -> AnyTensor {
      const Tensor<T> scaled = widen<T>(fresh) * *fresh_share_;
      return held.defined() ? scaled + widen<T>(held) : scaled;
    };
    for (std::size_t i = 0; i < fresh_.size(); ++i) {
      const AnyTensor& parameter = replica_.parameters()[i];
      if (!fresh_[i].defined()) continue;
      const bool is_double = parameter.dtype() == DType::float64;
      fresh_[i] = as_gradient_of(
          parameter, is_double ? add(parameter.grad(), fresh_[i], 0.0) : add(parameter.grad(), fresh_[i], 0.0F));
    }
    for (std::size_t i = 0; i < fresh_.size(); ++i) {
      if (fresh_[i].defined()) replica_.parameters()[i].set_grad(fresh_[i]);
    }
  }

  [[nodiscard]] bool is_ready(const Buckets::Bucket& bucket) const {
    return std::none_of(bucket.members.begin(), bucket.members.end(),
                        [&](const auto& each) { return is_awaited_[each.parameter]; });
  }

  void send(const Buckets::Bucket& bucket) {
    bucket.type->dtype == DType::float64 ? pack<double>(bucket) : pack<float>(bucket);
    transfers_.all_reduce(
        sums_.emplace_back(allocate("DistributedDataParallel", *bucket.type, {bucket.count}, *bucket.backend)),
        bucket.outgoing, ReduceOp::sum);
  }

  /// Fills the bucket's send buffer. A gradient of weight 0 is skipped, not multiplied by 0, since that of an empty
  /// batch may be NaN.
  template <class T>
  void pack(const Buckets::Bucket& bucket) {
    const double scale = *fresh_share_ > 0 ? *fresh_share_ : shares_->held;
    for (const auto& [index, offset] : bucket.members) {
      const AnyTensor& parameter = replica_.parameters()[index];
      const AnyTensor fresh = std::move(fresh_[index]);
      const AnyTensor held = stance_.holds ? parameter.grad() : AnyTensor{};
      view_of(own_flags_).data<std::uint8_t>()[index] = fresh.defined() || held.defined() ? 1 : 0;
      const auto place = typed<T>(part_of(bucket.outgoing, offset, row_major(parameter.shape())));
      fresh.defined() && *fresh_share_ > 0 ? (void)place.copy_(widen<T>(fresh)) : clear(view_of(place));
      if (held.defined() && shares_->held > 0)
        place.add_(scale == shares_->held ? widen<T>(held) : widen<T>(held) * (shares_->held / scale));
    }
    typed<T>(bucket.outgoing).mul_(scale);
  }

  void send_flags() {
    auto* const own = view_of(own_flags_).data<std::uint8_t>() + fresh_.size();
    for (std::size_t i = 0; i < buffers_.size(); ++i) own[i] = replica_.has_changed(i, buffers_[i]) ? 1 : 0;
    flags_ = host_bytes(own_flags_.numel());
    transfers_.all_reduce(flags_, own_flags_, ReduceOp::max);
  }

  void share_buffers(const std::uint8_t* have_changed) {
    std::vector<AnyTensor> changed;
    for (std::size_t i = 0; i < buffers_.size(); ++i) {
      if (have_changed[i] != 0) changed.push_back(buffers_[i]);
    }
    broadcast_all(group_, changed, shares_->first_active, what_);
    replica_.note_buffers(buffers_);
  }

  [[nodiscard]] std::string describe_round() const {
    std::int64_t elements = 0;
    for (const AnyTensor& buffer : buffers_) elements += buffer.numel();
    return join({"averaging the gradients of model ", replica_.number(), " (", buckets_.signature(), "; ",
                 buffers_.size(), " buffers of ", elements, " elements)"});
  }

  Group& group_ = group_for("DistributedDataParallel");
  Replica& replica_;
  const Buckets& buckets_ = replica_.buckets();
  Stance stance_;
  std::vector<AnyTensor> fresh_;
  std::vector<bool> is_awaited_;
  std::vector<AnyTensor> buffers_;
  AnyTensor own_flags_;
  AnyTensor flags_;
  std::vector<AnyTensor> sums_;
  std::string what_ = describe_round();
  std::optional<Handshake> handshake_;
  std::optional<double> fresh_share_;
  std::optional<Shares> shares_;
  bool is_under_way_ = false;  // the other ranks now depend on this rank's transfers
  Transfers transfers_{group_, what_};
};

}  // namespace gradwell::detail::ranks

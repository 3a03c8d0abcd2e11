// Uploads the next batch to a GPU while the step on the current batch runs.
#pragma once

#include <cstddef>
#include <exception>
#include <memory>
#include <utility>

#include "gradwell/data/dataset.hpp"
#include "gradwell/runtime/kernel_errors.hpp"
#include "gradwell/tensor/fields.hpp"

namespace gradwell::detail {

GRADWELL_FUNCTION void move_field(AnyTensor& field, Device device, CopyOrder order) {
  if (field.defined()) field = transfer(field, backend_of(device), field.requires_grad() ? CopyOrder::in_turn : order);
}

/// Moves every tensor in the batch's fields and containers to `device`, at any depth. Other values are unchanged.
template <class Batch>
void move_batch(Batch& batch, Device device, CopyOrder order) {
  if constexpr (std::derived_from<Batch, AnyTensor>) {
    move_field(batch, device, order);
  } else if constexpr (HasFields<Batch>) {
    std::apply([&](auto&... fields) { (move_batch(fields, device, order), ...); }, fields_of(batch));
  } else if constexpr (requires {
                         batch.has_value();
                         *batch;
                       }) {
    if (batch.has_value()) move_batch(*batch, device, order);
  } else if constexpr (requires {
                         requires std::is_class_v<typename Batch::value_type>;
                         batch.begin();
                       }) {
    for (auto& part : batch) move_batch(part, device, order);
  }
}

/// Holds at most one prefetched batch. It waits for the upload before it returns or frees the batch, because the upload
/// runs concurrently with later kernel launches.
template <class Batch>
class Prefetch {
 public:
  Prefetch() = default;
  Prefetch(const Prefetch&) = default;
  Prefetch& operator=(const Prefetch& other) {
    if (this == &other) return *this;
    clear();
    gpu_ = other.gpu_;
    position_ = other.position_;
    batch_ = other.batch_;
    failure_ = other.failure_;
    return *this;
  }
  ~Prefetch() { clear(); }

  /// Makes the batch and starts its upload. An exception is deferred until `take`, where it would have been thrown
  /// without prefetching.
  template <class Make>
  [[gnu::cold]] void start(std::size_t position, Device device, const Make& make) {
    clear();
    gpu_ = &backend_of(device);
    position_ = position;
    try {
      batch_ = make_cached<Batch>(make());
      move_batch(*batch_, device, CopyOrder::ahead);
    } catch (const EarlierError&) {  // from earlier work: if deferred, it would be lost when `take` is never called
      clear();
      throw;
    } catch (...) {
      failure_ = std::current_exception();
    }
  }

  [[nodiscard]] bool holds(std::size_t position) const { return gpu_ != nullptr && position_ == position; }

  [[gnu::cold]] Batch take() {
    const std::exception_ptr failure = failure_;
    const std::shared_ptr<Batch> batch = batch_;
    clear();
    if (failure) std::rethrow_exception(failure);
    return *batch;
  }

 private:
  [[gnu::noinline]] void clear() noexcept {
    if (gpu_ == nullptr) return;
    std::exchange(gpu_, nullptr)->await_uploads();
    batch_.reset();
    failure_ = nullptr;
  }

  Backend* gpu_ = nullptr;
  std::size_t position_ = 0;
  std::shared_ptr<Batch> batch_;
  std::exception_ptr failure_;
};

}  // namespace gradwell::detail

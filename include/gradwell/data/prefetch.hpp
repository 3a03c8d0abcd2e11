// The next batch, copied to a GPU while the step on the present one runs.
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

/// Moves the tensors in fields and containers, at any depth, and leaves the rest.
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

/// Holds one batch or none. It never lets go of a batch whose upload later launches could overtake.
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

  /// An error waits until the batch is asked for, as it would have with no prefetch.
  template <class Make>
  [[gnu::cold]] void start(std::size_t position, Device device, const Make& make) {
    clear();
    gpu_ = &backend_of(device);
    position_ = position;
    try {
      batch_ = make_cached<Batch>(make());
      move_batch(*batch_, device, CopyOrder::ahead);
    } catch (const EarlierError&) {  // not this batch's, and lost if the batch were never asked for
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

// The next batch, copied to a GPU while the step on the present one runs.
#pragma once

#include <cstddef>
#include <exception>
#include <utility>

#include "gradwell/core/kernel_errors.hpp"
#include "gradwell/data/dataset.hpp"

namespace gradwell::detail {

[[gnu::noinline]] inline void move_field(AnyTensor& field, Device device, CopyOrder order) {
  field = transfer(field, backend_of(device), field.requires_grad() ? CopyOrder::in_turn : order);
}

template <class Batch>
void move_batch(Batch& batch, Device device, CopyOrder order) {
  if constexpr (is_tensor<Batch>) {
    move_field(batch, device, order);
  } else {
    move_field(batch.input, device, order);
    move_field(batch.target, device, order);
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
      batch_ = make();
      move_batch(batch_, device, CopyOrder::ahead);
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
    Batch batch = batch_;
    clear();
    if (failure) std::rethrow_exception(failure);
    return batch;
  }

 private:
  [[gnu::noinline]] void clear() noexcept {
    if (gpu_ == nullptr) return;
    std::exchange(gpu_, nullptr)->await_uploads();
    batch_ = Batch{};
    failure_ = nullptr;
  }

  Backend* gpu_ = nullptr;
  std::size_t position_ = 0;
  Batch batch_;
  std::exception_ptr failure_;
};

}  // namespace gradwell::detail

// Every computation on tensor data is a Launch, and `run` is the one function that starts it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <span>
#include <type_traits>

#include "gradwell/core/nominal_layout.hpp"

namespace gradwell::detail {

/// A few bytes that hold any small, plain value.
template <std::size_t capacity>
class InlineBytes {
 public:
  InlineBytes() = default;
  template <class T>
  InlineBytes(const T& value) {
    static_assert(sizeof(T) <= capacity && std::is_trivially_copyable_v<T>);
    std::memcpy(bytes_.data(), &value, sizeof(T));
  }

  template <class T>
  [[nodiscard]] T as() const {
    T value;
    std::memcpy(&value, bytes_.data(), sizeof(T));
    return value;
  }
  [[nodiscard]] const std::byte* data() const { return bytes_.data(); }

 private:
  alignas(8) std::array<std::byte, capacity> bytes_{};
};

enum class Access : std::uint8_t { absent, immediate, read, write, update };

/// A view, a number that stands for a whole tensor, or nothing.
struct Operand {
  Access access = Access::absent;
  const View* view = nullptr;
  InlineBytes<8> value = {};
};

inline Operand reads(const View& view) { return {Access::read, &view}; }
inline Operand writes(const View& view) { return {Access::write, &view}; }
inline Operand updates(const View& view) { return {Access::update, &view}; }
template <Scalar T>
Operand immediate(T value) {
  return {Access::immediate, nullptr, value};
}

struct Fusion;

using CpuKernel = void (*)(const Launch&);
using Parameters = InlineBytes<64>;

struct Launch {
  const char* op;                     ///< names the kernel, for back ends that look it up, and for errors
  CpuKernel cpu_kernel;               ///< null for a transfer: dense, alike operands on two devices, and a CopyOrder
  std::span<const Operand> operands;  ///< the first is always a view, and is written
  Parameters parameters = {};
  void (*gpu_kernel)(const Launch&, void* stream) = nullptr;  ///< a user's, which no back end knows by name
  const Fusion* fusion = nullptr;

  [[nodiscard]] bool is_transfer() const { return cpu_kernel == nullptr; }
  [[nodiscard]] bool has(std::size_t index) const { return operands[index].access != Access::absent; }
  [[nodiscard]] const View& view(std::size_t index) const { return *operands[index].view; }
  /// Null for an absent operand.
  template <class T>
  [[nodiscard]] T* data(std::size_t index) const {
    return has(index) ? view(index).data<T>() : nullptr;
  }
};

inline void HostBackend::run(const Launch& launch) { launch.cpu_kernel(launch); }

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_devices(const char* op, Device left, Device right) {
  fail({op, ": the tensors are on different devices, ", left, " and ", right, ": move one with to(device)"});
}

inline void check_same_device(const char* op, const View& left, const View& right) {
  if (&left.backend() != &right.backend()) fail_devices(op, left.backend().device(), right.backend().device());
}

[[gnu::noinline]] inline void execute(const Launch& launch) {
  const View& first = launch.view(0);
  if (launch.is_transfer()) {
    const View& source = launch.view(1);
    source.storage->check_copies(source.numel);
    Backend& gpu = first.backend().device().is_cpu() ? source.backend() : first.backend();
    gpu.copy(first.address(), first.backend().device(), source.address(), source.backend().device(),
             static_cast<std::size_t>(first.numel * first.type().bytes), launch.parameters.as<CopyOrder>());
  } else {
    for (const Operand& operand : launch.operands) {
      if (operand.view == nullptr) continue;
      check_same_device(launch.op, first, *operand.view);
      operand.view->storage->check_copies(operand.view->numel);
    }
    first.backend().run(launch);
  }
  for (const Operand& operand : launch.operands) {
    if (operand.access >= Access::write) operand.view->storage->note_write();
  }
}

/// Sees all that its thread computes, from its construction on. Several may be nested.
class Observer {
 public:
  Observer() : outer_(std::exchange(this_thread.observer, this)) {}
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  virtual ~Observer() { detach(); }

  /// It must call `proceed`.
  virtual void around(const Launch& launch) = 0;
  /// Whether compiled functions must run op by op.
  [[nodiscard]] virtual bool needs_each_op() const { return false; }
  virtual void before_derivative(const char* /*op*/) {}
  virtual void after_derivative(const char* /*op*/, std::size_t /*input*/, const View& /*gradient*/) {}

  [[nodiscard]] Observer* outer() const { return outer_; }

 protected:
  void proceed(const Launch& launch) const { outer_ != nullptr ? outer_->around(launch) : execute(launch); }

  void detach() {
    for (Observer** link = &this_thread.observer; *link != nullptr; link = &(*link)->outer_) {
      if (*link != this) continue;
      *link = std::exchange(outer_, nullptr);
      return;
    }
  }

 private:
  Observer* outer_;
};

inline void run(const Launch& launch) {
  if (this_thread.observer != nullptr) [[unlikely]]
    return this_thread.observer->around(launch);
  execute(launch);
}

[[gnu::noinline]] inline void launch(const char* op, CpuKernel kernel, std::initializer_list<Operand> operands,
                                     const Parameters& parameters = {}) {
  run({op, kernel, {operands.begin(), operands.size()}, parameters});
}

}  // namespace gradwell::detail

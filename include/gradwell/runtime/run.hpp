// `run` is the one function that starts a launch.
#pragma once

#include <cstddef>
#include <utility>

#include "gradwell/runtime/complex_kernels.hpp"
#include "gradwell/runtime/cpu_fallback.hpp"

namespace gradwell::detail {

/// Throws unless the operands are on one device, and may be used.
inline void check_operands(const Launch& launch) {
  const View& output = launch.output();
  for (const Operand& operand : launch.operands) {
    if (operand.view == nullptr) continue;
    if (&operand.view->backend() != &output.backend() && !launch.is_transfer())
      check_same_device(launch.name(), output, *operand.view);
    if (CopyGuard* const guard = operand.view->storage->copy_guard.load(std::memory_order_acquire)) [[unlikely]]
      guard->check_operand(launch, *operand.view, operand.access == Access::write);
  }
}

GRADWELL_FUNCTION void execute(const Launch& launch) {
  check_operands(launch);
  for (const Operand& operand : launch.operands) {
    if (operand.view != nullptr) operand.view->storage->settle(operand.access >= Access::write);
  }
  const Scoped<Deferral*> undeferred(current_deferral, nullptr);  // a kernel's own storages need memory at once
  const View& output = launch.output();
  if (launch.is_transfer()) {
    const View& source = launch.view(ops::Transfer::source);
    Backend& gpu = output.backend().device().is_cpu() ? source.backend() : output.backend();
    gpu.copy(output.address(), output.backend().device(), source.address(), source.backend().device(),
             static_cast<std::size_t>(output.numel * output.type().bytes), launch.parameters.as<CopyOrder>());
  } else {
    falls_back_to_cpu(launch) ? run_on_cpu(launch) : output.backend().run(launch);
  }
  for (const Operand& operand : launch.operands) {
    if (operand.access >= Access::write) operand.view->storage->note_write();
  }
}

class Observer;

/// The innermost Observer on this thread, or null.
GRADWELL_SHARED inline constinit thread_local Observer* current_observer = nullptr;

/// Intercepts every launch on its thread while it exists. Observers may be nested.
class Observer {
 public:
  Observer() : outer_(std::exchange(current_observer, this)) {}
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  virtual ~Observer() { detach(); }

  /// Wraps a launch. It must call `proceed` to run it.
  virtual void around(const Launch& launch) = 0;
  /// Whether compiled functions must run op by op.
  [[nodiscard]] virtual bool needs_each_op() const { return false; }
  virtual void before_derivative(const char* /*op*/) {}
  virtual void after_derivative(const char* /*op*/, std::size_t /*input*/, const View& /*gradient*/) {}

  [[nodiscard]] Observer* outer() const { return outer_; }

 protected:
  void proceed(const Launch& launch) const { outer_ != nullptr ? outer_->around(launch) : execute(launch); }

  void detach() {
    for (Observer** link = &current_observer; *link != nullptr; link = &(*link)->outer_) {
      if (*link != this) continue;
      *link = std::exchange(outer_, nullptr);
      return;
    }
  }

 private:
  Observer* outer_;
};

/// For a launch that is observed, or is on complex elements. Observers see only what the latter is translated into.
GRADWELL_FUNCTION void run_indirectly(const Launch& launch) {
  if (is_complex(launch.dtype) && !launch.is_transfer() && launch.op->kind != OpKind::user_code)
    return complex_kernels->run(launch);
  current_observer != nullptr ? current_observer->around(launch) : execute(launch);
}

inline void run(const Launch& launch) {
  if (current_observer != nullptr || is_complex(launch.dtype)) [[unlikely]]
    return run_indirectly(launch);
  execute(launch);
}

}  // namespace gradwell::detail

// How the rest of the library tells `compile` what a step depends on, beside its launches.
#pragma once

#include <atomic>
#include <cstdint>

#include "gradwell/base/ref.hpp"

namespace gradwell::detail {

class Storage;

using ChangeCount = std::atomic<std::uint32_t>;

/// A change counter to embed in an object, so that compiled plans can tell when the object was modified, moved or
/// destroyed. It allocates nothing until a plan depends on it.
class Revision {
 public:
  struct Shared : Counted {
    ChangeCount changes{0};
    bool has_ended = false;

    static void destroy(Shared* shared) noexcept { delete shared; }
  };

  Revision() = default;
  Revision(const Revision& /*other*/) noexcept {}
  Revision(Revision&& other) noexcept { other.end(); }
  Revision& operator=(const Revision& other) noexcept { return *this = Revision(other); }
  Revision& operator=(Revision&& other) noexcept {
    end();
    other.end();
    return *this;
  }
  ~Revision() { end(); }

  void advance() {
    if (Shared* shared = shared_.load(std::memory_order_acquire)) ++shared->changes;
  }
  void end() noexcept {
    if (shared_.load(std::memory_order_relaxed) != nullptr) end_shared();
  }

  [[nodiscard]] Ref<Shared> share() const {
    if (Shared* none = nullptr; shared_.load() == none) {
      auto* const fresh = new Shared;
      if (!shared_.compare_exchange_strong(none, fresh)) Shared::destroy(fresh);
    }
    return Ref<Shared>::share(*shared_.load());
  }

 private:
  [[gnu::cold, gnu::noinline]] void end_shared() noexcept {
    advance();
    if (const Ref<Shared> shared{shared_.exchange(nullptr)}) shared->has_ended = true;
  }

  mutable std::atomic<Shared*> shared_{nullptr};
};

/// A host callback that each replay runs again, at its original position among the launches.
struct HostAction {
  const char* name = nullptr;
  void (*function)(void* object, std::uint64_t number) = nullptr;
  void* object = nullptr;
  std::uint64_t number = 0;
  bool may_come_first = false;  ///< it can run before all launches instead, and so not split a CUDA graph
};

/// Learns what a compiled function depends on, while its first call is traced.
class Tracer {
 public:
  Tracer(std::uint32_t its_number, std::uint64_t nodes) : number(its_number), first_node(nodes) {}
  virtual ~Tracer() = default;

  virtual void note_made(Storage& storage) = 0;
  virtual void note_freed(const Storage& storage) noexcept = 0;
  /// Throws unless the values are a constant that the step has just made.
  virtual void note_host_access(const Storage& storage) = 0;
  virtual void note_object(const Revision& revision) = 0;
  virtual void note_training_flag(const Revision& owner, bool& flag, bool sets) = 0;
  virtual void note_action(const Revision* owner, const HostAction& action) = 0;

  const std::uint32_t number;      ///< never 0; stored in `made_in` of the tensors created during this trace
  const std::uint64_t first_node;  ///< tape nodes with a lower number were created before the trace
};

GRADWELL_SHARED inline constinit thread_local Tracer* current_tracer = nullptr;

/// Suspends tracing for a scope, to create state that outlives the traced step and that later steps reuse.
struct Untraced : Scoped<Tracer*> {
  Untraced() : Scoped(current_tracer, nullptr) {}
};

[[noreturn, gnu::cold]] GRADWELL_FUNCTION void fail_untraceable(const char* what, const char* advice) {
  fail({"compile: with assume_static, ", what, " cannot be replayed: ", advice});
}

inline void refuse_if_tracing(const char* what, const char* advice = "do it outside the compiled function") {
  if (current_tracer != nullptr) fail_untraceable(what, advice);
}

/// The number of the trace that this thread is making, or 0.
inline std::uint32_t current_trace() { return current_tracer != nullptr ? current_tracer->number : 0; }

[[gnu::cold]] GRADWELL_FUNCTION void note_dependency(const Revision& revision) noexcept {
  current_tracer->note_object(revision);
}

inline void depend_on(const Revision& revision) {
  if (current_tracer != nullptr) note_dependency(revision);
}

/// Runs the action now and, if tracing, at every replay. `owner` is the Revision of the action's object, or null.
inline void run_at_each_replay(const Revision* owner, const HostAction& action) {
  if (current_tracer != nullptr) current_tracer->note_action(owner, action);
  const Untraced untraced;
  action.function(action.object, action.number);
}

}  // namespace gradwell::detail

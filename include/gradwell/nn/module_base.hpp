// C++ cannot list a class's members, but a module can still find the modules among them. Every live module is in one
// registry, ordered by address, and each knows where its own object ends. Those in between are its members.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <set>
#include <string>
#include <typeinfo>
#include <utility>

#include "gradwell/base/type_name.hpp"
#include "gradwell/runtime/backend.hpp"

namespace gradwell {
namespace nn {
class Members;
class Module;
}  // namespace nn

namespace detail {

class ForgottenParts;
class MemberAudit;
class ModuleBase;

struct LiveModules {
  std::mutex mutex;  ///< also guards each module's `Record`
  std::set<ModuleBase*, std::less<>> all;
  std::uint64_t clock = 0;
};

/// Never destroyed, since users' static modules may outlive any static of ours.
GRADWELL_SHARED inline LiveModules& live_modules() {
  static LiveModules* const registry = [] {
#if GRADWELL_POSIX
    const auto unlock = [] { live_modules().mutex.unlock(); };
    pthread_atfork([] { live_modules().mutex.lock(); }, unlock, unlock);
#endif
    return new LiveModules;
  }();
  return *registry;
}

/// The ABI of GCC and Clang puts a virtual base after all the members of the most derived class, so this marks its end.
struct EndOfModule {
  char end_of_module_ = 0;
};

/// The part of `nn::Module` that the check for unlisted members works on.
class ModuleBase : public virtual EndOfModule {
 public:
  ModuleBase() { enter(nullptr); }
  ModuleBase(const ModuleBase&) = delete;
  ModuleBase& operator=(const ModuleBase&) = delete;
  ModuleBase(ModuleBase&& other) noexcept { enter(&other); }
  ModuleBase& operator=(ModuleBase&& other) noexcept {
    if (this != &other) enter(&other);
    return *this;
  }
  [[gnu::noinline]] virtual ~ModuleBase() {
    const std::lock_guard lock(live_modules().mutex);
    live_modules().all.erase(this);
  }

  /// Lists this module's submodules, parameters and buffers.
  virtual void members(nn::Members& /*list*/) {}

  [[nodiscard]] virtual std::string name() const { return type_name(typeid(*this)); }
  /// The settings that printing shows after the name.
  [[nodiscard]] virtual std::string extra_repr() const { return {}; }

 protected:
  /// The module that this one stands in for.
  virtual ModuleBase& unwrapped() { return *this; }

 private:
  friend class ForgottenParts;
  friend class MemberAudit;
  friend class nn::Module;

  /// True of a layer that has no state, and yet acts otherwise after `eval()`.
  [[nodiscard]] virtual bool depends_on_mode() const { return false; }

  /// Times are by the registry's clock.
  struct Record {
    std::uint64_t made_at = 0;
    std::uint64_t listed_at = 0;    ///< when its members were first asked for; 0 if never
    const void* made_by = nullptr;  ///< a thread
    const void* listed_by = nullptr;
    std::size_t fields_begin = 0;  ///< the offsets of the fields that follow `nn::Module`'s, when it was last listed
    std::size_t fields_end = 0;
    bool is_moved_from = false;
    bool is_on_stack = false;
    bool is_audited = false;        ///< a listing found that it points to no strays
    bool is_frozen = false;         ///< as a whole, so that a weight which is assigned later does not train
    bool may_hide_modules = false;  ///< a user's class with room for a pointer that it does not account for
  };

  /// Registers this module, as a new one or in the place of `moved`.
  GRADWELL_MEMBER void enter(ModuleBase* moved) {
    constexpr std::uintptr_t stack_bytes = std::uintptr_t{8} << 20;
    const auto above_frame =
        reinterpret_cast<std::uintptr_t>(this) - reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
    LiveModules& registry = live_modules();
    const std::lock_guard lock(registry.mutex);
    registry.all.insert(this);
    record_ = moved != nullptr ? moved->record_ : Record{.made_at = ++registry.clock, .made_by = &this_thread};
    record_.fields_end = 0;  // it may have been sliced
    record_.is_on_stack = above_frame < stack_bytes;
    if (moved != nullptr) moved->record_.is_moved_from = true;
  }

  Record record_;
};

}  // namespace detail
}  // namespace gradwell

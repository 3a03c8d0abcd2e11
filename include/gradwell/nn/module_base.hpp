// C++ cannot enumerate a class's members, but a module can still find which of them are modules. Every live module is
// in one registry, ordered by address, and knows where its own object ends. The modules whose addresses lie inside that
// range are its members.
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

template <class Dummy>
class Cloner;
class ForgottenParts;
class MemberAudit;
class ModuleBase;
template <class Module>
class Submodules;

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
  char end_of_module_ = 0;  ///< only its address is used
};

/// The part of `nn::Module` that the check for unlisted members works on.
class ModuleBase : public virtual EndOfModule {
 public:
  /// Adds the module to the registry of live modules.
  ModuleBase() { enter(nullptr); }
  ModuleBase(const ModuleBase&) = delete;
  ModuleBase& operator=(const ModuleBase&) = delete;
  /// Takes over `other`'s registry record, and marks `other` as moved from.
  ModuleBase(ModuleBase&& other) noexcept { enter(&other); }
  /// Takes over `other`'s registry record, and marks `other` as moved from.
  ModuleBase& operator=(ModuleBase&& other) noexcept {
    if (this != &other) enter(&other);
    return *this;
  }
  virtual ~ModuleBase() { leave(); }

  /// Override this to list the module's submodules, parameters and buffers. Only what is listed is trained, saved and
  /// moved.
  virtual void members(nn::Members& /*list*/) {}

  /// The class's name, as printing and error messages show it.
  [[nodiscard]] virtual std::string name() const { return type_name(typeid(*this)); }
  /// The settings that printing shows after the name.
  [[nodiscard]] virtual std::string extra_repr() const { return {}; }

 protected:
  /// The wrapped module if this is a wrapper such as `AnyModule`, and otherwise this module.
  virtual ModuleBase& unwrapped() { return *this; }

 private:
  GRADWELL_MEMBER void leave() noexcept {
    const std::lock_guard lock(live_modules().mutex);
    live_modules().all.erase(this);
  }

  template <class>
  friend class Cloner;
  template <class>
  friend class Submodules;
  friend class ForgottenParts;
  friend class MemberAudit;
  friend class nn::Module;

  /// True for a layer that has no state but behaves differently after `eval()`, such as dropout.
  [[nodiscard]] virtual bool depends_on_mode() const { return false; }

  /// What the check for unlisted members knows about a module. Times are values of `LiveModules::clock`.
  struct Record {
    std::uint64_t made_at = 0;
    std::uint64_t listed_at = 0;    ///< when its members were first asked for; 0 if never
    const void* made_by = nullptr;  ///< identifies the thread that constructed it
    const void* listed_by = nullptr;
    std::size_t fields_begin = 0;  ///< the offsets of the fields that follow `nn::Module`'s, when it was last listed
    std::size_t fields_end = 0;
    bool is_moved_from = false;
    bool is_on_stack = false;
    bool is_audited = false;        ///< a check found no unlisted modules behind its pointers
    bool is_frozen = false;         ///< the whole module was frozen, so a weight assigned later does not train either
    bool may_hide_modules = false;  ///< a user's class with enough unexplained bytes to hold a pointer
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
    record_.fields_end = 0;  // the move may have sliced it, so the old size is not valid
    record_.is_on_stack = above_frame < stack_bytes;
    if (moved != nullptr) moved->record_.is_moved_from = true;
  }

  Record record_;
};

}  // namespace detail
}  // namespace gradwell

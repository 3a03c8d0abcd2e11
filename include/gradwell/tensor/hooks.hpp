// Hooks: users' callbacks on a tensor or a module.
#pragma once

#include <cstdint>
#include <utility>

#include "gradwell/base/dtype.hpp"
#include "gradwell/runtime/tracing.hpp"

namespace gradwell {

template <class T = float>
class Tensor;

/// A tensor whose element type is known only at run time. Every `Tensor<T>` converts to it.
/// It takes the same ops, which throw an Error where the types of their operands differ.
using AnyTensor = Tensor<AnyType>;

namespace detail {

/// A node in a linked list of hooks, which run in the order of registration.
class Hook : public GraphObject {
 public:
  /// Returns the replacement for `value`. For a hook on a module's output, `context` is the module's input.
  virtual AnyTensor call(const AnyTensor& context, const AnyTensor& value) = 0;
  /// Frees the function, and all that it captured.
  virtual void remove() = 0;
  [[nodiscard]] virtual bool is_removed() const = 0;

  /// Appends `hook`, and unlinks removed hooks on the way so that the list stays short.
  static void append(Ref<Hook>& list, Ref<Hook> hook) {
    Ref<Hook>* link = &list;
    while (*link) {
      if ((*link)->is_removed()) {
        *link = (*link)->next;
      } else {
        link = &(*link)->next;
      }
    }
    *link = std::move(hook);
  }

  Ref<Hook> next;
  Revision revision;
  std::uint32_t made_in = current_trace();
  int slot = 0;  ///< which output of a node it watches, or which side of a module
};

}  // namespace detail

/// Removes a hook that was registered on a tensor or a module. Destroying the handle leaves the hook in place.
class HookHandle {
 public:
  HookHandle() = default;
  /// For the library's own use.
  explicit HookHandle(detail::Ref<detail::Hook> hook) : hook_(std::move(hook)) {}

  /// Removes the hook, and frees its function. Does nothing if the handle is empty or the hook is already removed.
  void remove() {
    if (!hook_ || hook_->is_removed()) return;
    hook_->remove();
    hook_->made_in == detail::current_trace() ? hook_->revision.end() : hook_->revision.advance();
  }

 private:
  detail::Ref<detail::Hook> hook_;
};

}  // namespace gradwell

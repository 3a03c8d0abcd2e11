// Making and running hooks.
#pragma once

#include <memory>
#include <type_traits>
#include <utility>

#include "gradwell/autograd/view_history.hpp"

namespace gradwell::detail {

template <class Function>
class FunctionHook final : public Hook {
 public:
  explicit FunctionHook(Function function) : function_(std::make_shared<Function>(std::move(function))) {}

  AnyTensor call(const AnyTensor& context, const AnyTensor& value) override {
    const std::shared_ptr<Function> held = function_;  // it may remove itself
    return (*held)(context, value);
  }
  void remove() override { function_.reset(); }
  [[nodiscard]] bool is_removed() const override { return !function_; }

 private:
  std::shared_ptr<Function> function_;
};

template <class Function>
HookHandle add_hook(Ref<Hook>& list, int slot, Function function) {
  Ref<Hook> hook(new FunctionHook<Function>(std::move(function)));
  hook->slot = slot;
  Hook::append(list, hook);
  return HookHandle(std::move(hook));
}

/// What the user's function returns, or `kept` if that is nothing or an undefined tensor.
template <class Function, class... Arguments>
AnyTensor result_or(const AnyTensor& kept, Function& function, Arguments&&... arguments) {
  if constexpr (std::is_void_v<decltype(function(std::forward<Arguments>(arguments)...))>) {
    function(std::forward<Arguments>(arguments)...);
    return kept;
  } else {
    const AnyTensor result = function(std::forward<Arguments>(arguments)...);
    return result.defined() ? result : kept;
  }
}

GRADWELL_FUNCTION void run_hooks(const Ref<Hook>& list, int slot, const AnyTensor& context, AnyTensor& value) {
  for (Ref<Hook> hook = list; hook; hook = hook->next) {
    if (hook->slot != slot || hook->is_removed()) continue;
    depend_on(hook->revision);
    value = hook->call(context, value);
  }
}

}  // namespace gradwell::detail

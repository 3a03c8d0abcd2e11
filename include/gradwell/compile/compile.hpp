// gradwell::compile: records a function once, and then replays it. docs/compile.md says what that means for users.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

#include "gradwell/compile/lane.hpp"
#include "gradwell/compile/values.hpp"
#include "gradwell/nn/call.hpp"

namespace gradwell {

struct CompileOptions {
  std::int64_t max_plans = 8;  ///< past this, the one that was used longest ago is dropped
};

namespace detail::compiler {

/// Inside another recording, a function is just part of it. A loader's worker has a generator of its own.
inline bool must_run_eagerly() {
  for (const Observer* each = current_observer; each != nullptr; each = each->outer()) {
    if (each->needs_each_op()) return true;
  }
  return current_tracer != nullptr || generator_override != nullptr;
}

/// Its address tells one list of argument types from another.
template <class... Arguments>
inline char signature_tag = 0;

template <class... Arguments>
void describe_call(Call& call, const Arguments&... arguments) {
  call.key.clear();
  call.tensors.clear();
  call.key.push_back(reinterpret_cast<std::uintptr_t>(&signature_tag<std::decay_t<const Arguments>...>));
  (take_apart(
       arguments, [&](const AnyTensor& tensor) { call.tensors.push_back(&tensor); },
       [&](std::uint64_t word) { call.key.push_back(word); }),
   ...);
}

template <class Function, class... Arguments>
auto invoke_function(Function& function, Arguments&... arguments) {
  if constexpr (std::derived_from<Function, nn::Module>) {
    return nn::call(function, arguments...);
  } else {
    return std::invoke(function, arguments...);
  }
}

/// Untraced, since the function does not capture the caller's handles.
template <class... Arguments>
auto with_stand_ins([[maybe_unused]] std::span<const AnyTensor> placeholders, const Arguments&... arguments) {
  const Untraced untraced;
  std::tuple<std::decay_t<const Arguments>...> copies(arguments...);
  [[maybe_unused]] std::size_t next = 0;
  for_each_handle(copies, [&](AnyTensor& tensor) { tensor = placeholders[next++]; });
  return copies;
}

/// A `Lane::Body`.
template <class Result, class Function, class... Copies>
std::shared_ptr<void> run_on_stand_ins(Function& function, Lane& lane, std::span<const AnyTensor> placeholders,
                                       Copies&... copies) {
  Call before;
  describe_call(before, copies...);

  std::shared_ptr<Result> result;
  if constexpr (std::is_void_v<Result>) {
    invoke_function(function, copies...);
  } else {
    result = std::make_shared<Result>(invoke_function(function, copies...));
    for_each_handle(*result, [&](AnyTensor& tensor) { lane.results.push_back(std::move(tensor)); });
  }

  const Untraced untraced;
  Call after;
  describe_call(after, copies...);
  bool is_unchanged = after.key == before.key;
  for (std::size_t i = 0; is_unchanged && i < placeholders.size(); ++i)
    is_unchanged = after.tensors[i]->is_same(placeholders[i]);
  if (!is_unchanged)
    fail_untraceable("assigning to an argument", "return the new value, or change a tensor with copy_");
  return result;
}

}  // namespace detail::compiler

/// What `compile` returns. Copies share the function and its plans, and several threads may call it at once.
template <class Function>
class Compiled {
 public:
  template <class Given>
  Compiled(Given&& function, const CompileOptions& options)
      : shared_(std::make_shared<Shared>(std::forward<Given>(function), static_cast<std::size_t>(options.max_plans))) {
    if (options.max_plans < 1) detail::fail({"compile: max_plans must be 1 or more, but is ", options.max_plans});
  }

  template <class... Arguments>
  auto operator()(Arguments&&... arguments) const {
    using namespace detail::compiler;
    using Result = decltype(invoke_function(shared_->function, arguments...));
    if (must_run_eagerly()) return invoke_function(shared_->function, arguments...);

    const Lanes::Lease lane = shared_->lanes.template take<std::void_t<Function>>(shared_->max_plans);
    describe_call(lane->call, arguments...);
    const Lane::Outcome outcome = lane->replay();
    if (outcome == Lane::Outcome::needs_eager_run) return invoke_function(shared_->function, arguments...);
    if (outcome == Lane::Outcome::needs_recording) {
      lane->record([&](std::span<const AnyTensor> placeholders) {
        auto copies = with_stand_ins(placeholders, arguments...);
        return std::apply(
            [&](auto&... each) { return run_on_stand_ins<Result>(shared_->function, *lane, placeholders, each...); },
            copies);
      });
    }
    if constexpr (!std::is_void_v<Result>) {
      Result result = *static_cast<const Result*>(lane->rest_of_result);
      std::size_t next = 0;
      for_each_handle(result, [&](AnyTensor& tensor) { tensor = std::move(lane->results[next++]); });
      return result;
    }
  }

  /// Each plan, from the one used last: its launches, what was fused into them, and the size of its arena.
  [[nodiscard]] std::string explain() const { return shared_->lanes.explain(); }

 private:
  struct Shared {
    template <class Given>
    Shared(Given&& given, std::size_t most) : function(std::forward<Given>(given)), max_plans(most) {}

    Function function;
    std::size_t max_plans;
    detail::compiler::Lanes lanes;
  };

  std::shared_ptr<Shared> shared_;
};

/// Takes any callable on tensors, or a module. It keeps a copy, or a reference to a named one that cannot be copied.
template <class Function>
auto compile(Function&& function, const CompileOptions& options = {}) {
  using Plain = std::decay_t<Function>;
  constexpr bool refers = std::is_lvalue_reference_v<Function> &&
                          (std::derived_from<Plain, nn::Module> || !std::is_copy_constructible_v<Plain>);
  return Compiled<std::conditional_t<refers, Function, Plain>>(std::forward<Function>(function), options);
}

}  // namespace gradwell

#ifndef GRADWELL_PRECOMPILED
#include "gradwell/compile/plan_cache.hpp"
#endif

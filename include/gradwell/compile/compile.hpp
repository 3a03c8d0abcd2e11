// gradwell::compile: runs a function's ops as a plan of fused launches. docs/compile.md says what that means for users.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

#include "gradwell/compile/lane.hpp"
#include "gradwell/compile/values.hpp"

namespace gradwell {

/// Options of `compile`.
struct CompileOptions {
  std::int64_t max_plans = 8;  ///< plans to keep, 1 or more; beyond that the least recently used is dropped
  /// A promise that the function does the same at every call with like arguments: the C++ values that it captures never
  /// change, and its side effects need not be repeated. Calls then skip the function, and only replay its launches.
  bool assume_static = false;
};

namespace detail::compiler {

/// A call runs eagerly under an observer that needs every op; inside another compiled function, which it becomes part
/// of; and in a data loader's worker, which has its own random generator.
inline bool must_run_eagerly() {
  for (const Observer* each = current_observer; each != nullptr; each = each->outer()) {
    if (each->needs_each_op()) return true;
  }
  return current_deferral != nullptr || current_tracer != nullptr || generator_override != nullptr;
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

template <class... Values>
void list_tensors(Call& call, const Values&... values) {
  call.tensors.clear();
  (take_apart(
       values, [&](const AnyTensor& tensor) { call.tensors.push_back(&tensor); }, [](std::uint64_t /*word*/) {}),
   ...);
}

template <class... Arguments>
std::int64_t elements_in(const Arguments&... arguments) {
  std::int64_t count = 0;
  [[maybe_unused]] const auto add = [&](const AnyTensor& tensor) {
    if (const TensorCore* core = core_if_defined(tensor)) count += core->view.numel;
  };
  (take_apart(arguments, add, [](std::uint64_t /*word*/) {}), ...);
  return count;
}

/// Argument-dependent lookup finds `is_module` and `call_module` in nn/call.hpp, so this layer needs nothing of `nn`.
template <class Function>
concept IsModule = requires(Function* function) {
  is_module(Method{}, function);
};

template <class Function, class... Arguments>
[[gnu::noinline]] auto invoke_function(Function& function, Arguments&... arguments) {
  if constexpr (IsModule<Function>) {
    return call_module(Method{}, function, arguments...);
  } else {
    return std::invoke(function, arguments...);
  }
}

template <class Function, class... Arguments>
using ResultOf = decltype(invoke_function(std::declval<Function&>(), std::declval<Arguments&>()...));

/// How `compile` stores its argument: by reference if it is an lvalue module or a non-copyable lvalue, else by value.
template <class Function, class Plain = std::decay_t<Function>>
using Stored = std::conditional_t<
    std::is_lvalue_reference_v<Function> && (IsModule<Plain> || !std::is_copy_constructible_v<Plain>), Function, Plain>;

/// Copies the arguments, with each tensor replaced by its placeholder. Tracing is off meanwhile, or the caller's
/// tensors would be recorded as captured by the function.
template <class... Arguments>
auto with_placeholders([[maybe_unused]] std::span<const AnyTensor> placeholders, const Arguments&... arguments) {
  const Untraced untraced;
  std::tuple<std::decay_t<const Arguments>...> copies(arguments...);
  [[maybe_unused]] std::size_t next = 0;
  for_each_handle(copies, [&](AnyTensor& tensor) { tensor = placeholders[next++]; });
  return copies;
}

/// Implements `StaticLane::Body`. Throws if the function assigns to an argument, which a replay could not repeat.
template <class Result, class Function, class... Copies>
std::shared_ptr<void> run_on_placeholders(Function& function, StaticLane& lane, std::span<const AnyTensor> placeholders,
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

/// A compiled function, as `compile` returns it. Copies share the function and its plans. Several threads may call it
/// at once: a call that finds the plans in use records its own set.
template <class Function>
class Compiled {
 public:
  /// Prefer `compile`, which deduces `Function`.
  /// @throws Error if `options.max_plans` is below 1.
  template <class Given>
  Compiled(Given&& function, const CompileOptions& options)
      : shared_(std::make_shared<Shared>(std::forward<Given>(function), options)) {
    if (options.max_plans < 1) detail::fail({"compile: max_plans must be 1 or more, but is ", options.max_plans});
  }

  /// Calls the function, and runs its ops as a plan. With `assume_static`, it replays the plan that fits the arguments,
  /// and calls the function only to record one.
  /// @param arguments  Tensors, numbers and strings, also in containers, tuples, optionals and plain structs.
  /// @return The function's result, which stays valid after later calls.
  /// @throws Error with `assume_static`, if the function does what cannot be replayed, such as reading a tensor's
  ///   values on the host.
  template <class... Arguments>
  detail::compiler::ResultOf<Function, Arguments...> operator()(Arguments&&... arguments) const {
    using namespace detail::compiler;
    if (must_run_eagerly()) return invoke_function(shared_->function, arguments...);
    if (shared_->assumes_static) return replay(arguments...);
    const std::int64_t elements = elements_in(arguments...);
    if (shared_->pause.covers(elements)) return invoke_function(shared_->function, arguments...);
    return run_listed(elements, arguments...);
  }

  /// Describes each plan, the most recently used first: its launches, what was fused, and the size of its arena.
  [[nodiscard]] std::string explain() const { return shared_->lanes.explain(); }

 private:
  template <class... Arguments>
  auto run_listed(std::int64_t elements, Arguments&... arguments) const {
    using namespace detail::compiler;
    using Result = ResultOf<Function, Arguments...>;
    const auto lane = shared_->lanes.take(&make_listing_lane<std::void_t<Function>>, shared_->max_plans);
    list_tensors(lane->call, arguments...);
    std::optional<std::conditional_t<std::is_void_v<Result>, bool, Result>> result;
    const auto body = [&] {
      if constexpr (std::is_void_v<Result>) {
        invoke_function(shared_->function, arguments...);
      } else {
        list_tensors(lane->call, result.emplace(invoke_function(shared_->function, arguments...)));
      }
    };
    if (const std::int64_t calls = lane->run(std::cref(body)); calls > 0) shared_->pause.start(calls, elements);
    if constexpr (!std::is_void_v<Result>) return std::move(*result);  // NOLINT(bugprone-unchecked-optional-access)
  }

  template <class... Arguments>
  auto replay(Arguments&... arguments) const {
    using namespace detail::compiler;
    using Result = ResultOf<Function, Arguments...>;
    const auto lane = shared_->lanes.take(&make_static_lane<std::void_t<Function>>, shared_->max_plans);
    describe_call(lane->call, arguments...);
    const StaticLane::Outcome outcome = lane->replay();
    if (outcome == StaticLane::Outcome::needs_eager_run) return invoke_function(shared_->function, arguments...);
    if (outcome == StaticLane::Outcome::needs_recording) {
      lane->record([&](std::span<const AnyTensor> placeholders) {
        auto copies = with_placeholders(placeholders, arguments...);
        return std::apply(
            [&](auto&... each) { return run_on_placeholders<Result>(shared_->function, *lane, placeholders, each...); },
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

  struct Shared {
    template <class Given>
    Shared(Given&& given, const CompileOptions& options)
        : function(std::forward<Given>(given)),
          max_plans(static_cast<std::size_t>(options.max_plans)),
          assumes_static(options.assume_static) {}

    Function function;
    std::size_t max_plans;
    bool assumes_static;
    detail::compiler::Pause pause;
    detail::compiler::Lanes lanes;
  };

  std::shared_ptr<Shared> shared_;
};

/// Wraps a function so that its ops run as a plan of fused launches, in less time and memory. The function's own code
/// still runs at every call, so the results follow its branches and the values that it captures. See docs/compile.md.
/// @param function  Any callable on tensors, or a module. It is copied or moved, except that an lvalue module or
///   non-copyable lvalue is held by reference, and must outlive the result.
/// @throws Error if `options.max_plans` is below 1.
template <class Function>
Compiled<detail::compiler::Stored<Function>> compile(Function&& function, const CompileOptions& options = {}) {
  return Compiled<detail::compiler::Stored<Function>>(std::forward<Function>(function), options);
}

}  // namespace gradwell

#ifndef GRADWELL_PRECOMPILED
#include "gradwell/compile/lister.hpp"
#include "gradwell/compile/plan_cache.hpp"
#endif

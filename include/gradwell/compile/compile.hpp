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

namespace gradwell {

/// Options of `compile`.
struct CompileOptions {
  std::int64_t max_plans = 8;  ///< plans to keep, 1 or more; beyond that the least recently used is dropped
};

namespace detail::compiler {

/// A call runs eagerly under an observer that needs every op; inside another recording, which it becomes part of; and
/// in a data loader's worker, which has its own random generator.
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

/// Argument-dependent lookup finds `is_module` and `call_module` in nn/call.hpp, so this layer needs nothing of `nn`.
template <class Function>
concept IsModule = requires(Function* function) {
  is_module(Method{}, function);
};

template <class Function, class... Arguments>
auto invoke_function(Function& function, Arguments&... arguments) {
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

/// Implements `Lane::Body`. Throws if the function assigns to an argument, which a replay could not repeat.
template <class Result, class Function, class... Copies>
std::shared_ptr<void> run_on_placeholders(Function& function, Lane& lane, std::span<const AnyTensor> placeholders,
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
      : shared_(std::make_shared<Shared>(std::forward<Given>(function), static_cast<std::size_t>(options.max_plans))) {
    if (options.max_plans < 1) detail::fail({"compile: max_plans must be 1 or more, but is ", options.max_plans});
  }

  /// Replays the plan that fits the arguments. If there is none, runs the function and records one.
  /// @param arguments  Tensors, numbers and strings, also in containers, tuples, optionals and plain structs. Each
  ///   combination of tensor shapes, strides, types and devices, and of other values, has its own plan.
  /// @return The function's result, which stays valid after later calls. Backward cannot pass through it.
  /// @throws Error if the function does what cannot be replayed, such as reading a tensor's values on the host.
  template <class... Arguments>
  detail::compiler::ResultOf<Function, Arguments...> operator()(Arguments&&... arguments) const {
    using namespace detail::compiler;
    using Result = ResultOf<Function, Arguments...>;
    if (must_run_eagerly()) return invoke_function(shared_->function, arguments...);

    const Lanes::Lease lane = shared_->lanes.template take<std::void_t<Function>>(shared_->max_plans);
    describe_call(lane->call, arguments...);
    const Lane::Outcome outcome = lane->replay();
    if (outcome == Lane::Outcome::needs_eager_run) return invoke_function(shared_->function, arguments...);
    if (outcome == Lane::Outcome::needs_recording) {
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

  /// Describes each plan, the most recently used first: its launches, what was fused, and the size of its arena.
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

/// Wraps a function so that its first call is recorded, and later calls replay the fused launches. A replay runs none
/// of the function's C++ code, so branches and captured numbers stay as they were recorded. See docs/compile.md.
/// @param function  Any callable on tensors, or a module. It is copied or moved, except that an lvalue module or
///   non-copyable lvalue is held by reference, and must outlive the result.
/// @throws Error if `options.max_plans` is below 1.
template <class Function>
Compiled<detail::compiler::Stored<Function>> compile(Function&& function, const CompileOptions& options = {}) {
  return Compiled<detail::compiler::Stored<Function>>(std::forward<Function>(function), options);
}

}  // namespace gradwell

#ifndef GRADWELL_PRECOMPILED
#include "gradwell/compile/plan_cache.hpp"
#endif

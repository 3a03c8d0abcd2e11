// Building a model without drawing the weights that a file will replace.
#pragma once

#include <concepts>
#include <type_traits>
#include <utility>

#include "gradwell/nn/module.hpp"
#include "gradwell/nn/unset_values.hpp"

namespace gradwell::nn::utils {

/// Calls `build()` with this thread's random draws turned off: `skip_init([] { return nn::resnet50(); })`. A tensor
/// that would be drawn, or computed from a drawn one, has no values. It may be moved to a device, and any other use
/// throws until `load_state_dict`, `copy_` or a function of `nn::init` has filled it. Constants, such as a norm's
/// weight of 1, are set as usual.
/// @return What `build` returns.
/// @throws Error if `build` reads a drawn value on the host.
template <std::invocable Build>
std::invoke_result_t<Build> skip_init(Build&& build) {
  detail::SkipDraws<detail::Lazy<void, std::remove_reference_t<Build>>> skip_draws;
  return std::forward<Build>(build)();
}

/// The same for `M(arguments...)`: `skip_init<nn::Linear<>>(784, 10)`.
template <std::derived_from<Module> M, class... Arguments>
M skip_init(Arguments&&... arguments) {
  return skip_init([&] { return M(std::forward<Arguments>(arguments)...); });
}

}  // namespace gradwell::nn::utils

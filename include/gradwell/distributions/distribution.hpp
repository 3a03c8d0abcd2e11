// What all distributions share: their shapes, and the checks of their arguments.
#pragma once

#include <atomic>
#include <concepts>
#include <cstddef>
#include <limits>
#include <numbers>
#include <optional>
#include <vector>

#include "gradwell/gradwell.hpp"

namespace gradwell {
namespace detail {

GRADWELL_SHARED inline constinit std::atomic<bool> validates_by_default{true};

}  // namespace detail

namespace distributions {

/// Options of every distribution.
struct DistributionOptions {
  /// Checks the parameters, and that values given to `log_prob` and `cdf` are possible. That reads them on the host, so
  /// it waits for a GPU and splits a compiled step. By default it is on.
  std::optional<bool> validate_args = {};
};

/// Sets whether distributions that are made from now on, on any thread, validate their arguments by default.
inline void set_default_validate_args(bool validate) { detail::validates_by_default = validate; }

}  // namespace distributions

namespace detail {

inline constexpr double half_log_two_pi = 0.91893853320467274178;

/// The element type of a distribution with these parameters: the tensors', or float if both are numbers.
template <class First, class Second = double>
using ParameterType = Fractional<Common<First, Second>>;

inline Shape followed_by(Shape shape, const Shape& tail) {
  for (const std::int64_t size : tail) shape.push_back(size);
  return shape;
}

/// The sizes before the last `count`. Throws if there are too few.
inline Shape all_but_last(const char* name, const char* what, const Shape& shape, int count) {
  if (shape.ndim() < count) fail({name, ": ", what, " needs ", count, " or more dimensions, but has shape ", shape});
  return {shape.begin(), shape.end() - count};
}

/// A parameter as a tensor. A number goes to the device of the other parameter.
template <class T, class Given, class Other = double>
Tensor<T> as_parameter(const Given& given, [[maybe_unused]] const Other& other = {}) {
  if constexpr (is_tensor<Given>) {
    require_same_type<T, typename Given::value_type>();
    return given.template as<T>();
  } else if constexpr (is_tensor<Other>) {
    return full<T>({}, given, other.device());
  } else {
    return full<T>({}, given);
  }
}

/// The values brought within the bounds, with the gradient of those given. It keeps rounded samples in the support.
template <class T>
Tensor<T> nudged_into(const Tensor<T>& values, T low, T high) {
  const Tensor<T> plain = values.detach();
  return needs_grad(values) ? values + (clamp(plain, low, high) - plain) : clamp(values, low, high);
}

/// The base of all distributions. A sample has the shape `sample_shape`, `batch_shape()`, `event_shape()`, in a row.
template <class Derived, class T>
class DistributionBase {
  static_assert(std::same_as<T, float> || std::same_as<T, double>,
                "gradwell: a distribution takes float or double; convert with cast<float>() or as<float>()");

 public:
  using value_type = T;  ///< the element type of the parameters

  /// The shape of the array of independent distributions that this stands for.
  [[nodiscard]] const Shape& batch_shape() const { return batch_; }
  /// The shape of one draw from one of them.
  [[nodiscard]] const Shape& event_shape() const { return event_; }

  /// The square root of `variance()`.
  [[nodiscard]] Tensor<T> stddev() const { return sqrt(static_cast<const Derived&>(*this).variance()); }
  /// Draws with no history, from the generator of the parameters' device.
  [[nodiscard]] Tensor<T> sample(const Shape& sample_shape = {}) const {
    const NoGrad no_grad;
    return static_cast<const Derived&>(*this).rsample(sample_shape);
  }

 protected:
  DistributionBase(const char* name, const distributions::DistributionOptions& options)
      : name_(name), validates_(options.validate_args.value_or(validates_by_default.load())) {}

  /// Expands two parameters to one shape, which becomes the batch's.
  void broadcast(Tensor<T>& first, Tensor<T>& second) {
    check_same_device(name_, view_of(first), view_of(second));
    batch_ = broadcast_shapes(name_, first.shape(), second.shape());
    if (first.shape() != batch_) first = first.expand(batch_);
    if (second.shape() != batch_) second = second.expand(batch_);
  }

  [[nodiscard]] Shape extended(const Shape& sample_shape) const {
    return followed_by(followed_by(sample_shape, batch_), event_);
  }

  /// If it validates, throws unless `test(values)` is true throughout. The values broadcast to that mask.
  template <class U, class Test>
  void check(const char* rule, const Tensor<U>& values, const Test& test) const {
    if (!validates_) return;
    refuse_if_tracing("validating a distribution's arguments", "give it {.validate_args = false}");
    const NoGrad no_grad;
    const Tensor<bool> holds = test(values);
    if (holds.all().item()) return;
    const std::vector<bool> mask = holds.to_vector();
    std::size_t place = 0;
    while (mask[place]) ++place;
    const U found = values.expand(holds.shape()).to_vector()[place];
    fail({name_, ": ", rule, ", but found ", found, " at element ", place, " of shape ", holds.shape()});
  }

  void check_positive(const char* rule, const Tensor<T>& values) const {
    check(rule, values, [](const Tensor<T>& x) { return x > 0; });
  }
  void check_real(const char* rule, const Tensor<T>& values) const {
    check(rule, values, [](const Tensor<T>& x) { return ~isnan(x); });
  }

  /// The shape of `log_prob(value)`. Throws unless the value ends with the event's shape, and fits the batch.
  [[nodiscard]] Shape batch_shape_with(const Shape& value) const {
    const Shape leading = all_but_last(name_, "the value", value, event_.ndim());
    if (followed_by(leading, event_) != value)
      fail({name_, ": the value's shape ", value, " does not end with the event's shape ", event_});
    return broadcast_shapes(name_, leading, batch_);
  }

  template <class U, class Test>
  void check_value(const char* rule, const Tensor<U>& value, const Test& test) const {
    (void)batch_shape_with(value.shape());
    check(rule, value, test);
  }

  const char* name_;
  bool validates_;
  Shape batch_;
  Shape event_;
};

}  // namespace detail
}  // namespace gradwell

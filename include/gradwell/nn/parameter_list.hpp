#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <utility>
#include <vector>

#include "gradwell/nn/module.hpp"

namespace gradwell::nn {

/// A list of parameters, named "0", "1" and so on.
template <class T = float>
class ParameterList : public Module {
 public:
  using value_type = T;  ///< the element type

  ParameterList() = default;
  /// Appends each tensor, as `push_back` does.
  ParameterList(std::initializer_list<Tensor<T>> values) : ParameterList(std::vector<Tensor<T>>(values)) {}
  /// Appends each tensor, as `push_back` does.
  explicit ParameterList(const std::vector<Tensor<T>>& values) {
    for (const Tensor<T>& value : values) push_back(value);
  }

  /// Appends the tensor itself, not a copy, and turns its gradient on unless it was frozen.
  /// @throws Error if it is undefined, or is the result of an op that recorded a gradient.
  void push_back(Tensor<T> value) {
    if (!value.is_leaf()) detail::fail({name(), ": a parameter must be a leaf, not the result of an op: detach() it"});
    if (!detail::core_of(value).is_frozen) value.requires_grad_();
    items_.push_back(std::move(value));
    revision().advance();
  }

  /// The number of parameters.
  [[nodiscard]] std::size_t size() const { return items().size(); }
  /// Whether there are no parameters.
  [[nodiscard]] bool empty() const { return items().empty(); }
  /// An iterator to the first parameter.
  [[nodiscard]] typename std::vector<Tensor<T>>::const_iterator begin() const { return items_.begin(); }
  /// An iterator past the last parameter.
  [[nodiscard]] typename std::vector<Tensor<T>>::const_iterator end() const { return items().end(); }

  /// The parameter at `index`. A negative index counts from the end.
  /// @throws Error if `index` is out of range.
  template <detail::Integer Index>
  Tensor<T>& operator[](Index index) {
    return items_[position(static_cast<std::int64_t>(index))];
  }
  template <detail::Integer Index>
  const Tensor<T>& operator[](Index index) const {
    return items_[position(static_cast<std::int64_t>(index))];
  }

  /// A list of the same length, for `nn::clone` to fill.
  [[nodiscard]] ParameterList clone_structure() const {
    ParameterList made;
    made.items_.resize(items_.size());
    return made;
  }

  void members(Members& list) override {
    for (std::size_t i = 0; i < items_.size(); ++i) list.parameter(detail::join({i}), items_[i]);
  }

 private:
  /// Makes a function being traced depend on the number of parameters.
  [[nodiscard]] const std::vector<Tensor<T>>& items() const {
    detail::depend_on(revision());
    return items_;
  }

  [[nodiscard]] std::size_t position(std::int64_t index) const {
    const auto count = static_cast<std::int64_t>(size());
    if (index < -count || index >= count)
      detail::fail({name(), ": index ", index, " is out of range for ", count, " parameters"});
    return static_cast<std::size_t>(index < 0 ? index + count : index);
  }

  std::vector<Tensor<T>> items_;
};

}  // namespace gradwell::nn

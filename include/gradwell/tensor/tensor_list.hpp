#pragma once

#include <concepts>
#include <initializer_list>
#include <vector>

#include "gradwell/tensor/tensor.hpp"

namespace gradwell {

/// An argument that takes one tensor, `{w, b}`, or a container of typed or untyped tensors.
class TensorList {
 public:
  using value_type = AnyTensor;  ///< the type of an item

  TensorList() = default;
  /// A list of one tensor.
  TensorList(const AnyTensor& tensor) : tensors_(1, tensor) {}
  /// From tensors in braces, which may differ in element type.
  TensorList(std::initializer_list<AnyTensor> tensors) : tensors_(tensors) {}
  /// From a container of tensors, such as a `std::vector<Tensor<float>>`.
  template <class Range, std::derived_from<AnyTensor> = typename Range::value_type>
  TensorList(const Range& tensors) : tensors_(tensors.begin(), tensors.end()) {}

  /// The number of tensors.
  [[nodiscard]] std::size_t size() const { return tensors_.size(); }
  /// An iterator to the first tensor.
  [[nodiscard]] const AnyTensor* begin() const { return tensors_.data(); }
  /// An iterator past the last tensor.
  [[nodiscard]] const AnyTensor* end() const { return tensors_.data() + tensors_.size(); }
  /// The tensor at `index`, which is not checked.
  const AnyTensor& operator[](std::size_t index) const { return tensors_[index]; }

 private:
  detail::List<AnyTensor> tensors_;
};

}  // namespace gradwell

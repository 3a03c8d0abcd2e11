#pragma once

#include <concepts>
#include <initializer_list>
#include <vector>

#include "gradwell/tensor/tensor.hpp"

namespace gradwell {

/// An argument that takes one tensor, `{w, b}`, or a container of typed or untyped tensors.
class TensorList {
 public:
  using value_type = AnyTensor;

  TensorList() = default;
  TensorList(const AnyTensor& tensor) : tensors_(1, tensor) {}
  TensorList(std::initializer_list<AnyTensor> tensors) : tensors_(tensors) {}
  template <class Range, std::derived_from<AnyTensor> = typename Range::value_type>
  TensorList(const Range& tensors) : tensors_(tensors.begin(), tensors.end()) {}

  [[nodiscard]] std::size_t size() const { return tensors_.size(); }
  [[nodiscard]] const AnyTensor* begin() const { return tensors_.data(); }
  [[nodiscard]] const AnyTensor* end() const { return tensors_.data() + tensors_.size(); }
  const AnyTensor& operator[](std::size_t index) const { return tensors_[index]; }

 private:
  detail::List<AnyTensor> tensors_;
};

}  // namespace gradwell

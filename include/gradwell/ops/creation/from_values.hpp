// Tensors made from the user's own values: copied, or borrowed.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <type_traits>
#include <vector>

#include "gradwell/ops/creation/factories.hpp"
#include "gradwell/ops/shape/views.hpp"

namespace gradwell {
namespace detail {

/// A number, or braced lists nested to any depth. It points into the caller's initializer lists, so use it only as a
/// parameter.
template <class T>
class NestedValues {
 public:
  template <Scalar Value>
  NestedValues(Value number) : number_(element_from<T>("tensor", number)), whole_(rounded_whole<T>(number)) {}
  template <Complex Value>
  requires Complex<T> NestedValues(Value number) : number_(number) {}
  NestedValues(std::initializer_list<NestedValues> items) : items_(std::data(items)), count_(std::ssize(items)) {}

  /// The shape, taken from the first item at each depth.
  [[nodiscard]] Shape shape() const {
    Shape shape;
    for (const NestedValues* list = this; list != nullptr && list->count_ >= 0;
         list = list->count_ > 0 ? list->items_ : nullptr) {
      shape.push_back(list->count_);
    }
    return shape;
  }

  void write(T*& next, const Shape& shape, bool may_round, int depth = 0) const {
    if (count_ != (depth < shape.ndim() ? shape[depth] : -1)) {
      fail({"tensor: the nested lists are uneven: the first ones give shape ", shape});
    }
    if (!may_round) refuse_rounded_whole("tensor", whole_);
    if (count_ < 0) *next++ = number_;
    for (std::int64_t i = 0; i < count_; ++i) items_[i].write(next, shape, may_round, depth + 1);
  }

 private:
  T number_{};
  std::int64_t whole_ = 0;  // the integer that was given, if `number_` rounds it
  const NestedValues* items_ = nullptr;
  std::int64_t count_ = -1;  // -1 if this is a number and not a list
};

/// `write(T*)` fills in the `count` values on the host.
template <class T, class Write>
Tensor<T> from_host(std::int64_t count, const Shape& shape, Device device, const Write& write) {
  if (count_elements("tensor", shape) != count) {
    fail({"tensor: shape ", shape, " needs ", count_elements("tensor", shape), " values, but got ", count});
  }
  auto host = typed<T>(allocate("tensor", element_type<T>(), shape, host_backend()));
  note_host_access(view_of(host));
  write(view_of(host).template data<T>());
  return typed<T>(transfer(host, backend_of(device)));
}

template <class Named, class Deduced>
using NamedOr = std::conditional_t<std::is_void_v<Named>, Deduced, Named>;

/// The number at the bottom of nested containers, or void.
template <class X>
struct LeafOf : std::type_identity<std::conditional_t<Scalar<X>, X, void>> {};
template <class Range>
requires requires(const Range& range) {
  std::size(range);
  *std::begin(range);
} &&(!std::is_convertible_v<Range, std::string_view>)struct LeafOf<Range>
    : LeafOf<std::remove_cvref_t<decltype(*std::begin(std::declval<const Range&>()))>> {
};

/// A vector, span or array of numbers, or of such containers.
template <class Range>
concept NumberRange = !Scalar<Range> && Scalar<typename LeafOf<Range>::type>;

template <class Named, class Range>
using ElementOf = NamedOr<Named, typename LeafOf<Range>::type>;

/// Taken from the first item at each depth.
template <class X>
Shape nesting_of(const X& values) {
  Shape shape;
  if constexpr (!Scalar<X>) {
    if (std::size(values) > 0) shape = nesting_of(*std::begin(values));
    shape.insert(0, std::ssize(values));
  }
  return shape;
}

template <class T, class X>
void write_nested(T*& next, const X& values, const Shape& shape, int depth = 0) {
  if constexpr (Scalar<X>) {
    *next++ = element_from<T>("tensor", values);
  } else {
    if (std::ssize(values) != shape[depth])
      fail({"tensor: the nested lists are uneven: the first ones give shape ", shape});
    for (const auto& item : values) write_nested(next, item, shape, depth + 1);
  }
}

/// A deduced Device parameter cannot match `{}`, so `{}` in that position picks the overload that takes a shape.
template <class D>
concept DeviceArgument = std::same_as<D, Device>;

}  // namespace detail

/// A tensor of `shape`, from values in braces, in row-major order. The element type is float, unless one is named.
/// @throws Error if their count does not fit the shape, or if a value does not fit the type.
template <class Named = void>
Tensor<detail::NamedOrFloat<Named>> tensor(const detail::NestedValues<detail::NamedOrFloat<Named>>& values,
                                           const Shape& shape, Device device = {}) {
  using T = detail::NamedOrFloat<Named>;
  const Shape nesting = values.shape();
  return detail::from_host<T>(detail::count_elements("tensor", nesting), shape, device,
                              [&](T* next) { values.write(next, nesting, !std::is_void_v<Named>); });
}

/// A tensor on `device`, from a number, a braced list or nested ones.
template <class Named = void, detail::DeviceArgument D>
Tensor<detail::NamedOrFloat<Named>> tensor(const detail::NestedValues<detail::NamedOrFloat<Named>>& values, D device) {
  return tensor<Named>(values, values.shape(), device);
}

/// From a number, a braced list or nested ones. The element type is float, unless one is named.
/// @throws Error if the lists are uneven, or if no type is named and float would round an integer.
template <class Named = void>
Tensor<detail::NamedOrFloat<Named>> tensor(const detail::NestedValues<detail::NamedOrFloat<Named>>& values) {
  return tensor<Named>(values, Device::cpu());
}

/// A tensor of `shape` that copies a vector, a span or an array, or nested ones, in row-major order. The element type
/// is theirs, unless one is named.
/// @throws Error if the count does not fit the shape, if nested ones are uneven, or if a value does not fit the type.
template <class Named = void, detail::NumberRange Range>
Tensor<detail::ElementOf<Named, Range>> tensor(const Range& values, const Shape& shape, Device device = {}) {
  using T = detail::ElementOf<Named, Range>;
  const Shape nesting = detail::nesting_of(values);
  return detail::from_host<T>(detail::count_elements("tensor", nesting), shape, device,
                              [&](T* next) { detail::write_nested(next, values, nesting); });
}

/// The same on `device`, with a dimension for each level of nesting.
template <class Named = void, detail::NumberRange Range, detail::DeviceArgument D>
Tensor<detail::ElementOf<Named, Range>> tensor(const Range& values, D device) {
  return tensor<Named>(values, detail::nesting_of(values), device);
}

/// The same on the CPU.
template <class Named = void, detail::NumberRange Range>
Tensor<detail::ElementOf<Named, Range>> tensor(const Range& values) {
  return tensor<Named>(values, Device::cpu());
}

/// Uses `data` without copying it. The memory stays the caller's, and must outlive the tensor and its views.
/// @param strides  In elements, one for each size.
/// @throws Error if the pointer is null, misaligned or not on `device`, or if a stride is negative.
template <class T>
Tensor<T> from_blob(T* data, const Shape& shape, const Shape& strides, Device device = {}) {
  using namespace detail;
  static_assert(!std::is_const_v<T>, "gradwell: from_blob needs writable memory; copy constant data with tensor()");
  refuse_if_tracing("from_blob", "call it outside the compiled function, and pass or capture the tensor");
  const std::int64_t count = count_elements("from_blob", shape);
  bool valid = strides.ndim() == shape.ndim();
  for (int dim = 0; valid && dim < shape.ndim(); ++dim) {
    valid = strides[dim] >= 0 && strides[dim] <= (std::int64_t{1} << 56) / std::max<std::int64_t>(shape[dim], 1);
  }
  if (!valid)
    fail({"from_blob: strides ", strides, " do not suit shape ", shape,
          ": expected one for each size, none negative or huge"});
  if (data == nullptr && count > 0) fail({"from_blob: the pointer is null, but shape ", shape, " has elements"});
  if (reinterpret_cast<std::uintptr_t>(data) % alignof(T) != 0) {
    fail({"from_blob: the pointer is not aligned to the ", alignof(T), " bytes of ", dtype_of<T>});
  }
  if (count > 0 && !backend_of(device).can_use(data)) {
    fail({"from_blob: the pointer is not to memory on ", device, ": borrow it where it lies, and move it with to()"});
  }
  const Layout layout{shape, strides, 0};
  const Ref<Storage> storage(new Storage(element_type<T>(), extent(layout), backend_of(device), data));
  storage->expose(Exposure::writable);
  return typed<T>(alias(make_view("from_blob", storage, layout)));
}

/// The same, for memory in row-major order.
template <class T, detail::DeviceArgument D = Device>
Tensor<T> from_blob(T* data, const Shape& shape, D device = {}) {
  (void)detail::count_elements("from_blob", shape);
  return from_blob(data, shape, detail::row_major(shape).strides, device);
}

}  // namespace gradwell

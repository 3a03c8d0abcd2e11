// Python's indexing, for reading and for writing: `x[mask]`, `x[rows, columns]` and `x[1:, columns] = values`.
#pragma once

#include <cstdint>

#include "gradwell/ops/elementwise/logic.hpp"
#include "gradwell/ops/indexing/basic_index.hpp"
#include "gradwell/ops/indexing/gather.hpp"
#include "gradwell/ops/shape/joining.hpp"

namespace gradwell {

namespace detail {

GRADWELL_LAZY Tensor<std::int64_t> nonzero_impl(const Tensor<bool>& given) {
  const Tensor<bool> mask = packed(given);
  auto result = allocate_beside<std::int64_t>("nonzero", mask, {sum(mask).item(), mask.ndim()});
  if (result.numel() > 0) launch<ops::Nonzero, bool>(DType::boolean, {.indices = writes(result), .mask = reads(mask)});
  return result;
}
GRADWELL_COMPILE_ONCE(nonzero_impl<>);

/// Combines several index tensors into one linear index over the indexed dimensions, flattened together.
GRADWELL_LAZY class IndexPlan {
  using Int = std::int64_t;

 public:
  IndexPlan(IndexingOp op, const AnyTensor& input, const TensorList& indices) : how_{op} {
    const Shape& sizes = sizes_of(input);
    DimSet indexed = 0;
    int dim = 0;
    int whole = 0;   // dimensions so far
    int place = -1;  // of the indexed dimensions in the result: where they are, or first if whole ones lie between them
    for (const AnyTensor& given : indices) {
      const int covered = given.defined() && given.dtype() == DType::boolean ? static_cast<int>(given.ndim()) : 1;
      if (given.defined()) {
        if (!is_single_integer(given)) place = place < 0 || place == whole ? whole : 0;
        add(given.to(input.device()), dim, {sizes.begin() + dim, sizes.begin() + dim + covered}, sizes);
        indexed |= first_dims(covered) << dim;
      } else {
        ++whole;
      }
      dim += covered;
    }
    arrange(sizes, indexed, std::max(place, 0));
    if (lines_[0] * lines_[2] == 0) (void)counted_from_one(flat_, how_.dim, length_);  // no kernel would check them
  }

  [[nodiscard]] const Dims& order() const { return order_; }
  [[nodiscard]] const Shape& lines() const { return lines_; }
  [[nodiscard]] const Shape& result_shape() const { return result_; }
  [[nodiscard]] IndexingParameters how(bool adds = false) const { return {how_.op, how_.dim, adds}; }
  [[nodiscard]] AnyTensor index() const { return for_all_lines(name_of(how_.op), flat_, lines_); }

  [[nodiscard]] AnyTensor lines_of(const AnyTensor& input) const {
    return reshaped(name_of(how_.op), permuted(name_of(how_.op), input, order_), lines_);
  }

 private:
  void add(const AnyTensor& given, int dim, const Shape& covered, const Shape& sizes) {
    const char* op = name_of(how_.op);
    Tensor<Int> positions;
    if (given.dtype() == DType::boolean) {
      if (sizes_of(given) != covered) {
        fail({op, ": the mask ", sizes_of(given), " does not fit shape ", sizes, " from dimension ", dim, ": expected ",
              covered});
      }
      positions = flatten(nonzero_impl(flatten(typed<bool>(given))));
    } else if (given.dtype() == DType::int64 || given.dtype() == DType::int32) {
      positions = given.dtype() == DType::int64 ? typed<Int>(given) : cast<Int>(typed<std::int32_t>(given));
    } else {
      fail({op, ": an index must hold int64, int32 or bool, not ", given.dtype(),
            ": make it with arange<std::int64_t> or tensor<std::int64_t>, or cast it"});
    }
    const std::int64_t length = count_elements(op, covered);
    if (flat_.defined()) {
      (void)broadcast_shapes(op, flat_.shape(), positions.shape());
      const Tensor<Int> major = counted_from_one(flat_, how_.dim, length_);
      const Tensor<Int> minor = counted_from_one(positions, dim, length);
      // A GPU keeps running after a bad index, so the combined index must be out of range too, or it would be written.
      flat_ = (major * length + minor).sub_(length + 1);
      if (!flat_.device().is_cpu()) flat_ = where(major * minor == 0, length_ * length, flat_);
    } else {
      flat_ = positions;
      how_.dim = dim;
    }
    length_ *= length;
  }

  /// The indices plus 1, with the negative ones wrapped. The gather checks them: on a GPU, a bad one gives 0.
  [[nodiscard]] Tensor<Int> counted_from_one(const Tensor<Int>& positions, int dim, std::int64_t length) const {
    const auto pick_from = [&](const Tensor<Int>& table) {
      const AnyTensor lines =
          gather_lines<Kernels<Int>>(table, reshape(positions, {1, positions.numel(), 1}), {how_.op, dim});
      return typed<Int>(reshape(lines, positions.shape()));
    };
    if (length <= positions.numel())
      return pick_from(reshape(arange<Int>(1, length + 1, positions.device()), {1, length, 1}));
    return pick_from(expand(ones<Int>({}, positions.device()), {1, length, 1})) *
           where(positions < 0, positions + (length + 1), positions + 1);
  }

  /// Permutes the indexed dimensions so that they are adjacent, starting at `place`.
  void arrange(const Shape& sizes, DimSet indexed, int place) {
    const Dims all = identity_order(sizes.ndim());
    order_ = without_dims(all, indexed);
    result_ = without_dims(sizes, indexed);
    const char* op = name_of(how_.op);
    lines_ = {count_elements(op, {result_.begin(), result_.begin() + place}), length_,
              count_elements(op, {result_.begin() + place, result_.end()})};
    for (int at = place; const std::int64_t dim : without_dims(all, ~indexed)) order_.insert(at++, dim);
    for (int at = place; const std::int64_t size : flat_.shape()) result_.insert(at++, size);
  }

  IndexingParameters how_;
  Tensor<Int> flat_;
  std::int64_t length_ = 1;
  Dims order_;
  Shape lines_;
  Shape result_;
};

/// Values that are written may have more dimensions than their place, if those are of size 1 and come first.
GRADWELL_LAZY AnyTensor without_leading_ones(const char* op, const AnyTensor& values, const Shape& place) {
  Shape shape = values.shape();
  while (shape.ndim() > place.ndim() && shape[0] == 1) shape.erase(0);
  if (!broadcasts_to(shape, place))
    fail({op, ": the values ", sizes_of(values), " do not broadcast to the indexed shape ", place});
  return shape.ndim() == values.ndim() ? values : reshaped(op, values, shape);
}

template <class K>
void index_put_impl(const AnyTensor& self, const TensorList& indices, const AnyTensor& values, bool accumulates) {
  const char* op = "index_put_";
  if constexpr (Untyped<K> || std::same_as<K, bool>) {
    if (accumulates && self.dtype() == DType::boolean) {
      const Tensor<std::int64_t> counts = cast<std::int64_t>(typed<bool>(self));
      index_put_impl<Summed<K>>(counts, indices, cast<std::int64_t>(typed<bool>(values)), true);
      return assign(self, counts != 0);
    }
  }
  const IndexPlan<> plan(IndexingOp::index_put_, self, indices);
  const AnyTensor fitted = without_leading_ones(op, values, plan.result_shape());
  const bool records = check_write(op, self, values);
  const AnyTensor index = plan.index();
  const AnyTensor source = reshaped(op, expand(fitted, plan.result_shape()), index.shape());
  const AnyTensor target = permuted(op, self, plan.order());
  const auto overlaps = [&](const AnyTensor& other) { return may_share_memory(view_of(other), view_of(self)); };
  if (!records && target.is_contiguous() && !overlaps(source) && !overlaps(index))
    return scatter_into<K>(reshaped(op, target, plan.lines()), index, source, plan.how(accumulates));
  const AnyTensor written = scatter_lines<K>(plan.lines_of(self), plan.lines(), index, source, plan.how(accumulates));
  copy_into(target, reshape(written, target.shape()));
}
GRADWELL_COMPILE_ONCE(index_put_impl<AnyType>);

/// `input[subscript]`
template <class K>
AnyTensor index_impl(const AnyTensor& input, Subscript& subscript) {
  const auto [view, indices] = apply_basic_indices("index", input, subscript);
  if (indices.empty()) return view;
  const IndexPlan<> plan(IndexingOp::index, view, indices);
  AnyTensor copy =
      as_new_tensor(reshape(gather_lines<K>(plan.lines_of(view), plan.index(), plan.how()), plan.result_shape()));
  view_of(copy).storage->is_copy_of_view = std::all_of(
      indices.begin(), indices.end(), [](const AnyTensor& each) { return !each.defined() || is_single_integer(each); });
  subscript.source = view;
  subscript.indices.assign(indices.begin(), indices.end());
  subscript.link(copy, [](const Subscript& origin, const Handle& values) {
    List<AnyTensor> places;
    for (const Handle& index : origin.indices) places.push_back(typed<AnyType>(index));
    index_put_impl<K>(typed<AnyType>(origin.source), places, typed<AnyType>(values), false);
  });
  return copy;
}
GRADWELL_COMPILE_ONCE(index_impl<AnyType>);

template <class T>
AnyTensor subscript_method(Method /*tag*/, const Tensor<T>& input, Subscript& subscript) {
  return index_impl<Kernels<T>>(input, subscript);
}

/// Writes to `view[indices]`. A number under one mask needs no list of the places, and so no wait for a GPU.
template <class T, class Values>
void write_indexed(const Tensor<T>& view, const List<AnyTensor>& indices, const Values& values, bool accumulates) {
  const char* op = "index_put_";
  if constexpr (is_tensor<Values>) {
    check_same_type(op, view, values);
    if (!indices.empty()) return index_put_impl<Kernels<T>>(view, indices, values, accumulates);
    const AnyTensor source = without_leading_ones(op, values, sizes_of(view));
    if (!accumulates) return assign(view, source);
    index_put_impl<Kernels<T>>(unsqueeze(view, 0), zeros<std::int64_t>({1}, view.device()), source, true);
  } else {
    if (indices.empty() && !accumulates) return fill(op, view, values);
    const bool is_one_mask = !accumulates && indices.size() == 1 && indices[0].dtype() == DType::boolean;
    Shape shape = view.shape();
    while (is_one_mask && shape.ndim() > indices[0].ndim()) shape.erase(-1);
    if (!is_one_mask || shape != indices[0].shape())
      return write_indexed(view, indices, filled_beside(op, view, {}, values), accumulates);
    while (shape.ndim() < view.ndim()) shape.push_back(1);
    masked_fill_in_place<Kernels<T>>(view, reshape(indices[0].to(view.device()), shape), values);
  }
}

template <class T, TensorOrScalar Values>
void index_put_method(Method /*tag*/, const Tensor<T>& self, const IndexList& given, const Values& values,
                      const IndexPutOptions& options) {
  const auto [view, indices] = apply_basic_indices("index_put_", self, given);
  write_indexed(typed<T>(view), indices, values, options.accumulate);
}

/// `unnamed = values`
template <class T, class Values>
void assign_method(Method /*tag*/, const Tensor<T>& unnamed, const Values& values) {
  List<AnyTensor> indices;
  const Subscript* const origin = Subscript::of(unnamed);
  if (origin != nullptr) {
    for (const Handle& index : origin->indices) indices.push_back(typed<AnyType>(index));
  } else if (core_of(unnamed).live_base() == nullptr) {
    fail(
        {"operator=: this temporary tensor is no view and no result of indexing, so the write would be lost: name it, ",
         "or use copy_ or set_grad"});
  }
  write_indexed(origin != nullptr ? typed<T>(origin->source) : unnamed, indices, values, false);
}

}  // namespace detail

/// The indices of the elements that are not zero, as [count, dimensions]. It waits for a GPU, to learn the count.
template <class T>
Tensor<std::int64_t> nonzero(const Tensor<T>& input) {
  return detail::nonzero_impl(cast<bool>(input));
}

/// For each dimension, the indices of the elements that are not zero. It waits for a GPU.
template <class T>
std::vector<Tensor<std::int64_t>> where(const Tensor<T>& condition) {
  return unbind(nonzero(condition.ndim() == 0 ? flatten(condition) : condition), 1);
}

/// Python's `input[a, b, ...]`, which `input[{a, b, ...}]` spells too. It is a view, unless an index is a list, a mask
/// or a tensor with dimensions. Either way, `=` and `+=` on the result change `input`, as in Python.
/// @param indices  Each is an integer, a `Slice`, `None`, `Ellipsis`, a tensor of integers, a mask, or integers in
/// braces or a vector. Negative integers count from the end.
/// @throws Error if an index is out of range, or if a mask does not fit.
template <class T>
Tensor<T> index(const Tensor<T>& input, detail::Subscript&& indices) {
  return detail::typed<T>(detail::index_impl<detail::Kernels<T>>(input, indices));
}

/// Writes where `index` would read, and returns `self`.
/// @param values  A number, or a tensor that broadcasts to the shape that `index` would give.
/// @throws Error if an index is out of range. Nothing is written then.
template <class T, detail::TensorOrScalar Values>
Tensor<T> index_put_(const Tensor<T>& self, const detail::IndexList& indices, const Values& values,
                     const IndexPutOptions& options = {}) {
  return self.index_put_(indices, values, options);
}

/// The elements where the mask is true, as a list. It waits for a GPU, to learn their count.
/// @throws Error if the mask and the input do not broadcast.
template <class T, class Mask>
Tensor<T> masked_select(const Tensor<T>& input, const Tensor<Mask>& mask) {
  detail::check_mask("masked_select", mask);
  const Shape shape = detail::broadcast_shapes("masked_select", input.shape(), mask.shape());
  return index(expand(input, shape), {expand(mask, shape)});
}

}  // namespace gradwell

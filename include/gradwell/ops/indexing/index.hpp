// Python's indexing by tensors and masks: `x[mask]`, `x[rows, columns]` and `x[:, columns] = values`.
#pragma once

#include <cstdint>

#include "gradwell/ops/indexing/gather.hpp"
#include "gradwell/tensor/tensor_list.hpp"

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
    int first = -1;
    bool adjacent = true;
    for (int gaps = 0; const AnyTensor& given : indices) {
      const int covered = given.defined() && given.dtype() == DType::boolean ? static_cast<int>(given.ndim()) : 1;
      if (dim + covered > sizes.ndim()) fail({name_of(op), ": there are too many indices for shape ", sizes});
      if (given.defined()) {
        if (first < 0) first = dim;
        adjacent = adjacent && gaps == 0;
        add(given.to(input.device()), dim, {sizes.begin() + dim, sizes.begin() + dim + covered}, sizes);
        indexed |= first_dims(covered) << dim;
      } else if (first >= 0) {
        ++gaps;
      }
      dim += covered;
    }
    if (first < 0) fail({name_of(op), ": there must be at least one index"});
    arrange(sizes, indexed, adjacent ? first : 0);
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
      fail({op, ": an index must hold int64, int32 or bool, not ", given.dtype()});
    }
    const std::int64_t length = count_elements(op, covered);
    if (flat_.defined()) {
      (void)broadcast_shapes(op, flat_.shape(), positions.shape());
      const Tensor<Int> major = counted_from_one(flat_, how_.dim, length_);
      const Tensor<Int> minor = counted_from_one(positions, dim, length);
      // A GPU keeps running after a bad index, so the combined index must be out of range too, or it would be written.
      flat_ = where(major * minor == 0, length_ * length, (major - 1) * length + minor - 1);
    } else {
      flat_ = positions;
      how_.dim = dim;
    }
    length_ *= length;
  }

  /// The indices plus 1, with the negative ones wrapped. The gather checks them: on a GPU, a bad one gives 0.
  [[nodiscard]] Tensor<Int> counted_from_one(const Tensor<Int>& positions, int dim, std::int64_t length) const {
    const Tensor<Int> all = expand(ones<Int>({}, positions.device()), {1, length, 1});
    const auto is_valid =
        typed<Int>(gather_lines<Kernels<Int>>(all, reshape(positions, {1, positions.numel(), 1}), {how_.op, dim}));
    return reshape(is_valid, positions.shape()) * where(positions < 0, positions + (length + 1), positions + 1);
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
  Shape given = values.shape();
  while (given.ndim() > plan.result_shape().ndim() && given[0] == 1) given.erase(0);
  if (!broadcasts_to(given, plan.result_shape()))
    fail({op, ": the values ", sizes_of(values), " do not broadcast to the indexed shape ", plan.result_shape()});
  const bool records = check_write(op, self, values);
  const AnyTensor index = plan.index();
  const AnyTensor source = reshaped(op, expand(reshape(values, given), plan.result_shape()), index.shape());
  const AnyTensor target = permuted(op, self, plan.order());
  const auto overlaps = [&](const AnyTensor& other) { return may_share_memory(view_of(other), view_of(self)); };
  if (!records && target.is_contiguous() && !overlaps(source) && !overlaps(index))
    return scatter_into<K>(reshaped(op, target, plan.lines()), index, source, plan.how(accumulates));
  const AnyTensor written = scatter_lines<K>(plan.lines_of(self), plan.lines(), index, source, plan.how(accumulates));
  copy_into(target, reshape(written, target.shape()));
}
GRADWELL_COMPILE_ONCE(index_put_impl<AnyType>);

/// Whether each index is a single integer or a whole dimension, with which PyTorch gives a view.
inline bool selects_a_view(const AnyTensor& input, const TensorList& indices) {
  const auto is_integer = [](const AnyTensor& index) {
    return index.defined() && index.ndim() == 0 && (index.dtype() == DType::int64 || index.dtype() == DType::int32);
  };
  const auto is_plain = [&](const AnyTensor& index) { return !index.defined() || is_integer(index); };
  return std::cmp_less_equal(indices.size(), input.ndim()) && std::any_of(indices.begin(), indices.end(), is_integer) &&
         std::all_of(indices.begin(), indices.end(), is_plain);
}

inline TensorList indices_of(const Subscript& subscript) {
  List<AnyTensor> indices;
  for (const Handle& index : subscript.indices) indices.push_back(typed<AnyType>(index));
  return indices;
}

/// `input[subscript.indices]`
template <class K>
AnyTensor index_impl(const AnyTensor& input, Subscript& subscript) {
  const TensorList indices = indices_of(subscript);
  const bool is_view = selects_a_view(input, indices);
  // A compiled function cannot read an index on the host, so it takes a copy.
  if (is_view && current_tracer == nullptr) {
    AnyTensor part = input;
    for (std::size_t dim = indices.size(); dim-- > 0;) {
      if (!indices[dim].defined()) continue;
      const AnyTensor index = on_host(indices[dim]);
      const View& value = view_of(index);
      part = select(part, static_cast<std::int64_t>(dim),
                    index.dtype() == DType::int64 ? *value.data<std::int64_t>() : *value.data<std::int32_t>());
    }
    return part;
  }
  const IndexPlan<> plan(IndexingOp::index, input, indices);
  AnyTensor copy =
      as_new_tensor(reshape(gather_lines<K>(plan.lines_of(input), plan.index(), plan.how()), plan.result_shape()));
  view_of(copy).storage->is_copy_of_view = is_view;
  subscript.source = input;
  subscript.link(copy, [](const Subscript& origin, const Handle& values) {
    index_put_impl<K>(typed<AnyType>(origin.source), indices_of(origin), typed<AnyType>(values), false);
  });
  return copy;
}
GRADWELL_COMPILE_ONCE(index_impl<AnyType>);

template <class T>
AnyTensor subscript_method(Method /*tag*/, const Tensor<T>& input, Subscript& subscript) {
  return index_impl<Kernels<T>>(input, subscript);
}

template <class T, TensorOrScalar Values>
void index_put_method(Method /*tag*/, const Tensor<T>& self, const TensorList& indices, const Values& values,
                      const IndexPutOptions& options) {
  if constexpr (is_tensor<Values>) {
    check_same_type("index_put_", self, values);
    index_put_impl<Kernels<T>>(self, indices, values, options.accumulate);
  } else {
    index_put_impl<Kernels<T>>(self, indices, filled_beside("index_put_", self, {}, values), options.accumulate);
  }
}

}  // namespace detail

/// The indices of the elements that are not zero, as [count, dimensions]. It waits for a GPU, to learn the count.
template <class T>
Tensor<std::int64_t> nonzero(const Tensor<T>& input) {
  return detail::nonzero_impl(cast<bool>(input));
}

/// Python's `input[a, b, ...]`. The result is a copy unless each index is a single integer, but `index(x, ...) += y`
/// and the like change `x`, as in Python.
/// @param indices  Each is a tensor of integers, a mask, or `{}` for a whole dimension. Negative integers count from
/// the end.
/// @param subscript  Leave it out.
/// @throws Error if an index is out of range, or if a mask does not fit.
template <class T>
Tensor<T> index(const Tensor<T>& input, const TensorList& indices, detail::Subscript&& subscript = {}) {
  subscript.indices.assign(indices.begin(), indices.end());
  return detail::typed<T>(detail::index_impl<detail::Kernels<T>>(input, subscript));
}

/// Writes where `index` would read, and returns `self`.
/// @param values  A number, or a tensor that broadcasts to the shape that `index` would give.
/// @throws Error if an index is out of range. Nothing is written then.
template <class T, detail::TensorOrScalar Values>
Tensor<T> index_put_(const Tensor<T>& self, const TensorList& indices, const Values& values,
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

// Python's indexing by tensors and masks: `x[mask]`, `x[rows, columns]` and `x[:, columns] = values`.
#pragma once

#include <cstdint>

#include "gradwell/core/tensor_list.hpp"
#include "gradwell/ops/gather.hpp"

namespace gradwell {

/// The places of the elements that are not zero, as [count, dimensions]. It waits for a GPU, to learn the count.
template <class T>
Tensor<std::int64_t> nonzero(const Tensor<T>& input) {
  using namespace detail;
  const auto mask = detail::packed(cast<bool>(input));
  auto result = allocate_beside<Deferred<std::int64_t, T>>("nonzero", input, {sum(mask).item(), input.ndim()});
  if (result.numel() > 0) launch("nonzero", &cpu::nonzero_kernel<>, {writes(result), reads(mask)});
  return result;
}

namespace detail {

/// Turns a list of indices into one that counts through the indexed dimensions together.
/// A template, so that only programs that index compile it.
template <class Int>
class IndexPlan {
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
    Tensor<Int> places;
    if (given.dtype() == DType::boolean) {
      if (sizes_of(given) != covered) {
        fail({op, ": the mask ", sizes_of(given), " does not fit shape ", sizes, " from dimension ", dim, ": expected ",
              covered});
      }
      places = flatten(nonzero(flatten(typed<Deferred<bool, Int>>(given))));
    } else if (given.dtype() == DType::int64 || given.dtype() == DType::int32) {
      places = given.dtype() == DType::int64 ? typed<Int>(given) : cast<Int>(typed<std::int32_t>(given));
    } else {
      fail({op, ": an index must hold int64, int32 or bool, not ", given.dtype()});
    }
    const std::int64_t length = count_elements(op, covered);
    if (flat_.defined()) {
      (void)broadcast_shapes(op, flat_.shape(), places.shape());
      const Tensor<Int> major = counted_from_one(flat_, how_.dim, length_);
      const Tensor<Int> minor = counted_from_one(places, dim, length);
      // A GPU goes on after a bad index, which must stay bad so that nothing is written.
      flat_ = where(major * minor == 0, length_ * length, (major - 1) * length + minor - 1);
    } else {
      flat_ = places;
      how_.dim = dim;
    }
    length_ *= length;
  }

  /// The places counted from 1, with the negative ones wrapped. Looking them up checks them: on a GPU a bad one gives
  /// 0.
  [[nodiscard]] Tensor<Int> counted_from_one(const Tensor<Int>& places, int dim, std::int64_t length) const {
    const Tensor<Int> all = expand(ones<Int>({}, places.device()), {1, length, 1});
    const Tensor<Int> is_valid = gather_lines<Int>(all, reshape(places, {1, places.numel(), 1}), {how_.op, dim});
    return reshape(is_valid, places.shape()) * where(places < 0, places + (length + 1), places + 1);
  }

  /// The indexed dimensions come together at `place`.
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

}  // namespace detail

/// Writes `values`, a number or a tensor that broadcasts, where `index` would read. Returns `self`.
template <class T, detail::TensorOrScalar Values>
Tensor<T> index_put_(const Tensor<T>& self, const TensorList& indices, const Values& values,
                     const IndexPutOptions& options = {}) {
  using namespace detail;
  const char* op = "index_put_";
  if constexpr (!is_tensor<Values>) {
    return index_put_(self, indices, filled<T>(op, {}, values, self.device()), options);
  } else {
    require_same_type<T, typename Values::value_type>();
    if constexpr (std::same_as<T, bool>) {
      if (options.accumulate)
        return self.copy_(index_put_(cast<std::int64_t>(self), indices, cast<std::int64_t>(values), options) != 0);
    }
    const IndexPlan<Deferred<std::int64_t, T>> plan(IndexingOp::index_put_, self, indices);
    Shape given = values.shape();
    while (given.ndim() > plan.result_shape().ndim() && given[0] == 1) given.erase(0);
    if (!broadcasts_to(given, plan.result_shape())) {
      fail({op, ": the values ", sizes_of(values), " do not broadcast to the indexed shape ", plan.result_shape()});
    }
    const bool records = check_write(op, self, values);
    const AnyTensor places = plan.index();
    const AnyTensor source = reshaped(op, expand(reshape(values, given), plan.result_shape()), places.shape());
    const AnyTensor target = permuted(op, self, plan.order());
    const auto overlaps = [&](const AnyTensor& other) { return may_share_memory(view_of(other), view_of(self)); };
    if (!records && target.is_contiguous() && !overlaps(source) && !overlaps(places)) {
      scatter_into<T>(reshaped(op, target, plan.lines()), places, source, plan.how(options.accumulate));
    } else {
      const Tensor<T> written =
          scatter_lines<T>(plan.lines_of(self), plan.lines(), places, source, plan.how(options.accumulate));
      copy_into(target, reshape(written, target.shape()));
    }
    return self;
  }
}

namespace detail {

/// Whether each index is a single integer or a whole dimension, with which PyTorch gives a view.
inline bool selects_a_view(const AnyTensor& input, const List<AnyTensor>& indices) {
  const auto is_integer = [](const AnyTensor& index) {
    return index.defined() && index.ndim() == 0 && (index.dtype() == DType::int64 || index.dtype() == DType::int32);
  };
  const auto is_plain = [&](const AnyTensor& index) { return !index.defined() || is_integer(index); };
  return std::cmp_less_equal(indices.size(), input.ndim()) && std::any_of(indices.begin(), indices.end(), is_integer) &&
         std::all_of(indices.begin(), indices.end(), is_plain);
}

/// `input[subscript.indices]`
template <class T>
Tensor<T> indexed(const Tensor<T>& input, Subscript& subscript) {
  const bool is_view = selects_a_view(input, subscript.indices);
  // A compiled function cannot read an index on the host, so it takes a copy.
  if (is_view && this_thread.recording == nullptr) {
    Tensor<T> part = input;
    for (std::size_t dim = subscript.indices.size(); dim-- > 0;) {
      if (!subscript.indices[dim].defined()) continue;
      const AnyTensor index = on_host(subscript.indices[dim]);
      const View& place = view_of(index);
      part = select(part, static_cast<std::int64_t>(dim),
                    index.dtype() == DType::int64 ? *place.data<std::int64_t>() : *place.data<std::int32_t>());
    }
    return part;
  }
  const IndexPlan<Deferred<std::int64_t, T>> plan(IndexingOp::index, input, subscript.indices);
  auto copy = typed<T>(
      as_new_tensor(reshape(gather_lines<T>(plan.lines_of(input), plan.index(), plan.how()), plan.result_shape())));
  view_of(copy).storage->stands_for_a_view = is_view;
  subscript.source = input;
  subscript.link(copy, [](const Subscript& place, const AnyTensor& values) {
    index_put_(typed<T>(place.source), place.indices, typed<T>(values));
  });
  return copy;
}

}  // namespace detail

/// Each index is a tensor of integers, a mask, or `{}` for a whole dimension. The result is a copy unless each is a
/// single integer, but `index(x, ...) += y` and its kind change `x`, as in Python. Leave out the last argument.
template <class T>
Tensor<T> index(const Tensor<T>& input, const TensorList& indices, detail::Subscript&& subscript = {}) {
  subscript.indices.assign(indices.begin(), indices.end());
  return detail::indexed(input, subscript);
}

template <class T>
Tensor<T> masked_select(const Tensor<T>& input, const Tensor<bool>& mask) {
  const Shape shape = detail::broadcast_shapes("masked_select", input.shape(), mask.shape());
  return index(expand(input, shape), {expand(mask, shape)});
}

}  // namespace gradwell

// Einstein summation, as a chain of batched matrix products from left to right.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "gradwell/ops/matmul/matmul.hpp"
#include "gradwell/ops/reduction/reductions.hpp"
#include "gradwell/tensor/tensor_list.hpp"

namespace gradwell {
namespace detail {

/// A parsed einsum equation. A label is a letter's character code. The dimensions under "..." get the labels that end
/// at `max_dims` - 1, so that they align from the right, as in broadcasting.
class Equation {
 public:
  Equation(std::string_view text, const TensorList& operands) : text_(text) {
    const std::size_t arrow = text.find("->");
    std::string_view rest = text.substr(0, arrow);
    check(static_cast<std::size_t>(std::count(rest.begin(), rest.end(), ',')) + 1 == operands.size(),
          join({"it does not have ", operands.size(), " operands"}));
    sizes_.fill(1);
    std::array<int, 128> uses{};
    int widest = 0;
    for (const AnyTensor& operand : operands) {
      const std::string_view term = rest.substr(0, rest.find(','));
      rest.remove_prefix(std::min(term.size() + 1, rest.size()));
      const Shape& shape = sizes_of(operand);
      const int spare = std::max(shape.ndim() - parse(term, 0).ndim(), 0);
      const Dims& labels = inputs.emplace_back(parse(term, spare));
      check(labels.ndim() == shape.ndim(), join({"\"", term, "\" does not fit shape ", shape}));
      widest = std::max(widest, spare);
      for (int dim = 0; dim < shape.ndim(); ++dim) {
        std::int64_t& size = sizes_[static_cast<std::size_t>(labels[dim])];
        check(size == 1 || shape[dim] == 1 || size == shape[dim],
              join({"dimension ", dim, " of shape ", shape, " does not fit the size ", size,
                    " that its label has elsewhere"}));
        if (shape[dim] != 1) size = shape[dim];
        ++uses[static_cast<std::size_t>(labels[dim])];
      }
    }
    output = parse(arrow == std::string_view::npos ? "..." : text.substr(arrow + 2), widest);
    for (std::size_t label = 'A'; arrow == std::string_view::npos && label < uses.size(); ++label) {
      if (uses[label] == 1) output.push_back(static_cast<std::int64_t>(label));
    }
    for (const std::int64_t label : output) {
      check(uses[static_cast<std::size_t>(label)] > 0 && std::count(output.begin(), output.end(), label) == 1,
            "each label of the output must appear there once, and in an operand");
    }
  }

  [[nodiscard]] std::int64_t size_of(std::int64_t label) const { return sizes_[static_cast<std::size_t>(label)]; }

  [[nodiscard]] Shape shape_of(const Dims& labels) const {
    Shape shape;
    for (const std::int64_t label : labels) shape.push_back(size_of(label));
    return shape;
  }

  /// Whether the output has the label, or any operand that is not among those from `first` to `last`.
  [[nodiscard]] bool needs(std::int64_t label, std::size_t first, std::size_t last) const {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if ((i < first || i > last) && position(inputs[i], label) >= 0) return true;
    }
    return position(output, label) >= 0;
  }

  static int position(const Dims& labels, std::int64_t label) {
    const auto* found = std::find(labels.begin(), labels.end(), label);
    return found == labels.end() ? -1 : static_cast<int>(found - labels.begin());
  }

  void check(bool holds, const std::string& fault) const {
    if (!holds) fail({"einsum: in \"", text_, "\", ", fault});
  }

  List<Dims> inputs;
  Dims output;

 private:
  [[nodiscard]] Dims parse(std::string_view term, int ellipsis_dims) const {
    Dims labels;
    bool has_ellipsis = false;
    for (std::size_t at = 0; at < term.size(); ++at) {
      const char letter = term[at];
      if (term.substr(at, 3) == "..." && !std::exchange(has_ellipsis, true)) {
        for (int label = max_dims - ellipsis_dims; label < max_dims; ++label) labels.push_back(label);
        at += 2;
      } else if (letter != ' ') {
        check((letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z'),
              join({"\"", term, R"(" is not letters with at most one "...")"}));
        labels.push_back(letter);
      }
    }
    return labels;
  }

  std::string_view text_;
  std::array<std::int64_t, 128> sizes_{};
};

template <class K>
struct Labelled {
  Tensor<K> tensor;
  Dims labels;

  /// Takes the diagonal of each repeated label, and drops the dimensions that only broadcast.
  void simplify(const Equation& equation) {
    for (int dim = labels.ndim() - 1; dim >= 0; --dim) {
      const int first = Equation::position(labels, labels[dim]);
      if (first != dim) {
        equation.check(tensor.size(first) == tensor.size(dim),
                       join({"a repeated label has different sizes in shape ", tensor.shape()}));
        tensor = detail::packed(tensor);
        Layout layout = view_of(tensor);
        layout.strides[first] += layout.strides[dim];
        layout.erase(dim);
        tensor = clone(typed<K>(view_with("einsum", tensor, layout)));
      } else if (tensor.size(dim) != equation.size_of(labels[dim])) {
        tensor = squeeze(tensor, dim);
      } else {
        continue;
      }
      labels.erase(dim);
    }
  }

  template <class Keeps>
  void sum_unless(const Keeps& keeps) {
    DimSet dims = 0;
    for (int dim = 0; dim < labels.ndim(); ++dim) dims |= keeps(labels[dim]) ? 0 : 1U << dim;
    if (dims == 0) return;
    tensor = cast_like(sum(tensor, without_dims(identity_order(labels.ndim()), ~dims)), tensor);
    labels = without_dims(labels, dims);
  }

  /// Permutes and reshapes the tensor to one dimension for each group of labels.
  [[nodiscard]] Tensor<K> grouped(const Equation& equation, std::initializer_list<Dims> runs) const {
    Dims order;
    Shape shape;
    for (const Dims& run : runs) {
      for (const std::int64_t label : run) order.push_back(Equation::position(labels, label));
      shape.push_back(count_elements("einsum", equation.shape_of(run)));
    }
    return reshape(permute(tensor, order), shape);
  }
};

/// Contracts `right`, which is operand number `turn`, with `left`, the result of all the operands before it.
template <class K>
Labelled<K> contract(const Equation& equation, const Labelled<K>& left, const Labelled<K>& right, std::size_t turn) {
  Dims batch;
  Dims rows;
  Dims depth;
  Dims columns;
  for (const std::int64_t label : left.labels) {
    (Equation::position(right.labels, label) < 0 ? rows
     : equation.needs(label, 0, turn)            ? batch
                                                 : depth)
        .push_back(label);
  }
  for (const std::int64_t label : right.labels) {
    if (Equation::position(left.labels, label) < 0) columns.push_back(label);
  }
  const Tensor<K> a = left.grouped(equation, {batch, rows, depth});
  const Tensor<K> b = right.grouped(equation, {batch, depth, columns});
  for (const Dims& run : {rows, columns}) {
    for (const std::int64_t label : run) batch.push_back(label);
  }
  return {reshape(depth.empty() ? a * b : matmul(a, b), equation.shape_of(batch)), batch};
}

template <class K>
AnyTensor einsum_impl(std::string_view equation, const TensorList& operands) {
  const Equation parsed(equation, operands);
  Labelled<K> total;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    check_same_type("einsum", operands[0], operands[i]);
    check_number("einsum", operands[i]);
    Labelled<K> next{typed<K>(operands[i]), parsed.inputs[i]};
    next.simplify(parsed);
    next.sum_unless([&](std::int64_t label) { return parsed.needs(label, i, i); });
    total = i == 0 ? next : contract(parsed, total, next, i);
    total.sum_unless([&](std::int64_t label) { return parsed.needs(label, 0, i); });
  }
  Dims order;
  for (const std::int64_t label : parsed.output) order.push_back(Equation::position(total.labels, label));
  Tensor<K> result = permute(total.tensor, order);
  if (operands.size() == 1) return result;
  set_nominal_row_major(view_of(result));  // PyTorch's order depends on its own way of contracting
  return as_new_tensor(result);
}
GRADWELL_COMPILE_ONCE(einsum_impl<AnyType>);

}  // namespace detail

/// Einstein summation, such as "bij,bjk->bik". It takes PyTorch's equations: with or without "->", with "...", repeated
/// labels, and sizes of 1 that broadcast. The operands are contracted from left to right.
/// @throws Error if the equation is malformed, or does not fit the operands.
template <class T>
Tensor<T> einsum(std::string_view equation, const std::vector<Tensor<T>>& operands) {
  using namespace detail;
  require_number<T>();
  return typed<T>(einsum_impl<Kernels<T>>(equation, operands));
}

/// The same, for operands in braces.
template <class T>
Tensor<T> einsum(std::string_view equation, std::initializer_list<Tensor<T>> operands) {
  using namespace detail;
  require_number<T>();
  return typed<T>(einsum_impl<Kernels<T>>(equation, operands));
}

/// The same, with each operand as an argument.
template <class T, class... Others>
Tensor<T> einsum(std::string_view equation, const Tensor<T>& first, const Tensor<Others>&... others) {
  using namespace detail;
  (require_same_type<T, Others>(), ...);
  require_number<T>();
  return typed<T>(einsum_impl<Kernels<T>>(equation, {first, others...}));
}

}  // namespace gradwell

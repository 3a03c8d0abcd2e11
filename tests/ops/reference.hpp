// Plain versions of the ops, on row-major doubles. They share no code with the library.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numeric>
#include <vector>

namespace reference {

using Index = std::vector<std::int64_t>;
using Values = std::vector<double>;

struct Array {
  Index shape;
  Values values;

  /// Takes the last entries of `index`, and broadcasts.
  [[nodiscard]] std::size_t position(const Index& index) const {
    std::int64_t flat = 0;
    for (std::size_t dim = 0; dim < shape.size(); ++dim) {
      flat = flat * shape[dim] + (shape[dim] == 1 ? 0 : index[index.size() - shape.size() + dim]);
    }
    return static_cast<std::size_t>(flat);
  }
  [[nodiscard]] double at(const Index& index) const { return values.at(position(index)); }
};

using Arrays = std::vector<Array>;
using Function = std::function<Array(const Arrays&)>;

inline Array generate(const Index& shape, const std::function<double(const Index&)>& element) {
  Array array{shape, Values(std::accumulate(shape.begin(), shape.end(), std::size_t{1}, std::multiplies<>()))};
  Index index(shape.size());
  for (double& value : array.values) {
    value = element(index);
    for (std::size_t dim = shape.size(); dim-- > 0 && ++index[dim] == shape[dim];) index[dim] = 0;
  }
  return array;
}

inline Index broadcast(Index left, Index right) {
  if (left.size() < right.size()) std::swap(left, right);
  for (std::size_t i = 1; i <= right.size(); ++i) {
    if (left[left.size() - i] == 1) left[left.size() - i] = right[right.size() - i];
  }
  return left;
}

inline Function elementwise(const std::function<double(const Values&)>& formula) {
  return [formula](const Arrays& inputs) {
    Index shape;
    for (const Array& input : inputs) shape = broadcast(shape, input.shape);
    Values x(inputs.size());
    return generate(shape, [&](const Index& index) {
      for (std::size_t i = 0; i < x.size(); ++i) x[i] = inputs[i].at(index);
      return formula(x);
    });
  };
}

using Fold = std::function<double(const Values&)>;

/// No dimensions means all.
inline Array reduce(const Array& input, const Index& dims, bool keepdim, const Fold& fold) {
  Array result{input.shape, {}};
  Index rest;
  const auto ndim = static_cast<std::int64_t>(input.shape.size());
  for (std::int64_t dim = 0; dim < ndim; ++dim) {
    const bool reduced =
        dims.empty() ||
        std::count(dims.begin(), dims.end(), dim) + std::count(dims.begin(), dims.end(), dim - ndim) > 0;
    if (reduced) result.shape[dim] = 1;
    if (!reduced || keepdim) rest.push_back(result.shape[dim]);
  }
  result = generate(result.shape, [](const Index&) { return 0; });
  std::vector<Values> groups(result.values.size());
  generate(input.shape,
           [&](const Index& index) { return groups[result.position(index)].emplace_back(input.at(index)); });
  std::transform(groups.begin(), groups.end(), result.values.begin(), fold);
  return {rest, result.values};
}

inline double sum(const Values& x) { return static_cast<double>(std::accumulate(x.begin(), x.end(), 0.0L)); }
inline double mean(const Values& x) { return sum(x) / static_cast<double>(x.size()); }

inline Array log_softmax(const Array& input, std::int64_t dim) {
  const Array total = reduce(input, {dim}, true, [](Values x) {
    const double first = x.empty() ? 0 : x[0];
    for (double& value : x) value = std::exp(value - first);
    return first + std::log(sum(x));
  });
  return generate(input.shape, [&](const Index& index) { return input.at(index) - total.at(index); });
}

/// Element `index` of the result is element `source(index)` of the input.
inline Array rearrange(const Array& input, const Index& shape, const std::function<Index(const Index&)>& source) {
  return generate(shape, [&](const Index& index) { return input.at(source(index)); });
}

inline Array transposed(const Array& matrix) {
  return rearrange(matrix, {matrix.shape[1], matrix.shape[0]}, [](const Index& i) { return Index{i[1], i[0]}; });
}

inline Array matmul(Array a, Array b) {
  const bool a_is_vector = a.shape.size() == 1;
  const bool b_is_vector = b.shape.size() == 1;
  if (a_is_vector) a.shape.insert(a.shape.begin(), 1);
  if (b_is_vector) b.shape.push_back(1);
  const auto depth = static_cast<std::size_t>(a.shape.back());
  const auto columns = static_cast<std::size_t>(b.shape.back());
  Index shape = broadcast({a.shape.begin(), a.shape.end() - 2}, {b.shape.begin(), b.shape.end() - 2});
  shape.insert(shape.end(), {a.shape.end()[-2], b.shape.back()});
  Array c = generate(shape, [&](const Index& index) {
    Index in_a = index;
    Index in_b = index;
    in_a.back() = in_b.end()[-2] = 0;
    const std::size_t row = a.position(in_a);
    const std::size_t column = b.position(in_b);
    double total = 0;
    for (std::size_t k = 0; k < depth; ++k) total += a.values[row + k] * b.values[column + k * columns];
    return total;
  });
  if (a_is_vector) c.shape.erase(c.shape.end() - 2);
  if (b_is_vector) c.shape.pop_back();
  return c;
}

}  // namespace reference

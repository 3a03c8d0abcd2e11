// The op table. A row gives an op, the shapes of its inputs and a plain reference; table_test.cpp does the rest.
// A row that is composed of other ops may instead take its samples and results from its family's fixtures alone.
#pragma once

#include <functional>
#include <gradwell/gradwell.hpp>
#include <string>
#include <vector>

#include "ops/reference.hpp"
#include "support/fixtures.hpp"

namespace op_table {

namespace gw = gradwell;
using reference::Array;
using reference::Arrays;
using reference::Index;
using reference::Values;

using Inputs = std::vector<gw::AnyTensor>;

/// It is compiled once, for every element type.
using Op = std::function<gw::AnyTensor(const Inputs&)>;

/// Where input values come from. `mixed` keeps clear of 0, where kinks and poles are.
enum class Domain { mixed, positive, probability };

/// The shape of each input.
using Sample = std::vector<Index>;

/// Inputs that the op must refuse, and a part of its message.
struct BadInput {
  Sample shapes;
  std::string message;
};

struct Row {
  std::string name;
  Op op;
  reference::Function reference = {};
  std::vector<Sample> samples = {};
  Domain domain = Domain::mixed;
  bool differentiable = true;
  bool takes_images = false;  ///< so it also runs channels-last
  bool takes_integers = false;
  std::vector<BadInput> bad_inputs = {};
  bool reads_values = false;
  bool mixes_types = false;
  bool runs_on_cpu = false;
  std::string fixtures = {};  ///< the file of its cases from PyTorch

  /// Integers must give what doubles give. Without this, they may also be refused.
  Row on_integers() && {
    takes_integers = true;
    return std::move(*this);
  }
  /// It reads values on the host, such as to find its result's shape, so `assume_static` must refuse it.
  Row reading_values() && {
    reads_values = true;
    return std::move(*this);
  }
  /// A GPU hands it to the CPU, so it cannot become a CUDA graph.
  Row running_on_cpu() && {
    runs_on_cpu = true;
    return std::move(*this);
  }
  /// Its inputs never meet in one op, so they may differ in type.
  Row mixing_types() && {
    mixes_types = true;
    return std::move(*this);
  }
  Row refusing(Sample shapes, std::string message) && {
    bad_inputs.push_back({std::move(shapes), std::move(message)});
    return std::move(*this);
  }
};

/// An expression in the inputs `x`.
#define OP(...) op_table::Op([](const op_table::Inputs& x) -> gw::AnyTensor { return __VA_ARGS__; })
/// The reference of an elementwise op, as an expression in the elements `x`.
#define EACH(...) reference::elementwise([](const reference::Values& x) -> double { return __VA_ARGS__; })

/// Indices below `limit`, with repeats, as places() in fixtures/make_ops.py.
inline Array place_array(const Index& shape, std::int64_t limit) {
  Array array{shape, fixtures::pattern(shape, 5, "positive")};
  for (double& value : array.values) value = static_cast<double>(static_cast<std::int64_t>(value * 1000) % limit);
  return array;
}

inline gw::Tensor<std::int64_t> places(const gw::Shape& shape, std::int64_t limit) {
  return gw::tensor<std::int64_t>(place_array({shape.begin(), shape.end()}, limit).values, shape, test_device());
}

/// In the type of the inputs `x`.
inline gw::AnyTensor like(const Inputs& x, const gw::AnyTensor& tensor) { return gw::cast(tensor, x[0].dtype()); }

/// Several results as one, in the type of the inputs `x`.
inline gw::AnyTensor flat(const Inputs& x, const Inputs& parts) {
  Inputs lists;
  for (const gw::AnyTensor& part : parts) lists.push_back(like(x, part).flatten());
  return gw::cat(lists);
}

inline std::vector<Row> joined(std::initializer_list<std::vector<Row>> groups) {
  std::vector<Row> rows;
  for (const std::vector<Row>& group : groups) rows.insert(rows.end(), group.begin(), group.end());
  return rows;
}

class Table : public testing::TestWithParam<Row> {};

void PrintTo(const Row& row, std::ostream* stream);
std::string name_of(const testing::TestParamInfo<Row>& info);
std::vector<Row> register_family(const std::string& family, const std::string& file, std::vector<Row> rows);

/// Adds a family of rows to the table. `file`, in tests/fixtures, has their cases from PyTorch.
#define TABLE_FAMILY(Family, file, rows) \
  INSTANTIATE_TEST_SUITE_P(Family, Table, testing::ValuesIn(register_family(#Family, file, rows)), name_of)

}  // namespace op_table

// The op table. A row gives an op, the shapes of its inputs and a plain reference; table_test.cpp does the rest.
#pragma once

#include <functional>
#include <gradwell/gradwell.hpp>
#include <string>
#include <vector>

#include "ops/reference.hpp"
#include "support/test_device.hpp"

namespace op_table {

namespace gw = gradwell;
using reference::Array;
using reference::Arrays;
using reference::Index;
using reference::Values;

template <class T>
using Inputs = std::vector<gw::Tensor<T>>;

/// An op in both precisions, made from one generic lambda.
struct Op {
  template <class Callable>
  Op(const Callable& call) : in_float(call), in_double(call) {}  // NOLINT(bugprone-forwarding-reference-overload)

  std::function<gw::Tensor<float>(const Inputs<float>&)> in_float;
  std::function<gw::Tensor<double>(const Inputs<double>&)> in_double;
};

/// Where input values come from. `mixed` keeps clear of 0, where kinks and poles are.
enum class Domain { mixed, positive, probability };

/// The shape of each input.
using Sample = std::vector<Index>;

struct Row {
  std::string name;
  Op op;
  reference::Function reference;
  std::vector<Sample> samples;
  Domain domain = Domain::mixed;
  bool differentiable = true;
};

/// An expression in the inputs `x` and their element type `T`.
#define OP(...) op_table::Op([]<class T>(const op_table::Inputs<T>& x) -> gw::Tensor<T> { return __VA_ARGS__; })
/// The reference of an elementwise op, as an expression in the elements `x`.
#define EACH(...) reference::elementwise([](const reference::Values& x) -> double { return __VA_ARGS__; })

std::vector<Row> elementwise_rows();
std::vector<Row> structure_rows();
std::vector<Row> loss_rows();

}  // namespace op_table

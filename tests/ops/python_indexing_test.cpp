// Python's indexing: seeded random expressions against PyTorch, and the spellings that are particular to C++.
#include <deque>
#include <sstream>

#include "support/fixtures.hpp"

namespace python_indexing_test {
namespace {

using gw::Ellipsis;
using gw::None;
using gw::Slice;
using gw::TensorIndex;
using Integers = std::vector<std::int64_t>;

/// The indices in a case's name. fixtures/make_indexing.py gives the format.
class Expression {
 public:
  explicit Expression(const std::string& text) {
    std::istringstream words(text);
    for (std::string word; words >> word;) {
      std::replace(word.begin(), word.end(), ',', ' ');
      std::istringstream numbers(word.substr(1));
      Integers& n = lists_.emplace_back();
      for (std::int64_t number = 0; numbers >> number;) n.push_back(number);
      indices_.push_back(parsed(word[0], n));
    }
  }

  [[nodiscard]] const std::vector<TensorIndex>& indices() const { return indices_; }

 private:
  static TensorIndex parsed(char kind, const Integers& n) {
    if (kind == 'i') return n[0];
    if (kind == 'n') return None;
    if (kind == 'e') return Ellipsis;
    if (kind == 'l') return n;
    if (kind == 's') return Slice(n[0] == 99 ? 0 : n[0], n[1], n[2] == 99 ? 1 : n[2]);
    const auto values =
        gw::tensor(Integers(n.begin() + 1 + n[0], n.end()), Shape(n.begin() + 1, n.begin() + 1 + n[0]), test_device());
    return kind == 't' ? gw::AnyTensor(values) : values != 0;
  }

  std::deque<Integers> lists_;
  std::vector<TensorIndex> indices_;
};

Tensor<double> counted(const Shape& shape, int first) {
  return gw::arange<double>(first, first + gw::detail::count_elements("", shape), test_device()).reshape(shape).clone();
}

TEST(PythonIndexing, AgreesWithPyTorchOnRandomExpressions) {
  int number = 0;
  for (const fixtures::Case& expected : fixtures::cases_in("indexing.txt")) {
    if (!test_device().is_cpu() && number++ % 5 != 0) continue;
    const Shape shape = expected.at("input").shape;
    SCOPED_TRACE(to_string(shape) + " " + expected.name);
    const Expression expression(expected.name);
    const std::vector<TensorIndex>& at = expression.indices();
    const auto x = counted(shape, 1).requires_grad_();
    if (expected.records.size() == 1) {
      EXPECT_THROW(((void)x[at], gw::synchronize()), gw::Error);
      continue;
    }
    const Tensor<double> read = x[at];
    ASSERT_TRUE(agrees(read, expected.at("read")));
    EXPECT_TRUE(agrees(gw::grad(read, x, {.grad_outputs = counted(read.shape(), 1)}), expected.at("read_gradient")));
    if (read.numel() > 0) {
      const auto changed = x.detach().clone();
      const Tensor<double> named = changed[at];
      named.zero_();
      EXPECT_EQ((changed == 0).any().item(), expected.at("is_view").values[0] != 0);
    }
    if (expected.records.size() == 4) continue;

    const auto values = counted(gw::detail::without_dims(read.shape(), 1U), 100).requires_grad_();
    for (const bool by_method : {false, true}) {
      const Tensor<double> y = x * 1;
      by_method ? void(y.index_put_(at, values)) : y[at] = values;
      y[at] *= 2;
      EXPECT_TRUE(agrees(y, expected.at("written")));
      const auto gradients = gw::grad(y, {x, values}, {.grad_outputs = x.detach()});
      EXPECT_TRUE(agrees(gradients[0], expected.at("of_input")));
      EXPECT_TRUE(agrees(gradients[1], expected.at("of_values")));
    }
    const Tensor<double> filled = x.detach().clone();
    filled[at] = -1;
    EXPECT_EQ((filled == -1).sum().item(), read.numel());
  }
}

TEST(PythonIndexing, TakesBracesListsAndSingleIndices) {
  const auto x = gw::arange<std::int64_t>(12, test_device()).view(3, 4);
  EXPECT_EQ((x[{1, 2}].item()), 6);
  EXPECT_EQ(x[Slice(2)].to_vector(), (Integers{8, 9, 10, 11}));
  EXPECT_EQ((x[{Slice(None, -2), {3, 0}}].to_vector()), (Integers{3, 0}));
  EXPECT_EQ((x[{{2, 0}, {1, 1}}].to_vector()), (Integers{9, 1}));
  EXPECT_EQ((x[Integers{2, 0}].shape()), (Shape{2, 4}));
  EXPECT_EQ((x[{{}, 1}].to_vector()), (Integers{1, 5, 9}));
  EXPECT_EQ(x[None].shape(), (Shape{1, 3, 4}));
  EXPECT_EQ(x[gw::where(x > 9)].to_vector(), (Integers{10, 11}));
  x[{Ellipsis, 0}] = x[{Slice(), -1}];
  x[x > 9] %= 3;
  x[0] <<= 1;
  EXPECT_EQ(x.to_vector(), (Integers{6, 2, 4, 6, 7, 5, 6, 7, 2, 9, 1, 2}));
}

TEST(PythonIndexing, AListMayMixIntegerTypesAndOutliveItsExpression) {
  const auto x = gw::arange(12, test_device()).reshape({3, 4});
  EXPECT_HOLDS((x[{{0, x.size(0) - 1}}]), {0, 1, 2, 3, 8, 9, 10, 11});
  EXPECT_HOLDS((x[{gw::Slice(), {0, x.size(1) - 1}}]), {0, 3, 4, 7, 8, 11});
  EXPECT_EQ(x[{}].shape(), x.shape());
  std::vector<gw::TensorIndex> indices;
  indices.push_back({0, 1});
  indices.emplace_back(std::vector{3, 2});
  EXPECT_HOLDS(x[indices], {3, 6});
}

TEST(PythonIndexing, RefusesWhatPythonDoes) {
  const auto x = gw::zeros({3, 4}, test_device());
  EXPECT_FAILS("too many indices for shape [3, 4]", (x[{0, None, 0, 0}]));
  EXPECT_FAILS("index 4 is out of range for dimension 1 of shape [3, 4]", (x[{0, None, 4}]));
  EXPECT_FAILS("the step must be 1 or more", x[Slice(None, None, -1)]);
  EXPECT_FAILS("only one Ellipsis", (x[{Ellipsis, Ellipsis}]));
  EXPECT_FAILS("do not broadcast to the indexed shape [4]", x[0] = x);
  EXPECT_FAILS("the write would be lost", x.clone() = 1);
  EXPECT_FAILS("a leaf that requires grad", x.clone().requires_grad_()[0] = 1);
}

TEST(PythonIndexing, AssigningANamedTensorRebindsIt) {
  const auto x = gw::zeros({2, 2}, test_device());
  auto row = x[0];
  row = gw::ones({2}, test_device());
  EXPECT_EQ(x.sum().item(), 0);
}

TEST(PythonIndexing, AStaticPlanPlacesATensorIntegerAsEagerModeDoes) {
  const auto x = gw::arange(24, test_device()).view(2, 3, 4);
  const auto columns = gw::tensor<std::int64_t>({3, 0}, test_device());
  const auto pick = [&](const Tensor<std::int64_t>& i) { return x[{i, Slice(), columns}]; };
  const auto fast = gw::compile(pick, {.assume_static = true});
  for (const int i : {0, 1, 0}) {
    const auto index = gw::tensor<std::int64_t>(i, test_device());
    EXPECT_TRUE(gw::equal(fast(index), x[i].index_select(1, columns)));
  }
}

}  // namespace
}  // namespace python_indexing_test

// Views, reductions, softmax and matrix products.
#include <algorithm>
#include <cmath>
#include <random>

#include "ops/table.hpp"

namespace op_table {
namespace {

reference::Function rearranged(const Index& shape, const std::function<Index(const Index&)>& source) {
  return [=](const Arrays& x) { return reference::rearrange(x[0], shape, source); };
}

reference::Function reshaped(const Index& shape) {
  return [=](const Arrays& x) { return Array{shape, x[0].values}; };
}

std::vector<Row> view_rows() {
  const std::vector<Sample> cube{{{2, 3, 4}}};
  const std::vector<Sample> thin{{{1, 3, 1, 2}}};
  return {
      Row{"reshape", OP(x[0].reshape({4, -1, 2})), reshaped({4, 3, 2}), cube}.on_integers().refusing(
          {{5}}, "does not fit the 5 elements"),
      {"reshape_split", OP(x[0].reshape({2, 3, 2, 1, 2})), reshaped({2, 3, 2, 1, 2}), cube},
      {"reshape_empty", OP(x[0].reshape({3, 0, 2})), reshaped({3, 0, 2}), {{{0, 4}}}},
      Row{"flatten", OP(x[0].flatten(1)), reshaped({2, 12}), cube}.on_integers().refusing({{2}}, "out of range"),
      {"flatten_scalar", OP(x[0].flatten()), reshaped({1}), {{Index{}}}},
      {"squeeze", OP(x[0].squeeze()), reshaped({3, 2}), thin},
      Row{"squeeze_dims", OP(x[0].squeeze({1, -2})), reshaped({1, 3, 2}), thin}.on_integers().refusing({{2}},
                                                                                                       "out of range"),
      Row{"unsqueeze", OP(x[0].unsqueeze(-2)), reshaped({2, 3, 1, 4}), cube}.on_integers().refusing({Index{}},
                                                                                                    "out of range"),
      Row{"transpose", OP(x[0].transpose(0, -1)),
          rearranged({4, 3, 2},
                     [](const Index& i) {
                       return Index{i[2], i[1], i[0]};
                     }),
          cube}
          .on_integers(),
      Row{"permute", OP(x[0].permute({2, 0, 1})),
          rearranged({4, 2, 3},
                     [](const Index& i) {
                       return Index{i[1], i[2], i[0]};
                     }),
          cube}
          .on_integers()
          .refusing({{2, 3}}, "must name each dimension"),
      Row{"expand", OP(x[0].expand({2, 1, -1, 3, 2})), rearranged({2, 1, 3, 3, 2}, [](const Index& i) { return i; }),
          thin}
          .on_integers()
          .refusing({{2, 3, 1, 2}}, "only sizes of 1 can grow"),
      Row{"slice", OP(x[0].slice(2, -3, 99, 2)),
          rearranged({2, 3, 2},
                     [](const Index& i) {
                       return Index{i[0], i[1], 1 + 2 * i[2]};
                     }),
          cube}
          .on_integers()
          .refusing({{2, 3}}, "out of range"),
      {"slice_empty", OP(x[0].slice(1, 2, 1)), rearranged({2, 0, 4}, [](const Index& i) { return i; }), cube},
      Row{"select", OP(x[0][-1].select(1, 2)),
          rearranged({3},
                     [](const Index& i) {
                       return Index{1, i[0], 2};
                     }),
          cube}
          .on_integers()
          .refusing({{2, 3, 2}}, "index 2 is out of range"),
  };
}

void add_reductions(std::vector<Row>& rows) {
  const auto largest = [](const Values& x) { return *std::max_element(x.begin(), x.end()); };
  const auto smallest = [](const Values& x) { return *std::min_element(x.begin(), x.end()); };
  const std::vector<Sample> filled{{{2, 3, 4}},    {{1, 1, 1}},     {{5, 1, 37}},  {{3, 300, 5}},
                                   {{2, 3, 1100}}, {{1, 23000, 3}}, {{2, 67, 520}}};
  std::vector<Sample> any = filled;
  any.insert(any.end(), {{{0, 3, 2}}, {{2, 0, 3}}});
  int number = 0;
  for (const Index& dims : std::vector<Index>{{}, {0}, {1}, {-1}, {0, 2}, {2, 1}}) {
    const bool keep = ++number % 2 == 0;
    const auto add = [&](const std::string& name, const Op& op, const reference::Fold& fold,
                         std::vector<Sample> samples) {
      if (dims.empty() || dims == Index{-1}) samples.push_back({Index{}});
      rows.push_back({name + std::to_string(number), op,
                      [=](const Arrays& x) { return reference::reduce(x[0], dims, keep, fold); }, samples,
                      Domain::positive});
      rows.back().takes_integers = name != "mean";
      if (dims == Index{1}) rows.back().bad_inputs.push_back({{{4}}, "dimension 1 is out of range"});
      if (dims == Index{0} && name.starts_with('a')) rows.back().bad_inputs.push_back({{{0, 3}}, "has no elements"});
    };
    add(
        "sum", [=](const Inputs& x) { return x[0].sum(dims, keep); }, reference::sum, any);
    add(
        "mean", [=](const Inputs& x) { return x[0].mean(dims, keep); }, reference::mean, any);
    add(
        "amax", [=](const Inputs& x) { return x[0].amax(dims, keep); }, largest, filled);
    add(
        "amin", [=](const Inputs& x) { return x[0].amin(dims, keep); }, smallest, filled);
    if (dims.size() != 1) continue;

    const std::int64_t dim = dims[0];
    add(
        "argmax", [=](const Inputs& x) { return like(x, x[0].argmax(dim, keep)); },
        [](const Values& x) { return std::max_element(x.begin(), x.end()) - x.begin(); }, filled);
    rows.back().differentiable = false;
    add(
        "argmin", [=](const Inputs& x) { return like(x, x[0].argmin(dim, keep)); },
        [](const Values& x) { return std::min_element(x.begin(), x.end()) - x.begin(); }, filled);
    rows.back().differentiable = false;

    const auto logs = [=](const Arrays& x) { return reference::log_softmax(x[0], dim); };
    rows.push_back(
        {"log_softmax" + std::to_string(number), [=](const Inputs& x) { return x[0].log_softmax(dim); }, logs, any});
    rows.push_back({"softmax" + std::to_string(number), [=](const Inputs& x) { return x[0].softmax(dim); },
                    [=](const Arrays& x) { return EACH(std::exp(x[0]))({logs(x)}); }, any});
  }
}

/// Rows, depth and columns: around the edges of every tile and block, then seeded ones.
std::vector<Index> product_sizes() {
  std::vector<Index> sizes{{2, 3, 4},      {0, 3, 2},    {2, 0, 3},    {1, 1, 1},     {1, 70, 37},
                           {37, 70, 1},    {5, 8300, 6}, {7, 1100, 9}, {64, 130, 65}, {100, 300, 290},
                           {3, 200, 1100}, {600, 16, 2}, {13, 1, 80}};
  std::mt19937 engine(5);
  const auto below = [&](unsigned limit) { return static_cast<std::int64_t>(engine() % limit); };
  for (int i = 0; i < 60; ++i) sizes.push_back({1 + below(20), 1 + below(i % 3 == 0 ? 400 : 40), 1 + below(140)});
  return sizes;
}

void add_products(std::vector<Row>& rows) {
  std::vector<Sample> plain{{{3}, {3}},
                            {{3}, {3, 2}},
                            {{2, 3}, {3}},
                            {{3}, {2, 3, 2}},
                            {{2, 2, 3}, {3}},
                            {{2, 2, 3}, {3, 2}},
                            {{2, 3}, {2, 3, 2}},
                            {{2, 1, 2, 3}, {3, 3, 2}},
                            {{0, 2, 3}, {1, 3, 2}},
                            {{2, 2, 0}, {2, 0, 3}},
                            {{4, 60, 50}, {4, 50, 70}},
                            {{50, 7, 30}, {50, 30, 19}},
                            {{900, 3}, {3, 900}}};
  std::vector<Sample> layers{{{3}, {2, 3}, {2}}, {{2, 2, 3}, {4, 3}, {4}}};
  for (const Index& n : product_sizes()) {
    plain.push_back({{n[0], n[1]}, {n[1], n[2]}});
    layers.push_back({{n[0], n[1]}, {n[2], n[1]}, {n[2]}});
  }
  const auto affine = [](const Arrays& x) {
    return EACH(x[0] + x[1])({reference::matmul(x[0], reference::transposed(x[1])), x[2]});
  };
  rows.push_back(
      Row{"matmul", OP(gw::matmul(x[0], x[1])), [](const Arrays& x) { return reference::matmul(x[0], x[1]); }, plain}
          .on_integers()
          .refusing({{2, 3}, {2, 3}}, "3 columns against 2 rows")
          .refusing({{2, 2, 3}, {3, 3, 2}}, "batch size 2 against 3")
          .refusing({{}, {3}}, "at least one dimension"));
  rows.push_back(Row{"linear", OP(gw::linear(x[0], x[1], x[2])), affine, layers}
                     .on_integers()
                     .refusing({{2, 3}, {4, 2}, {4}}, "its last size must be 2")
                     .refusing({{2, 3}, {4, 3}, {5}}, "the bias [5] does not fit"));
  rows.push_back({"linear_relu", OP(gw::detail::linear_layer(x[0], x[1], x[2], true)),
                  [=](const Arrays& x) { return EACH(std::fmax(x[0], 0))({affine(x)}); }, layers});
  rows.push_back({"linear_no_bias",
                  OP(gw::linear(x[0], x[1], {})),
                  [](const Arrays& x) { return reference::matmul(x[0], reference::transposed(x[1])); },
                  {{{2, 3}, {4, 3}}, {{50, 70}, {1, 70}}}});
}

}  // namespace

std::vector<Row> structure_rows() {
  std::vector<Row> rows = view_rows();
  add_reductions(rows);
  add_products(rows);
  return rows;
}

TABLE_FAMILY(Structure, "ops.txt", structure_rows());

}  // namespace op_table

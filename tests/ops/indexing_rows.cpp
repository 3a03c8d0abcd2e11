// Statistics, orderings, rearrangements and indexing.
#include <algorithm>
#include <numeric>

#include "ops/table.hpp"

namespace op_table {
namespace {

/// Replaces each line of a 3-d array along `dim`.
reference::Function by_lines(std::size_t dim, const std::function<Values(Values)>& change) {
  return [=](const Arrays& x) {
    Array result = x[0];
    Index starts = result.shape;
    starts[dim] = std::min<std::int64_t>(starts[dim], 1);
    reference::generate(starts, [&](Index at) {
      Values line;
      for (at[dim] = 0; at[dim] < result.shape[dim]; ++at[dim]) line.push_back(result.at(at));
      line = change(line);
      for (at[dim] = 0; at[dim] < result.shape[dim]; ++at[dim]) result.values[result.position(at)] = line[at[dim]];
      return 0;
    });
    return result;
  };
}

Values running_sums(Values line) {
  std::partial_sum(line.begin(), line.end(), line.begin());
  return line;
}

/// The stable order of the values' whole parts, which have many ties.
Values order_of_whole_parts(const Values& line) {
  Values order(line.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](double a, double b) {
    return std::floor(line[static_cast<std::size_t>(a)] * 16) > std::floor(line[static_cast<std::size_t>(b)] * 16);
  });
  return order;
}

/// Along dimension 1, at places() of the second input's shape.
reference::Function scattered(bool adds) {
  return [adds](const Arrays& x) {
    Array result = x[0];
    const Array index = place_array(x[1].shape, result.shape[1]);
    reference::generate(index.shape, [&](const Index& at) {
      double& target = result.values[result.position({at[0], static_cast<std::int64_t>(index.at(at)), at[2]})];
      return target = x[1].at(at) + (adds ? target : 0);
    });
    return result;
  };
}

gw::AnyTensor both(const gw::ValuesAndIndices<gw::AnyType>& result) {
  return flat({result.values}, {result.values, result.indices});
}

gw::Tensor<std::int64_t> listed(const Index& values, const gw::Shape& shape) {
  return gw::tensor<std::int64_t>(values, shape, test_device());
}

std::vector<Row> kernel_rows() {
  const std::vector<Sample> lines{{{2, 3, 4}}, {{0, 3, 2}}, {{2, 0, 2}}, {{1, 1, 1}}, {{70, 130, 3}}, {{1, 2, 4200}}};
  const std::vector<Sample> writes{
      {{2, 3, 2}, {2, 4, 2}}, {{2, 3, 2}, {2, 0, 2}}, {{1, 50, 1}, {1, 300, 1}}, {{3, 9, 300}, {3, 20, 300}}};
  const auto gathered = [](const Arrays& x) {
    const Array index = place_array({x[0].shape[0], 70, x[0].shape[2]}, x[0].shape[1]);
    return reference::rearrange(x[0], index.shape, [&](const Index& at) {
      return Index{at[0], static_cast<std::int64_t>(index.at(at)), at[2]};
    });
  };
  const auto selected = [](const Arrays& x) {
    const Index picks{2, 0, 2, 2};
    return reference::rearrange(x[0], {x[0].shape[0], 4, x[0].shape[2]}, [&](const Index& at) {
      return Index{at[0], picks[at[1]], at[2]};
    });
  };
  return {
      Row{"cumsum0", OP(x[0].cumsum(0)), by_lines(0, running_sums), lines}.on_integers(),
      Row{"cumsum2", OP(x[0].cumsum(-1)), by_lines(2, running_sums), lines}.on_integers(),
      Row{"argsort1", OP(like(x, (x[0] * 16).floor().argsort(1, {.descending = true}))),
          by_lines(1, order_of_whole_parts), lines, Domain::mixed, false}
          .on_integers()
          .refusing({{4}}, "out of range"),
      {"argsort2", OP(like(x, gw::cast<std::int32_t>((x[0] * -16).ceil()).argsort())),
       by_lines(2, order_of_whole_parts), lines, Domain::mixed, false},
      Row{"gather_lines",
          OP(x[0].gather(1, places({x[0].size(0), 70, x[0].size(2)}, x[0].size(1)))),
          gathered,
          {{{1, 3, 1}}, {{0, 3, 2}}, {{3, 9, 300}}}}
          .on_integers(),
      Row{"scatter_lines", OP(x[0].scatter(1, places(x[1].shape(), x[0].size(1)), x[1])), scattered(false), writes}
          .on_integers(),
      Row{"scatter_add_lines", OP(x[0].clone().scatter_add_(1, places(x[1].shape(), x[0].size(1)), x[1])),
          scattered(true), writes}
          .on_integers(),
      Row{"index_select",
          OP(x[0].index_select(1, listed({2, 0, 2, 2}, {4}))),
          selected,
          {{{2, 3, 4}}, {{0, 3, 4}}, {{40, 3, 1}}, {{19, 5, 531}}}}
          .on_integers()
          .refusing({{2, 2, 2}}, "index 2 is out of range"),
  };
}

std::vector<Row> statistics_rows() {
  return {
      Row{"var", OP(flat(x, {x[0].var(), x[0].var({0, 2}), x[0].var(1, true, {.correction = 0})}))}.refusing(
          {{2, 3}}, "out of range"),
      {"std", OP(flat(x, {x[0].std(), gw::std(x[0], -1, {.correction = 0})}))},
      Row{"prod", OP(flat(x, {x[0].prod(1), x[0].prod(-1, true), x[0][0].prod()}))}.on_integers().refusing(
          {{3}}, "out of range"),
      Row{"norm",
          OP(flat(x, {x[0].norm(), gw::norm(x[0], 1, {.p = 1}), gw::norm(x[0], 1, {.p = 3}),
                      gw::norm(x[0], 1, {.p = 0.5}), gw::norm(x[0], 1, {.p = -1}), gw::norm(x[0], 1, {.p = inf})}))}
          .refusing({{3}}, "out of range"),
      Row{"logsumexp", OP(flat(x, {(x[0] * 50).logsumexp({0, 2}), x[0].logsumexp(1, true)}))}.refusing({{2, 3}},
                                                                                                       "out of range"),
      Row{"all_any", OP(flat(x, {(x[0] > -1).all(1), (x[0] > 1).any({0, 2}), (x[0] > 9).any(), x[0].all()}))}
          .on_integers(),
      Row{"max_min", OP(flat(x, {x[0].max(), x[0].min(), both(x[0].max(1)), both(x[0].min(-1, true))}))}
          .on_integers()
          .refusing({{0, 2}}, "has no elements"),
      Row{"sort", OP(both(x[0].sort(1, {.descending = true})))}.on_integers().refusing({{3}}, "out of range"),
      Row{"topk", OP(flat(x, {both(x[0].topk(2)), both(x[0].topk(1, 1, {.largest = false}))}))}.on_integers().refusing(
          {{2, 1}}, "k = 2 is out of range"),
  };
}

std::vector<Row> arrangement_rows() {
  std::vector<Row> rows{
      Row{"cat", OP(gw::cat({x[0], x[1], x[0]}, -2))}.on_integers().refusing({{2, 3}, {2, 4}},
                                                                             "only dimension 0 may differ"),
      Row{"stack", OP(gw::stack(x, -1))}.on_integers().refusing({{2}, {3}}, "but tensor 0 has shape [2]"),
      Row{"split",
          OP(flat(x, {x[0].split(3, -1)[1] * 2, x[0].split({1, 0, 2}, 1)[2], x[0].chunk(2, 1)[0], x[0].unbind(2)[1]}))}
          .on_integers()
          .refusing({{2, 4, 6}}, "do not add up"),
      Row{"repeat", OP(x[0].repeat({2, 1, 3}))}.on_integers().refusing({{1, 1, 1, 1}}, "must give a count"),
      Row{"flip", OP(x[0].flip({0, -1}))}.on_integers().refusing({{3}}, "appears twice"),
      Row{"tril_triu", OP(x[0].tril(-1) + 2 * x[0].triu(1) + 4 * x[0].tril())}.on_integers().refusing(
          {{3}}, "at least 2 dimensions"),
      Row{"gather", OP(x[0].gather(1, places({2, 5, 3}, 3)))}
          .on_integers()
          .refusing({{1, 3, 3}}, "does not fit")
          .refusing({{2, 1, 3}}, "out of range"),
      Row{"scatter", OP(flat(x, {x[0].scatter(2, listed({3, 0, 1, 2}, {1, 2, 2}), x[1]),
                                 x[0].scatter(0, places({1, 3, 4}, 2), 7)}))}
          .on_integers()
          .refusing({{2, 3, 4}, {1, 1, 1}}, "does not fit the source"),
      Row{"scatter_add", OP(x[0].scatter_add(1, places({2, 4, 3}, 3), x[1]))}.on_integers().refusing(
          {{2, 1, 3}, {2, 4, 3}}, "out of range"),
      Row{"index_by_tensors",
          OP(flat(x, {x[0][places({3}, 2) - 2], x[0].index({{}, places({2, 1}, 3), places({3}, 4) - 1})}))}
          .on_integers()
          .refusing({{2, 3}}, "too many indices"),
      Row{"index_apart", OP(x[0].index({places({4}, 2), {}, places({1}, 5)}))}.on_integers(),
      Row{"index_by_masks",
          OP(flat(x, {x[0][x[0] > 0], x[0][x[0].select(2, 0) > 0], x[0].index({{}, x[0][0] > 0}), x[0][x[0] > 9]}))}
          .reading_values()
          .on_integers(),
      Row{"index_put_", OP(flat(x, {x[0].clone().index_put_({listed({1, 0}, {2}), listed({-1, 1}, {2})}, x[1]),
                                    x[0].clone().index_put_({x[0] > 1}, 5)}))}
          .on_integers()
          .refusing({{2, 3, 4}, {5}}, "do not broadcast to the indexed shape"),
      Row{"index_put_adds", OP(x[0].clone().index_put_({places({5}, 2), places({5}, 3)}, x[1], {.accumulate = true}))}
          .on_integers(),
      Row{"nonzero", OP(like(x, (x[0] > 0.5).nonzero()))}.reading_values().on_integers(),
      Row{"one_hot", OP(like(x, gw::one_hot(gw::cast<std::int64_t>(x[0] * 2))))}
          .reading_values()
          .on_integers()
          .refusing({{0}}, "no labels to count"),
      Row{"embedding", OP(gw::embedding(places({2, 4}, 3), x[0]))}
          .on_integers()
          .refusing({{3}}, "must be [rows, features]")
          .refusing({{1, 2}}, "out of range"),
      Row{"pad_crops", OP(gw::pad(x[0], {-1, 2, 1, -2}))}.on_integers().refusing({{3}}, "two amounts for each"),
  };
  for (const std::string mode : {"constant", "reflect", "replicate", "circular"}) {
    rows.push_back(Row{
        "pad_" + mode, [=](const Inputs& x) {
          return gw::pad(x[0], {2, 1, 0, 2}, {mode, mode == "constant" ? 2.0 : 0});
        }}.on_integers());
  }
  const std::vector<std::pair<std::string, std::string>> equations{{"product", "ij,jk"},
                                                                   {"attention", "bhqd, bhkd -> bqhk"},
                                                                   {"diagonal", "iji->ji"},
                                                                   {"trace", "ii"},
                                                                   {"ellipsis", "...ij,...j->i..."},
                                                                   {"outer", "a,B"},
                                                                   {"three", "bi,oij,bjk->bo"}};
  for (const auto& each : equations)
    rows.push_back(
        Row{"einsum_" + each.first, [=](const Inputs& x) { return gw::einsum(each.second, x); }}.on_integers().refusing(
            {}, "operands"));
  return rows;
}

}  // namespace

std::vector<Row> indexing_rows() {
  std::vector<Row> rows;
  for (const auto& family : {kernel_rows(), statistics_rows(), arrangement_rows()})
    rows.insert(rows.end(), family.begin(), family.end());
  return rows;
}

TABLE_FAMILY(Indexing, "ops.txt", indexing_rows());

}  // namespace op_table

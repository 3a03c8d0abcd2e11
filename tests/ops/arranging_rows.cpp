// Ops that rearrange, search, count or multiply, and are mostly composed of others.
#include "ops/table.hpp"

namespace op_table {
namespace {

using gw::Slice;

gw::Tensor<std::int64_t> integers(std::initializer_list<std::int64_t> values) {
  return gw::tensor(values, test_device());
}

Inputs operator+(Inputs first, const Inputs& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Inputs parts(const gw::Unique<gw::AnyType>& found) { return {found.values, found.inverse_indices, found.counts}; }
Inputs parts(const gw::ValuesAndIndices<gw::AnyType>& found) { return {found.values, found.indices}; }
Inputs parts(const std::pair<gw::AnyTensor, gw::AnyTensor>& both) { return {both.first, both.second}; }

std::vector<Row> shape_rows() {
  static const gw::UnfoldOptions sliding{.dilation = {2, 1}, .padding = 1, .stride = {1, 2}};
  return {
      Row{"repeat_interleave", OP(flat(x, {x[0].repeat_interleave(2, 1), x[0].repeat_interleave(3)}))}.on_integers(),
      Row{"repeat_by_counts", OP(x[0].repeat_interleave(integers({2, 0, 3}), 1))}.refusing({{2, 2}},
                                                                                           "do not fit dimension 1"),
      Row{"meshgrid", OP(gw::stack(gw::meshgrid(x, {.indexing = "xy"})))}.on_integers().refusing({{2, 2}},
                                                                                                 "expected lists"),
      Row{"unfold", OP(flat(x, {x[0].unfold(1, 3, 2), x[0].unfold(1, 6, 1), x[0].unfold(0, 1, 3)}))}
          .on_integers()
          .refusing({{2, 5}}, "do not fit dimension 1"),
      Row{"unfold_images", OP(gw::unfold(x[0], {2, 3}, sliding))}.on_integers().refusing({{4, 4}}, "3 or 4 dimensions"),
      Row{"fold", OP(gw::fold(x[0], {3, 4}, {2, 3}, sliding))}.on_integers().refusing(
          {{6, 5}}, "must be [batch, channels * 6, 6]"),
      Row{"tensor_split",
          [](const Inputs& x) {
            const Inputs thirds = x[0].tensor_split(3, 1);
            return flat(x, Inputs(thirds.rbegin(), thirds.rend()) + x[0].tensor_split({1, 4, 3}, 1));
          }}
          .on_integers(),
      Row{"tile", OP(x[0].tile({2}))}.on_integers(),
      Row{"roll", OP(x[0].roll({1, -5}, {1, 2}) * x[0].roll(7))}.on_integers().refusing({{2, 3}}, "out of range"),
      Row{"moved_dims", OP(x[0].unflatten(2, {-1, 2}).movedim({0, 3}, {2, 0}).mT().T())}.on_integers().refusing(
          {{2, 3, 5}}, "do not make up dimension 2"),
      Row{"stacks",
          OP(flat(x, {gw::vstack(x), gw::hstack({x[0], x[1].broadcast_to({2, 3})}), gw::hstack({x[1], x[1][0]})}))}
          .on_integers(),
      Row{"diagonal",
          OP(flat(x, {x[0].diagonal(), x[0].diagonal(1, 2, 1), x[0].diagonal(-1, -1, 0), x[0].diagonal(9)}))}
          .on_integers()
          .refusing({{3}}, "out of range"),
      Row{"diag_embed", OP(x[0].diag_embed(-1, 2, 0))}.on_integers(),
      Row{"diag", OP(flat(x, {x[0].diag(1), x[0][0].diag(-1), x[0].trace()}))}.on_integers().refusing(
          {{2, 2, 2}}, "a list or a matrix"),
      Row{"pixel_shuffle", OP(gw::pixel_shuffle(x[0], 2))}.on_integers().refusing({{6, 1, 1}}, "must divide"),
      Row{"pixel_unshuffle", OP(gw::pixel_unshuffle(x[0], 2))}.on_integers().refusing({{1, 3, 2}}, "must divide"),
  };
}

gw::AnyTensor bag_results(const Inputs& x) {
  const auto listed = places({7}, 5);
  const auto offsets = integers({0, 2, 2, 6});
  const auto padding = static_cast<std::int64_t>(place_array({7}, 5).values[2]);
  return flat(x, {gw::embedding_bag(places({2, 3}, 5), x[0]),
                  gw::embedding_bag(listed, x[0], {.offsets = offsets, .mode = "sum", .per_sample_weights = x[1]}),
                  gw::embedding_bag(listed, x[0], {.offsets = offsets, .padding_idx = padding}),
                  gw::embedding_bag(listed[Slice(0, 6)], x[0],
                                    {.offsets = offsets, .mode = "max", .include_last_offset = true})});
}

std::vector<Row> scatter_rows() {
  std::vector<Row> rows{
      Row{"masked_scatter", OP(flat(x, {x[0].masked_scatter(x[0] > 0, x[1]),
                                        x[0].masked_scatter(x[0][{Slice(), Slice(0, 1)}] > 0, x[1])}))}
          .on_integers()
          .refusing({{9, 9}, {2}}, "the source has fewer elements"),
      Row{"index_add", OP(x[0].index_add(1, places({4}, 3), x[1], {.alpha = 2}))}
          .on_integers()
          .refusing({{2, 3}, {2, 3}}, "must have shape [2, 4]")
          .refusing({{2, 1}, {2, 4}}, "index_add: index"),
      Row{"index_copy", OP(x[0].clone().index_copy_(0, integers({2, 0}), x[1]))}.on_integers(),
      Row{"index_fill",
          OP(flat(x, {x[0].index_fill(1, places({4}, 3) - 3, 2), x[0].index_fill(0, integers({2, 0}), x[1])}))}
          .on_integers(),
      Row{"take_along_dim",
          OP(flat(x, {x[0].take_along_dim(places({1, 5, 4}, 3), 1), x[0].take_along_dim(places({4}, 3))}))}
          .on_integers()
          .refusing({{3, 4}}, "as many dimensions"),
      Row{"embedding_bag", bag_results}.refusing({{2, 2}, {7}}, "embedding_bag: index"),
  };
  for (const std::string name : {"sum", "prod", "mean", "amax", "amin"}) {
    const auto op = [name](const Inputs& x) {
      // The mean of integers is rounded down, and the table would compare it with one rounded towards zero.
      const auto values = [&](const gw::AnyTensor& each) {
        return each.is_floating_point() || name != "mean" ? each : each.cast<float>();
      };
      gw::detail::check_same_type("scatter_reduce", x[0], x[1]);
      return flat(x, {values(x[0]).scatter_reduce(0, places(x[1].shape(), 3), values(x[1]), name),
                      values(x[0]).scatter_reduce(0, places({5, 1}, 3).expand_as(x[1]), values(x[1]), name,
                                                  {.include_self = false})});
    };
    rows.push_back(Row{"scatter_" + name, op}.on_integers().refusing({{1, 3}, {5, 3}}, "scatter_reduce: index"));
  }
  return rows;
}

gw::AnyTensor search_results(const Inputs& x) {
  const gw::AnyTensor line = (x[0] * 2).round().sort().values;
  const gw::AnyTensor values = (x[1] * 2).round();
  return flat(x, {gw::searchsorted(line, values), gw::searchsorted(line, values, {.right = true}),
                  gw::bucketize(values, line[0])});
}

gw::AnyTensor unique_results(const Inputs& x) {
  const gw::AnyTensor whole = x[0].round();
  return flat(x, Inputs{whole.unique(), whole.unique_consecutive()} + parts(whole.unique({true, true, true})) +
                     parts(whole.unique_consecutive({true, true, true})) + parts(whole.unique({true, true, true, 1})));
}

gw::AnyTensor quantile_results(const Inputs& x) {
  Inputs results{x[0].quantile(0.3)};
  for (const char* mode : {"linear", "lower", "higher", "nearest", "midpoint"})
    results.push_back(x[0].quantile(like(x, gw::tensor({0, 0.375, 1}, test_device())), 1, false, {mode}));
  return flat(x, results);
}

std::vector<Row> ordering_rows() {
  return {
      Row{"searchsorted", search_results}.on_integers().refusing({{2, 3}, {3, 3}}, "only in its last size"),
      Row{"unique", unique_results}.on_integers().reading_values(),
      Row{"bincount", OP(flat(x, {gw::bincount(places({19}, 5), {.minlength = 7}), gw::bincount(places({19}, 4), x[0].detach())}))}.on_integers().reading_values().refusing({{3}}, "must have its shape"),
      {"histc", OP(flat(x, {gw::histc(x[0], {4, -1, 1}), gw::histc(x[0], {.bins = 2})}))},
      Row{"isin", OP(like(x, gw::isin((x[0] * 16).round(), (x[1] * 16).round())))}.on_integers(),
      Row{"where_indices", OP(like(x, gw::cat(gw::where(x[0] > 1))))}.on_integers().reading_values(),
      Row{"cumprod", OP(flat(x, {x[0].cumprod(1), gw::where(x[0] < 1, x[0], 0).cumprod(0)}))}.on_integers(),
      Row{"cummax", OP(flat(x, parts(x[0].cummax(1)) + parts(x[0].cummin(0)) + Inputs{x[0].round().cummax(1).indices}))}.on_integers(),
      Row{"diff", OP(flat(x, {x[0].diff(), gw::diff(x[0], 2, 0, {.prepend = x[0][Slice(1)]})}))}.on_integers().refusing({Index{}}, "0-d"),
      Row{"median", OP(flat(x, Inputs{x[0].median()} + parts(x[0].median(1)) + Inputs{x[0].median(2, true).values}))}.on_integers().refusing({{2, 0, 2}}, "has no elements"),
      Row{"quantile", quantile_results}.refusing({{2, 0}}, "has no elements"),
      {"var_mean", OP(flat(x, parts(gw::var_mean(x[0], 1)) + parts(gw::std_mean(x[0], {}, {.correction = 0}))))},
      {"nansum", [](const Inputs& x) {
         gw::detail::check_floating("nansum", x[0]);
         const gw::AnyTensor y = gw::where(x[0] < 1.5, x[0], not_a_number);
         return flat(x, {y.nansum(1), y.nanmean(1), y.nansum(), x[0].relu().count_nonzero(0)});
       }},
  };
}

std::vector<Row> product_rows() {
  return {
      Row{"mm", OP(flat(x, {x[0].mm(x[1]), x[0].mv(x[1][{Slice(), 0}]), x[0][0].dot(x[0][1]), x[0][0].outer(x[1][0])}))}
          .on_integers()
          .refusing({{2, 2, 3}, {3, 4}}, "mm: expected 2 and 2")
          .refusing({{2, 3}, {4, 4}}, "do not fit"),
      Row{"addmm", OP(flat(x, {x[0].addmm(x[1], x[2]), x[0].addmm(x[1], x[2], {.beta = 0, .alpha = 2})}))}
          .on_integers()
          .refusing({{3}, {2, 3}, {3, 4}}, "does not broadcast"),
      Row{"baddbmm", OP(flat(x, {x[1].bmm(x[2]), x[0].baddbmm(x[1], x[2], {.beta = -2})}))}.on_integers().refusing(
          {{1}, {1, 2, 3}, {2, 3, 2}}, "do not fit"),
      Row{"cross", OP(x[0].cross(x[1]))}.on_integers().refusing({{3, 3}, {3, 3}}, "name it"),
      Row{"tensordot", OP(flat(x, {gw::tensordot(x[0], x[1], {2, 0}, {1, 2}), gw::tensordot(x[0], x[1])}))}
          .on_integers()
          .refusing({{2, 3, 4}, {3, 5, 2}}, "differ in size"),
      Row{"cdist", OP(flat(x, {gw::cdist(x[0], x[1]), gw::cdist(x[0], x[1], {.p = 1}), gw::cdist(x[0], x[1], {.p = 3}),
                               gw::cdist(x[0], x[1], {.p = inf})}))}
          .refusing({{2, 3}, {2, 4}}, "as many columns"),
      {"normalize", OP(flat(x, {gw::normalize(x[0]), gw::normalize(x[0], {.p = 1, .dim = -1, .eps = 4})}))},
      Row{"cosine_similarity", OP(gw::cosine_similarity(x[0], x[1], -1))}.refusing({{2, 3}, {4}}, "do not broadcast"),
  };
}

}  // namespace

TABLE_FAMILY(Arranging, "arranging.txt", joined({shape_rows(), scatter_rows(), ordering_rows(), product_rows()}));

}  // namespace op_table

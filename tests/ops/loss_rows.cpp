// The references follow the formulas in PyTorch's documentation.
#include <cmath>

#include "ops/table.hpp"

namespace op_table {
namespace {

using gw::Reduction;

Array reduced(const Array& losses, Reduction reduction) {
  if (reduction == Reduction::none) return losses;
  return reference::reduce(losses, {}, false, reduction == Reduction::sum ? reference::sum : reference::mean);
}

double binary_loss(double p, double target, double pos_weight = 1) {
  return -pos_weight * target * std::log(p) - (1 - target) * std::log(1 - p);
}

/// Cross-entropy's settings, with labels and class weights that follow from the logits' shape.
struct Labelled {
  Reduction reduction;
  bool weighted;
  double smoothing;

  static constexpr std::int64_t ignored = -7;

  static std::size_t class_dim(const Index& logits) { return logits.size() == 1 ? 0 : 1; }

  static Array labels(Index shape) {
    const std::int64_t classes = shape[class_dim(shape)];
    shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(class_dim(shape)));
    std::int64_t next = 0;
    return reference::generate(shape, [&](const Index&) { return ++next % 3 == 2 ? ignored : next * 7 % classes; });
  }

  [[nodiscard]] double weight(std::int64_t label) const { return weighted ? 0.5 + static_cast<double>(label % 4) : 1; }

  [[nodiscard]] gw::CrossEntropyOptions options(const Inputs& x, const Index& shape) const {
    gw::CrossEntropyOptions all{.ignore_index = ignored, .reduction = reduction, .label_smoothing = smoothing};
    const Index classes{shape[class_dim(shape)]};
    if (weighted)
      all.weight =
          like(x, gw::tensor<double>(reference::generate(classes, [&](const Index& i) { return weight(i[0]); }).values,
                                     test_device()));
    return all;
  }

  /// The loss at each of `places`, where `target(index)` is a class's probability.
  Array losses(const Array& logits, const Index& places, const std::function<double(const Index&)>& target) const {
    const auto dim = static_cast<std::int64_t>(class_dim(logits.shape));
    const Array logs = reference::log_softmax(logits, dim);
    const std::int64_t classes = logits.shape[dim];
    return reference::generate(places, [&](Index index) {
      double loss = 0;
      for (index.insert(index.begin() + dim, 0); index[dim] < classes; ++index[dim]) {
        loss -= weight(index[dim]) * ((1 - smoothing) * target(index) + smoothing / static_cast<double>(classes)) *
                logs.at(index);
      }
      return loss;
    });
  }

  [[nodiscard]] Array with_labels(const Array& logits) const {
    const Array given = labels(logits.shape);
    const auto dim = static_cast<std::int64_t>(class_dim(logits.shape));
    Array each = losses(logits, given.shape, [&](Index index) {
      const auto label = static_cast<double>(index[dim]);
      index.erase(index.begin() + dim);
      return given.at(index) == label;
    });
    double total_weight = 0;
    for (std::size_t i = 0; i < given.values.size(); ++i) {
      const auto label = static_cast<std::int64_t>(given.values[i]);
      if (label == ignored) each.values[i] = 0;
      if (label != ignored) total_weight += weight(label);
    }
    return reduction == Reduction::mean ? Array{{}, {reference::sum(each.values) / total_weight}}
                                        : reduced(each, reduction);
  }
};

void add_cross_entropy(std::vector<Row>& rows, const std::string& name, const Labelled& how) {
  const auto labelled = [how](const Inputs& x) {
    const gw::Shape sizes = x[0].shape();
    const Index shape(sizes.begin(), sizes.end());
    const Array labels = Labelled::labels(shape);
    return gw::cross_entropy(x[0], gw::tensor<std::int64_t>(labels.values, labels.shape, test_device()),
                             how.options(x, shape));
  };
  rows.push_back({"cross_entropy_" + name,
                  labelled,
                  [how](const Arrays& x) { return how.with_labels(x[0]); },
                  {{{5}}, {{0, 3}}, {{1, 1}}, {{4, 5}}, {{2, 3, 2, 2}}, {{700, 10}}, {{9, 1300}}}});

  const auto soft = [how](const Inputs& x) {
    const gw::Shape sizes = x[0].shape();
    return gw::cross_entropy(x[0], x[1], how.options(x, {sizes.begin(), sizes.end()}));
  };
  const auto soft_reference = [how](const Arrays& x) {
    return reduced(how.losses(x[0], Labelled::labels(x[0].shape).shape, [&](const Index& i) { return x[1].at(i); }),
                   how.reduction);
  };
  rows.push_back({"soft_cross_entropy_" + name,
                  soft,
                  soft_reference,
                  {{{5}, {5}}, {{4, 5}, {4, 5}}, {{2, 3, 4}, {2, 3, 4}}},
                  Domain::probability});
}

}  // namespace

std::vector<Row> loss_rows() {
  const std::vector<Sample> pairs{{{}, {}}, {{0, 2}, {0, 2}}, {{3, 5}, {3, 5}}, {{181, 183}, {181, 183}}};
  const std::vector<Sample> weighted{{{}, {}, {}, {}}, {{3, 5}, {3, 5}, {3, 1}, {5}}};
  std::vector<Row> rows;
  for (const std::string name : {"none", "mean", "sum"}) {
    const Reduction reduction(name);
    const auto add = [&](const std::string& loss, const Op& op, const reference::Function& each,
                         const std::vector<Sample>& samples) {
      rows.push_back({loss + name, op, [=](const Arrays& x) { return reduced(each(x), reduction); }, samples,
                      Domain::probability});
    };
    add(
        "mse_loss_", [=](const Inputs& x) { return gw::mse_loss(x[0], x[1], {reduction}); },
        EACH(std::pow(x[0] - x[1], 2)), pairs);
    add(
        "bce_", [=](const Inputs& x) { return gw::binary_cross_entropy(x[0], x[1], {.reduction = reduction}); },
        EACH(binary_loss(x[0], x[1])), pairs);
    add(
        "bce_weighted_",
        [=](const Inputs& x) {
          return gw::binary_cross_entropy(x[0], x[1], {x[2] * x[3], reduction});
        },
        EACH(x[2] * x[3] * binary_loss(x[0], x[1])), weighted);
    add(
        "bce_logits_",
        [=](const Inputs& x) {
          return gw::binary_cross_entropy_with_logits(8 * x[0] - 4, x[1], {.reduction = reduction});
        },
        EACH(binary_loss(1 / (1 + std::exp(4 - 8 * x[0])), x[1])), pairs);
    add(
        "bce_logits_weighted_",
        [=](const Inputs& x) {
          return gw::binary_cross_entropy_with_logits(x[0], x[1], {x[2], reduction, x[3]});
        },
        EACH(x[2] * binary_loss(1 / (1 + std::exp(-x[0])), x[1], x[3])), weighted);
    rows.push_back(Row{"l1_" + name, [=](const Inputs& x) { return gw::l1_loss(x[0], x[1], {reduction}); }}.refusing(
        {{3, 1}, {3}}, "must have the same shape"));
    rows.push_back(Row{
        "huber_" + name, [=](const Inputs& x) {
          return gw::huber_loss(x[0], x[1], {reduction, 0.75});
        }}.refusing({{3, 1}, {3}}, "must have the same shape"));
    rows.push_back(
        {"nll_" + name, [=](const Inputs& x) {
           return gw::nll_loss(x[0], places({2, 4}, 3), {like(x, patterned<double>({3}, 3, "positive")), 1, reduction});
         }});
    const std::string divergence = name == "mean" ? "batchmean" : name;
    rows.push_back(Row{
        "kl_div_" + divergence, [=](const Inputs& x) {
          return gw::kl_div(x[0].log(), x[1], {divergence}) + gw::kl_div(x[0], x[1], {divergence, true});
        }}.refusing({{3, 1}, {3}}, "must have the same shape"));
    add_cross_entropy(rows, name, {reduction, false, 0});
    add_cross_entropy(rows, "weighted_smoothed_" + name, {reduction, true, 0.2});
  }
  rows.push_back(Row{"nll_plain", OP(gw::nll_loss(x[0], places({3}, 4)))}
                     .refusing({{2, 4}}, "the target [3] does not fit")
                     .refusing({{3, 1}}, "out of range"));
  rows.push_back(
      Row{"pytorch_losses", OP(flat(x, {gw::mse_loss(x[0], x[1]), gw::binary_cross_entropy(x[0], x[1]),
                                        gw::binary_cross_entropy_with_logits(x[0], x[1]), gw::cross_entropy(x[0], x[1]),
                                        gw::cross_entropy(x[0], places({3}, 4), {.label_smoothing = 0.1})}))}
          .refusing({{3, 1}, {3}}, "must have the same shape"));
  return rows;
}

TABLE_FAMILY(Losses, "ops.txt", loss_rows());

}  // namespace op_table

#include "report.hpp"

#include <algorithm>
#include <cstdio>
#include <numeric>

#include "html.hpp"

namespace examples {

namespace gw = gradwell;
using gw::Tensor;
using html::escaped;
using html::headline;
using html::number;

namespace {

constexpr std::int64_t most_mistakes = 24;
constexpr std::size_t most_classes_shown = 40;

std::string percent(double share) { return number("%.2f%%", 100 * share); }

std::string curves(const History& history, const char* score_title, double score_factor) {
  std::vector<double> epochs(history.losses.size());
  std::iota(epochs.begin(), epochs.end(), 1);
  std::vector<double> scores = history.scores;
  for (double& score : scores) score *= score_factor;
  return html::figure({"Training loss", "epoch", epochs, history.losses}) +
         html::figure({score_title, "epoch", epochs, scores});
}

std::string confusion_table(const gw::metrics::ConfusionMatrix& matrix, const std::vector<std::string>& classes) {
  std::string text =
      "<h2>Confusion matrix</h2><p>A row for each true class, and a column for each prediction. <a "
      "download='confusion.csv' href='" +
      html::data_url("text/csv;charset=utf-8", "\xEF\xBB\xBF" + matrix.to_csv(classes)) + "'>As CSV</a></p>\n";
  if (classes.size() > most_classes_shown) return text + "<p>It has too many classes to show here.</p>\n";
  const std::vector<std::int64_t> counts = matrix.compute().to_vector();
  const std::vector<gw::metrics::ClassScores> scores = matrix.by_class();
  const std::size_t size = classes.size();
  std::int64_t commonest_mistake = 1;
  for (std::size_t i = 0; i < counts.size(); ++i)
    commonest_mistake = std::max(commonest_mistake, i % (size + 1) == 0 ? 0 : counts[i]);

  text += "<div class='wide'><table><tr><td></td>";
  for (const std::string& name : classes) text += "<th scope='col'>" + escaped(name) + "</th>";
  text += "<th scope='col'>Recall</th><th scope='col'>Precision</th></tr>\n";
  for (std::size_t row = 0; row < size; ++row) {
    text += "<tr><th scope='row'>" + escaped(classes[row]) + "</th>";
    for (std::size_t column = 0; column < size; ++column) {
      const std::int64_t count = counts[row * size + column];
      const double strength =
          row == column ? scores[row].recall : static_cast<double>(count) / static_cast<double>(commonest_mistake);
      text += number(row == column ? "<td style='background:rgba(37,99,201,%.2f)'>"
                                   : "<td style='background:rgba(224,96,24,%.2f)'>",
                     0.5 * strength);
      text += std::to_string(count) + "</td>";
    }
    text += "<td>" + percent(scores[row].recall) + "</td><td>" + percent(scores[row].precision) + "</td></tr>\n";
  }
  return text + "</table></div>\n";
}

std::string worst_mistakes(const Report& report, const Tensor<float>& logits, const Tensor<std::int64_t>& labels,
                           const std::vector<std::string>& classes) {
  const auto [confidence, guesses] = logits.softmax(1).max(1);
  const Tensor<bool> is_wrong = guesses != labels;
  const std::int64_t count = std::min(most_mistakes, is_wrong.sum().item());
  const Tensor<float> losses = gw::where(is_wrong, gw::cross_entropy(logits, labels, {.reduction = "none"}), -1);
  std::string text = count == 0 ? "<h2>Worst mistakes</h2><p>There are none.</p>"
                                : "<h2>Worst mistakes</h2><p>The test items with the highest loss.</p>";
  text += "<div class='pictures'>\n";
  for (const std::int64_t item : losses.topk(count).indices.to_vector()) {
    const std::string name = escaped(report.name_of(item));
    text += "<figure>";
    if (report.picture_of) {
      const std::string url = html::png_url(report.picture_of(item));
      url.empty() ? text += "<small>Build with libpng to see the picture.</small>"
                  : text.append("<img alt='").append(name).append("' src='").append(url) += "'>";
    }
    text += "<figcaption><b>" + escaped(classes[labels[item].item()]) + "</b>, taken for " +
            escaped(classes[guesses[item].item()]);
    text.append(number(" (%.0f%%)<br><small>", 100 * confidence[item].item())).append(name) +=
        "</small></figcaption></figure>\n";
  }
  return text + "</div>\n";
}

void write(const Report& report, std::int64_t items, const std::string& body) {
  gw::save_text(report.path, html::page(report.title, "<p>" + escaped(report.data) + ". Measured on " +
                                                          std::to_string(items) + " test items.</p>\n" + body));
  std::printf("report: %s\n", report.path.c_str());
}

}  // namespace

void report_classification(const Report& report, const Tensor<float>& given_logits,
                           const Tensor<std::int64_t>& given_labels, std::vector<std::string> classes) {
  const Tensor<float> logits = given_logits.detach().cpu();
  const Tensor<std::int64_t> labels = given_labels.cpu();
  while (std::ssize(classes) < logits.size(1)) classes.push_back(std::to_string(classes.size()));
  const gw::metrics::ConfusionMatrix matrix = gw::metrics::confusion_matrix(logits, labels);
  write(report, labels.numel(),
        headline({{"Accuracy", percent(matrix.accuracy())},
                  {"Precision (macro)", percent(matrix.precision())},
                  {"Recall (macro)", percent(matrix.recall())},
                  {"F1 (macro)", percent(matrix.f1())}}) +
            "<div class='charts'>" + curves(report.history, "Test accuracy, %", 100) + "</div>\n" +
            confusion_table(matrix, classes) + worst_mistakes(report, logits, labels, classes));
}

void report_regression(const Report& report, const Tensor<float>& predictions, const Tensor<float>& targets) {
  const Tensor<double> guesses = gw::cast<double>(predictions.detach().cpu().flatten());
  const Tensor<double> truths = gw::cast<double>(targets.cpu().flatten());
  const gw::metrics::RegressionErrors errors = gw::metrics::regression_errors(guesses, truths);
  std::string body = headline({{"R²", number("%.4f", errors.r2())},
                               {"RMSE", number("%.4g", errors.rmse())},
                               {"MAE", number("%.4g", errors.mae())}});
  body += "<div class='charts'>" + curves(report.history, "Test R²", 1);
  body += html::figure({"Prediction against target", "target", truths.slice(0, 0, 1000).to_vector(),
                        guesses.slice(0, 0, 1000).to_vector(), true});
  body += "</div>\n<h2>Worst mistakes</h2><table><tr><th>Item</th><th>Target</th><th>Prediction</th></tr>\n";
  for (const std::int64_t item :
       (guesses - truths).abs().topk(std::min<std::int64_t>(10, truths.numel())).indices.to_vector()) {
    body += "<tr><td>" + escaped(report.name_of(item)) + number("</td><td>%g</td>", truths[item].item()) +
            number("<td>%g</td></tr>\n", guesses[item].item());
  }
  write(report, truths.numel(), body + "</table>\n");
}

}  // namespace examples

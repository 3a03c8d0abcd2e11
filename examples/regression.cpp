// Fits a small network to a column of your CSV file, or to a generated function.
#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <gradwell/io.hpp>
#include <string>
#include <vector>

#include "shared/report.hpp"

namespace gw = gradwell;
namespace nn = gradwell::nn;
using gw::Tensor;

namespace {

struct Arguments {
  std::int64_t samples = 20000, max_categories = gw::data::CsvOptions().max_categories;
  std::string csv, target, text_columns = "skip", bad_cells = "error";
  std::string delimiter, decimal, header, skip_rows, skip_footer, encoding, quoting;
  std::vector<std::string> columns, skip_columns, one_hot, skip_lines;
  bool keep_totals = false;
};

/// Brings each column to a mean of 0 and a deviation of 1. It is part of the model, so it is saved with the weights.
struct Standardize : nn::Module {
  Standardize(const Tensor<float>& sample, bool undoes)
      : mean(sample.mean(0)),
        scale(gw::cast<float>(gw::cast<double>(sample).std(0, {.correction = 0}))),
        is_inverse(undoes) {
    scale.masked_fill_(scale == 0, 1);
  }

  [[nodiscard]] Tensor<float> forward(const Tensor<float>& x) const {
    return is_inverse ? x * scale + mean : (x - mean) / scale;
  }

  void members(nn::Members& list) override {
    list.buffer("mean", mean);
    list.buffer("scale", scale);
  }

  Tensor<float> mean, scale;
  bool is_inverse;
};

/// A fifth of the rows are kept for the test.
template <class Target>
void train(const gw::data::Table<float, Target>& table, const std::string& title, const std::string& source,
           const examples::TrainingOptions& options) {
  constexpr bool is_regression = std::floating_point<Target>;
  const std::int64_t rows = table.inputs.size(0);
  if (rows < 2) throw gw::Error(source + ": one row is too few to train and test on");
  const auto order = gw::randperm(rows).split({rows - (rows + 4) / 5, (rows + 4) / 5});
  const gw::data::TensorDataset train_set(table.inputs[order[0]], table.targets[order[0]]);
  const auto test_inputs = table.inputs[order[1]].to(options.device);
  const auto test_targets = table.targets[order[1]].to(options.device);
  // A small table still gets enough steps to learn.
  gw::data::DataLoader loader(train_set, {.batch_size = std::clamp<std::int64_t>(rows / 32, 1, options.batch_size),
                                          .shuffle = true,
                                          .device = options.device});

  nn::Sequential model{Standardize(train_set.inputs, false),
                       nn::MLP({table.inputs.size(1), 64, 64, is_regression ? 1 : std::ssize(table.classes)})};
  if constexpr (is_regression) model.push_back(Standardize(train_set.targets, true));
  model.to(options.device);
  gw::optim::Adam optimizer(model.parameters(), {.lr = options.lr});

  const auto evaluate = [&] {
    if constexpr (is_regression) {
      return gw::metrics::r2(model(test_inputs), test_targets);
    } else {
      return gw::metrics::accuracy(model(test_inputs), test_targets);
    }
  };
  examples::Trainer trainer({model, optimizer, nullptr, evaluate, is_regression, "samples", true}, options);
  const auto name_of = [&](std::int64_t item) {
    const std::int64_t row = order[1][item].item();
    return table.lines.empty() ? "sample " + std::to_string(row) : "line " + std::to_string(table.lines[row]);
  };
  if constexpr (is_regression) {
    // The loss is in deviations, whatever the target's unit.
    const Tensor<float> scale = model[2].template as<Standardize>().scale;
    const auto& history = trainer.fit(
        loader, [&](const auto& guess, const auto& truth) { return gw::mse_loss(guess / scale, truth / scale); });
    if (!options.report.empty())
      examples::report_regression({options.report, title, source, history, name_of}, model(test_inputs), test_targets);
  } else {
    const auto& history = trainer.fit(loader, nn::CrossEntropyLoss());
    if (!options.report.empty())
      examples::report_classification({options.report, title, source, history, name_of}, model(test_inputs),
                                      test_targets, table.classes);
  }
}

void train_on_generated(std::int64_t samples, const examples::TrainingOptions& options) {
  const std::string source = "generated, y = a b + tanh(2 c) - |d| + noise";
  std::printf("data: %s. The noise alone leaves R² at 0.9965.\n", source.c_str());
  gw::data::Table<> table;
  table.inputs = gw::rand({samples, 4}) * 4 - 2;
  const auto column = [&](std::int64_t i) { return table.inputs.slice(1, i, i + 1); };
  table.targets = column(0) * column(1) + gw::tanh(2 * column(2)) - gw::abs(column(3)) + 0.1 * gw::randn({samples, 1});
  train(table, "A generated function", source, options);
}

std::optional<std::int64_t> whole_number(const std::string& text) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc{} && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

gw::data::CsvOptions csv_options(const Arguments& given) {
  const auto column = [&](const std::string& text) {
    const bool is_place = whole_number(text) && given.header != "yes";
    return is_place ? gw::data::Column(*whole_number(text)) : gw::data::Column(text);
  };
  const auto count = [](const std::string& text) {
    if (!text.empty() && !whole_number(text)) throw gw::Error("expected a number of rows, got " + text);
    return whole_number(text);
  };
  const auto letter = [](const std::string& text) -> std::optional<char> {
    if (text.size() > 1 && text != "tab") throw gw::Error("expected one character or tab, got " + text);
    return text.empty() ? std::nullopt : std::optional(text == "tab" ? '\t' : text[0]);
  };
  const auto answer = [](const std::string& flag, const std::string& text) {
    if (!text.empty() && text != "yes" && text != "no") throw gw::Error(flag + " takes yes or no");
    return text.empty() ? std::nullopt : std::optional(text == "yes");
  };
  if (given.target.empty()) throw gw::Error("--csv needs --target, the column to predict");

  gw::data::CsvOptions options{.target = column(given.target),
                               .text_columns = given.text_columns,
                               .bad_cells = given.bad_cells,
                               .delimiter = letter(given.delimiter),
                               .decimal = letter(given.decimal),
                               .header = answer("--header", given.header),
                               .skip_rows = count(given.skip_rows),
                               .skip_footer = count(given.skip_footer),
                               .encoding = given.encoding,
                               .max_categories = given.max_categories,
                               .quoting = answer("--quoting", given.quoting),
                               .keep_totals = given.keep_totals};
  for (const std::string& name : given.columns) options.columns.push_back(column(name));
  for (const std::string& name : given.skip_columns) options.skip_columns.push_back(column(name));
  for (const std::string& name : given.one_hot) options.one_hot.push_back(column(name));
  for (const std::string& line : given.skip_lines) options.skip_lines.push_back(count(line).value_or(0));
  return options;
}

template <class Target>
void train_on_csv(const Arguments& given, const examples::TrainingOptions& options) {
  const auto table = gw::data::read_csv<float, Target>(given.csv, csv_options(given));
  std::printf("data: %s, %" PRId64 " rows of %" PRId64 " inputs", given.csv.c_str(), table.inputs.size(0),
              table.inputs.size(1));
  table.classes.empty() ? std::puts("") : std::printf(", and %zu classes\n", table.classes.size());
  for (const std::string& name : table.skipped_columns)
    std::printf("left out, as text or row numbers: %s\n", name.c_str());
  for (const auto& [name, categories] : table.categories)
    std::printf("one-hot, with %zu categories: %s\n", categories.size(), name.c_str());
  if (table.dropped_rows > 0) std::printf("dropped %" PRId64 " rows with bad cells\n", table.dropped_rows);
  if (table.filled_cells > 0) std::printf("filled %" PRId64 " bad cells\n", table.filled_cells);
  if (table.inputs.size(1) == 0)
    throw gw::Error(given.csv + ": there is no column of numbers to predict from: try --text-columns one_hot");
  if (table.classes.size() == 1) throw gw::Error(given.csv + ": the target has only one class");
  train(table, "Predicting " + given.target, given.csv, options);
}

}  // namespace

int main(int argc, char** argv) {
  Arguments given;
  return examples::run_example(
      argc, argv, "Fits a network to a column of a CSV or TSV file, or to a generated function.", {.lr = 2e-3},
      {{"--csv", &given.csv, "The table. Its layout is found from its content, unless the options below give it"},
       {"--target", &given.target, "The column to predict: its name, or its place from 0. Text is taken as classes"},
       {.flag = "--columns",
        .value = &given.columns,
        .help = "The inputs, with commas between; by default all other columns of numbers",
        .splits_at_commas = true},
       {.flag = "--skip-columns,--skip_columns",
        .value = &given.skip_columns,
        .help = "Columns to leave out, with commas between",
        .splits_at_commas = true},
       {"--text-columns,--text_columns", &given.text_columns, "For columns of text: skip, one_hot or error"},
       {.flag = "--one-hot,--one_hot",
        .value = &given.one_hot,
        .help = "Columns to read as categories, with commas between",
        .splits_at_commas = true},
       {"--max-categories,--max_categories", &given.max_categories, "The most that a one-hot column may have"},
       {"--bad-cells,--bad_cells", &given.bad_cells,
        "For cells that are empty or no number: error, drop_row, fill (with 0) or mean"},
       {"--delimiter", &given.delimiter, "One character, or tab"},
       {"--decimal", &given.decimal, "A point or a comma"},
       {"--header", &given.header, "yes or no. With yes, a number given as a column is its name"},
       {"--skip-rows,--skip_rows", &given.skip_rows, "Lines before the table"},
       {"--skip-footer,--skip_footer", &given.skip_footer, "Rows to leave out at its end"},
       {.flag = "--skip-lines,--skip_lines",
        .value = &given.skip_lines,
        .help = "Rows to leave out, by their lines from 1, with commas between",
        .splits_at_commas = true},
       {"--keep-totals,--keep_totals", &given.keep_totals, "Takes a row as data even if it looks like a total"},
       {"--quoting", &given.quoting, "yes or no. With no, a quote is an ordinary character"},
       {"--encoding", &given.encoding, "Such as WINDOWS-1252 or SHIFT_JIS; by default UTF-8"},
       {"--samples", &given.samples, "Samples to generate, without --csv"}},
      [&](const auto& options) {
        if (given.csv.empty() && !given.target.empty()) throw gw::Error("--target needs --csv");
        if (given.csv.empty()) return train_on_generated(given.samples, options);
        const gw::data::CsvOptions layout = csv_options(given);
        gw::data::csv_column(given.csv, *layout.target, layout).is_text ? train_on_csv<std::int64_t>(given, options)
                                                                        : train_on_csv<float>(given, options);
      });
}

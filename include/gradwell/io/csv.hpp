// CSV and TSV tables as data sets. docs/data-files.md gives the rules, and csv/reader.hpp defines the functions.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gradwell/data/dataset.hpp"

namespace gradwell::data {

/// A column, by its name in the header or by its index. A negative index counts from the end.
struct Column {
  /// Converts from a name, or from an index that counts from 0.
  Column(std::string text) : name(std::move(text)) {}
  Column(const char* text) : name(text) {}
  template <detail::Integer Index>
  Column(Index place) : index(static_cast<std::int64_t>(place)) {}

  std::string name;                   ///< used if there is no `index`
  std::optional<std::int64_t> index;  ///< empty if the column is given by name
};

/// Options of `read_csv`. docs/data-files.md gives the rules for what is detected from the file.
struct CsvOptions {
  std::optional<Column> target = {};      ///< the column to predict; by default there is none
  std::vector<Column> columns = {};       ///< the input columns; by default all but the target
  std::string text_columns = "error";     ///< for input columns of text: "error", "skip" or "one_hot"
  std::string bad_cells = "error";        ///< for empty or non-numeric cells: "error", "drop_row", "fill" or "mean"
  double fill_value = 0;                  ///< replaces bad input cells if `bad_cells` is "fill"
  std::vector<std::string> classes = {};  ///< class names by label, such as the training set's; by default sorted

  std::optional<char> delimiter = {};            ///< separates the cells; detected by default
  std::optional<char> decimal = {};              ///< the decimal mark, '.' or ','; detected by default
  std::optional<bool> header = {};               ///< whether a row names the columns; detected by default
  std::optional<std::int64_t> skip_rows = {};    ///< lines to skip before the table; detected by default
  std::optional<std::int64_t> skip_footer = {};  ///< rows to skip at the table's end, such as totals
  std::string encoding = {};                     ///< any name that iconv knows; by default UTF-8

  std::int64_t max_bytes = std::int64_t{2} << 30;  ///< limits the unpacked file, and inputs with one-hot columns
  std::vector<Column> skip_columns = {};           ///< columns to leave out of the inputs
  std::vector<Column> one_hot = {};                ///< inputs to read as categories, whatever they hold
  std::map<std::string, std::vector<std::string>> categories = {};  ///< by one-hot column, such as the training set's
  std::int64_t max_categories = 1000;                               ///< the most categories in one input column
  std::optional<bool> quoting = {};                                 ///< false makes a quote an ordinary character
  std::vector<std::int64_t> skip_lines = {};                        ///< line numbers of data rows to leave out
  bool keep_totals = false;                                         ///< turns off the check for rows of totals
};

/// The result of `read_csv`.
template <class Input = float, class Target = float>
struct Table {
  Tensor<Input> inputs;              ///< [rows, columns]
  Tensor<Target> targets;            ///< [rows, 1] of numbers, or [rows] of int64 labels; undefined without a target
  std::vector<std::string> columns;  ///< the inputs' names, which are empty without a header; "kind=cat" if one-hot
  std::vector<std::string> classes;  ///< the class name of each label
  std::vector<std::int64_t> lines;   ///< each row's line number in the file, from 1
  std::vector<std::string> skipped_columns;                         ///< the names of the columns left out of the inputs
  std::int64_t dropped_rows = 0;                                    ///< the number of rows that `bad_cells` dropped
  std::int64_t filled_cells = 0;                                    ///< the number of cells that `bad_cells` filled
  std::map<std::string, std::vector<std::string>> categories = {};  ///< by one-hot column; pass it on for a test set

  /// `inputs` and `targets` as a data set for `DataLoader`. Throws `Error` if the table was read without a target.
  [[nodiscard]] TensorDataset<Input, Target> dataset() const {
    if (!targets.defined()) detail::fail({"Table::dataset: the table was read without a target"});
    return {inputs, targets};
  }
};

/// The result of `csv_column`.
struct ColumnInfo {
  std::string name;  ///< empty if there is no header
  bool is_text;      ///< whether it has more words than numbers
};

/// Reads a CSV or TSV file, which may be gzipped, to tensors. If `Target` is `int64_t`, the target holds class labels.
/// @throws Error for a bad cell, or if the file is ambiguous. The message names the option that resolves it.
template <std::floating_point Input = float, class Target = Input>
requires std::floating_point<Target> || std::same_as<Target, std::int64_t> Table<Input, Target> read_csv(
    const std::filesystem::path& path, const CsvOptions& options = {});

/// A column's name and whether it holds text, as `read_csv` would decide from up to the first thousand rows.
GRADWELL_LAZY ColumnInfo csv_column(const std::filesystem::path& path, const Column& column,
                                    const CsvOptions& options = {});

}  // namespace gradwell::data

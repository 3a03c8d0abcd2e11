#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gradwell/data/dataset.hpp"

namespace gradwell::data {

/// A column's name in the header, or its place: from 0, or from the end if negative.
struct Column {
  Column(std::string text) : name(std::move(text)) {}
  Column(const char* text) : name(text) {}
  template <detail::Integer Index>
  Column(Index place) : index(static_cast<std::int64_t>(place)) {}

  std::string name;
  std::optional<std::int64_t> index;
};

struct CsvOptions {
  std::optional<Column> target = {};
  std::vector<Column> columns = {};    ///< the inputs; by default all the others
  std::string text_columns = "error";  ///< or "skip", to leave them out of that default, or "one_hot"
  std::string bad_cells = "error";     ///< for cells that are empty or no number; or "drop_row", "fill" or "mean"
  double fill_value = 0;
  std::vector<std::string> classes = {};  ///< their order, such as the training set's; by default they are sorted

  // Found from the file unless they are given.
  std::optional<char> delimiter = {};
  std::optional<char> decimal = {};
  std::optional<bool> header = {};
  std::optional<std::int64_t> skip_rows = {};    ///< lines before the table
  std::optional<std::int64_t> skip_footer = {};  ///< rows at its end, such as totals
  std::string encoding = {};                     ///< any name that iconv knows; by default UTF-8

  std::int64_t max_bytes = std::int64_t{2} << 30;
  std::vector<Column> skip_columns = {};  ///< left out of the inputs
  std::vector<Column> one_hot = {};       ///< inputs to read as categories, whatever they hold
  std::map<std::string, std::vector<std::string>> categories = {};  ///< by column, such as the training set's
  std::int64_t max_categories = 1000;                               ///< in one column
  std::optional<bool> quoting = {};                                 ///< false makes a quote an ordinary character
  std::vector<std::int64_t> skip_lines = {};                        ///< rows of data to leave out, by their lines
  bool keep_totals = false;                                         ///< for data that looks like a total
};

template <class Input = float, class Target = float>
struct Table {
  Tensor<Input> inputs;              ///< [rows, columns]
  Tensor<Target> targets;            ///< [rows, 1] of numbers, or [rows] of int64 labels; undefined without a target
  std::vector<std::string> columns;  ///< the inputs' names, which are empty without a header; "kind=cat" if one-hot
  std::vector<std::string> classes;  ///< each label's name
  std::vector<std::int64_t> lines;   ///< where each row stands in the file
  std::vector<std::string> skipped_columns;
  std::int64_t dropped_rows = 0;
  std::int64_t filled_cells = 0;
  std::map<std::string, std::vector<std::string>> categories = {};  ///< of one-hot columns; an option for a test set

  [[nodiscard]] TensorDataset<Input, Target> dataset() const {
    if (!targets.defined()) detail::fail({"Table::dataset: the table was read without a target"});
    return {inputs, targets};
  }
};

struct ColumnInfo {
  std::string name;
  bool is_text;  ///< it has more words than numbers
};

}  // namespace gradwell::data

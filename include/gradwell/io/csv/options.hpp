#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gradwell/core/shape.hpp"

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

}  // namespace gradwell::data

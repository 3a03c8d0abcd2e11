// A table's columns by name, and its rows of data, one after another.
#pragma once

#include <deque>

#include "gradwell/io/csv/header.hpp"

namespace gradwell::detail {

class CsvTable {
 public:
  CsvTable(const std::filesystem::path& path, const data::CsvOptions& given) : options(given), text_(path, given) {
    const auto check = [](bool holds, const char* rule) { holds ? void() : fail({"read_csv: ", rule}); };
    const std::set<std::string> rules{"error", "drop_row", "fill", "mean"}, uses{"error", "skip", "one_hot"};
    check(rules.contains(given.bad_cells), "bad_cells must be error, drop_row, fill or mean");
    check(uses.contains(given.text_columns), "text_columns must be error, skip or one_hot");
    check(given.decimal.value_or('.') == '.' || given.decimal == ',', "decimal must be a point or a comma");
    check(!std::set{'"', '\r', '\n', '\0'}.contains(delimiter()), "delimiter cannot be a quote or a line end");
    check(std::min(given.skip_rows.value_or(0), given.skip_footer.value_or(0)) >= 0, "cannot skip fewer than 0 rows");
    head_size_ = read_ahead(std::clamp<std::size_t>(400'000 / width(), 10, 1000));
    if (head_size_ == 0) fail({file(), ": there are no rows of data"});
  }

  const data::CsvOptions& options;

  const std::string& file() const { return text_.name(); }
  char delimiter() const { return header_.delimiter; }
  std::size_t width() const { return header_.width; }
  bool has_header() const { return !header_.names.empty(); }
  bool has_ended() const { return rows_.rest.empty() && rows_.source == nullptr; }
  std::string name_of(std::size_t i) const { return has_header() ? header_.names[i] : ""; }
  std::string label_of(std::size_t i) const { return name_of(i).empty() ? join({"column ", i + 1}) : name_of(i); }
  std::string place(std::int64_t line) const { return join({file(), ", line ", line}); }
  bool is_text(std::size_t i) const { return count(i, is_word) > count(i, is_number); }

  /// Counts the cells of column `i` in the first rows that pass `test`. Valid only before the first call of `next`.
  std::int64_t count(std::size_t i, const auto& test) const {
    const auto holds = [&](const CsvRow& row) { return i < row.used && test(row.cells[i]); };
    return std::count_if(ahead_.begin(), ahead_.begin() + head_size_, holds);
  }

  /// A column's index. An exact name wins over one that differs only in case or by a leading "# ".
  std::size_t find(const data::Column& column) const {
    const std::int64_t size = width(), index = column.index.value_or(0);
    if (index < -size || index >= size) fail({file(), ": there is no column ", index, " among its ", size, ", from 0"});
    if (column.index) return (index + size) % size;
    const std::string loose = lower_case(trimmed(column.name)), wanted = excerpt(column.name);
    std::vector<std::size_t> exact, alike;
    std::string list;
    for (std::size_t i = 0; i < width(); ++i) {
      if (label_of(i) == column.name || name_of(i) == column.name) exact.push_back(i);
      if (const std::string name = lower_case(name_of(i)); name == loose || name == "# " + loose) alike.push_back(i);
      if (list.size() < 1000) list += (i == 0 ? "" : ", ") + excerpt(name_of(i));
    }
    const std::vector<std::size_t>& found = exact.empty() ? alike : exact;
    if (found.size() == 1) return found[0];
    if (!has_header()) fail({file(), ": there is no header, so no column is named ", wanted, ": give a place, from 0"});
    if (found.empty()) fail({file(), ": no column is named ", wanted, ": its columns are ", list});
    fail({file(), ": ", found.size(), " columns are named ", wanted, ": give a place instead, from 0"});
  }

  bool next(CsvRow& row) {
    const bool is_direct = ahead_.empty() && !options.skip_footer;
    if (is_direct ? !read(row) : read_ahead(1) == 0) return false;
    if (!is_direct) row = std::move(ahead_.front());
    if (!is_direct) ahead_.pop_front();
    if (row.fault != nullptr) fail({place(row.line), ": ", row.fault});
    if (!row.spans_lines || options.quoting) return true;
    // The quotes may be plain text, and each line a row of its own. Commas alone are no evidence: prose has them.
    std::string text;
    for (const std::string& cell : row.cells) (text += cell) += &cell == &row.cells.back() ? '\n' : delimiter();
    bool are_rows = !header_.numeric.empty() || delimiter() != ',';
    CsvRow part;
    for (CsvRows parts{text, delimiter(), false}; are_rows && parts.next(part);)
      are_rows = part.cells.size() == row.cells.size() && header_.count(part, is_word) == 0;
    if (are_rows) fail({place(row.line), ": a quote may be text, or may join these lines: set the option quoting"});
    return true;
  }

 private:
  CsvSample sample() {
    for (std::string title; rows_.line <= options.skip_rows && rows_.has(1); rows_.skip_line_end())
      rows_.take_until('\n', '\n', title);
    const bool has_hint = rows_.has(6) && rows_.rest.find_first_of("\r\n") == 5 && strip(rows_.rest, {"sep="});
    const char hint = has_hint ? std::exchange(rows_.rest, rows_.rest.substr(1))[0] : '\0';  // Excel's
    return sample_of(file(), rows_, has_hint ? options.delimiter.value_or(hint) : options.delimiter);
  }

  bool read(CsvRow& row) {
    for (rows_.delimiter = delimiter(); rows_.next(row);) {
      const bool is_data = row.line >= header_.data_line && std::ranges::count(options.skip_lines, row.line) == 0;
      if (is_data && (row.used > 0 || row.fault != nullptr || width() == 1)) return true;
    }
    return false;
  }

  /// Buffers rows, and returns how many are ready: fewer than `wanted` only at the end. Footer rows are held back.
  std::size_t read_ahead(std::size_t wanted) {
    const std::size_t footer = options.skip_footer.value_or(0);
    for (CsvRow row; ahead_.size() < wanted + footer && read(row);) ahead_.push_back(row);
    return ahead_.size() - std::min(ahead_.size(), footer);
  }

  CsvText text_;
  CsvRows rows_{.quoting = options.quoting != false, .source = &text_};
  CsvHeader header_{file(), sample(), options};
  std::deque<CsvRow> ahead_;
  std::size_t head_size_ = 0;
};

}  // namespace gradwell::detail

// Finds the header and the first line of data. It skips only rows that cannot be data.
#pragma once

#include <set>

#include "gradwell/io/csv/delimiter.hpp"

namespace gradwell::detail {

struct CsvHeader : CsvSample {
  std::vector<std::string> names;  ///< none if there is no header
  std::int64_t data_line = 0;

  CsvHeader(const std::string& file, CsvSample sample, const data::CsvOptions& options) : CsvSample(std::move(sample)) {
    if (rows.empty()) fail({file, ": there are no rows"});
    // A delimiter at the end of each line adds no column.
    width = std::clamp<std::size_t>(std::ranges::max_element(rows, {}, &CsvRow::used)->used, 1, width);
    if (lacks_row_names(rows[0])) {
      rows[0].cells.emplace(rows[0].cells.begin());
      ++rows[0].used;
    }
    const std::optional<std::size_t> named = options.header != false ? find_names(options) : std::nullopt;
    std::size_t first = named.value_or(0);
    while (!named && !options.skip_rows && first + 1 < rows.size() && is_title(rows[first], rows[first + 1])) ++first;
    const CsvRow& row = rows[first];
    const std::string at = join({file, ", line ", row.line, ": "});
    if (row.fault != nullptr) fail({at, row.fault});
    const std::optional<bool> is_header = options.header ? options.header : named ? true : judge(first);
    if (!is_header) fail({at, "this row may be data or the columns' names: set the option header"});

    const auto is_one = [](auto& each) { return each.used < 2 || is_number(each.cells[0] + "," + each.cells[1]); };
    if (!options.delimiter && delimiter == ',' && width == 2 && first > 0 && !row.follows_gap &&
        std::ranges::all_of(rows, is_one))
      fail({at, "this may be two columns, or one with decimal commas: set the option delimiter to ',' or ';'"});
    data_line = row.line + (*is_header ? 1 : 0);
    if (!*is_header) return;
    if (row.cells.size() < width) fail({at, "the header has ", row.cells.size(), " names, for ", width, " columns"});
    (names = row.cells).resize(width = std::max(width, row.used));
    // numpy.savetxt writes its header as a comment. Other comments, or its %.18e, distinguish it from "# of rooms".
    const std::string& cell = rows.back().cells[0];
    const bool is_comment = (first > 0 && rows[0].cells[0].starts_with('#')) || cell.find('e') == cell.find('.') + 19;
    if (is_comment && names[0].starts_with("# ")) names[0].erase(0, 2);
  }

  /// Counts the row's cells that are in numeric columns and pass `test`.
  std::size_t count(const CsvRow& row, bool (*test)(std::string_view)) const {
    return std::ranges::count_if(numeric, [&](std::size_t i) { return i < row.cells.size() && test(row.cells[i]); });
  }

 private:
  /// Whether this is a header from R's write.table, which has no cell above the column of row names.
  bool lacks_row_names(const CsvRow& row) const {
    return rows.size() > 1 && row.cells.size() + 1 == width && std::ranges::all_of(row.cells, is_word) &&
           !rows[1].follows_gap && !has_words_over_numbers(rows[1]) &&
           (width > 2 ? row.starts_quoted || delimiter != ',' : row.starts_quoted && rows[1].cells[0] == "1");
  }

  /// Whether it has enough cells for a header, and more words than a title.
  bool fits(const CsvRow& row) const { return row.cells.size() >= width && (row.used > 1 || width == 1); }

  /// Whether the row has names above all numeric columns. The first may be unnamed, since it may hold row numbers.
  bool has_words_over_numbers(const CsvRow& row) const {
    const auto is_named = [&](std::size_t i) { return i == 0 || (i < row.cells.size() && !row.cells[i].empty()); };
    return fits(row) && row.used <= width && count(row, is_number) == 0 && count(row, is_word) > 0 &&
           std::ranges::all_of(numeric, is_named);
  }

  /// Finds the row that has words above the numeric columns, or has a column name given in the options.
  std::optional<std::size_t> find_names(const data::CsvOptions& options) const {
    std::set<std::string> wanted{options.target.value_or("").name};
    for (const data::Column& column : options.columns) wanted.insert(column.name);
    for (const auto& [name, categories] : options.categories) wanted.insert(name);
    const auto is_wanted = [&](const std::string& cell) { return !cell.empty() && wanted.contains(cell); };
    std::optional<std::size_t> found;
    bool is_past = false;  // whether a row of data has been seen
    for (std::size_t i = 0; i < std::min<std::size_t>(rows.size(), options.skip_rows ? 1 : 100); ++i) {
      const CsvRow& row = rows[i];
      const bool has_words = has_words_over_numbers(row);
      if (std::ranges::any_of(row.cells, is_wanted) && (is_past ? has_words && !found : fits(row))) return i;
      is_past = is_past || (row.cells.size() >= width && count(row, is_number) > numeric.size() / 2);
      // Of two such rows the first is the header, unless it is set apart as a title.
      if (!is_past && has_words && (!found || row.follows_gap || rows[*found].cells[0].starts_with('#'))) found = i;
    }
    return found;
  }

  /// A title is a comment, or a short row of words that is one cell, is above an empty row, or replaces a number.
  bool is_title(const CsvRow& row, const CsvRow& next) const {
    const bool is_alone = row.cells.size() == 1 || (row.used == 1 && (numeric.empty() || numeric[0] == 0));
    const bool is_comment = row.cells[0].starts_with('#') && !rows.back().cells[0].starts_with('#');
    const bool is_short = row.used < width && (is_alone || next.follows_gap);
    return is_word(row.cells[0]) && count(row, is_number) == 0 && (is_comment || is_short);
  }

  /// Whether a row is the header although it lacks words above some numeric column. Empty if that is ambiguous.
  std::optional<bool> judge(std::size_t index) const {
    const CsvRow& row = rows[index];
    if (row.cells.size() < width || index + 1 == rows.size()) return count(row, is_word) > 0 || numeric.empty();
    if (numeric.empty() || count(row, is_word) > 0) return std::nullopt;
    const auto below = [&](std::size_t i, const auto& test) {
      return std::count_if(&row + 1, &rows.back() + 1, [&](auto& x) { return i < x.used && test(x.cells[i]); });
    };
    // Numbers may be names if they count from 0 as pandas' do, are years, or are all unlike those below them.
    const auto size_of = [](auto& cell) { return std::abs(any_number(cell, '.').value_or(0)); };
    const auto is_year = [&](auto& cell) { return is_whole(cell) && std::abs(size_of(cell) - 1950) <= 150; };
    std::set<std::string> seen;
    bool counts_up = true, are_years = true, stands_out = index + 2 < rows.size();
    for (const std::size_t i : numeric) {
      const std::string& cell = row.cells[i];
      if (i == 0 && cell.empty()) continue;
      const double size = size_of(cell);
      const auto is_near = [&](auto& other) { return size_of(other) <= 4 * size && size <= 4 * size_of(other); };
      counts_up = counts_up && cell == join({seen.size()});
      are_years = are_years && is_year(cell) && 2 * below(i, is_year) < below(i, is_number);
      stands_out = stands_out && ((is_whole(cell) && below(i, is_whole) == 0) || below(i, is_near) == 0);
      if (is_missing(cell) || !seen.insert(cell).second) return false;
    }
    if (seen.empty()) return std::nullopt;  // text alone, beside what may be row numbers
    if (row.cells[0].empty() && (counts_up || rows[index + 1].cells[0] == "0")) return true;  // above pandas' index
    counts_up = counts_up && (seen.size() > 2 || below(numeric[0], is_whole) == 0);
    return stands_out || are_years || counts_up ? std::nullopt : std::optional(false);
  }
};

}  // namespace gradwell::detail

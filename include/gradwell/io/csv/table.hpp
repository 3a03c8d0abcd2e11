// Finds a table's delimiter and header from its first rows, and gives its rows of data one after another. A file with
// two readings is an error that names the option.
#pragma once

#include <deque>
#include <set>

#include "gradwell/io/csv/rows.hpp"

namespace gradwell::detail {

/// The first rows, as one delimiter splits them.
struct CsvSample {
  CsvRows unread;
  char delimiter = unread.delimiter;
  std::deque<CsvRow> rows;
  std::size_t width = 1, even_rows = 0;  ///< the most common row length; how many rows have it, or 0 if it is 1
  std::vector<std::size_t> numeric;      ///< the columns of numbers
  std::int64_t digits = 0, commas = 0;   ///< in those columns

  explicit CsvSample(const CsvRows& text) : unread(text) {
    std::map<std::size_t, std::size_t> counts;
    for (CsvRow row; rows.size() < limit(row.cells.size()) && unread.next(row); rows.push_back(row)) {
      // Titles and notes may outnumber the rows of a short table, so a lone word does not count.
      if ((row.cells.size() > 1 || is_number(row.cells[0])) && ++counts[row.cells.size()] >= counts[width])
        width = row.cells.size();
    }
    even_rows = width > 1 ? counts[width] : 0;
    for (std::size_t i = 0; i < width; ++i) {
      std::int64_t lead = 0;
      std::string all;
      for (auto row = rows.begin() + std::ssize(rows) / 2; row != rows.end(); ++row) {  // past any titles
        if (row->cells.size() < width || is_missing(row->cells[i])) continue;
        lead += is_number(row->cells[i]) ? 2 : -1;
        all += row->cells[i];
      }
      if (lead <= 0) continue;
      numeric.push_back(i);
      digits += std::ranges::count_if(all, is_digit);
      commas += std::ranges::count(all, ',');
    }
  }

  /// How many rows of that length to keep, so that long rows do not fill the memory.
  static std::size_t limit(std::size_t cells) { return std::clamp<std::size_t>(400'000 / (cells + 1), 10, 1000); }

  /// A wrong delimiter splits rows unevenly, finds no numbers, or finds only the halves of those with decimal commas.
  bool rules_out(const CsvSample& other) const {
    const auto explains = [](const CsvSample& one, const CsvSample& two) {
      return one.digits > two.digits && (two.numeric.empty() || (two.delimiter == ',' && one.commas > 0));
    };
    if (even_rows >= 2 * other.even_rows || other.even_rows >= 2 * even_rows) return even_rows > other.even_rows;
    return explains(*this, other) || (even_rows > other.even_rows && !explains(other, *this));
  }
};

/// Detects the delimiter without consuming any text. A candidate is accepted only if every other is ruled out.
inline char delimiter_of(const std::string& file, CsvRows& text) {
  for (std::size_t size = 1U << 18; text.has(size) && count_lines(text.rest) < 5;) size *= 2;
  const std::size_t end = text.source != nullptr ? text.rest.find_last_of("\r\n") : std::string::npos;
  const auto by = [&](char letter) { return CsvSample({text.rest.substr(0, end), letter, text.quoting}); };
  CsvSample readings[]{by('\t'), by(';'), by('|'), by(',')};
  CsvSample& best = *std::ranges::max_element(readings, [](auto& old, auto& next) { return next.rules_out(old); });
  const auto name = [](const CsvSample& one) { return one.delimiter == '\t' ? "tabs" : excerpt({&one.delimiter, 1}); };
  const std::string advice = " may part its columns, and so may " + name(best) + ": set the option delimiter";
  for (const CsvSample& other : readings) {
    if (&other != &best && other.even_rows > 0 && !best.rules_out(other)) fail({file, ": ", name(other), advice});
  }
  // Spaces also occur in text and as thousands separators, so they are a delimiter only on request.
  const CsvSample spaced = by(' ');
  const bool finds_more = spaced.digits > best.digits && spaced.numeric.size() > best.numeric.size() + 1;
  const bool is_even = spaced.even_rows >= best.even_rows && 2 * spaced.even_rows > spaced.rows.size();
  if (is_even && (finds_more || (best.width == 1 && 2 * spaced.numeric.size() >= spaced.width)))
    fail({file, ": spaces may part its columns: set the option delimiter to ' ', or if they do not, to ", name(best)});
  return best.delimiter;
}

/// The sample's `rows` become a queue of data, so that they are split only once. The queue holds the footer back.
struct CsvTable : CsvSample {
  const data::CsvOptions& options;
  std::string file;
  std::size_t footer = options.skip_footer.value_or(0);
  bool has_header = false;
  std::vector<std::string> names;  ///< one for each column, empty if it has none

  CsvTable(CsvText& text, const data::CsvOptions& given)
      : CsvSample(start_of(text, given)), options(given), file(text.name()) {
    if (rows.empty()) fail({file, ": there are no rows"});
    read_header();
    std::erase_if(rows, [&](const CsvRow& row) { return !is_data(row); });
    if (CsvRow spare; !fill(limit(width), spare)) fail({file, ": there are no rows of data"});
  }

  std::string place(std::int64_t line) const { return join({file, ", line ", line}); }
  [[noreturn]] void refuse(std::int64_t line, const std::string& fault) const { fail({place(line), ": ", fault}); }

  std::string label_of(std::size_t i) const { return names[i].empty() ? join({"column ", i + 1}) : names[i]; }
  bool is_text(std::size_t i) const { return count_in(i, is_word) > count_in(i, is_number); }

  /// Counts the cells of column `i` in the first rows that pass `test`. Valid only before the first call of `next`.
  std::int64_t count_in(std::size_t i, bool (*test)(std::string_view)) const {
    return std::count_if(rows.begin(), rows.end() - footer,
                         [&](auto& row) { return i < row.used && test(row.cells[i]); });
  }

  /// A column's index. An exact name wins over one that differs only in case or by a leading "# ".
  std::size_t find(const data::Column& column) const {
    const std::int64_t size = width, index = column.index.value_or(0);
    if (index < -size || index >= size) fail({file, ": there is no column ", index, " among its ", size, ", from 0"});
    if (column.index) return (index + size) % size;
    const std::string loose = lower_case(trimmed(column.name)), wanted = excerpt(column.name);
    std::vector<std::size_t> exact, alike;
    std::string list;
    for (std::size_t i = 0; i < width; ++i) {
      if (label_of(i) == column.name || names[i] == column.name) exact.push_back(i);
      if (const std::string name = lower_case(names[i]); name == loose || name == "# " + loose) alike.push_back(i);
      if (list.size() < 1000) list += (i == 0 ? "" : ", ") + excerpt(names[i]);
    }
    const std::vector<std::size_t>& found = exact.empty() ? alike : exact;
    if (found.size() == 1) return found[0];
    if (!has_header) fail({file, ": there is no header, so no column is named ", wanted, ": give a place, from 0"});
    if (found.empty()) fail({file, ": no column is named ", wanted, ": its columns are ", list});
    fail({file, ": ", found.size(), " columns are named ", wanted, ": give a place instead, from 0"});
  }

  bool next(CsvRow& row) {
    if (!fill(1, row)) return false;
    row = std::move(rows.front());
    rows.pop_front();
    if (row.fault != nullptr) refuse(row.line, row.fault);
    if (!row.spans_lines || options.quoting) return true;
    // The quotes may be plain text, and each line a row of its own. Commas alone are no evidence: prose has them.
    std::string text;
    for (const std::string& cell : row.cells) (text += cell) += &cell == &row.cells.back() ? '\n' : delimiter;
    bool are_rows = !numeric.empty() || delimiter != ',';
    CsvRow part;
    for (CsvRows parts{text, delimiter, false}; are_rows && parts.next(part);)
      are_rows = part.cells.size() == row.cells.size() && count(part, is_word) == 0;
    if (are_rows) refuse(row.line, "a quote may be text, or may join these lines: set the option quoting");
    return true;
  }

 private:
  /// The text after `skip_rows` and Excel's line `sep=;`, with its delimiter.
  static CsvRows start_of(CsvText& source, const data::CsvOptions& given) {
    const auto check = [](bool holds, const char* rule) { holds ? void() : fail({"read_csv: ", rule}); };
    const std::set<std::string> rules{"error", "drop_row", "fill", "mean"}, uses{"error", "skip", "one_hot"};
    check(rules.contains(given.bad_cells), "bad_cells must be error, drop_row, fill or mean");
    check(uses.contains(given.text_columns), "text_columns must be error, skip or one_hot");
    check(given.decimal.value_or('.') == '.' || given.decimal == ',', "decimal must be a point or a comma");
    check(std::min(given.skip_rows.value_or(0), given.skip_footer.value_or(0)) >= 0, "cannot skip fewer than 0 rows");
    CsvRows text{.quoting = given.quoting != false, .source = &source};
    while (text.line < given.skip_rows && text.next_line()) continue;
    const bool has_hint = text.has(6) && text.rest.starts_with("sep=") && text.rest.find_first_of("\r\n") == 5;
    if (has_hint) text.next_line();
    text.delimiter = given.delimiter ? *given.delimiter : has_hint ? text.text[4] : delimiter_of(source.name(), text);
    check(!std::set{'"', '\r', '\n', '\0'}.contains(text.delimiter), "delimiter cannot be a quote or a line end");
    return text;
  }

  bool is_data(const CsvRow& row) const {
    return (row.used > 0 || row.fault != nullptr || width == 1) &&
           std::ranges::count(options.skip_lines, row.line) == 0;
  }

  /// Tops up `rows` to that many and the footer, reusing the memory of `spare`. False if only the footer is left.
  bool fill(std::size_t wanted, CsvRow& spare) {
    while (rows.size() < wanted + footer && unread.next(spare)) {
      if (is_data(spare)) rows.push_back(std::move(spare));
    }
    return rows.size() > footer;
  }

  /// Sets the names, and drops the header and the titles above it. It drops only rows that cannot be data.
  void read_header() {
    // A delimiter at the end of each line adds no column.
    width = std::clamp<std::size_t>(std::ranges::max_element(rows, {}, &CsvRow::used)->used, 1, width);
    if (options.header != false && lacks_row_names(rows[0])) {
      rows[0].cells.emplace(rows[0].cells.begin());
      ++rows[0].used;
    }
    const std::optional<std::size_t> named = options.header != false ? find_names() : std::nullopt;
    std::size_t first = named.value_or(0);
    while (!named && !options.skip_rows && first + 1 < rows.size() && is_title(rows[first], rows[first + 1])) ++first;
    const CsvRow& row = rows[first];
    if (row.fault != nullptr) refuse(row.line, row.fault);
    const std::optional<bool> is_header = options.header ? options.header : named ? true : judge(first);
    if (!is_header) refuse(row.line, "this row may be data or the columns' names: set the option header");
    const auto is_one = [](auto& each) { return each.used < 2 || is_number(each.cells[0] + "," + each.cells[1]); };
    if (!options.delimiter && delimiter == ',' && width == 2 && first > 0 && !row.follows_gap &&
        std::ranges::all_of(rows, is_one))
      refuse(row.line, "this may be two columns, or one with decimal commas: set the option delimiter to ',' or ';'");
    has_header = *is_header;
    if (has_header && row.cells.size() < width)
      refuse(row.line, join({"the header has ", row.cells.size(), " names, for ", width, " columns"}));
    if (has_header) names = row.cells;
    names.resize(width = std::max(width, has_header ? row.used : 0));
    // numpy.savetxt writes its header as a comment. Other comments, or its %.18e, distinguish it from "# of rooms".
    const std::string& cell = rows.back().cells[0];
    const bool is_comment = (first > 0 && rows[0].cells[0].starts_with('#')) || cell.find('e') == cell.find('.') + 19;
    if (is_comment && names[0].starts_with("# ")) names[0].erase(0, 2);
    rows.erase(rows.begin(), rows.begin() + first + (has_header ? 1 : 0));
  }

  /// Counts the row's cells that are in numeric columns and pass `test`.
  std::size_t count(const CsvRow& row, bool (*test)(std::string_view)) const {
    return std::ranges::count_if(numeric, [&](std::size_t i) { return i < row.cells.size() && test(row.cells[i]); });
  }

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
  std::optional<std::size_t> find_names() const {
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
      return std::count_if(rows.begin() + index + 1, rows.end(),
                           [&](auto& x) { return i < x.used && test(x.cells[i]); });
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

// Converts one column's cells to numbers, or to category codes.
#pragma once

#include <unordered_map>

#include "gradwell/io/csv/table.hpp"

namespace gradwell::detail {

struct CsvField {
  const CsvTable& table;
  char& decimal;  ///< the decimal mark, shared by all fields; 0 until a number reveals it
  std::size_t column;
  bool is_target, is_named, is_coded;
  std::vector<std::string> names = {};  ///< of the classes or categories
  bool is_fixed = is_coded && !names.empty(), has_mark = false, has_bare_numbers = false, has_codes = false;
  bool is_text = table.is_text(column);
  double sum = 0, numbers = 0, words = 0;
  std::int64_t newest_line = 0;  ///< the line where the last of `names` first appeared
  std::string first_word = {}, word_fault = {};
  std::unordered_map<std::string, std::size_t> codes = {};  ///< numbered in order of first appearance
  std::vector<std::size_t> labels = {};                     ///< each code's final index in `names`

  char usual_mark() const { return table.delimiter == ';' ? ',' : '.'; }
  char mark(bool other = false) const { return ((decimal != 0 ? decimal : usual_mark()) == '.') != other ? '.' : ','; }
  std::string subject() const { return table.file + ": " + excerpt(table.label_of(column)); }

  /// Infers the decimal mark from the first rows, so that it is known before an ambiguous number like 1,234 is read.
  void start() {
    for (std::size_t i = 0; i < names.size(); ++i) codes.emplace(names[i], i);
    const auto has_comma = [](std::string_view cell) { return parse_number(cell, ',') && !parse_number(cell, '.'); };
    const auto has_point = [](std::string_view cell) { return parse_number(cell, '.') && !parse_number(cell, ','); };
    has_mark = !is_coded && table.count_in(column, has_comma) + table.count_in(column, has_point) > 0;
    if (has_mark && decimal == 0) decimal = table.count_in(column, has_comma) > 0 ? ',' : '.';
    has_bare_numbers = table.delimiter != ',' && table.count_in(column, is_whole) > 0;
  }

  /// The cell's number, or NaN for a bad cell.
  double number_in(const std::string& cell, std::int64_t line) {
    std::optional<double> value = parse_number(cell, mark());
    const auto is_in_doubt = [&](char letter) { return letter == mark(true) || (decimal == 0 && letter == mark()); };
    if (!(value && has_mark) && std::ranges::any_of(cell, is_in_doubt) && !table.options.decimal) {
      const std::optional<double> other = parse_number(cell, mark(true));
      // Read 1,234 as thousands only if this column proves the mark, or others prove the delimiter's usual mark.
      if (value && other && value != other &&
          (std::abs(*value) > std::abs(*other) ? decimal != usual_mark() : decimal == 0 && has_bare_numbers))
        fail({place(line), excerpt(cell), " may have a fraction, or thousands: set the option decimal to '.' or ','"});
      if (!value && other && decimal != 0) fail({fault_of(cell, line), ": set the option decimal, or skip a column"});
      if (value != other) decimal = mark(!value);
      if (!value) value = other;
    }
    if (!value && !is_missing(cell)) {
      if (words++ == 0) word_fault = fault_of(first_word = cell, line);
      has_codes = has_codes || cell != first_word || std::ranges::any_of(cell, is_digit);
      if (is_text) refuse_text();
    }
    return value.value_or(NAN);
  }

  /// The cell's category code, or NaN if it is missing or is not among the given names.
  double code_of(const std::string& cell, std::int64_t line) {
    if (const auto found = codes.find(cell); found != codes.end()) return found->second;
    // "1.0" and "+1" are the category "1", but "007" is a name.
    const bool is_plain = cell.find_first_not_of("0123456789+-.,e") == std::string::npos;
    const double value =
        is_plain && cell.find_first_of("+.,") < cell.size() ? any_number(cell, mark()).value_or(NAN) : NAN;
    if (value == std::floor(value) && std::abs(value) < 1e15) return code_of(join({std::llround(value)}), line);
    if (is_fixed || is_missing(cell)) return NAN;
    codes.emplace(names.emplace_back(cell), codes.size());
    newest_line = line;
    refuse_ids(codes.size() > 1U << 24 || (!is_target && std::ssize(codes) > table.options.max_categories));
    return codes.size() - 1;
  }

  /// Removes the category that a dropped row introduced, if any.
  void forget(std::int64_t line) {
    if (line == newest_line && codes.erase(names.back()) > 0) names.pop_back();
  }

  /// Columns count from 1 here, like lines.
  std::string place(std::int64_t line) const {
    const std::string name = table.names[column];
    return join({table.place(line), ", column ", column + 1, name.empty() ? "" : " (" + excerpt(name) + ")", ": "});
  }

  std::string fault_of(const std::string& cell, std::int64_t line) const {
    const std::string start = place(line) + excerpt(cell), list = is_target ? "classes" : "categories";
    if (cell.empty()) return place(line) + "the cell is empty";
    if (is_coded) return start + (is_missing(cell) ? " means missing, unless it is in " : " is none of the ") + list;
    if (!is_number(cell)) return start + " is not a number";
    return start + (parse_number(cell, mark()) ? " is too large" : " does not have the file's decimal mark");
  }

  void refuse_ids(bool are_ids) const {
    const char* advice = "list it in skip_columns, or in one_hot with a high enough max_categories";
    if (are_ids) fail({subject(), " has ", names.size(), " or more different values, as ids do: ", advice});
  }

  /// Throws if the column holds text, or codes such as "1001" and "AB 12", which `bad_cells` must not turn into
  /// numbers. A single recurring word, such as "unknown", is treated as a missing value.
  void refuse_text() const {
    const char* advice = is_target ? "read it as classes, with int64_t" : "list it in skip_columns or one_hot";
    if (words > (is_text ? 0 : numbers))
      fail({word_fault, ", and the column holds text: ", advice, is_target ? "" : ", or set text_columns"});
    if (has_codes && !is_named && words > 1 && 100 * words > numbers)
      fail({word_fault, ", and the column has many words: ", advice, ", or in columns if they are bad cells"});
  }

  /// Sorts the names after the last row. Small integer labels keep their values, so files that lack a class agree.
  void finish() {
    refuse_text();
    refuse_ids(!is_named && names.size() > 20 && 2.0 * names.size() > numbers);
    if (is_target && !is_fixed && names.size() > 20 && !std::ranges::any_of(names, is_word) &&
        2.0 * names.size() > numbers && !std::ranges::all_of(names, is_whole))
      fail({subject(), " holds measurements, and no classes: read the target as float, or set the option classes"});
    const auto is_small = [](auto& x) { return x.size() <= 5 && is_whole(x) && (x[0] != '0' || x == "0"); };
    if (!is_fixed) std::ranges::sort(names);
    if (!is_fixed && is_coded && is_target && std::ranges::all_of(names, is_small)) {
      const std::size_t top = std::stoi(std::ranges::max(names, {}, [](auto& name) { return std::stoi(name); }));
      if (top > std::max<std::size_t>(100, 4 * names.size()))
        fail({subject(), " has ", names.size(), " labels up to ", top, ", perhaps codes: set the option classes"});
      for (names.clear(); names.size() <= top;) names.push_back(join({names.size()}));
    }
    labels.resize(names.size());
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (codes.contains(names[i])) labels[codes[names[i]]] = i;
    }
  }
};

}  // namespace gradwell::detail

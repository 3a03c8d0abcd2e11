// Splits text into rows and cells, with RFC 4180's quotes and any line end.
#pragma once

#include "gradwell/io/csv/numbers.hpp"
#include "gradwell/io/csv/text.hpp"

namespace gradwell::detail {

struct CsvRow {
  std::int64_t line = 0;  ///< where it starts, counting from 1
  std::size_t used = 0;   ///< the number of cells up to the last one that is not empty
  bool follows_gap = false, starts_quoted = false, spans_lines = false;
  const char* fault = nullptr;
  std::vector<std::string> cells;
};

struct CsvRows {
  std::string_view rest = {};
  char delimiter = ',';  ///< a space stands for any run of spaces and tabs
  bool quoting = true;
  std::int64_t line = 1;
  CsvText* source = nullptr;  ///< gives what follows `rest`
  std::string buffer = {};

  /// Reads on until `rest` has that many bytes. False if the text ends first.
  bool has(std::size_t bytes) {
    for (; rest.size() < bytes && source != nullptr; rest = buffer) {
      if (!source->append_to(buffer.erase(0, buffer.size() - rest.size()), line)) source = nullptr;
    }
    return rest.size() >= bytes;
  }

  bool skip(char letter) {
    const bool is_next = (!rest.empty() || has(1)) && rest[0] == letter;
    rest.remove_prefix(is_next ? 1 : 0);
    return is_next;
  }

  bool skip_line_end() {
    const bool has_return = skip('\r');
    return (skip('\n') || has_return) && ++line > 0;
  }

  /// Appends to `text` up to the line's end, or to either of the two characters.
  void take_until(char one, char other, std::string& text) {
    const auto is_end = [=](char next) { return next == one || next == other || next == '\n' || next == '\r'; };
    do {
      const std::size_t end = std::ranges::find_if(rest, is_end) - rest.begin();
      text.append(std::exchange(rest, rest.substr(end)), 0, end);
    } while (rest.empty() && has(1));
  }

  /// Reads the next row into `row`, reusing its memory, and returns false at the end. It skips empty rows, but not a
  /// lone "", which is pandas' missing value.
  bool next(CsvRow& row) {
    for (bool follows_gap = false; has(1); follows_gap = true) {
      row = {line, 0, follows_gap, rest[0] == '"', false, nullptr, std::move(row.cells)};
      std::size_t count = 0;
      do {
        if (++count > 1U << 20) row.fault = "there are more cells than the limit of 1,048,576";
        if (read_cell(count > row.cells.size() ? row.cells.emplace_back() : row.cells[count - 1], row))
          row.used = count;
      } while (row.fault == nullptr && (skip(delimiter) || (delimiter == ' ' && skip('\t'))));
      row.cells.resize(delimiter == ' ' ? std::max<std::size_t>(row.used, 1) : count);
      row.spans_lines = line > row.line;
      skip_line_end();
      if (row.used > 0 || row.fault != nullptr || (row.starts_quoted && count == 1)) return true;
    }
    return false;
  }

  /// Reads one cell, and returns false if it is empty.
  bool read_cell(std::string& cell, CsvRow& row) {
    cell.clear();
    while (skip(' ') || (delimiter != '\t' && skip('\t'))) continue;
    const bool is_quoted = quoting && skip('"');
    for (bool is_open = is_quoted; is_open;) {
      take_until('"', '"', cell);
      if (rest.empty()) row.fault = "a quote is never closed: if it is text, set the option quoting to false";
      const bool ends_line = skip_line_end();
      is_open = ends_line || (skip('"') && skip('"'));
      if (is_open) cell += ends_line ? '\n' : '"';
    }
    const std::size_t inside = cell.size();
    take_until(delimiter, delimiter == ' ' ? '\t' : delimiter, cell);
    if (cell.size() > inside && cell.back() == '\x1A' && !has(1)) cell.pop_back();  // DOS's end-of-file mark
    if (is_quoted && !trimmed(std::string_view(cell).substr(inside)).empty()) {     // the quotes were part of the text
      if (line > row.line) row.fault = "a quote runs into another row: if it is text, set the option quoting to false";
      cell.insert(inside, 1, '"').insert(0, 1, '"');
    }
    if (const std::string_view kept = trimmed(cell); kept.size() < cell.size()) cell = std::string(kept);
    return !cell.empty();
  }
};

}  // namespace gradwell::detail

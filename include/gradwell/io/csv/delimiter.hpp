// Detects the delimiter from the first thousand rows. A candidate is accepted only if every other is ruled out.
#pragma once

#include "gradwell/io/csv/rows.hpp"

namespace gradwell::detail {

/// The first rows, split by one candidate delimiter.
struct CsvSample {
  char delimiter;
  std::vector<CsvRow> rows;
  std::size_t width = 1, even_rows = 0;  ///< the most common row length; how many rows have it, or 0 if it is 1
  std::vector<std::size_t> numeric;      ///< the columns of numbers
  std::int64_t digits = 0, commas = 0;   ///< in those columns

  explicit CsvSample(CsvRows text) : delimiter(text.delimiter) {
    std::map<std::size_t, std::size_t> counts;
    for (CsvRow row; rows.size() < 1000 && text.next(row); rows.push_back(row)) {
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

  /// A wrong delimiter splits rows unevenly, finds no numbers, or finds only the halves of those with decimal commas.
  bool rules_out(const CsvSample& other) const {
    const auto explains = [](const CsvSample& one, const CsvSample& two) {
      return one.digits > two.digits && (two.numeric.empty() || (two.delimiter == ',' && one.commas > 0));
    };
    if (even_rows >= 2 * other.even_rows || other.even_rows >= 2 * even_rows) return even_rows > other.even_rows;
    return explains(*this, other) || (even_rows > other.even_rows && !explains(other, *this));
  }
};

/// Splits the first rows by the given or detected delimiter, without consuming them.
inline CsvSample sample_of(const std::string& file, CsvRows& rows, std::optional<char> given) {
  for (std::size_t size = 1U << 16; rows.has(size) && count_lines(rows.rest) < (size < 1U << 18 ? 1000 : 5);) size *= 2;
  const std::size_t end = rows.source != nullptr ? rows.rest.find_last_of("\r\n") : std::string::npos;
  const auto by = [&](char letter) { return CsvSample({rows.rest.substr(0, end), letter, rows.quoting, rows.line}); };
  if (given) return by(*given);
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
  return std::move(best);
}

}  // namespace gradwell::detail

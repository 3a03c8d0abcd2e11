// Detects a row that is the total of other rows, from its values. Small numbers often add up by chance, so evidence is
// scored in bits: each matching column adds more the less likely the match is, and each other column subtracts 2.
#pragma once

#include "gradwell/io/csv/rows.hpp"

namespace gradwell::detail {

struct CsvTotals {
  struct Row {
    std::int64_t line = 0;
    bool has_label = false;      ///< some cell is no number
    bool says_total = false;     ///< a cell starts with "total"; counts only where the numbers add up
    std::vector<double> values;  ///< NaN where there is none
  } last, largest;
  struct Sum {
    double sum = 0, count = 0, terms = 0, least = HUGE_VAL, most = -HUGE_VAL, last = 0, before = 0;
  };
  std::vector<Sum> sums;  ///< of the rows before `last`

  /// Adds a row. Returns the previous row's line if that row is a subtotal, and otherwise 0.
  std::int64_t add(const Row& row) {
    sums.resize(row.values.size());
    if (is_total(last, 8, 0, 1)) return last.line;
    std::int64_t lead = 0;
    for (std::size_t i = 0; i < last.values.size(); ++i) {
      const double x = last.values[i], rival = largest.values.empty() ? -1 : std::abs(largest.values[i]);
      if (std::isnan(x)) continue;
      const auto [sum, count, terms, least, most, previous, before] = sums[i];
      sums[i] = {sum + x, count + 1, terms + (x != 0), std::min(least, x), std::max(most, x), x, previous};
      lead += (std::abs(x) > rival) - (std::abs(x) < rival);
    }
    if (lead > 0) largest = last;
    if (lead == 0) largest.line = 0;  // no row equals a total
    last = row;
    return 0;
  }

  /// The line of a row that totals all others or their subtotals, or of a last row of means. 0 if there is none.
  std::int64_t finish() {
    double bits = 0;
    for (std::size_t i = 0; i < last.values.size(); ++i) {
      const double unit = last_place(last.values[i]), miss = std::abs(last.values[i] - sums[i].sum / sums[i].count);
      bits += miss > 0.6 * unit ? -HUGE_VAL : std::fmax(0, std::log2((sums[i].most - sums[i].least) / unit) - 3);
    }
    if ((last.has_label && bits >= 7) || is_total(last, 3, 0, 1) || is_total(last, 8, 0, 2)) return last.line;
    add(last);
    return largest.line != last.line && (is_total(largest, 8, 1, 1) || is_total(largest, 8, 1, 2)) ? largest.line : 0;
  }

  /// The place value of the last nonzero digit, among the first six significant digits.
  static double last_place(double value) {
    double unit = value == 0 ? 1 : std::pow(10, std::floor(std::log10(std::abs(value))));
    for (int i = 1; i < 6 && std::abs(std::remainder(value, unit)) > 1e-9 * std::abs(value); ++i) unit /= 10;
    return unit;
  }

  /// Whether `row` scores `needed` bits. `sums` include it `own` times, and its terms `copies` times (2 if subtotaled).
  bool is_total(const Row& row, double needed, double own, double copies) const {
    double bits = row.has_label ? 0 : -5;
    for (std::size_t i = 0; i < row.values.size(); ++i) {
      const auto& [sum, count, all_terms, least, most, previous, before] = sums[i];
      const double x = row.values[i], size = std::abs(x), terms = (all_terms - own) / copies;
      const double miss = std::abs(x - (sum - own * x) / copies);  // the terms may have been rounded since
      const bool differs = miss > 0.002 * size || (miss > 0 && miss > last_place(x) * std::sqrt(terms));
      bits -= differs && std::abs(x - sum / count) > 0.01 * size ? 2 : 0;  // a total may hold means too
      if (differs || !(size > 0) || terms < 2) continue;
      bits += row.says_total ? 3 : 0;
      // In 10, 20, 30 and 1, 2, 4, 8 the next term is also the sum. With mixed signs, a sum may not exceed its terms.
      if (std::abs(2 * previous - before - x) <= 0.002 * size || previous * previous == before * x) continue;
      const double digits = std::log2(size / (last_place(x) + 2 * miss)), rise = size / std::max(most, -least);
      const bool stands_out = own > 0 ? rise >= 1 : rise > 1.01;
      bits += stands_out ? digits + std::min(2 * terms - 4, 4 * std::log2(rise)) : needed < 8 ? digits / 2 : 0;
    }
    return bits >= needed;
  }
};

}  // namespace gradwell::detail

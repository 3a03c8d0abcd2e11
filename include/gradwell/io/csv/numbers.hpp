// Parses numbers as spreadsheets display them, independently of the locale.
#pragma once

#include <algorithm>
#include <cmath>
#include <locale>
#include <optional>
#include <utility>

#include "gradwell/base/text.hpp"

namespace gradwell::detail {

inline bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
inline bool is_whole(std::string_view cell) { return !cell.empty() && std::ranges::all_of(cell, is_digit); }

/// Removes the first of the choices that the text starts with, or ends with, and says whether there was one.
inline bool strip(std::string_view& text, std::initializer_list<std::string_view> choices, bool at_end = false) {
  for (const std::string_view choice : choices) {
    if (at_end ? !text.ends_with(choice) : !text.starts_with(choice)) continue;
    text = text.substr(at_end ? 0 : choice.size(), text.size() - choice.size());
    return true;
  }
  return false;
}

/// Without spaces, tabs and no-break spaces at either end.
inline std::string_view trimmed(std::string_view text) {
  const auto is_plain = [](char letter) { return letter > ' ' && letter <= '~'; };
  if (text.empty() || (is_plain(text[0]) && is_plain(text.back()))) return text;
  while (strip(text, {" ", "\t", "\u00A0"}) || strip(text, {" ", "\t", "\u00A0"}, true)) continue;
  return text;
}

/// Whether the cell is empty, a usual marker for a missing value, an infinity, or a spreadsheet error like `#DIV/0!`.
inline bool is_missing(std::string_view cell) {
  constexpr std::string_view words[]{"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?", "-", "..", "inf", "-inf"};
  if (cell.starts_with('#') && cell.size() <= 10 && (cell.ends_with('!') || cell.ends_with('?'))) return true;
  return cell.size() <= 4 && std::ranges::count(words, lower_case(cell)) > 0;
}

/// Parses the whole text as digits with an optional point and exponent. Empty on overflow or underflow too.
inline std::optional<double> plain_number(std::string_view text) {
  if (text.empty() || !(is_digit(text[0]) || text[0] == '.')) return std::nullopt;
#ifdef __cpp_lib_to_chars
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc{} && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
#else  // libc++ has no from_chars for double.
  static const auto plain_locale = newlocale(LC_ALL_MASK, "C", nullptr);
  const std::string digits(text);
  char* end = nullptr;
  const double value = strtod_l(digits.c_str(), &end, plain_locale);
  const bool is_lost = std::isinf(value) || (value == 0 && text.find_first_of("123456789") < text.find_first_of("eE"));
  return *end == 0 && !is_lost && text.find_first_of("xX") == std::string::npos ? std::optional(value) : std::nullopt;
#endif
}

/// Accepts signs, thousands separators, currency symbols, negatives in parentheses, percentages, and true and false.
inline std::optional<double> parse_number(std::string_view cell, char decimal) {
  if (cell.empty() || (cell[0] >= 'A' && cell[0] <= 'z')) {
    const std::string word = lower_case(cell.substr(0, 6));
    return word == "true" || word == "false" ? std::optional<double>(word == "true") : std::nullopt;
  }
  double sign = !is_digit(cell[0]) && strip(cell, {"-", "\u2212"}) ? -1 : 1;
  // Up to 15 digits are exact in a double, as is their power of ten, so one division rounds correctly.
  std::size_t i = 0;
  std::int64_t whole = 0, scale = 0;
  for (; i < cell.size() && cell.size() <= 15 && (is_digit(cell[i]) || (cell[i] == decimal && scale == 0)); ++i) {
    whole = cell[i] == decimal ? whole : 10 * whole + (cell[i] - '0');
    scale = cell[i] == decimal ? 1 : 10 * scale;
  }
  if (i == cell.size() && i > (scale > 0 ? 1U : 0U)) return sign * whole / std::max<std::int64_t>(scale, 1);
  if (const auto value = decimal == '.' ? plain_number(cell) : std::nullopt) return sign * *value;
  const std::initializer_list<std::string_view> currencies{"$", "\u20AC", "\u00A3", "\u00A5"};
  if (sign > 0) strip(cell, {"+"});
  if (strip(cell, currencies)) cell = trimmed(cell);
  if (sign > 0 && cell.ends_with(')') && strip(cell, {"("}) && strip(cell, {")"}, true)) sign = -1;
  strip(cell, currencies);
  if (sign > 0 && strip(cell, {"-", "\u2212"})) sign = -1;
  const bool is_percentage = strip(cell, {"%"}, true);
  if (is_percentage || strip(cell, currencies, true)) cell = trimmed(cell);
  std::string plain;
  const auto take_digits = [&] {
    const std::size_t count = std::ranges::find_if_not(cell, is_digit) - cell.begin();
    plain += std::exchange(cell, cell.substr(count)).substr(0, count);
    return count;
  };
  const bool may_be_grouped = take_digits() > 0 && plain.size() <= 3 && plain[0] != '0';
  while (may_be_grouped && strip(cell, {decimal == '.' ? "," : ".", " ", "'", "\u00A0", "\u202F", "\u2019"})) {
    if (take_digits() != 3 || cell.starts_with('e') || cell.starts_with('E')) return std::nullopt;
  }
  if (strip(cell, {{&decimal, 1}})) plain += '.';
  const std::optional<double> value = cell.starts_with('.') ? std::nullopt : plain_number(plain += cell);
  return value ? std::optional(sign * *value / (is_percentage ? 100 : 1)) : std::nullopt;
}

inline std::optional<double> any_number(std::string_view cell, char likelier_mark) {
  const std::optional<double> value = parse_number(cell, likelier_mark);
  return value ? value : parse_number(cell, likelier_mark == '.' ? ',' : '.');
}

inline bool is_number(std::string_view cell) { return any_number(cell, '.').has_value(); }
inline bool is_word(std::string_view cell) { return !is_missing(cell) && !is_number(cell); }

}  // namespace gradwell::detail

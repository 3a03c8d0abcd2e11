// Escaping and formatting, so that users' text cannot be taken for syntax in JSON, CSV or an error message.
#pragma once

#include <array>
#include <charconv>
#include <cstddef>
#include <string>
#include <string_view>

namespace gradwell::detail {

/// The length in bytes of the UTF-8 character at the start of `text`, or 0 if there is no valid one.
inline std::size_t utf8_length(std::string_view text) {
  const auto byte = [text](std::size_t i) { return i < text.size() ? static_cast<unsigned char>(text[i]) : 0U; };
  const unsigned first = byte(0);
  if (first < 0x80) return text.empty() ? 0 : 1;
  if (first < 0xC2 || first > 0xF4) return 0;
  // These bounds rule out overlong encodings, surrogates and anything past U+10FFFF.
  if (byte(1) < (first == 0xE0 ? 0xA0U : first == 0xF0 ? 0x90U : 0x80U)) return 0;
  if (byte(1) > (first == 0xED ? 0x9FU : first == 0xF4 ? 0x8FU : 0xBFU)) return 0;
  const std::size_t length = first < 0xE0 ? 2 : first < 0xF0 ? 3 : 4;
  for (std::size_t i = 2; i < length; ++i) {
    if ((byte(i) & 0xC0U) != 0x80) return 0;
  }
  return length;
}

inline bool is_utf8(std::string_view text) {
  while (const std::size_t length = utf8_length(text)) text.remove_prefix(length);
  return text.empty();
}

/// `text` as a JSON string literal. Bytes that are not valid UTF-8 become U+FFFD.
inline std::string json_quoted(std::string_view text) {
  std::string quoted = "\"";
  while (!text.empty()) {
    const std::size_t length = utf8_length(text);
    const auto first = static_cast<unsigned char>(text[0]);
    if (first < 0x20 || first == 0x7F) {
      constexpr std::string_view digits = "0123456789abcdef";
      (quoted += "\\u00") += {digits[first >> 4U], digits[first & 15U]};
    } else {
      if (first == '"' || first == '\\') quoted += '\\';
      quoted += length > 0 ? text.substr(0, length) : "\xEF\xBF\xBD";
    }
    text.remove_prefix(length > 0 ? length : 1);
  }
  return quoted + '"';
}

/// Text from a file, truncated and escaped so that it is safe to print in a terminal.
inline std::string excerpt(std::string_view text) {
  constexpr std::size_t most = 100;
  return json_quoted(text.substr(0, most)) + (text.size() > most ? "..." : "");
}

/// `text` as a quoted CSV cell. One that looks like a formula gets a leading apostrophe, so a spreadsheet won't run it.
inline std::string csv_quoted(std::string_view text) {
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  const bool is_formula =
      first != std::string_view::npos && std::string_view("=+-@").find(text[first]) != std::string_view::npos;
  std::string quoted = is_formula ? "\"'" : "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

inline std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return lower;
}

/// Fixed-point notation, with a decimal point whatever the locale.
inline std::string with_decimals(double value, int decimals) {
  std::array<char, 400> digits{};
  return {digits.data(),
          std::to_chars(digits.data(), digits.data() + digits.size(), value, std::chars_format::fixed, decimals).ptr};
}

}  // namespace gradwell::detail

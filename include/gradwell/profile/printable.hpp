// Users' names, made safe to show in a terminal or a drawing.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

#include "gradwell/base/text.hpp"

namespace gradwell::detail {

/// An ASCII control character that is not in `kept` becomes its symbol from Unicode's Control Pictures, such as U+241B
/// for escape. U+FFFD stands for other control characters, for what XML forbids, and for bytes that are not UTF-8.
inline std::string printable(std::string_view text, std::string_view kept = "") {
  std::string shown;
  while (!text.empty()) {
    const std::size_t length = utf8_length(text);
    const std::string_view letter = text.substr(0, length);
    const auto first = static_cast<unsigned char>(text[0]);
    if ((first < 0x20 || first == 0x7F) && kept.find(text[0]) == std::string_view::npos) {
      shown += {'\xE2', '\x90', static_cast<char>(first == 0x7F ? 0xA1 : 0x80 + first)};
    } else {
      const bool is_control = letter >= "\xC2\x80" && letter <= "\xC2\x9F";
      const bool is_shown = length > 0 && !is_control && letter != "\xEF\xBF\xBE" && letter != "\xEF\xBF\xBF";
      shown += is_shown ? letter : "\xEF\xBF\xBD";
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return shown;
}

/// The number of code points in UTF-8 text.
inline std::size_t count_characters(std::string_view text) {
  std::size_t count = 0;
  for (const char byte : text) count += (static_cast<unsigned char>(byte) & 0xC0U) != 0x80 ? 1 : 0;
  return count;
}

}  // namespace gradwell::detail

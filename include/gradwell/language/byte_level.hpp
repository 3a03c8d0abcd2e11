// How a byte-level vocabulary spells bytes. A printable one is its own character; the others get U+0100 and up.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "gradwell/base/text.hpp"

namespace gradwell::detail {

/// All spellings lie below this code point.
inline constexpr std::size_t spelling_codes = 324;

inline constexpr std::array<std::uint16_t, 256> code_of_byte = [] {
  std::array<std::uint16_t, 256> codes{};
  for (std::uint16_t byte = 0, spare = 256; byte < 256; ++byte)
    codes[byte] = (byte > 32 && byte < 127) || (byte > 160 && byte != 173) ? byte : spare++;
  return codes;
}();

/// One character's code point, or `spelling_codes` if that is lower.
inline std::size_t spelling_code(std::string_view character) {
  const auto byte = [&](std::size_t at) -> std::size_t { return static_cast<unsigned char>(character[at]); };
  if (character.size() == 1) return byte(0);
  return character.size() > 2 ? spelling_codes : std::min((byte(0) & 31U) << 6U | (byte(1) & 63U), spelling_codes);
}

inline std::string spelled(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) {
    const unsigned code = code_of_byte[static_cast<unsigned char>(byte)];
    if (code >= 128) text += static_cast<char>(0xC0U | code >> 6U);
    text += static_cast<char>(code < 128 ? code : 0x80U | (code & 63U));
  }
  return text;
}

/// A token with a character that spells no byte stays as it is.
inline std::string unspelled(std::string_view token) {
  static constexpr auto byte_of_code = [] {
    std::array<int, spelling_codes + 1> bytes{};
    bytes.fill(-1);
    for (std::size_t byte = 0; byte < 256; ++byte) bytes[code_of_byte[byte]] = static_cast<int>(byte);
    return bytes;
  }();
  std::string bytes;
  for (std::size_t at = 0, length = 0; at < token.size(); at += length) {
    length = utf8_length(token.substr(at));
    const int byte = length > 0 ? byte_of_code[spelling_code(token.substr(at, length))] : -1;
    if (byte < 0) return std::string(token);
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

}  // namespace gradwell::detail

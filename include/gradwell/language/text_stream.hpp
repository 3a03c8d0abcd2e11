#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "gradwell/base/text.hpp"

namespace gradwell::language {

/// Decodes tokens' bytes to text incrementally. If a token ends inside a UTF-8 character, those bytes are held until
/// the next token completes it. Invalid UTF-8 becomes U+FFFD, as in Python.
class TextStream {
 public:
  /// Adds the bytes of a token, from `Tokenizer::bytes_of`, and returns the text that is now complete. It may be empty.
  [[nodiscard]] std::string push(std::string_view bytes) {
    pending_ += bytes;
    std::string text;
    std::string_view rest = pending_;
    while (!rest.empty()) {
      const std::size_t whole = detail::utf8_length(rest);
      const std::size_t begun = whole > 0 ? whole : begun_length(rest);
      if (whole == 0 && begun == rest.size()) break;
      text += whole > 0 ? rest.substr(0, whole) : replacement;
      rest.remove_prefix(std::max<std::size_t>(begun, 1));
    }
    pending_.erase(0, pending_.size() - rest.size());
    return text;
  }

  /// Ends the text, and resets the stream. Returns U+FFFD if a character was left incomplete, and otherwise "".
  [[nodiscard]] std::string finish() { return std::string(std::exchange(pending_, {}).empty() ? "" : replacement); }

 private:
  static constexpr std::string_view replacement = "\xEF\xBF\xBD";

  /// The length of the longest prefix of `bytes` that is an incomplete but valid start of a UTF-8 character.
  static std::size_t begun_length(std::string_view bytes) {
    for (std::size_t count = std::min<std::size_t>(3, bytes.size()); count > 0; --count) {
      for (const char* ending : {"\x80\x80\x80", "\xA0\x80\x80"}) {
        if (detail::utf8_length(std::string(bytes.substr(0, count)) + ending) > count) return count;
      }
    }
    return 0;
  }

  std::string pending_;
};

}  // namespace gradwell::language

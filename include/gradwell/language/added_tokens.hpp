// Added tokens, which are matched in a text before the rest is split into words, as in Hugging Face's tokenizers.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gradwell/base/text.hpp"
#include "gradwell/language/pattern.hpp"

namespace gradwell::detail {

/// An added token. The fields have the names that tokenizer.json uses.
struct AddedToken {
  std::string content;
  std::int64_t id = -1;      ///< -1 if the files name the token without numbering it
  bool special = true;       ///< with `split_special_tokens`, it is encoded as ordinary text
  bool normalized = false;   ///< matched in a second pass, in the normalized text that the other tokens leave
  bool single_word = false;  ///< does not match next to a letter, a digit or an underscore
  bool lstrip = false;       ///< the match includes the white space before it
  bool rstrip = false;       ///< the match includes the white space after it

  bool operator==(const AddedToken&) const = default;
};

class AddedTokens {
 public:
  /// Plain text, or an added token.
  struct Piece {
    std::string_view text;
    std::int64_t id = -1;
  };

  /// Replaces any earlier form of the same token. The content of a `normalized` one is normalized already.
  void add(AddedToken token) {
    auto& rivals = by_first_byte_[static_cast<unsigned char>(token.content[0])];
    std::erase_if(rivals,
                  [&](const AddedToken& rival) { return rival.content == token.content && rival.id == token.id; });
    const auto is_shorter = [&](const AddedToken& rival) { return rival.content.size() < token.content.size(); };
    const auto place = std::find_if(rivals.begin(), rivals.end(), is_shorter);
    rivals.insert(place, std::move(token));
  }

  /// Finds either the `normalized` tokens, or the others. `text` is valid UTF-8. No piece of plain text is empty.
  [[nodiscard]] std::vector<Piece> split(std::string_view text, bool normalized, bool splits_special) const {
    std::vector<Piece> pieces;
    std::size_t done = 0;
    std::size_t spaces_end = 0;
    for (std::size_t at = 0; at < text.size();) {
      const AddedToken* const token = longest_at(text.substr(at), normalized);
      std::size_t begin = std::exchange(at, at + (token != nullptr ? token->content.size() : 1));
      if (token == nullptr || (splits_special && token->special)) continue;
      if (token->single_word &&
          (word_.match(last_character(text.substr(0, begin))) > 0 || word_.match(text.substr(at)) > 0))
        continue;
      while (token->lstrip && begin > done && spaces_.match(last_character(text.substr(0, begin))) > 0)
        begin -= last_character(text.substr(0, begin)).size();
      if (begin > done) pieces.push_back({text.substr(done, begin - done)});
      pieces.push_back({{}, token->id});
      // Once for each run of spaces, which may hold many tokens.
      if (token->rstrip && at > spaces_end) spaces_end = at + spaces_.match(text.substr(at));
      done = token->rstrip ? spaces_end : at;
    }
    if (done < text.size()) pieces.push_back({text.substr(done)});
    return pieces;
  }

 private:
  [[nodiscard]] const AddedToken* longest_at(std::string_view text, bool normalized) const {
    for (const AddedToken& token : by_first_byte_[static_cast<unsigned char>(text[0])]) {
      if (token.normalized == normalized && text.starts_with(token.content)) return &token;
    }
    return nullptr;
  }

  static std::string_view last_character(std::string_view text) {
    std::size_t start = text.size();
    while (start > 0 && utf8_length(text.substr(start)) == 0) --start;
    return text.substr(start);
  }

  std::array<std::vector<AddedToken>, 256> by_first_byte_;  // the longest first
  Pattern spaces_{R"(\s+)"};
  Pattern word_{R"(\w)"};
};

}  // namespace gradwell::detail

// Pre-tokenization: splits text into words. GPT-2's merges never cross a word's boundary.
#pragma once

#ifndef PCRE2_CODE_UNIT_WIDTH
#define PCRE2_CODE_UNIT_WIDTH 8
#endif
#include <pcre2.h>

#include <cstddef>
#include <memory>
#include <new>
#include <string_view>
#include <vector>

#include "gradwell/base/error.hpp"

namespace gradwell::detail {

/// A regular expression over UTF-8, which matches at the start of a text.
class Pattern {
 public:
  explicit Pattern(std::string_view pattern) {
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile_8(units(pattern), pattern.size(), PCRE2_UTF | PCRE2_ANCHORED, &error, &offset, nullptr),
                &pcre2_code_free_8);
    if (!code_)
      fail({"tokenizer: PCRE2 refused the pattern with error ", error, ": it must be built with Unicode support"});
  }

  /// Up to `most` matches, each of which starts where the last ended. `text` is valid UTF-8.
  [[nodiscard]] std::vector<std::string_view> matches(std::string_view text, std::size_t most) const {
    const std::unique_ptr<pcre2_match_data_8, decltype(&pcre2_match_data_free_8)> match(
        pcre2_match_data_create_8(1, nullptr), &pcre2_match_data_free_8);
    if (!match) throw std::bad_alloc();
    std::vector<std::string_view> found;
    while (!text.empty() && found.size() < most) {
      const int status =
          pcre2_match_8(code_.get(), units(text), text.size(), 0, PCRE2_NO_UTF_CHECK, match.get(), nullptr);
      if (status == PCRE2_ERROR_NOMATCH) break;
      if (status < 0) fail({"tokenizer: PCRE2 failed with error ", status});
      found.push_back(text.substr(0, pcre2_get_ovector_pointer_8(match.get())[1]));
      text.remove_prefix(found.back().size());
    }
    return found;
  }

  /// The length of the match in bytes, or 0 if there is none.
  [[nodiscard]] std::size_t match(std::string_view text) const {
    const std::vector<std::string_view> found = matches(text, 1);
    return found.empty() ? 0 : found[0].size();
  }

 private:
  static PCRE2_SPTR8 units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR8>(text.data()); }

  std::shared_ptr<pcre2_code_8> code_;
};

class WordSplitter {
 public:
  /// `text` is valid UTF-8. The words cover all of it.
  [[nodiscard]] std::vector<std::string_view> split(std::string_view text) const {
    return word_.matches(text, text.size());
  }

 private:
  // White space is listed explicitly, because PCRE2's \s also matches U+180E and Hugging Face's does not.
  Pattern word_{R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\t-\r\x{85}\p{Z}\p{L}\p{N}]+)"
                R"(|[\t-\r\x{85}\p{Z}]+(?![^\t-\r\x{85}\p{Z}])|[\t-\r\x{85}\p{Z}]+)"};
};

}  // namespace gradwell::detail

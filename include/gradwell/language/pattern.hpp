// Regular expressions over UTF-8, as tokenizer.json writes them for Oniguruma, run by PCRE2.
#pragma once

#ifndef PCRE2_CODE_UNIT_WIDTH
#define PCRE2_CODE_UNIT_WIDTH 8
#endif
#include <pcre2.h>

#include <array>
#include <cstddef>
#include <memory>
#include <new>
#include <string>
#include <string_view>
#include <vector>

#include "gradwell/base/error.hpp"
#include "gradwell/base/text.hpp"

namespace gradwell::detail {

class Pattern {
 public:
  struct Match {
    std::size_t begin, end;
  };

  explicit Pattern(std::string_view expression) : Pattern(expression, translated(expression), PCRE2_MULTILINE) {}

  /// Matches `text` itself.
  static Pattern literal(std::string_view text) { return {text, text, PCRE2_LITERAL}; }

  /// The matches from left to right, which do not overlap. `text` is valid UTF-8.
  [[nodiscard]] std::vector<Match> find_all(std::string_view text) const {
    std::vector<Match> found;
    for (std::size_t from = 0; from <= text.size() && search(text, from, 0);) {
      const Match match = last_match();
      const bool is_empty = match.end <= match.begin;
      if (!is_empty || found.empty() || found.back().end != match.end) found.push_back(match);
      if (is_empty && match.end == text.size()) break;
      from = match.end + (is_empty ? utf8_length(text.substr(match.end)) : 0);
    }
    return found;
  }

  /// The length in bytes of the match at the start of `text`, or 0 if there is none.
  [[nodiscard]] std::size_t match(std::string_view text) const {
    return !text.empty() && search(text, 0, PCRE2_ANCHORED) ? last_match().end : 0;
  }

  [[nodiscard]] std::string replace_all(std::string_view text, std::string_view replacement) const {
    std::string result;
    std::size_t done = 0;
    for (const auto [begin, end] : find_all(text)) {
      result.append(text.substr(done, begin - done)).append(replacement);
      done = end;
    }
    return result.append(text.substr(done));
  }

 private:
  Pattern(std::string_view shown, std::string_view expression, std::uint32_t options) {
    int error = 0;
    PCRE2_SIZE offset = 0;
    options |= PCRE2_UTF | (options == PCRE2_LITERAL ? 0 : PCRE2_UCP);
    code_.reset(pcre2_compile_8(units(expression), expression.size(), options, &error, &offset, nullptr),
                &pcre2_code_free_8);
    if (!code_) fail({"tokenizer: the pattern ", excerpt(shown), " is not supported: ", message_of(error)});
    (void)pcre2_jit_compile_8(code_.get(), PCRE2_JIT_COMPLETE);  // where it cannot, PCRE2 interprets the pattern
  }

  static bool is_property(std::string_view text) { return text.starts_with(R"(\p{)") || text.starts_with(R"(\P{)"); }

  /// One byte, or an escape with its braces.
  static std::string_view first_item(std::string_view rest) {
    if (rest[0] != '\\') return rest.substr(0, 1);
    const std::size_t brace = is_property(rest) || rest.starts_with(R"(\x{)") ? rest.find('}') : std::string_view::npos;
    return rest.substr(0, brace != std::string_view::npos ? brace + 1 : 2);
  }

  /// Whether it starts with what both libraries accept, but read differently. In Oniguruma, \h is a hexadecimal digit,
  /// (?m) lets a dot match a newline, \b counts marks as letters, and {1,3}+ repeats the count instead of making it
  /// possessive.
  static bool means_otherwise(std::string_view rest, bool is_in_class) {
    for (const char* start : {R"(\h)", R"(\H)", R"(\v)"}) {
      if (rest.starts_with(start)) return true;
    }
    for (const char* start : {"}+", "{,", "(?m", "(?im", R"(\b)", R"(\B)"}) {
      if (!is_in_class && rest.starts_with(start)) return true;
    }
    return false;
  }

  /// Spells out \s and \w, which PCRE2 defines otherwise than Unicode does.
  static std::string translated(std::string_view expression) {
    // The ranges are the circled and squared letters.
    const std::string words = R"(\p{L}\p{Nl}\p{M}\p{Nd}\p{Pc}\x{200C}\x{200D}\x{24B6}-\x{24E9})"
                              R"(\x{1F130}-\x{1F149}\x{1F150}-\x{1F169}\x{1F170}-\x{1F189})";
    const std::string spaces = R"(\t-\r\x{85}\p{Z})";
    std::string result;
    for (bool is_in_class = false; !expression.empty();) {
      const std::string_view item = first_item(expression);
      if (means_otherwise(expression, is_in_class))
        fail({"tokenizer: a pattern is not supported from here on: ", excerpt(expression)});
      if (is_in_class && (item == "[" || item == R"(\W)" || expression.starts_with("&&")))
        fail({"tokenizer: a pattern with a set inside a set is not supported: ", excerpt(expression)});
      is_in_class = item == "[" || (is_in_class && item != "]");
      const bool is_negated = !is_in_class && (item == R"(\S)" || item == R"(\W)");
      if (is_negated || item == R"(\s)" || item == R"(\w)") {
        const std::string& members = item[1] == 's' || item[1] == 'S' ? spaces : words;
        result += is_in_class ? members : join({is_negated ? "[^" : "[", members, "]"});
      } else if (PCRE2_MINOR >= 40 && is_property(item) && item.size() > 6 && item[3] != '^') {
        // A script's bare name would also take in the punctuation and marks that it shares with others.
        result += join({item.substr(0, 3), "sc:", item.substr(3)});
      } else {
        result += item;
      }
      expression.remove_prefix(item.size());
    }
    return result;
  }

  static pcre2_match_data_8* match_data() {
    thread_local const std::unique_ptr<pcre2_match_data_8, decltype(&pcre2_match_data_free_8)> data(
        pcre2_match_data_create_8(1, nullptr), &pcre2_match_data_free_8);
    if (!data) throw std::bad_alloc();
    return data.get();
  }

  static Match last_match() {
    const PCRE2_SIZE* const ends = pcre2_get_ovector_pointer_8(match_data());
    return {ends[0], ends[1]};
  }

  [[nodiscard]] bool search(std::string_view text, std::size_t from, std::uint32_t options) const {
    const int status =
        pcre2_match_8(code_.get(), units(text), text.size(), from, options | PCRE2_NO_UTF_CHECK, match_data(), nullptr);
    if (status < 0 && status != PCRE2_ERROR_NOMATCH) fail({"tokenizer: a pattern failed: ", message_of(status)});
    return status >= 0;
  }

  static std::string message_of(int error) {
    std::array<PCRE2_UCHAR8, 200> message{};
    (void)pcre2_get_error_message_8(error, message.data(), message.size());
    return reinterpret_cast<const char*>(message.data());
  }

  static PCRE2_SPTR8 units(std::string_view text) {
    return reinterpret_cast<PCRE2_SPTR8>(text.empty() ? "" : text.data());
  }

  std::shared_ptr<pcre2_code_8> code_;
};

}  // namespace gradwell::detail

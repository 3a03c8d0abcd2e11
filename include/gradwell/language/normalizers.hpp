// The normalizers of tokenizer.json. Only this part of the tokenizer needs utf8proc.
#pragma once

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "gradwell/language/tokenizer.hpp"

namespace gradwell::detail {

using CodePoints = std::vector<utf8proc_int32_t>;

inline CodePoints code_points(std::string_view text) {
  CodePoints codes;
  codes.reserve(text.size());
  while (!text.empty()) {
    const auto* const bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
    text.remove_prefix(static_cast<std::size_t>(utf8proc_iterate(bytes, std::ssize(text), &codes.emplace_back())));
  }
  return codes;
}

inline std::string as_utf8(const CodePoints& codes) {
  std::string text;
  std::array<utf8proc_uint8_t, 4> bytes{};
  for (const utf8proc_int32_t code : codes)
    text.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data()));
  return text;
}

/// Not utf8proc_map, whose sort of combining marks takes quadratic time.
inline std::string in_normal_form(std::string_view text, bool composes, bool is_compatibility) {
  if (std::all_of(text.begin(), text.end(), [](unsigned char byte) { return byte < 128; })) return std::string(text);
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (is_compatibility ? UTF8PROC_COMPAT : 0));
  CodePoints codes;
  std::array<utf8proc_int32_t, 32> parts{};  // the longest decomposition has 18
  for (const utf8proc_int32_t code : code_points(text)) {
    const auto count = utf8proc_decompose_char(code, parts.data(), parts.size(), options, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
  }
  const auto class_of = [](utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; };
  for (auto marks = codes.begin(); (marks = std::find_if(marks, codes.end(), class_of)) != codes.end();) {
    const auto end = std::find_if_not(marks, codes.end(), class_of);
    if (end - marks > 1) std::stable_sort(marks, end, [&](auto a, auto b) { return class_of(a) < class_of(b); });
    marks = end;
  }
  if (composes) {
    const auto stably = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    codes.resize(static_cast<std::size_t>(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), stably)));
  }
  return as_utf8(codes);
}

inline std::string in_lower_case(std::string_view text) {
  CodePoints codes;
  for (const utf8proc_int32_t code : code_points(text)) {
    codes.push_back(utf8proc_tolower(code));
    if (code == 0x130) codes.push_back(0x307);  // İ is the one letter that becomes two
  }
  return as_utf8(codes);
}

inline std::string with_spaced_ideographs(std::string_view text) {
  // BERT's ranges, with the gap before U+2B920 that Hugging Face's list has.
  constexpr std::array<std::array<int, 2>, 7> ranges{{{0x3400, 0x4DBF},
                                                      {0x4E00, 0x9FFF},
                                                      {0xF900, 0xFAFF},
                                                      {0x20000, 0x2A6DF},
                                                      {0x2A700, 0x2B81F},
                                                      {0x2B920, 0x2CEAF},
                                                      {0x2F800, 0x2FA1F}}};
  CodePoints codes;
  for (const utf8proc_int32_t code : code_points(text)) {
    const auto holds = [code](const std::array<int, 2>& range) { return code >= range[0] && code <= range[1]; };
    if (std::any_of(ranges.begin(), ranges.end(), holds)) {
      codes.insert(codes.end(), {' ', code, ' '});
    } else {
      codes.push_back(code);
    }
  }
  return as_utf8(codes);
}

inline Normalizer replacing(const Pattern& pattern, const std::string& replacement = "") {
  return [=](std::string_view text) { return pattern.replace_all(text, replacement); };
}

inline Normalizer normal_form(const std::string& name) {
  return [composes = name.ends_with('C'), is_compatibility = name.starts_with("NFK")](std::string_view text) {
    return in_normal_form(text, composes, is_compatibility);
  };
}

inline std::vector<Normalizer> bert_normalizers(const TokenizerStep& step) {
  std::vector<Normalizer> steps;
  if (step.get("clean_text", true)) {
    steps.push_back(replacing(Pattern(R"([\x00-\x08\x0B\x0C\x0E-\x1F\x7F-\x9F\p{Cf}\p{Co}\x{FFFD}])")));
    steps.push_back(replacing(Pattern(R"((?! )\s)"), " "));
  }
  if (step.get("handle_chinese_chars", true)) steps.emplace_back(&with_spaced_ideographs);
  const bool lowers = step.get("lowercase", true);
  if (step.get("strip_accents", lowers))
    steps.insert(steps.end(), {normal_form("NFD"), replacing(Pattern(R"(\p{Mn})"))});
  if (lowers) steps.emplace_back(&in_lower_case);
  return steps;
}

inline std::vector<Normalizer> read_normalizer(const TokenizerStep& step) {
  const std::string& type = step.type;
  if (type == "BertNormalizer") return bert_normalizers(step);
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") return {normal_form(type)};
  if (type == "Lowercase") return {&in_lower_case};
  if (type == "StripAccents") return {replacing(Pattern(R"(\p{M})"))};
  if (type == "Replace") return {replacing(step.pattern(), step.get<std::string>("content"))};
  if (type == "Prepend") {
    return {[prefix = step.get<std::string>("prepend")](std::string_view text) {
      return text.empty() ? std::string() : prefix + std::string(text);
    }};
  }
  if (type != "Strip") step.refuse();
  std::vector<Normalizer> sides;
  if (step.get<bool>("strip_left")) sides.push_back(replacing(Pattern(R"(\A\s+)")));
  if (step.get<bool>("strip_right")) sides.push_back(replacing(Pattern(R"((?<!\s)\s++\z)")));
  return sides;
}

}  // namespace gradwell::detail

inline gradwell::language::Tokenizer gradwell::language::Tokenizer::from_pretrained(
    const std::filesystem::path& folder) {
  return {folder, &detail::read_normalizer, true};
}

// The decoders of tokenizer.json. Each step rewrites a list of tokens, which are joined at the end.
#pragma once

#include <charconv>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "gradwell/language/byte_level.hpp"
#include "gradwell/language/steps.hpp"

namespace gradwell::detail {

/// With `is_partial`, more tokens may follow, and complete a character that these begin.
using Decoder = std::function<void(std::vector<std::string>& tokens, bool is_partial)>;

/// `rewrite(token, is_first)` changes one.
template <class Rewrite>
Decoder for_each_token(const Rewrite& rewrite) {
  return [rewrite](std::vector<std::string>& tokens, bool /*is_partial*/) {
    for (std::string& token : tokens) rewrite(token, &token == tokens.data());
  };
}

inline void replace_in(std::string& text, std::string_view old, std::string_view replacement) {
  if (old.empty() || text.find(old) == std::string::npos) return;
  std::string result;
  std::size_t done = 0;
  for (std::size_t at = 0; (at = text.find(old, done)) != std::string::npos; done = at + old.size())
    result.append(text, done, at - done).append(replacement);
  text = result.append(text, done);
}

inline void fuse_tokens(std::vector<std::string>& tokens, bool /*is_partial*/) {
  std::string text;
  for (const std::string& token : tokens) text += token;
  tokens.assign(1, text);
}

inline Decoder byte_level_decoder() {
  return for_each_token([](std::string& token, bool /*is_first*/) { token = unspelled(token); });
}

/// Turns each run of tokens such as <0xE2> into text. If it is not UTF-8, every byte of it becomes U+FFFD.
inline void decode_byte_tokens(std::vector<std::string>& tokens, bool is_partial) {
  std::string run;
  const auto close_run = [&] {
    if (!run.empty() && (is_partial || is_utf8(run))) tokens.push_back(std::exchange(run, {}));
    tokens.insert(tokens.end(), std::exchange(run, {}).size(), "\xEF\xBF\xBD");
  };
  for (std::string& token : std::exchange(tokens, {})) {
    unsigned char byte = 0;
    if (token.size() == 6 && token.starts_with("<0x") && token[5] == '>' &&
        std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5]) {
      run += static_cast<char>(byte);
      continue;
    }
    close_run();
    tokens.push_back(std::move(token));
  }
  close_run();
}

/// Closes up punctuation and English contractions.
inline void clean_up_spaces(std::string& text) {
  for (const std::string_view spaced : {" .", " ?", " !", " ,"}) replace_in(text, spaced, spaced.substr(1));
  replace_in(text, " ' ", "'");
  for (const std::string_view spaced : {" n't", " 'm", " 's", " 've", " 're"})
    replace_in(text, spaced, spaced.substr(1));
}

inline Decoder word_piece_decoder(const std::string& prefix, bool cleans_up) {
  return for_each_token([=](std::string& token, bool is_first) {
    if (!is_first) token = token.starts_with(prefix) ? token.substr(prefix.size()) : " " + token;
    if (!cleans_up) return;
    clean_up_spaces(token);
    replace_in(token, " do not", " don't");
  });
}

inline Decoder read_decoder(const TokenizerStep& step) {
  if (step.type == "ByteLevel") return byte_level_decoder();
  if (step.type == "ByteFallback") return &decode_byte_tokens;
  if (step.type == "Fuse") return &fuse_tokens;
  if (step.type == "WordPiece") return word_piece_decoder(step.get<std::string>("prefix"), step.get("cleanup", true));
  if (step.type == "Metaspace") {
    return for_each_token(
        [mark = step.get<std::string>("replacement"), prepends = step.prepend_scheme() != "never"](
            std::string& token, bool is_first) { replace_in(token, mark, is_first && prepends ? "" : " "); });
  }
  if (step.type == "Replace") {
    if (!step.is_literal()) step.refuse("decoder's regular expression", step.expression());
    return for_each_token([old = step.expression(), content = step.get<std::string>("content")](
                              std::string& token, bool /*is_first*/) { replace_in(token, old, content); });
  }
  if (step.type != "Strip") step.refuse();
  const auto content = step.get<std::string>("content");
  const auto start = content.empty() ? 0 : step.get<std::int64_t>("start");
  const auto stop = content.empty() ? 0 : step.get<std::int64_t>("stop");
  return for_each_token([=](std::string& token, bool /*is_first*/) {
    std::string_view rest = token;
    for (std::int64_t i = 0; i < start && rest.starts_with(content); ++i) rest.remove_prefix(content.size());
    for (std::int64_t i = 0; i < stop && rest.ends_with(content); ++i) rest.remove_suffix(content.size());
    token = std::string(rest);
  });
}

}  // namespace gradwell::detail

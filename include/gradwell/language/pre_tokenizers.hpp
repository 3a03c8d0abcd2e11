// Pre-tokenization: splits text into words, whose boundaries no token crosses.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "gradwell/language/byte_level.hpp"
#include "gradwell/language/steps.hpp"

namespace gradwell::detail {

struct Word {
  std::string text;
  std::size_t leading = 0;  ///< its bytes that come from the whole text's first character, for Metaspace's "first"

  /// What is left of `leading` in a part that starts at `begin`.
  [[nodiscard]] std::size_t leading_from(std::size_t begin) const { return leading - std::min(leading, begin); }
};

/// Appends a word's parts, none of them empty.
using PreTokenizer = std::function<void(Word word, std::vector<Word>& parts)>;

/// What becomes of the matches that a word is split at.
enum class Delimiters : std::uint8_t { removed, isolated, merged_with_previous, merged_with_next, contiguous };

/// With `inverts`, the delimiters are what lies between the matches.
inline PreTokenizer split_at(const Pattern& pattern, Delimiters how, bool inverts = false) {
  return [=](const Word& word, std::vector<Word>& parts) {
    std::size_t begin = 0;
    std::size_t end = 0;
    bool was_delimiter = false;
    const auto close = [&] {
      if (end > begin) parts.push_back({word.text.substr(begin, end - begin), word.leading_from(begin)});
      begin = end;
    };
    const auto take = [&](std::size_t until, bool is_delimiter) {
      const bool continues = (how == Delimiters::merged_with_previous && is_delimiter && !was_delimiter) ||
                             (how == Delimiters::merged_with_next && !is_delimiter && was_delimiter) ||
                             (how == Delimiters::contiguous && is_delimiter == was_delimiter);
      if (!continues) close();
      end = until;
      if (how == Delimiters::removed && is_delimiter) begin = end;
      was_delimiter = is_delimiter;
    };
    for (const Pattern::Match match : pattern.find_all(word.text)) {
      if (match.begin > end) take(match.begin, inverts);
      take(match.end, !inverts);
    }
    if (end < word.text.size()) take(word.text.size(), inverts);
    close();
  };
}

inline Delimiters delimiters_of(const TokenizerStep& step) {
  const auto name = step.get<std::string>("behavior", "Isolated");
  const std::vector<std::string> names{"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"};
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) step.refuse("behavior", name);
  return static_cast<Delimiters>(found - names.begin());
}

inline std::vector<PreTokenizer> byte_level_steps(bool adds_space, bool splits) {
  std::vector<PreTokenizer> steps;
  if (adds_space) {
    steps.emplace_back([](Word word, std::vector<Word>& parts) {
      if (!word.text.starts_with(' ')) word.text.insert(0, " ");
      parts.push_back(std::move(word));
    });
  }
  if (splits) {
    const Pattern gpt2_word(R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)");
    steps.push_back(split_at(gpt2_word, Delimiters::isolated));
  }
  steps.emplace_back([](const Word& word, std::vector<Word>& parts) {
    parts.push_back({spelled(word.text), word.leading});
  });
  return steps;
}

/// SentencePiece's way: a mark stands for each space, and may start the text.
inline std::vector<PreTokenizer> metaspace_steps(const TokenizerStep& step) {
  const auto mark = step.get<std::string>("replacement");
  const std::string scheme = step.prepend_scheme();
  std::vector<PreTokenizer> steps{[=, space = Pattern::literal(" ")](Word word, std::vector<Word>& parts) {
    word.text = space.replace_all(word.text, mark);
    if ((scheme == "always" || (scheme == "first" && word.leading > 0)) && !word.text.starts_with(mark))
      word.text.insert(0, mark);
    parts.push_back(std::move(word));
  }};
  if (step.get("split", true)) steps.push_back(split_at(Pattern::literal(mark), Delimiters::merged_with_next));
  return steps;
}

/// `adds_space` is ByteLevel's setting, which the folder's other files may overrule.
inline std::vector<PreTokenizer> read_pre_tokenizer(const TokenizerStep& step, bool adds_space) {
  const auto spaces = [] { return split_at(Pattern(R"(\s+)"), Delimiters::removed); };
  const auto punctuation = [](Delimiters how) { return split_at(Pattern(R"([!-/:-@\[-`{-~\p{P}])"), how); };
  if (step.type == "ByteLevel") return byte_level_steps(adds_space, step.get("use_regex", true));
  if (step.type == "Metaspace") return metaspace_steps(step);
  if (step.type == "BertPreTokenizer") return {spaces(), punctuation(Delimiters::isolated)};
  if (step.type == "WhitespaceSplit") return {spaces()};
  if (step.type == "Whitespace") return {split_at(Pattern(R"(\w+|[^\w\s]+)"), Delimiters::removed, true)};
  if (step.type == "Punctuation") return {punctuation(delimiters_of(step))};
  if (step.type == "Split") return {split_at(step.pattern(), delimiters_of(step), step.get("invert", false))};
  if (step.type != "Digits") step.refuse();
  return {split_at(Pattern(step.get("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)"), Delimiters::isolated)};
}

inline std::vector<Word> pre_tokenize(const std::vector<PreTokenizer>& steps, Word text) {
  std::vector<Word> words;
  words.push_back(std::move(text));
  for (const PreTokenizer& step : steps) {
    for (Word& word : std::exchange(words, {})) step(std::move(word), words);
  }
  return words;
}

}  // namespace gradwell::detail

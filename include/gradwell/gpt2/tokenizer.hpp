// The general tokenizer, for programs that link only what GPT-2 needs.
#pragma once

#include <filesystem>
#include <vector>

#include "gradwell/language/tokenizer.hpp"

namespace gradwell::gpt2 {

using language::EncodeOptions;
using language::TextStream;

/// A `language::Tokenizer` that has no normalizer, and so needs no utf8proc. Its `encode` throws for a byte that the
/// vocabulary lacks.
class Tokenizer : public language::Tokenizer {
 public:
  /// As `language::Tokenizer::from_pretrained`.
  /// @throws Error also if tokenizer.json has a normalizer.
  static Tokenizer from_pretrained(const std::filesystem::path& folder) { return {folder, &refuse_normalizer, false}; }

 private:
  using language::Tokenizer::Tokenizer;

  static std::vector<detail::Normalizer> refuse_normalizer(const detail::TokenizerStep& step) {
    detail::fail({step.file, ": the normalizer ", detail::excerpt(step.type), " needs language::Tokenizer"});
  }
};

}  // namespace gradwell::gpt2

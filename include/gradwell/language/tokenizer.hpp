// Hugging Face's tokenizers. A text passes through added tokens, a normalizer, a pre-tokenizer and a model, in that
// order.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "gradwell/gradwell.hpp"
#include "gradwell/language/decoders.hpp"
#include "gradwell/language/pre_tokenizers.hpp"
#include "gradwell/language/subwords.hpp"
#include "gradwell/language/text_stream.hpp"
#include "gradwell/language/tokenizer_settings.hpp"

namespace gradwell::language {

/// Options of `Tokenizer::encode`.
struct EncodeOptions {
  /// Adds the tokens that the tokenizer's files put before and after every text, such as BERT's [CLS] and [SEP].
  bool add_special_tokens = true;
};

/// Options of `Tokenizer::encode_batch`.
struct BatchOptions {
  bool add_special_tokens = true;       ///< as in `EncodeOptions`
  bool truncation = false;              ///< cuts a text that is over `max_length`, which is otherwise an error
  std::int64_t max_length = 0;          ///< with the special tokens; 0 takes the files' `model_max_length`, if any
  std::int64_t pad_to_multiple_of = 1;  ///< rounds the rows' length up; give `max_length` for rows of that length
  std::string padding_side = {};        ///< "left" or "right"; by default as the files say
  std::optional<std::int64_t> pad_token_id = {};  ///< by default the tokenizer's own
};

/// Texts as rows of equal length.
struct Batch {
  Tensor<std::int64_t> input_ids;       ///< [texts, length]
  Tensor<std::int64_t> attention_mask;  ///< the same shape: 1 for a token, and 0 for padding
};

/// Options of `Tokenizer::decode`.
struct DecodeOptions {
  bool skip_special_tokens = false;  ///< leaves out such tokens as [CLS] and padding
};

/// Converts between text and token ids. Several threads may use one at once.
class Tokenizer {
 public:
  /// Loads a tokenizer from a Hugging Face folder: from tokenizer.json, or else GPT-2's vocab.json and merges.txt, with
  /// the settings in transformers' other files.
  /// @throws Error if a file is missing or malformed, the files disagree, or a setting is not supported.
  static Tokenizer from_pretrained(const std::filesystem::path& folder);

  /// Converts text to token ids, however long it is. A special token in the text, such as `<|endoftext|>`, becomes its
  /// own id, unless the tokenizer's files set `split_special_tokens`.
  /// @throws Error if the text is not valid UTF-8.
  [[nodiscard]] std::vector<std::int64_t> encode(std::string_view text, const EncodeOptions& options = {}) const {
    for (std::size_t at = 0, length = 0; at < text.size(); at += length) {
      length = detail::utf8_length(text.substr(at));
      if (length == 0) detail::fail({"tokenizer: the text is not valid UTF-8 at byte ", at});
    }
    std::vector<std::int64_t> ids;
    if (options.add_special_tokens) ids = settings_.prefix;
    for (const Piece& piece : added_.split(text, false, settings_.split_special_tokens))
      piece.id >= 0 ? ids.push_back(piece.id) : encode_plain(piece.text, piece.text.data() == text.data(), ids);
    if (options.add_special_tokens) ids.insert(ids.end(), settings_.suffix.begin(), settings_.suffix.end());
    return ids;
  }

  /// Encodes each text, and pads them to the longest.
  /// @throws Error if a text is too long and `truncation` is off, or padding is needed and there is no token for it.
  [[nodiscard]] Batch encode_batch(const std::vector<std::string>& texts, const BatchOptions& options = {}) const {
    using detail::fail;
    const std::string& side = options.padding_side;
    if (!side.empty() && side != "left" && side != "right")
      fail({R"(tokenizer: padding_side must be "left" or "right", but is )", detail::excerpt(side)});
    if (options.max_length < 0 || options.pad_to_multiple_of < 1 || options.pad_to_multiple_of > 1 << 30)
      fail({"tokenizer: max_length must not be negative, and pad_to_multiple_of must be from 1 to 2^30"});
    std::vector<std::vector<std::int64_t>> rows;
    rows.reserve(texts.size());
    std::int64_t length = 0;
    for (const std::string& text : texts) {
      rows.push_back(encode(text, {options.add_special_tokens}));
      fit(rows.back(), rows.size() - 1, options);
      length = std::max<std::int64_t>(length, std::ssize(rows.back()));
    }
    length = detail::round_up(length, options.pad_to_multiple_of);
    const std::optional<std::int64_t> pad = options.pad_token_id ? options.pad_token_id : pad_token_id_;
    const Shape shape{std::ssize(rows), length};
    std::vector<std::int64_t> ids(static_cast<std::size_t>(detail::count_elements("tokenizer", shape)),
                                  pad.value_or(0));
    std::vector<std::int64_t> mask(ids.size());
    for (std::int64_t first = 0; const std::vector<std::int64_t>& row : rows) {
      const std::int64_t padding = length - std::ssize(row);
      if (padding > 0 && !pad)
        fail({"tokenizer: it has no token to pad with: give pad_token_id, such as the end token's"});
      const std::int64_t start = first + ((side.empty() ? settings_.pads_left() : side == "left") ? padding : 0);
      std::copy(row.begin(), row.end(), ids.begin() + start);
      std::fill_n(mask.begin() + start, row.size(), 1);
      first += length;
    }
    return {tensor<std::int64_t>(ids).reshape(shape), tensor<std::int64_t>(mask).reshape(shape)};
  }

  /// Converts token ids to text. Unknown ids are skipped, and invalid UTF-8 becomes U+FFFD.
  [[nodiscard]] std::string decode(std::span<const std::int64_t> ids, const DecodeOptions& options = {}) const {
    std::vector<std::string> tokens;
    for (const std::int64_t id : ids) {
      if (id < 0 || id >= size() || (options.skip_special_tokens && special_ids_.contains(id))) continue;
      if (const std::string& token = tokens_[static_cast<std::size_t>(id)]; !token.empty()) tokens.push_back(token);
    }
    TextStream stream;
    std::string text = stream.push(joined(std::move(tokens), false));
    // transformers ignores this setting for BPE, whose spaces are the text's own.
    if (settings_.clean_up_tokenization_spaces && subwords_.is_word_piece()) detail::clean_up_spaces(text);
    return text + stream.finish();
  }

  /// What a token adds to a text that has begun, which may be only part of a UTF-8 character. An unknown id gives an
  /// empty view rather than an error, because a model's embedding table may be padded beyond the vocabulary.
  [[nodiscard]] std::string_view bytes_of(std::int64_t id) const {
    return id >= 0 && id < size() ? bytes_[static_cast<std::size_t>(id)] : std::string_view();
  }

  /// The id of a token as the files spell it, such as "<|im_end|>", if there is one.
  [[nodiscard]] std::optional<std::int64_t> token_to_id(const std::string& token) const {
    if (const auto added = added_ids_.find(token); added != added_ids_.end()) return added->second;
    const std::int64_t id = subwords_.id_of(token);
    return id >= 0 ? std::optional(id) : std::nullopt;
  }

  /// The token that `encode_batch` pads with, if there is one.
  [[nodiscard]] std::optional<std::int64_t> pad_token_id() const { return pad_token_id_; }

  /// The size of the vocabulary, with added tokens: the largest id plus 1.
  [[nodiscard]] std::int64_t size() const { return std::ssize(tokens_); }

 protected:
  using ReadNormalizer = std::vector<detail::Normalizer> (*)(const detail::TokenizerStep&);

  /// The normalizers are passed in, so that a program which needs none does not link utf8proc.
  Tokenizer(const std::filesystem::path& folder, ReadNormalizer read_normalizer, bool drops_unknown)
      : settings_(folder) {
    if (const std::string file = (folder / "tokenizer.json").string(); std::filesystem::exists(file)) {
      detail::read_json_object(file, [&](const nlohmann::json& json) { read_whole(file, json, read_normalizer); });
      subwords_.drops_unknown = drops_unknown;
    } else {
      subwords_.read_parts(folder);
      pre_tokenizers_ = detail::byte_level_steps(settings_.add_prefix_space(), true);
      is_byte_level_ = true;
    }
    if (decoders_.empty() && is_byte_level_) decoders_.push_back(detail::byte_level_decoder());
    if (decoders_.empty())
      decoders_.push_back(
          detail::for_each_token([](std::string& token, bool is_first) { token.insert(0, is_first ? "" : " "); }));
    for (const auto& [token, id] : subwords_.ids) {
      tokens_.resize(std::max(tokens_.size(), static_cast<std::size_t>(id) + 1));
      tokens_[static_cast<std::size_t>(id)] = token;
    }
    add_tokens(folder.string());
    for (const std::string& token : settings_.pad_tokens()) {
      if (!pad_token_id_ && added_ids_.contains(token)) pad_token_id_ = added_ids_.at(token);
    }
    // After another token, since a decoder treats the first one otherwise.
    const std::size_t skipped = joined({"a"}, true).size();
    bytes_.reserve(tokens_.size());
    for (const std::string& token : tokens_)
      bytes_.push_back(token.empty() ? "" : joined({"a", token}, true).erase(0, skipped));
  }

 private:
  using Piece = detail::AddedTokens::Piece;

  void read_whole(const std::string& file, const nlohmann::json& json, ReadNormalizer read_normalizer) {
    using namespace detail;
    subwords_.read_model(file, json.at("model"));
    for (const TokenizerStep& step : steps_of(file, json, "normalizer", "normalizers")) {
      for (Normalizer& each : read_normalizer(step)) normalizers_.push_back(std::move(each));
    }
    settings_.read_tokenizer_json(file, json);
    for (const TokenizerStep& step : steps_of(file, json, "pre_tokenizer", "pretokenizers")) {
      is_byte_level_ = is_byte_level_ || step.type == "ByteLevel";
      for (PreTokenizer& each : read_pre_tokenizer(step, settings_.add_prefix_space()))
        pre_tokenizers_.push_back(std::move(each));
    }
    for (const TokenizerStep& step : steps_of(file, json, "decoder", "decoders"))
      decoders_.push_back(read_decoder(step));
  }

  /// As in transformers, added tokens that the vocabulary lacks get consecutive new ids, whatever ids their files give.
  void add_tokens(const std::string& folder) {
    for (detail::AddedToken& token : settings_.added_tokens()) {
      if (token.content.empty()) continue;
      const std::int64_t id = token_to_id(token.content).value_or(size());
      if (token.id >= 0 && token.id != id)
        detail::fail({folder, ": the added token ", detail::excerpt(token.content), " has the id ", token.id,
                      ", but the vocabulary leaves it ", id, ": the tokenizer's files are not from one save"});
      added_ids_[token.content] = token.id = id;
      if (token.special) special_ids_.insert(id);
      if (token.normalized) token.content = normalized(token.content);
      if (id == size()) tokens_.push_back(is_byte_level_ ? detail::spelled(token.content) : token.content);
      if (!token.content.empty()) added_.add(std::move(token));
    }
    if (!settings_.first_token().empty()) settings_.prefix.push_back(added_ids_.at(settings_.first_token()));
    if (!settings_.last_token().empty()) settings_.suffix.push_back(added_ids_.at(settings_.last_token()));
  }

  [[nodiscard]] std::string normalized(std::string_view given) const {
    std::string text(given);
    for (const detail::Normalizer& step : normalizers_) text = step(text);
    return text;
  }

  void encode_plain(std::string_view given, bool starts_text, std::vector<std::int64_t>& ids) const {
    const std::size_t leading = starts_text ? normalized(given.substr(0, detail::utf8_length(given))).size() : 0;
    const detail::Word all{normalized(given), leading};
    const std::string& text = all.text;
    for (const Piece& piece : added_.split(text, true, settings_.split_special_tokens)) {
      if (piece.id >= 0) {
        ids.push_back(piece.id);
        continue;
      }
      detail::Word whole{std::string(piece.text),
                         all.leading_from(static_cast<std::size_t>(piece.text.data() - text.data()))};
      for (const detail::Word& word : detail::pre_tokenize(pre_tokenizers_, std::move(whole)))
        subwords_.encode(word.text, ids);
    }
  }

  /// Cuts the text's own tokens, and keeps the special ones around them.
  void fit(std::vector<std::int64_t>& ids, std::size_t index, const BatchOptions& options) const {
    const std::int64_t most = options.max_length > 0 ? options.max_length : settings_.model_max_length;
    const std::int64_t excess = std::ssize(ids) - most;
    if (most <= 0 && options.truncation)
      detail::fail({"tokenizer: truncation needs a max_length, and its files give none"});
    if (most <= 0 || excess <= 0) return;
    const auto first = ids.begin() + (options.add_special_tokens ? std::ssize(settings_.prefix) : 0);
    const auto last = ids.end() - (options.add_special_tokens ? std::ssize(settings_.suffix) : 0);
    if (excess > last - first)
      detail::fail({"tokenizer: a max_length of ", most, " has no room for the special tokens"});
    if (!options.truncation)
      detail::fail({"tokenizer: text ", index, " has ", ids.size(), " tokens, and the most is ", most,
                    ": pass {.truncation = true}, or a larger max_length"});
    settings_.truncates_left() ? ids.erase(first, first + excess) : ids.erase(last - excess, last);
  }

  [[nodiscard]] std::string joined(std::vector<std::string> tokens, bool is_partial) const {
    for (const detail::Decoder& step : decoders_) step(tokens, is_partial);
    detail::fuse_tokens(tokens, is_partial);
    return std::move(tokens[0]);
  }

  detail::TokenizerSettings settings_;
  detail::AddedTokens added_;
  std::vector<detail::Normalizer> normalizers_;
  std::vector<detail::PreTokenizer> pre_tokenizers_;
  detail::Subwords subwords_;
  std::vector<detail::Decoder> decoders_;
  bool is_byte_level_ = false;
  std::vector<std::string> tokens_, bytes_;  // by id: as the files spell them, and as `bytes_of` gives them
  std::unordered_map<std::string, std::int64_t> added_ids_;
  std::unordered_set<std::int64_t> special_ids_;
  std::optional<std::int64_t> pad_token_id_;
};

}  // namespace gradwell::language

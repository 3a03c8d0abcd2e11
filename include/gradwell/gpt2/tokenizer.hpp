// GPT-2's byte-level tokenizer, from Hugging Face's files.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "gradwell/gpt2/byte_pairs.hpp"
#include "gradwell/gpt2/json_file.hpp"
#include "gradwell/gpt2/text_stream.hpp"
#include "gradwell/gpt2/tokenizer_settings.hpp"
#include "gradwell/gpt2/words.hpp"

namespace gradwell::gpt2 {

/// Options of `Tokenizer::encode`.
struct EncodeOptions {
  /// Adds the tokens that the tokenizer's files put before and after every text. The original GPT-2's files add none.
  bool add_special_tokens = true;
};

/// GPT-2's byte-level BPE tokenizer, which converts between text and token ids.
class Tokenizer {
 public:
  /// Loads a tokenizer from a Hugging Face folder: from tokenizer.json, or else vocab.json and merges.txt, with the
  /// settings in transformers' other files.
  /// @throws Error if a file is missing or malformed, the files disagree, or a setting is not supported.
  static Tokenizer from_pretrained(const std::filesystem::path& folder) {
    Tokenizer tokenizer;
    detail::TokenizerSettings settings(folder);
    const std::filesystem::path whole = folder / "tokenizer.json";
    const Ids ids =
        std::filesystem::exists(whole) ? tokenizer.read_whole(whole, settings) : tokenizer.read_parts(folder);
    tokenizer.apply(folder.string(), settings, ids);
    return tokenizer;
  }

  /// Converts text to token ids. A special token in the text, such as `<|endoftext|>`, becomes its own id, unless the
  /// tokenizer's files set `split_special_tokens`.
  /// @throws Error if the text is not valid UTF-8, or has a byte that the vocabulary lacks.
  [[nodiscard]] std::vector<std::int64_t> encode(std::string_view text, const EncodeOptions& options = {}) const {
    for (std::size_t at = 0, length = 0; at < text.size(); at += length) {
      length = detail::utf8_length(text.substr(at));
      if (length == 0) detail::fail({"tokenizer: the text is not valid UTF-8 at byte ", at});
    }
    std::vector<std::int64_t> ids;
    if (options.add_special_tokens) ids = prefix_;
    for (const detail::AddedTokens::Piece& piece : added_.split(text, splits_special_tokens_)) {
      if (piece.id >= 0) {
        ids.push_back(piece.id);
      } else if (adds_prefix_space_ && !piece.text.starts_with(' ')) {
        encode_plain(" " + std::string(piece.text), ids);
      } else {
        encode_plain(piece.text, ids);
      }
    }
    if (options.add_special_tokens) ids.insert(ids.end(), suffix_.begin(), suffix_.end());
    return ids;
  }

  /// Converts token ids to text. Unknown ids are skipped, and invalid UTF-8 becomes U+FFFD.
  [[nodiscard]] std::string decode(std::span<const std::int64_t> ids) const {
    TextStream stream;
    std::string text;
    for (const std::int64_t id : ids) text += stream.push(bytes_of(id));
    return text + stream.finish();
  }

  /// A token's bytes, which may be only part of a UTF-8 character. An unknown id gives an empty view rather than an
  /// error, because a model's embedding table may be padded beyond the vocabulary.
  [[nodiscard]] std::string_view bytes_of(std::int64_t id) const {
    return id >= 0 && id < size() ? tokens_[static_cast<std::size_t>(id)] : std::string_view();
  }

  /// The size of the vocabulary, with added tokens: the largest id plus 1.
  [[nodiscard]] std::int64_t size() const { return std::ssize(tokens_); }

 private:
  using Json = nlohmann::json;
  using Ids = std::unordered_map<std::string, std::int32_t>;

  Tokenizer() = default;

  /// How the files write each byte. A printable byte is its own character; the others get U+0100 and up, in order.
  static std::array<std::string, 256> spellings() {
    std::array<std::string, 256> all;
    for (unsigned byte = 0, spare = 256; byte < 256; ++byte) {
      const unsigned code = (byte > 32 && byte < 127) || (byte > 160 && byte != 173) ? byte : spare++;
      all[byte] = code < 128
                      ? std::string(1, static_cast<char>(code))
                      : std::string{static_cast<char>(0xC0U | code >> 6U), static_cast<char>(0x80U | (code & 63U))};
    }
    return all;
  }

  void set_token(const std::string& file, std::int64_t id, std::string bytes) {
    if (id < 0 || id >= 1 << 24) detail::fail({file, ": the id ", id, " is out of range"});
    tokens_.resize(std::max(tokens_.size(), static_cast<std::size_t>(id) + 1));
    tokens_[static_cast<std::size_t>(id)] = std::move(bytes);
  }

  /// Applies the settings. As in transformers, added tokens that the vocabulary lacks get consecutive new ids, whatever
  /// ids their files give.
  void apply(const std::string& folder, const detail::TokenizerSettings& settings, const Ids& vocabulary) {
    std::unordered_map<std::string, std::int64_t> added;
    for (detail::AddedToken& token : settings.added_tokens()) {
      if (token.content.empty()) continue;
      const auto known = vocabulary.find(token.content);
      const std::int64_t id =
          known != vocabulary.end() ? known->second : added.try_emplace(token.content, size()).first->second;
      if (token.id >= 0 && token.id != id)
        detail::fail({folder, ": the added token ", detail::excerpt(token.content), " has the id ", token.id,
                      ", but the vocabulary leaves it ", id, ": the tokenizer's files are not from one save"});
      if (known == vocabulary.end()) set_token(folder, id, token.content);
      added[token.content] = token.id = id;
      added_.add(std::move(token));
    }
    prefix_ = settings.prefix;
    suffix_ = settings.suffix;
    if (!settings.first_token().empty()) prefix_.push_back(added.at(settings.first_token()));
    if (!settings.last_token().empty()) suffix_.push_back(added.at(settings.last_token()));
    adds_prefix_space_ = settings.add_prefix_space();
    splits_special_tokens_ = settings.split_special_tokens;
  }

  Ids read_vocabulary(const std::string& file, const Json& vocabulary) {
    const std::array<std::string, 256> spelled = spellings();
    std::unordered_map<std::string_view, char> byte_of;
    for (std::size_t byte = 0; byte < 256; ++byte) byte_of[spelled[byte]] = static_cast<char>(byte);
    Ids ids;
    for (const auto& entry : vocabulary.items()) {
      std::string bytes;
      std::size_t length = 0;
      for (std::string_view rest = entry.key(); !rest.empty(); rest.remove_prefix(length)) {
        length = detail::utf8_length(rest);
        if (length == 0) break;
        const auto found = byte_of.find(rest.substr(0, length));
        bytes += found != byte_of.end() ? std::string_view(&found->second, 1) : rest.substr(0, length);
      }
      set_token(file, entry.value().get<std::int64_t>(), std::move(bytes));
      ids[entry.key()] = entry.value().get<std::int32_t>();
    }
    for (std::size_t byte = 0; byte < 256; ++byte) {
      const auto found = ids.find(spelled[byte]);
      id_of_byte_[byte] = found != ids.end() ? found->second : -1;
    }
    return ids;
  }

  /// `line` is two tokens and a space between them. Returns the token that they make.
  std::int32_t add_merge(const std::string& file, const Ids& ids, const std::string& line) {
    const std::size_t space = line.find(' ');
    const std::string left = line.substr(0, space);
    const std::string right = space == std::string::npos ? "" : line.substr(space + 1);
    if (!ids.contains(left) || !ids.contains(right) || !ids.contains(left + right))
      detail::fail({file, ": the merge ", detail::excerpt(line),
                    " is not of two tokens that make a third: the file is cut short, or is another model's"});
    pairs_.add_merge(ids.at(left), ids.at(right), ids.at(left + right));
    return ids.at(left + right);
  }

  Ids read_whole(const std::filesystem::path& path, detail::TokenizerSettings& settings) {
    return detail::read_json_object(path, [&](const Json& json) {
      settings.read_tokenizer_json(path.string(), json);
      Ids ids = read_vocabulary(path.string(), json.at("model").at("vocab"));
      for (const Json& merge : json.at("model").at("merges"))
        add_merge(path.string(), ids,
                  merge.is_string() ? merge.get<std::string>()
                                    : merge.at(0).get<std::string>() + " " + merge.at(1).get<std::string>());
      return ids;
    });
  }

  Ids read_parts(const std::filesystem::path& folder) {
    const std::string vocabulary = (folder / "vocab.json").string();
    Ids ids = detail::read_json_object(vocabulary, [&](const Json& json) { return read_vocabulary(vocabulary, json); });
    const detail::FileBytes merges(folder / "merges.txt", std::int64_t{1} << 30);
    std::int32_t last_made = *std::max_element(id_of_byte_.begin(), id_of_byte_.end());
    for (std::string_view rest = merges.bytes(); !rest.empty();) {
      std::string line(rest.substr(0, rest.find('\n')));
      rest.remove_prefix(std::min(rest.size(), line.size() + 1));
      if (line.ends_with('\r')) line.pop_back();
      if (!line.empty() && !line.starts_with("#version"))
        last_made = std::max(last_made, add_merge(merges.name(), ids, line));
    }
    // A truncated merges.txt still parses. Detect it by the token after the last one made: if that is two known tokens
    // joined, its merge was lost.
    for (const auto& [token, id] : ids) {
      for (std::size_t cut = 1; id == last_made + 1 && cut < token.size(); ++cut) {
        if (ids.contains(token.substr(0, cut)) && ids.contains(token.substr(cut)))
          detail::fail(
              {merges.name(), ": the file is cut short: it has no merge for the token ", detail::excerpt(token)});
      }
    }
    return ids;
  }

  void encode_plain(std::string_view text, std::vector<std::int64_t>& ids) const {
    std::vector<std::int32_t> tokens;
    for (const std::string_view word : splitter_.split(text)) {
      tokens.clear();
      for (const char byte : word) tokens.push_back(id_of_byte_[static_cast<unsigned char>(byte)]);
      if (std::count(tokens.begin(), tokens.end(), -1) > 0)
        detail::fail({"tokenizer: the vocabulary lacks a byte of ", detail::excerpt(word)});
      pairs_.merge(tokens);
      ids.insert(ids.end(), tokens.begin(), tokens.end());
    }
  }

  std::vector<std::string> tokens_;  // their bytes, by id
  detail::AddedTokens added_;
  std::vector<std::int64_t> prefix_, suffix_;  // around every text
  bool adds_prefix_space_ = false;
  bool splits_special_tokens_ = false;
  std::array<std::int32_t, 256> id_of_byte_{};
  detail::BytePairs pairs_;
  detail::WordSplitter splitter_;
};

}  // namespace gradwell::gpt2

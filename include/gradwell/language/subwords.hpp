// A vocabulary, and the model that cuts a word into its tokens: byte-pair encoding or WordPiece.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "gradwell/language/byte_level.hpp"
#include "gradwell/language/byte_pairs.hpp"
#include "gradwell/language/steps.hpp"

namespace gradwell::detail {

class Subwords {
  using Json = nlohmann::json;

 public:
  /// From the "model" of tokenizer.json. Old files give it no type.
  void read_model(const std::string& file, const Json& json) {
    const TokenizerStep model{file, "model", json, json.value("type", json.contains("merges") ? "BPE" : "WordPiece")};
    is_word_piece_ = model.type == "WordPiece";
    if (json.at("vocab").is_array() && !json.contains("type")) model.refuse("model", "Unigram");
    if (!is_word_piece_ && model.type != "BPE") model.refuse();
    read_vocabulary(file, json.at("vocab"));
    if (const auto unknown = model.get<std::string>("unk_token", ""); is_word_piece_ || !unknown.empty()) {
      unknown_ = id_of(unknown);
      names_unknown_ = true;
    }
    if (is_word_piece_) {
      continuation_ = model.get<std::string>("continuing_subword_prefix");
      most_characters_ = model.get<std::int64_t>("max_input_chars_per_word");
      return;
    }
    refuse_settings(file, json, R"({"dropout": 0, "continuing_subword_prefix": "", "end_of_word_suffix": ""})");
    fuses_unknown_ = model.get("fuse_unk", false);
    ignores_merges_ = model.get("ignore_merges", false);
    for (std::size_t byte = 0; byte < 256 && model.get("byte_fallback", false); ++byte) {
      constexpr std::string_view digits = "0123456789ABCDEF";
      byte_tokens_.push_back(id_of(std::string{'<', '0', 'x', digits[byte / 16], digits[byte % 16], '>'}));
    }
    for (const Json& merge : json.at("merges"))
      merge.is_string() ? add_merge(file, merge.get<std::string>()) : add_merge(file, merge.at(0), merge.at(1));
  }

  /// From GPT-2's vocab.json and merges.txt.
  void read_parts(const std::filesystem::path& folder) {
    const std::string vocabulary = (folder / "vocab.json").string();
    read_json_object(vocabulary, [&](const Json& json) { read_vocabulary(vocabulary, json); });
    const FileBytes merges(folder / "merges.txt", std::int64_t{1} << 30);
    std::int32_t last_made = *std::max_element(low_characters_.begin(), low_characters_.end());
    for (std::string_view rest = merges.bytes(); !rest.empty();) {
      std::string line(rest.substr(0, rest.find('\n')));
      rest.remove_prefix(std::min(rest.size(), line.size() + 1));
      if (line.ends_with('\r')) line.pop_back();
      if (!line.empty() && !line.starts_with("#version"))
        last_made = std::max(last_made, add_merge(merges.name(), line));
    }
    // A truncated merges.txt still parses. Detect it by the token after the last one made: if that is two known tokens
    // joined, its merge was lost.
    for (const auto& [token, id] : ids) {
      for (std::size_t cut = 1; id == last_made + 1 && cut < token.size(); ++cut) {
        if (ids.contains(token.substr(0, cut)) && ids.contains(token.substr(cut)))
          fail({merges.name(), ": the file is cut short: it has no merge for the token ", excerpt(token)});
      }
    }
  }

  /// -1 if there is no such token.
  [[nodiscard]] std::int32_t id_of(const std::string& token) const {
    const auto found = ids.find(token);
    return found != ids.end() ? found->second : -1;
  }

  [[nodiscard]] bool is_word_piece() const { return is_word_piece_; }

  /// Appends the word's tokens.
  void encode(const std::string& word, std::vector<std::int64_t>& result) const {
    if (const std::int32_t whole = ignores_merges_ ? id_of(word) : -1; whole >= 0) return result.push_back(whole);
    const std::vector<std::int32_t> tokens = is_word_piece_ ? longest_pieces(word) : merged_characters(word);
    result.insert(result.end(), tokens.begin(), tokens.end());
  }

  std::unordered_map<std::string, std::int32_t> ids;
  bool drops_unknown = false;  ///< a character that has no token, and no fallback; otherwise it is an error

 private:
  void read_vocabulary(const std::string& file, const Json& vocabulary) {
    low_characters_.fill(-1);
    for (const auto& entry : vocabulary.items()) {
      const std::string& token = entry.key();
      const auto id = setting_as<std::int64_t>(file, "an id", entry.value());
      if (id < 0 || id >= 1 << 24) fail({file, ": the id ", id, " is out of range"});
      ids[token] = static_cast<std::int32_t>(id);
      longest_token_ = std::max(longest_token_, token.size());
      if (!token.empty() && utf8_length(token) == token.size() && spelling_code(token) < spelling_codes)
        low_characters_[spelling_code(token)] = static_cast<std::int32_t>(id);
    }
  }

  /// Returns the token that they make.
  std::int32_t add_merge(const std::string& file, const std::string& left, const std::string& right) {
    const std::array<std::int32_t, 3> tokens{id_of(left), id_of(right), id_of(left + right)};
    if (std::count(tokens.begin(), tokens.end(), -1) > 0)
      fail({file, ": the merge ", excerpt(left + " " + right),
            " is not of two tokens that make a third: the file is cut short, or is another model's"});
    pairs_.add_merge(tokens[0], tokens[1], tokens[2]);
    return tokens[2];
  }

  std::int32_t add_merge(const std::string& file, const std::string& line) {
    const std::size_t space = line.find(' ');
    return add_merge(file, line.substr(0, space), space == std::string::npos ? "" : line.substr(space + 1));
  }

  [[nodiscard]] std::int32_t unknown_for(const std::string& word) const {
    if (unknown_ < 0) fail({"tokenizer: the vocabulary lacks a part of ", excerpt(word), ", and has no unknown token"});
    return unknown_;
  }

  [[nodiscard]] std::vector<std::int32_t> merged_characters(const std::string& word) const {
    const auto byte_token = [&](char byte) { return byte_tokens_[static_cast<unsigned char>(byte)]; };
    std::vector<std::int32_t> tokens;
    tokens.reserve(word.size());
    bool owes_unknown = false;
    for (std::string_view rest = word, character; !rest.empty(); rest.remove_prefix(character.size())) {
      character = rest.substr(0, utf8_length(rest));
      const std::size_t code = spelling_code(character);
      if (const std::int32_t id = code < spelling_codes ? low_characters_[code] : id_of(std::string(character));
          id >= 0) {
        if (std::exchange(owes_unknown, false)) tokens.push_back(unknown_for(word));
        tokens.push_back(id);
      } else if (!byte_tokens_.empty() &&
                 std::all_of(character.begin(), character.end(), [&](char byte) { return byte_token(byte) >= 0; })) {
        for (const char byte : character) tokens.push_back(byte_token(byte));
      } else if ((names_unknown_ || !drops_unknown) && std::exchange(owes_unknown, true) && !fuses_unknown_) {
        tokens.push_back(unknown_for(word));
      }
    }
    if (owes_unknown) tokens.push_back(unknown_for(word));
    if (tokens.size() > 1) pairs_.merge(tokens);
    return tokens;
  }

  /// The whole word is unknown if any part of it is.
  [[nodiscard]] std::vector<std::int32_t> longest_pieces(const std::string& word) const {
    const auto starts_character = [](char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80U; };
    if (std::count_if(word.begin(), word.end(), starts_character) > most_characters_) return {unknown_for(word)};
    std::vector<std::int32_t> tokens;
    std::string piece;
    for (std::size_t begin = 0, end = 0; begin < word.size(); begin = end) {
      std::int32_t id = -1;
      for (end = std::min(word.size(), begin + longest_token_); end > begin; --end) {
        if (!starts_character(word[end])) continue;
        id = id_of(
            piece.assign(continuation_, 0, begin > 0 ? continuation_.size() : 0).append(word, begin, end - begin));
        if (id >= 0) break;
      }
      if (id < 0) return {unknown_for(word)};
      tokens.push_back(id);
    }
    return tokens;
  }

  bool is_word_piece_ = false;
  std::size_t longest_token_ = 0;
  std::int32_t unknown_ = -1;
  bool names_unknown_ = false;

  std::array<std::int32_t, spelling_codes> low_characters_{};  // their ids, which spares most lookups
  std::vector<std::int32_t> byte_tokens_;                      // empty without byte fallback
  BytePairs pairs_;
  bool fuses_unknown_ = false;
  bool ignores_merges_ = false;  // for a word that is a token itself

  std::string continuation_;  // starts each piece but a word's first
  std::int64_t most_characters_ = 0;
};

}  // namespace gradwell::detail

// A tokenizer's settings other than its vocabulary and merges, read as transformers reads them. Every setting that
// would change the ids or the text is either implemented or reported as an error.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gradwell/gpt2/added_tokens.hpp"
#include "gradwell/gpt2/json_file.hpp"

namespace gradwell::detail {

class TokenizerSettings {
  using Json = nlohmann::json;

 public:
  /// Reads the folder's settings files, except tokenizer.json.
  explicit TokenizerSettings(const std::filesystem::path& folder) : file_((folder / "tokenizer_config.json").string()) {
    const auto read_if_there = [&](const char* name, const auto& read) {
      const std::string file = (folder / name).string();
      if (std::filesystem::exists(file)) read_json_object(file, [&](const Json& json) { read(file, json); });
    };
    is_generic_ =
        !std::filesystem::exists(folder / "config.json") && std::filesystem::exists(folder / "tokenizer.json");
    bool names_class = false;
    read_if_there("tokenizer_config.json", [&](const std::string& file, const Json& json) {
      names_class = read_class(file, json);
      read_config(json);
    });
    if (!names_class)
      read_if_there("config.json", [&](const std::string& file, const Json& json) { read_class(file, json); });
    if (!lists_added_tokens_) {  // the list supersedes these two files
      // As in transformers, the map's extra tokens do not make those of added_tokens.json special.
      std::vector<AddedToken> named = extras_;
      read_if_there("special_tokens_map.json",
                    [&](const std::string& file, const Json& json) { read_roles(file, json); });
      for (const auto& [role, token] : by_role_) named.push_back(token);
      read_if_there("added_tokens.json",
                    [&](const std::string& file, const Json& json) { read_ids(file, json, named); });
    }
    for (const char* role : {"bos_token", "eos_token", "unk_token"}) {
      if (!is_generic_) by_role_.try_emplace(role, AddedToken{"<|endoftext|>"});
    }
  }

  void read_tokenizer_json(const std::string& file, const Json& json) {
    refuse_settings(file, json, R"({"normalizer": null, "truncation": null, "padding": null})");
    refuse_settings(file, json.at("model"), R"({"type": "BPE", "dropout": 0, "ignore_merges": false,
                                                "continuing_subword_prefix": "", "end_of_word_suffix": ""})");
    const Json splitter = json.value("pre_tokenizer", Json());
    if (!splitter.is_object() || splitter.value("type", "") != "ByteLevel")
      fail({file, ": this is not GPT-2's kind of tokenizer: its pre_tokenizer must be ByteLevel"});
    refuse_settings(file, splitter, R"({"use_regex": true})");
    if (const Json decoder = json.value("decoder", Json()); !decoder.is_null() && decoder.at("type") != "ByteLevel")
      fail({file, ": this is not GPT-2's kind of tokenizer: its decoder must be ByteLevel"});
    read_post_processor(file, json.value("post_processor", Json()));
    for (const Json& added : json.value("added_tokens", Json::array())) {
      AddedToken token = token_from(file, added, false);
      token.id = setting_as<std::int64_t>(file, "an id", added.at("id"));
      if (!lists_added_tokens_ || !by_id_.contains(token.id)) by_id_[token.id] = token;
    }

    // If the two files disagree, the result depends on the versions of transformers and tokenizers, so refuse them.
    const auto check_agree = [&](bool agree, const char* name) {
      if (!agree) fail({file, " and ", file_, " differ on ", name, ": give both the same"});
    };
    const bool has_space = splitter.value("add_prefix_space", false);
    const bool config_decides = !is_generic_ && add_prefix_space_.has_value();
    check_agree(config_decides || has_space == add_prefix_space_.value_or(is_generic_ && has_space),
                "add_prefix_space");
    add_prefix_space_ = add_prefix_space_.value_or(has_space);
    check_agree(!add_bos_token_ || !prefix.empty(), "add_bos_token, which needs a post_processor");
    check_agree(!add_eos_token_ || !suffix.empty(), "add_eos_token, which needs a post_processor");
    add_bos_token_ = add_eos_token_ = false;
  }

  /// The added tokens in the order in which transformers numbers them: those with ids, by id, and then those without.
  [[nodiscard]] std::vector<AddedToken> added_tokens() const {
    std::vector<AddedToken> tokens;
    for (auto [id, token] : by_id_) {
      for (const auto& [role, named] : by_role_) token.special = token.special || named.content == token.content;
      tokens.push_back(token);
    }
    for (const AddedToken& token : named_tokens()) {
      const auto covers = [&](const AddedToken& other) {
        return other.id >= 0 ? other.content == token.content : other == token;
      };
      if (std::none_of(tokens.begin(), tokens.end(), covers)) tokens.push_back(token);
    }
    return tokens;
  }

  [[nodiscard]] bool add_prefix_space() const { return add_prefix_space_.value_or(false); }
  /// The token to put before (or after) every text when there is no post-processor to do it. Empty if there is none.
  [[nodiscard]] std::string first_token() const { return add_bos_token_ ? content_of("bos_token") : ""; }
  [[nodiscard]] std::string last_token() const { return add_eos_token_ ? content_of("eos_token") : ""; }

  std::vector<std::int64_t> prefix;  ///< the ids that the post-processor puts before every text
  std::vector<std::int64_t> suffix;
  bool split_special_tokens = false;

 private:
  static constexpr std::array<const char*, 7> standard_roles{"bos_token", "eos_token", "unk_token", "sep_token",
                                                             "pad_token", "cls_token", "mask_token"};

  /// Reads `tokenizer_class`, and returns whether the file has one.
  bool read_class(const std::string& file, const Json& json) {
    if (json.value("tokenizer_class", Json()).is_null()) return false;
    const auto name = setting_as<std::string>(file, "tokenizer_class", json["tokenizer_class"]);
    is_generic_ = name == "PreTrainedTokenizerFast" || name == "TokenizersBackend";
    if (!is_generic_ && name != "GPT2Tokenizer" && name != "GPT2TokenizerFast")
      fail({file, ": the tokenizer_class ", excerpt(name), " is not supported: it must be GPT2Tokenizer"});
    return true;
  }

  void read_config(const Json& json) {
    refuse_settings(file_, json,
                    R"({"errors": "replace", "do_lower_case": false, "auto_map": {}, "fast_tokenizer_files": [],
       "fix_mistral_regex": false, "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output": false})");
    const auto flag = [&](const char* name) -> std::optional<bool> {
      if (json.value(name, Json()).is_null()) return {};
      return setting_as<bool>(file_, name, json[name]);
    };
    add_prefix_space_ = flag("add_prefix_space");
    add_bos_token_ = flag("add_bos_token").value_or(false);
    add_eos_token_ = flag("add_eos_token").value_or(false);
    split_special_tokens = flag("split_special_tokens").value_or(false);
    read_roles(file_, json);
    lists_added_tokens_ = json.contains("added_tokens_decoder");
    if (!lists_added_tokens_) return;
    for (const auto& entry : json["added_tokens_decoder"].items()) {
      AddedToken token = token_from(file_, entry.value(), false);
      const std::string& key = entry.key();
      if (std::from_chars(key.data(), key.data() + key.size(), token.id).ptr != key.data() + key.size() || token.id < 0)
        fail({file_, ": ", excerpt(key), " in added_tokens_decoder is not an id"});
      by_id_[token.id] = token;
    }
  }

  void read_roles(const std::string& file, const Json& json) {
    for (const auto& entry : json.items()) {
      const Json& value = entry.value();
      if (entry.key() == "additional_special_tokens" || entry.key() == "extra_special_tokens") {
        for (const Json& token : value) extras_.push_back(token_from(file, token, true));
      } else if (entry.key().ends_with("_token") && (value.is_string() || value.is_object() || value.is_null())) {
        by_role_[entry.key()] = value.is_null() ? AddedToken{} : token_from(file, value, true);
      }
    }
  }

  void read_ids(const std::string& file, const Json& json, const std::vector<AddedToken>& specials) {
    for (const auto& entry : json.items()) {
      const auto id = setting_as<std::int64_t>(file, "an id", entry.value());
      const bool special = std::any_of(specials.begin(), specials.end(),
                                       [&](const AddedToken& token) { return token.content == entry.key(); });
      by_id_[id] = {.content = entry.key(), .id = id, .special = special, .normalized = !special};
    }
  }

  static AddedToken token_from(const std::string& file, const Json& json, bool has_role) {
    if (!json.is_object()) return {setting_as<std::string>(file, "a token", json)};
    const bool special = has_role || json.value("special", false);
    return {.content = json.at("content"),
            .special = special,
            .normalized = json.value("normalized", !special),
            .single_word = json.value("single_word", false),
            .lstrip = json.value("lstrip", false),
            .rstrip = json.value("rstrip", false)};
  }

  void read_post_processor(const std::string& file, const Json& processor) {
    if (processor.is_null() || processor.at("type") == "ByteLevel") return;  // which changes only offsets
    if (processor["type"] == "Sequence") {
      for (const Json& step : processor.at("processors")) {
        if (step.at("type") != "ByteLevel") read_template(file, step);
      }
    } else {
      read_template(file, processor);
    }
  }

  void read_template(const std::string& file, const Json& processor) {
    if (processor.at("type") != "TemplateProcessing" || !prefix.empty() || !suffix.empty())
      fail({file, ": the post_processor ", excerpt(processor["type"].get<std::string>()),
            " is not supported: there may be ByteLevel, and one TemplateProcessing"});
    int texts = 0;
    for (const Json& piece : processor.at("single")) {
      if (piece.contains("Sequence")) {
        ++texts;
        continue;
      }
      const std::string name = piece.at("SpecialToken").at("id");
      for (const Json& id : processor.at("special_tokens").at(name).at("ids"))
        (texts == 0 ? prefix : suffix).push_back(setting_as<std::int64_t>(file, "an id", id));
    }
    if (texts != 1) fail({file, ": the post_processor's template must hold the text once, but does ", texts, " times"});
  }

  [[nodiscard]] std::vector<AddedToken> named_tokens() const {
    std::map<std::string, AddedToken> others = by_role_;
    std::vector<AddedToken> tokens;
    for (const char* role : standard_roles) {
      if (const auto found = others.extract(role)) tokens.push_back(found.mapped());
    }
    for (const auto& [role, token] : others) tokens.push_back(token);
    tokens.insert(tokens.end(), extras_.begin(), extras_.end());
    return tokens;
  }

  [[nodiscard]] std::string content_of(const char* role) const {
    return by_role_.contains(role) ? by_role_.at(role).content : "";
  }

  std::string file_;         // tokenizer_config.json
  bool is_generic_ = false;  // the tokenizer_class uses tokenizer.json as it is, without GPT-2's defaults
  bool lists_added_tokens_ = false;
  std::optional<bool> add_prefix_space_;
  bool add_bos_token_ = false;
  bool add_eos_token_ = false;
  std::map<std::int64_t, AddedToken> by_id_;
  std::map<std::string, AddedToken> by_role_;  // by keys such as "bos_token"; a null role has empty content
  std::vector<AddedToken> extras_;
};

}  // namespace gradwell::detail

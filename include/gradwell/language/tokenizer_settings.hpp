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

#include "gradwell/language/added_tokens.hpp"
#include "gradwell/language/steps.hpp"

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
    if (!std::filesystem::exists(folder / "config.json") && std::filesystem::exists(folder / "tokenizer.json"))
      family_ = Family::generic;
    bool names_class = false;
    read_if_there("tokenizer_config.json", [&](const std::string& file, const Json& json) {
      names_class = read_class(file, json);
      read_config(json);
    });
    if (!names_class) {
      read_if_there("config.json", [&](const std::string& file, const Json& json) {
        if (!read_class(file, json)) family_ = family_of_model(json.value("model_type", "gpt2"));
      });
    }
    if (family_ != Family::gpt2 && !std::filesystem::exists(folder / "tokenizer.json"))
      fail({(folder / "tokenizer.json").string(),
            ": the file is missing, and only GPT-2's tokenizer can do without it: ",
            "save the tokenizer again with transformers"});
    if (!lists_added_tokens_) {  // the list supersedes these two files
      // As in transformers, the map's extra tokens do not make those of added_tokens.json special.
      std::vector<AddedToken> named = extras_;
      read_if_there("special_tokens_map.json",
                    [&](const std::string& file, const Json& json) { read_roles(file, json); });
      for (const auto& [role, token] : by_role_) named.push_back(token);
      read_if_there("added_tokens.json",
                    [&](const std::string& file, const Json& json) { read_ids(file, json, named); });
    }
    if (do_lower_case_.value_or(false) && family_ == Family::gpt2)
      fail({file_, ": GPT-2's tokenizer does not follow do_lower_case"});
    const auto defaults = default_tokens();
    for (std::size_t i = 0; i < defaults.size(); ++i) {
      if (defaults[i] != nullptr) by_role_.try_emplace(standard_roles[i], AddedToken{defaults[i]});
    }
  }

  void read_tokenizer_json(const std::string& file, const Json& json) {
    for (const TokenizerStep& step : steps_of(file, json, "post_processor", "processors")) read_post_processor(step);
    if (const Json padding = json.value("padding", Json()); padding.is_object()) {
      usual_pad_tokens_.insert(usual_pad_tokens_.begin(), padding.at("pad_token").get<std::string>());
      pads_left_ = pads_left_.value_or(padding.value("direction", Json()) == "Left");
    }
    if (const Json truncation = json.value("truncation", Json()); truncation.is_object())
      truncates_left_ = truncates_left_.value_or(truncation.value("direction", Json()) == "Left");
    for (const Json& added : json.value("added_tokens", Json::array())) {
      AddedToken token = token_from(file, added, false);
      token.id = setting_as<std::int64_t>(file, "an id", added.at("id"));
      if (!lists_added_tokens_ || !by_id_.contains(token.id)) by_id_[token.id] = token;
    }

    // If the two files disagree, the result depends on the versions of transformers and tokenizers, so refuse them.
    const auto check_agree = [&](bool agree, const char* name) {
      if (!agree) fail({file, " and ", file_, " differ on ", name, ": give both the same"});
    };
    bool prepends = false;
    for (const TokenizerStep& step : steps_of(file, json, "pre_tokenizer", "pretokenizers")) {
      prepends = prepends || (step.type == "Metaspace" && step.prepend_scheme() != "never");
      if (step.type != "ByteLevel") continue;
      const bool has_space = step.get("add_prefix_space", false);
      const bool class_decides = family_ == Family::gpt2 || family_ == Family::roberta;
      check_agree((class_decides && add_prefix_space_.has_value()) ||
                      has_space == add_prefix_space_.value_or(!class_decides && has_space),
                  "add_prefix_space");
      add_prefix_space_ = add_prefix_space_.value_or(has_space);
      prepends = prepends || has_space;
    }
    // BERT's class rebuilds the normalizer, with its own defaults for what its settings leave out.
    const bool rebuilds = family_ == Family::bert && std::filesystem::exists(file_);
    bool lowers = false;
    for (const TokenizerStep& step : steps_of(file, json, "normalizer", "normalizers")) {
      const bool is_bert = step.type == "BertNormalizer";
      lowers = lowers || step.type == "Lowercase" || (is_bert && step.get("lowercase", true));
      prepends = prepends || step.type == "Prepend";
      if (!is_bert) continue;
      const bool strips = step.get("strip_accents", lowers);
      const bool spaces = step.get("handle_chinese_chars", true);
      check_agree(strips == strip_accents_.value_or(rebuilds ? lowers : strips), "strip_accents");
      check_agree(spaces == tokenize_chinese_chars_.value_or(rebuilds || spaces), "tokenize_chinese_chars");
    }
    check_agree(lowers == do_lower_case_.value_or(rebuilds || lowers), "do_lower_case");
    check_agree(add_bos_token_ != true || !prefix.empty(), "add_bos_token, which needs a post_processor");
    check_agree(add_eos_token_ != true || !suffix.empty(), "add_eos_token, which needs a post_processor");
    if (family_ == Family::llama) {  // the one class in which these settings also take something away
      check_agree(add_bos_token_ != false || prefix.empty(), "add_bos_token");
      check_agree(add_eos_token_ != false || suffix.empty(), "add_eos_token");
      check_agree(prepends == add_prefix_space_.value_or(prepends), "add_prefix_space");
    }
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
  [[nodiscard]] std::string first_token() const { return add_bos_token_ == true ? content_of("bos_token") : ""; }
  [[nodiscard]] std::string last_token() const { return add_eos_token_ == true ? content_of("eos_token") : ""; }

  /// The tokens that may be the one for padding, the likeliest first. The last two serve a folder that names no class.
  [[nodiscard]] std::vector<std::string> pad_tokens() const {
    return by_role_.contains("pad_token") ? std::vector{content_of("pad_token")} : usual_pad_tokens_;
  }

  [[nodiscard]] bool pads_left() const { return pads_left_.value_or(family_ == Family::llama); }
  [[nodiscard]] bool truncates_left() const { return truncates_left_.value_or(false); }

  std::vector<std::int64_t> prefix;  ///< the ids that the post-processor puts before every text
  std::vector<std::int64_t> suffix;
  bool split_special_tokens = false;
  bool clean_up_tokenization_spaces = false;
  std::int64_t model_max_length = 0;  ///< 0 for no limit

 private:
  static constexpr std::array<const char*, 7> standard_roles{"bos_token", "eos_token", "unk_token", "sep_token",
                                                             "pad_token", "cls_token", "mask_token"};

  /// transformers' classes, which differ in their defaults. The generic one uses tokenizer.json as it is.
  enum class Family : std::uint8_t { generic, gpt2, bert, roberta, llama, qwen2 };

  /// The class that AutoTokenizer takes if the files name none.
  static Family family_of_model(const std::string& type) {
    if (type == "gpt2" || type == "gpt_neo" || type == "gptj" || type == "gpt_bigcode") return Family::gpt2;
    if (type == "bert" || type == "distilbert") return Family::bert;
    if (type == "roberta") return Family::roberta;
    return type == "qwen2" || type == "qwen3" ? Family::qwen2 : Family::generic;
  }

  /// In the order of `standard_roles`.
  [[nodiscard]] std::array<const char*, standard_roles.size()> default_tokens() const {
    const char* const end = "<|endoftext|>";
    if (family_ == Family::gpt2) return {end, end, end};
    if (family_ == Family::bert) return {nullptr, nullptr, "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"};
    if (family_ == Family::roberta) return {"<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"};
    if (family_ == Family::llama) return {"<s>", "</s>", "<unk>"};
    if (family_ == Family::qwen2) return {nullptr, end, end, nullptr, end};
    return {};
  }

  /// Reads `tokenizer_class`, and returns whether the file has one.
  bool read_class(const std::string& file, const Json& json) {
    if (json.value("tokenizer_class", Json()).is_null()) return false;
    const auto name = setting_as<std::string>(file, "tokenizer_class", json["tokenizer_class"]);
    const std::map<std::string, Family> known{
        {"GPT2Tokenizer", Family::gpt2},        {"PreTrainedTokenizer", Family::generic},
        {"TokenizersBackend", Family::generic}, {"BertTokenizer", Family::bert},
        {"DistilBertTokenizer", Family::bert},  {"RobertaTokenizer", Family::roberta},
        {"LlamaTokenizer", Family::llama},      {"Qwen2Tokenizer", Family::qwen2}};
    const std::string stem = name.substr(0, name.size() - (name.ends_with("Fast") ? 4 : 0));
    if (!known.contains(stem))
      fail({file, ": the tokenizer_class ", excerpt(name),
            " is not supported: if its tokenizer.json says all, set it to ", "PreTrainedTokenizerFast"});
    family_ = known.at(stem);
    return true;
  }

  void read_config(const Json& json) {
    refuse_settings(file_, json,
                    R"({"errors": "replace", "never_split": [], "auto_map": {}, "fast_tokenizer_files": [],
       "fix_mistral_regex": false, "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output": false})");
    const auto flag = [&](const char* name) -> std::optional<bool> {
      if (json.value(name, Json()).is_null()) return {};
      return setting_as<bool>(file_, name, json[name]);
    };
    add_prefix_space_ = flag("add_prefix_space");
    add_bos_token_ = flag("add_bos_token");
    add_eos_token_ = flag("add_eos_token");
    split_special_tokens = flag("split_special_tokens").value_or(false);
    do_lower_case_ = flag("do_lower_case");
    strip_accents_ = flag("strip_accents");
    tokenize_chinese_chars_ = flag("tokenize_chinese_chars");
    clean_up_tokenization_spaces = flag("clean_up_tokenization_spaces").value_or(false);
    const auto is_left = [&](const char* name) -> std::optional<bool> {
      if (json.value(name, Json()).is_null()) return {};
      if (json[name] != "left" && json[name] != "right") fail({file_, ": ", name, R"( must be "left" or "right")"});
      return json[name] == "left";
    };
    pads_left_ = is_left("padding_side");
    truncates_left_ = is_left("truncation_side");
    // transformers writes 1e30 for no limit.
    if (const Json most = json.value("model_max_length", Json()); most.is_number() && most < 1e15)
      model_max_length = most.get<std::int64_t>();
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

  void read_post_processor(const TokenizerStep& step) {
    if (step.type == "ByteLevel") return;  // which changes only offsets
    if (!prefix.empty() || !suffix.empty()) step.refuse("second post_processor", step.type);
    if (step.type == "TemplateProcessing") return read_template(step.file, step.json);
    if (step.type != "BertProcessing" && step.type != "RobertaProcessing") step.refuse();
    prefix.push_back(setting_as<std::int64_t>(step.file, "an id", step.json.at("cls").at(1)));
    suffix.push_back(setting_as<std::int64_t>(step.file, "an id", step.json.at("sep").at(1)));
  }

  void read_template(const std::string& file, const Json& processor) {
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

  std::string file_;  // tokenizer_config.json
  Family family_ = Family::gpt2;
  bool lists_added_tokens_ = false;
  std::optional<bool> add_prefix_space_, do_lower_case_, strip_accents_, tokenize_chinese_chars_;
  std::vector<std::string> usual_pad_tokens_{"[PAD]", "<pad>"};
  std::optional<bool> add_bos_token_, add_eos_token_, pads_left_, truncates_left_;
  std::map<std::int64_t, AddedToken> by_id_;
  std::map<std::string, AddedToken> by_role_;  // by keys such as "bos_token"; a null role has empty content
  std::vector<AddedToken> extras_;
};

}  // namespace gradwell::detail

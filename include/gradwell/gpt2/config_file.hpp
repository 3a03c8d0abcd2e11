// Reads a model's config.json and generation_config.json. Every setting that would change transformers' results is
// either implemented or reported as an error.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "gradwell/gpt2/model.hpp"
#include "gradwell/language/json_file.hpp"

namespace gradwell {
namespace detail {

/// Calls `action(name, field)` on each model setting of a `gpt2::Config` that is a single value and cannot be null.
template <class Config, class Action>
void for_each_setting(Config& config, const Action& action) {
#define GRADWELL_SETTING(name) action(#name, config.name)
  GRADWELL_SETTING(vocab_size);
  GRADWELL_SETTING(n_positions);
  GRADWELL_SETTING(n_embd);
  GRADWELL_SETTING(n_layer);
  GRADWELL_SETTING(n_head);
  GRADWELL_SETTING(activation_function);
  GRADWELL_SETTING(resid_pdrop);
  GRADWELL_SETTING(embd_pdrop);
  GRADWELL_SETTING(attn_pdrop);
  GRADWELL_SETTING(layer_norm_epsilon);
  GRADWELL_SETTING(scale_attn_weights);
  GRADWELL_SETTING(scale_attn_by_inverse_layer_idx);
  GRADWELL_SETTING(tie_word_embeddings);
#undef GRADWELL_SETTING
}

/// Pairs of a generic setting name, which all of transformers' models accept, and GPT-2's own name for it.
inline constexpr std::array<std::pair<const char*, const char*>, 4> setting_aliases{
    {{"hidden_size", "n_embd"},
     {"max_position_embeddings", "n_positions"},
     {"num_attention_heads", "n_head"},
     {"num_hidden_layers", "n_layer"}}};

inline void read_model_settings(const std::string& file, nlohmann::json json, gpt2::Config& config) {
  if (const std::string type = json.value("model_type", "gpt2"); type != "gpt2")
    fail({file, ": the model is a ", excerpt(type), ", not a gpt2"});
  refuse_settings(file, json,
                  R"({"add_cross_attention": false, "is_encoder_decoder": false, "is_causal": true, "pruned_heads": {},
                      "quantization_config": null, "auto_map": {}, "transformers_weights": null})");
  for (const auto& [alias, name] : setting_aliases) {
    if (!json.contains(alias)) continue;
    if (json.contains(name) && json[name] != json[alias])
      fail({file, ": ", name, " and ", alias, " are one setting, but differ: remove the wrong one"});
    json[name] = json[alias];
  }
  for_each_setting(config, [&]<class T>(const char* name, T& field) {
    if (json.contains(name)) field = setting_as<T>(file, name, json[name]);
  });
  if (!json["n_inner"].is_null()) config.n_inner = setting_as<std::int64_t>(file, "n_inner", json["n_inner"]);
}

/// Reads the token ids and generation settings, which either file may hold. A null id means that there is no such
/// token.
inline void read_generation_settings(const std::string& file, const nlohmann::json& json, gpt2::Config& config) {
  const auto id_of = [&](const char* name, const nlohmann::json& id) {
    return id.is_null() ? -1 : setting_as<std::int64_t>(file, name, id);
  };
  if (json.contains("bos_token_id")) config.bos_token_id = id_of("bos_token_id", json["bos_token_id"]);
  if (json.contains("eos_token_id")) {
    const nlohmann::json& given = json["eos_token_id"];
    std::vector<std::int64_t> ids;
    for (const nlohmann::json& id : given.is_array() ? given : nlohmann::json::array({given}))
      ids.push_back(id_of("eos_token_id", id));
    if (ids.empty()) ids.push_back(-1);
    config.eos_token_id = ids[0];
    config.more_eos_token_ids.assign(ids.begin() + 1, ids.end());
  }
  for (std::string& name : changed_settings(json, R"({
      "repetition_penalty": 1, "no_repeat_ngram_size": 0, "bad_words_ids": [], "force_words_ids": [],
      "suppress_tokens": [], "begin_suppress_tokens": [], "sequence_bias": [], "stop_strings": [],
      "forced_bos_token_id": null, "forced_eos_token_id": null, "min_length": 0, "min_new_tokens": 0, "num_beams": 1,
      "penalty_alpha": 0, "min_p": 0, "top_h": null, "typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0,
      "exponential_decay_length_penalty": null, "guidance_scale": 1, "token_healing": false,
      "watermarking_config": null})"))
    config.unsupported_generation_settings.push_back(join({name, " in ", file}));
}

inline void write_token_ids(const gpt2::Config& config, nlohmann::json& json) {
  const auto id_or_null = [](std::int64_t id) { return id < 0 ? nlohmann::json() : nlohmann::json(id); };
  json["bos_token_id"] = id_or_null(config.bos_token_id);
  json["eos_token_id"] = id_or_null(config.eos_token_id);
  if (config.more_eos_token_ids.empty()) return;
  std::vector<std::int64_t> ids = config.more_eos_token_ids;
  if (config.eos_token_id >= 0) ids.insert(ids.begin(), config.eos_token_id);
  json["eos_token_id"] = ids;
}

}  // namespace detail

namespace gpt2 {

/// Reads `folder`'s config.json. As in transformers, token ids in generation_config.json override those in config.json.
/// @throws Error if config.json is missing, a file is malformed, or a setting describes an architecture that `Model`
///     does not implement.
inline Config load_config(const std::filesystem::path& folder) {
  using namespace detail;
  Config config;
  const std::string file = (folder / "config.json").string();
  read_json_object(file, [&](const nlohmann::json& json) {
    read_model_settings(file, json, config);
    read_generation_settings(file, json, config);
    config.source_json = json.dump();
  });
  if (const std::string other = (folder / "generation_config.json").string(); std::filesystem::exists(other))
    read_json_object(other, [&](const nlohmann::json& json) { read_generation_settings(other, json, config); });
  return config;
}

}  // namespace gpt2
}  // namespace gradwell

// A model's folder, as transformers reads and writes it: config.json, and model.safetensors or its shards.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "gradwell/gpt2/config_file.hpp"
#include "gradwell/gpt2/model.hpp"

namespace gradwell {
namespace detail {

/// transformers holds the blocks' weights as [in, out].
inline bool is_stored_transposed(const std::string& name, const Shape& shape) {
  return shape.ndim() == 2 && (name.starts_with("h.") || name.starts_with("transformer.h."));
}

/// Files name the weights with or without "transformer.".
inline std::string without_body_prefix(const std::string& name) {
  constexpr std::string_view prefix = "transformer.";
  return name.substr(name.starts_with(prefix) ? prefix.size() : 0);
}

/// Whether the language model's results would depend on this tensor. Other heads and the causal masks do not count.
inline bool is_language_model_weight(std::string_view name) {
  const std::string_view first = name.substr(0, name.find('.'));
  return (first == "h" || first == "wte" || first == "wpe" || first == "ln_f" || first == "lm_head") &&
         !name.ends_with(".attn.bias") && !name.ends_with(".attn.masked_bias");
}

}  // namespace detail

namespace gpt2 {

/// Loads a model from a Hugging Face folder, onto the CPU, in float and in eval mode. The weights are read one tensor
/// at a time, so they are never in memory twice. As in transformers, a stored `lm_head` that differs from the token
/// embeddings is not tied to them, whatever `config` says.
/// @param folder  Holds model.safetensors, or its shards and their index.
/// @param config  Used instead of the folder's config.json.
/// @throws Error if a weight is missing, has the wrong shape or type, or would go unused.
inline Model from_pretrained(const std::filesystem::path& folder, const Config& config) {
  using namespace detail;
  const std::int64_t max_bytes = ReadOptions().max_bytes;
  FileBytes file(weights_file(folder), max_bytes);
  const SafetensorsModel<> weights(file, max_bytes);
  std::map<std::string, SafetensorsModel<>::Place> unread;
  for (const auto& [name, place] : weights.places()) {
    if (!unread.emplace(without_body_prefix(name), place).second)
      fail({file.name(), ": ", excerpt(name), " is there both with and without \"transformer.\""});
  }
  if (unread.contains(join({"h.", config.n_layer, ".ln_1.weight"})))
    fail({file.name(), ": it has more blocks than config.json's ", config.n_layer});
  const auto values_at = [](const SafetensorsModel<>::Place& place) {
    return place.file->tensor(*place.entry, false).cast<float>();
  };

  Config actual = config;
  if (config.tie_word_embeddings && unread.contains("lm_head.weight")) {
    const auto head = unread["lm_head.weight"];
    const auto [table, is_only_head] = unread.emplace("wte.weight", head);
    actual.tie_word_embeddings = is_only_head || equal(values_at(table->second), values_at(head));
    if (actual.tie_word_embeddings) unread.erase("lm_head.weight");
    empty_cache(Device::cpu());  // free the two copies that were compared
  }
  const auto checked_place = [&](const std::string& name, const Shape& shape) {
    const auto found = unread.find(name);
    if (found == unread.end()) fail({file.name(), ": the tensor ", name, " is missing"});
    const SafetensorsEntry& entry = *found->second.entry;
    if (const Shape stored = is_stored_transposed(name, shape) ? Shape{shape[1], shape[0]} : shape;
        entry.shape != stored || entry.type == nullptr || !is_floating(entry.type->dtype))
      fail({found->second.file->name(), ": ", name, " is ", excerpt(entry.type_name), " ", entry.shape,
            ", but config.json needs a floating ", stored});
    return found->second;
  };
  // These bound the model's size by the file's, before a wrong config.json can ask for all the memory.
  (void)checked_place("wte.weight", {checked_config(config).vocab_size, config.n_embd});
  (void)checked_place("wpe.weight", {config.n_positions, config.n_embd});
  for (std::int64_t i = 0; i < config.n_layer; ++i) {
    (void)checked_place(join({"h.", i, ".ln_1.weight"}), {config.n_embd});
    (void)checked_place(join({"h.", i, ".attn.c_proj.weight"}), {config.n_embd, config.n_embd});
    (void)checked_place(join({"h.", i, ".mlp.c_fc.weight"}),
                        {config.n_inner.value_or(4 * config.n_embd), config.n_embd});
  }
  auto model = nn::utils::skip_init<Model>(actual);
  for (const auto& [key, parameter] : model.named_parameters()) {
    const std::string name = without_body_prefix(key);
    const Shape shape = parameter.shape();
    const auto place = checked_place(name, shape);
    unread.erase(name);
    // The parameter takes over the tensor that is read, which may reuse its memory. A copy would need both at once.
    View& view = core_of(parameter).view;
    view.storage = {};
    const Tensor<float> values = values_at(place);
    view = view_of(is_stored_transposed(name, shape) ? contiguous(transpose(values, 0, 1)) : values);
  }
  for (const auto& [name, place] : unread) {
    if (is_language_model_weight(name))
      fail({place.file->name(), ": GPT-2 has no use for the tensor ", excerpt(name),
            ", so this is a variant of it: merge adapters and scales into the weights before saving"});
  }
  model.eval();
  return model;
}

/// Loads a model with the settings that `load_config(folder)` reads.
inline Model from_pretrained(const std::filesystem::path& folder) {
  return from_pretrained(folder, load_config(folder));
}

/// Writes model.safetensors and config.json for transformers, and updates the token ids in any generation_config.json.
/// It creates the folder if needed, and replaces each file atomically.
/// @throws Error if the model is quantized, its blocks differ in width, or a file cannot be written.
inline void save_pretrained(const Model& model, const std::filesystem::path& folder) {
  if (!model.named_buffers().empty())  // its only buffers are quantized weights
    detail::fail({"save_pretrained: transformers cannot read quantized weights: use save(path, model.state_dict())"});
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) detail::fail({folder.string(), ": cannot be made: ", error.message()});
  StateDict state;
  for (const auto& [name, parameter] : model.named_parameters()) {
    const Tensor<float> values = parameter.detach().as<float>();
    state.set(name, detail::is_stored_transposed(name, values.shape()) ? transpose(values, 0, 1) : values);
  }
  nlohmann::json json = nlohmann::json::parse(model.config().source_json, nullptr, false);
  if (!json.is_object()) detail::fail({"save_pretrained: the config's source_json is not a JSON object"});
  for (const char* outdated : {"dtype", "torch_dtype"}) json.erase(outdated);
  for (const auto& [alias, name] : detail::setting_aliases) json.erase(alias);
  json["model_type"] = "gpt2";
  json["architectures"] = nlohmann::json::array({"GPT2LMHeadModel"});
  detail::for_each_setting(model.config(), [&](const char* name, const auto& field) { json[name] = field; });
  detail::write_token_ids(model.config(), json);
  json["n_inner"] = model.h[0].c_fc.out_features();
  json["tie_word_embeddings"] = model.lm_head.weight.is_same(model.wte.weight);
  for (const Block& block : model.h) {
    if (block.c_fc.out_features() != json["n_inner"])
      detail::fail({"save_pretrained: config.json cannot describe blocks of different widths"});
  }
  // An existing generation_config.json must be updated too, or its token ids would override those in config.json.
  const std::filesystem::path generation_file = folder / "generation_config.json";
  nlohmann::json generation;
  if (std::filesystem::exists(generation_file)) {
    generation = detail::read_json_object(generation_file, [](const nlohmann::json& old) { return old; });
    detail::write_token_ids(model.config(), generation);
  }
  save(folder / "model.safetensors", state);
  save_text(folder / "config.json", json.dump(2) + "\n");
  if (!generation.is_null()) save_text(generation_file, generation.dump(2) + "\n");
}

}  // namespace gpt2
}  // namespace gradwell

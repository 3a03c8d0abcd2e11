// Finds a model by its folder, or by its name on the Hugging Face Hub.
#pragma once

#include <fstream>
#include <gradwell/hub.hpp>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "folders.hpp"

namespace examples {

inline gradwell::hub::DownloadOptions hub_options(const std::string& revision = "main") {
  return {.revision = revision, .local_files_only = path_from("GRADWELL_OFFLINE", "0") != "0"};
}

/// The files that say how text becomes tokens, and how it is generated.
inline std::vector<std::string> text_settings_files() {
  return {"tokenizer.json",          "tokenizer_config.json", "vocab.json", "merges.txt", "added_tokens.json",
          "special_tokens_map.json", "generation_config.json"};
}

/// The settings, any tokenizer, and the weights as safetensors, whole or in shards.
inline fs::path download_model(const std::string& name, const std::string& revision = "main") {
  gradwell::hub::DownloadOptions options = hub_options(revision);
  options.optional_files = text_settings_files();
  options.optional_files.emplace_back("model.safetensors");
  fs::path folder = gradwell::hub::download(name, {"config.json"}, options);
  if (fs::exists(folder / "model.safetensors")) return folder;
  const std::string index = "model.safetensors.index.json";
  options = hub_options(folder.filename().string());
  options.optional_files = {index};
  (void)gradwell::hub::download(name, {"config.json"}, options);
  std::vector<std::string> weights{"model.safetensors"};
  if (fs::exists(folder / index)) {
    weights.clear();
    const nlohmann::json listed = nlohmann::json::parse(std::ifstream(folder / index));
    for (const nlohmann::json& shard : listed.at("weight_map")) weights.push_back(shard);
  }
  return gradwell::hub::download(name, weights, options);
}

/// `given` is the value of --model, which may be empty. A path wins over a name of the same spelling, and so does what
/// looks like a mistyped one, so that it is not sent anywhere.
inline fs::path model_folder(const std::string& given, const std::string& by_default) {
  const fs::path owner = fs::path(given).parent_path();
  if (fs::is_directory(given)) return given;
  if (!given.empty() && (owner.empty() || fs::exists(owner) || !gradwell::hub::is_repository_name(given)))
    throw gradwell::Error("there is no model in " + given + ": pass --model DIR, or a name such as " + by_default);
  try {
    return download_model(given.empty() ? by_default : given);
  } catch (const gradwell::Error& error) {
    throw gradwell::Error(error.what() + std::string(". For a model of your own, pass --model DIR"));
  }
}

}  // namespace examples

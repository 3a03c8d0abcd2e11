// A model's weights as Hugging Face's libraries store them: one safetensors file, or shards and a JSON index of them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <list>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "gradwell/io/wrong_format.hpp"

namespace gradwell::detail {

inline FileBytes& open_bytes(Ref<MemoryOwner>& owner, const std::filesystem::path& path, std::int64_t max_bytes) {
  auto* const file = new FileBytes(path, max_bytes);
  owner = Ref<MemoryOwner>(file);
  return *file;
}

/// The weights file or shard index in a model's folder, in transformers' order of preference. A path that is not a
/// folder is returned unchanged.
GRADWELL_LAZY
[[gnu::cold]] std::filesystem::path weights_file(const std::filesystem::path& path) {
  namespace fs = std::filesystem;
  std::error_code error;
  if (!fs::is_directory(path, error)) return path;
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    if (fs::exists(fs::symlink_status(path / name, error))) return path / name;
  }
  std::vector<fs::path> indexes;  // other libraries have other names for the model
  for (const fs::directory_entry& entry : fs::directory_iterator(path, error)) {
    if (entry.path().string().ends_with(".safetensors.index.json")) indexes.push_back(entry.path());
  }
  if (indexes.size() == 1) return indexes[0];
  if (!indexes.empty()) fail({path.string(), ": it holds the indexes of ", indexes.size(), " models: name one"});
  for (const char* name : {"pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    if (fs::exists(path / name, error)) return path / name;
  }
  fail({(path / "model.safetensors").string(), ": cannot be read: No such file. ", path.string(),
        ": Is a directory, so it must hold that file or an index of shards"});
}

inline bool looks_like_shard_index(std::string_view bytes) {
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  const std::size_t first = bytes.find_first_not_of(" \t\r\n");
  return first != std::string_view::npos && bytes[first] == '{' && bytes.substr(0, 8).find('\0') == bytes.npos;
}

/// The tensors of one safetensors file, or of all shards of a model. Every header is validated, and compared with the
/// index, before any tensor is created.
GRADWELL_LAZY class SafetensorsModel {
 public:
  struct Place {
    const SafetensorsFile<>* file;
    const SafetensorsEntry* entry;
  };

  /// `file` is a safetensors file or an index, and must outlive it.
  SafetensorsModel(FileBytes& file, std::int64_t max_bytes) : budget_(max_bytes) {
    if (looks_like_shard_index(file.bytes())) {
      add_shards(file, max_bytes);
    } else {
      add(file);
    }
  }

  /// Each tensor's file and header entry, by name.
  [[nodiscard]] const std::map<std::string, Place>& places() const { return places_; }

  /// The metadata of all shards. If they disagree on a key, the first shard wins.
  [[nodiscard]] Metadata metadata() const {
    Metadata all;
    for (const SafetensorsFile<>& file : files_) all.insert(file.metadata().begin(), file.metadata().end());
    return all;
  }

  [[nodiscard]] StateDict tensors(bool may_map) const {
    StateDict state;
    for (const SafetensorsFile<>& file : files_) file.add_tensors(state, may_map);
    return state;
  }

 private:
  void add(FileBytes& bytes) {
    if (!looks_like_safetensors(bytes.bytes())) fail_format(bytes, "a safetensors file");
    const SafetensorsFile<>& file = files_.emplace_back(bytes, budget_);
    for (const SafetensorsEntry& entry : file.entries()) {
      const auto [place, is_new] = places_.insert({entry.name, {&file, &entry}});
      if (!is_new)
        fail({file.name(), ": ", excerpt(entry.name), " is also in ", place->second.file->name(),
              ": the shards are not from one save"});
    }
  }

  void add_shards(const FileBytes& index, std::int64_t max_bytes) {
    const std::map<std::string, std::string> shard_of = Json<>::read_shard_index(index);
    std::set<std::string> shards;
    for (const auto& [name, shard] : shard_of) shards.insert(shard);
    for (const std::string& shard : shards) {
      add(open_bytes(owners_.emplace_back(), shard, max_bytes));
    }
    for (const auto& [name, shard] : shard_of) {
      const auto place = places_.find(name);
      if (place == places_.end() || place->second.file->name() != shard)
        fail({index.name(), ": ", excerpt(name), " is not in ", shard,
              ": the index and the shards are not from one save"});
    }
  }

  ByteBudget budget_;
  std::vector<Ref<MemoryOwner>> owners_;
  std::list<SafetensorsFile<>> files_;
  std::map<std::string, Place> places_;
};

}  // namespace gradwell::detail

// The two uses of nlohmann/json in loading tensors. Programs that link the precompiled library do not include it.
#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "gradwell/io/file_bytes.hpp"
#include "gradwell/io/safetensors_header.hpp"

#if GRADWELL_IO_DEFINITIONS && __has_include(<nlohmann/json.hpp>)
#include <nlohmann/json.hpp>
#define GRADWELL_HAS_JSON 1
#else
#define GRADWELL_HAS_JSON 0
#endif

namespace gradwell::detail {

inline constexpr std::uint64_t most_header_bytes = 100'000'000;  // the safetensors format's own limit

/// Called by the functions that load, so that only programs that use them need nlohmann/json.
template <class Path>
constexpr void require_json() {
  static_assert(!GRADWELL_IO_DEFINITIONS || GRADWELL_HAS_JSON || sizeof(Path) == 0,
                "gradwell: loading needs <nlohmann/json.hpp>: install nlohmann-json3-dev");
}

/// `Library` is always void. It keeps programs that load nothing from instantiating the parser.
template <class Library = void>
struct Json {
  static void parse_header(std::string_view text, SafetensorsHeader& header);
  /// From each tensor's name to its shard's path.
  static std::map<std::string, std::string> read_shard_index(const FileBytes& index);
};

#if GRADWELL_HAS_JSON
template <class Library>
using JsonValue = std::conditional_t<std::is_void_v<Library>, nlohmann::json, Library>;

template <class Library>
void Json<Library>::parse_header(std::string_view text, SafetensorsHeader& header) {
  JsonValue<Library>::sax_parse(text.begin(), text.end(), &header);
}

template <class Library>
std::map<std::string, std::string> Json<Library>::read_shard_index(const FileBytes& index) {
  namespace fs = std::filesystem;
  std::map<std::string, std::string> shard_of;
  if (index.bytes().size() > most_header_bytes) fail({index.name(), ": an index of shards may have at most 100 MB"});
  const auto json = JsonValue<Library>::parse(index.bytes().begin(), index.bytes().end(), nullptr, false);
  if (json.is_discarded()) fail({index.name(), ": the file is cut short, or is not JSON"});
  const auto map = json.find("weight_map");
  if (map == json.end() || !map->is_object() || map->empty())
    fail({index.name(), ": this is JSON, but no index of shards: it has no weight_map that names tensors"});
  for (auto entry = map->begin(); entry != map->end(); ++entry) {
    const std::string name = entry->is_string() ? entry->template get<std::string>() : "";
    // Check only the name and not where it resolves, since the Hub's cache stores each file as a link to another
    // folder.
    const fs::path shard = name;
    if (name.empty() || name.find('\0') != std::string::npos || shard.is_absolute() ||
        std::find(shard.begin(), shard.end(), "..") != shard.end())
      fail({index.name(), ": the shard of ", excerpt(entry.key()), " must be a file in the index's folder, but is ",
            excerpt(name)});
    shard_of[entry.key()] = (fs::path(index.name()).parent_path() / shard.lexically_normal()).string();
  }
  return shard_of;
}
#endif

}  // namespace gradwell::detail

// Reads the JSON files of a model's folder, and checks their settings.
#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "gradwell/io/files.hpp"

namespace gradwell::detail {

/// Parses the file as a JSON object, and returns `read(object)`. JSON errors are reported with the file's name.
template <class Read>
auto read_json_object(const std::filesystem::path& path, const Read& read) try {
  const FileBytes file(path, std::int64_t{1} << 30);
  const nlohmann::json object = nlohmann::json::parse(file.bytes());
  if (!object.is_object()) fail({path.string(), ": expected a JSON object"});
  return read(object);
} catch (const nlohmann::json::parse_error& error) {
  fail({path.string(), ": the file is cut short, or is not JSON: it fails at byte ", error.byte});
} catch (const nlohmann::json::exception& error) {
  fail({path.string(), ": ", error.what()});
}

/// Converts a setting to `T`. Unlike `value.get<T>()`, it refuses to turn a fraction or a bool into an integer.
template <class T>
T setting_as(const std::string& file, const char* name, const nlohmann::json& value) {
  const bool fits = std::same_as<T, bool>          ? value.is_boolean()
                    : std::same_as<T, std::string> ? value.is_string()
                                                   : value.is_number();
  if (!fits) fail({file, ": ", name, " cannot be a JSON ", value.type_name()});
  if (std::same_as<T, std::int64_t> && (value.is_number_float() || value.get<double>() >= 0x1p63))
    fail({file, ": ", name, " must be an integer below 2^63, but is ", value.dump()});
  return value.get<T>();
}

/// The names of the settings that are present, not null, and different from their neutral values. `neutral` is a JSON
/// object that maps each setting to the value at which it has no effect.
inline std::vector<std::string> changed_settings(const nlohmann::json& settings, const char* neutral) {
  const nlohmann::json values = nlohmann::json::parse(neutral);
  std::vector<std::string> names;
  for (const auto& each : values.items()) {
    const auto found = settings.find(each.key());
    if (found != settings.end() && !found->is_null() && *found != each.value()) names.push_back(each.key());
  }
  return names;
}

inline void refuse_settings(const std::string& file, const nlohmann::json& settings, const char* neutral) {
  const std::vector<std::string> names = changed_settings(settings, neutral);
  if (names.empty()) return;
  fail({file, ": this value of ", names[0], " is not supported: if the model works without it, set it to ",
        nlohmann::json::parse(neutral)[names[0]].dump()});
}

}  // namespace gradwell::detail

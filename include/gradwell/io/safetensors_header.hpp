// The JSON header of a safetensors file. It is parsed as a stream of SAX events, so a malformed header is rejected
// without building its tree in memory.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "gradwell/io/stored_tensor.hpp"

namespace gradwell {

/// The string keys and values that a safetensors file stores beside its tensors.
using Metadata = std::map<std::string, std::string>;

namespace detail {

inline constexpr std::string_view metadata_key = "__metadata__";

struct SafetensorsEntry {
  std::string name;
  std::string type_name = {};
  const StoredType* type = nullptr;  ///< null if the type is unsupported
  Shape shape = {};
  Shape offsets = {};
  bool has_shape = false;
};

/// The SAX handler that nlohmann/json calls. Fields that the format does not define are ignored.
class SafetensorsHeader {
 public:
  explicit SafetensorsHeader(const std::string& file) : file_(file) {}

  std::vector<SafetensorsEntry> entries;
  Metadata metadata;

  bool start_object(std::size_t /*size*/) {
    if (depth_ == 1 && !is_metadata()) entries.push_back({name_});
    return open(depth_ <= 1);
  }
  bool start_array(std::size_t /*size*/) {
    const bool is_list = depth_ == 2 && !is_metadata() && field_ != "dtype";
    if (is_list && field_ == "shape") expect(!std::exchange(entries.back().has_shape, true));
    return open(is_list);
  }
  bool end_array() { return --depth_ >= 0; }
  bool end_object() {
    if (--depth_ != 1 || is_metadata()) return true;
    const SafetensorsEntry& entry = entries.back();
    if (entry.type_name.empty() || !entry.has_shape || entry.offsets.ndim() != 2)
      fail({file_, ": the header is corrupt: ", excerpt(name_), " needs a dtype, a shape and two data_offsets"});
    return true;
  }

  bool key(std::string& text) {
    if (depth_ == 2) field_ = text;
    if (depth_ != 1) return true;
    if (!names_.insert(text).second) fail({file_, ": the header is corrupt: it has ", excerpt(text), " twice"});
    name_ = text;
    field_.clear();
    return true;
  }

  bool string(std::string& text) {
    if (depth_ == 2 && is_metadata()) {
      metadata[field_] = text;
      return true;
    }
    if (depth_ != 2 || field_ != "dtype") return expect(is_ignored());
    entries.back().type = find_stored_type(&StoredType::in_safetensors, text);
    entries.back().type_name = text;
    return true;
  }

  bool number_unsigned(std::uint64_t value) {
    if (is_ignored()) return true;
    expect(depth_ == 3 && value < std::uint64_t{1} << 62);
    Shape& list = field_ == "shape" ? entries.back().shape : entries.back().offsets;
    if (list.ndim() == max_dims)
      fail({file_, ": ", excerpt(name_), " has more than the ", max_dims, " dimensions that a tensor can"});
    list.push_back(static_cast<std::int64_t>(value));
    return true;
  }

  bool null() { return expect(is_ignored() || (depth_ == 1 && is_metadata())); }
  bool boolean(bool /*value*/) { return expect(is_ignored()); }
  bool number_integer(std::int64_t /*negative*/) { return expect(is_ignored()); }
  bool number_float(double /*value*/, const std::string& /*text*/) { return expect(is_ignored()); }
  template <class Bytes>
  bool binary(Bytes& /*bytes*/) {
    return expect(false);
  }

  bool parse_error(std::size_t position, const std::string& /*token*/, const std::exception& /*error*/) {
    fail({file_, ": the header is corrupt: it is not JSON at byte ", position + 7});
  }

 private:
  [[nodiscard]] bool is_metadata() const { return name_ == metadata_key; }
  [[nodiscard]] bool is_ignored() const {
    return depth_ >= 2 && !is_metadata() && field_ != "dtype" && field_ != "shape" && field_ != "data_offsets";
  }

  bool open(bool belongs) {
    expect((belongs || is_ignored()) && depth_ < 32);
    return ++depth_ > 0;
  }

  bool expect(bool holds) const {
    if (!holds)
      fail({file_, ": the header is corrupt: ", excerpt(name_), " has a wrong kind of value",
            field_.empty() ? "" : " in " + excerpt(field_)});
    return true;
  }

  const std::string& file_;
  int depth_ = 0;
  std::string name_;
  std::string field_;
  std::set<std::string> names_;
};

}  // namespace detail
}  // namespace gradwell

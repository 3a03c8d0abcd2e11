// The safetensors format: the header's length in 8 bytes, the header, and the tensors' bytes with no gaps.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "gradwell/io/atomic_file.hpp"
#include "gradwell/io/json.hpp"
#include "gradwell/io/safetensors_header.hpp"
#include "gradwell/tensor/state_dict.hpp"

namespace gradwell::detail {

/// The header's length can begin with another format's magic bytes by chance, but its upper four bytes are zero.
inline bool looks_like_safetensors(std::string_view bytes) {
  return bytes.size() > 8 &&
         (bytes[8] == '{' || (bytes[8] == ' ' && bytes.substr(4, 4) == std::string_view("\0\0\0\0", 4))) &&
         bytes[7] == 0 && !bytes.starts_with("\x93NUMPY");
}

/// One safetensors file. The whole header is validated before any tensor is created.
GRADWELL_LAZY class SafetensorsFile {
 public:
  SafetensorsFile(FileBytes& file, ByteBudget& budget) : file_(file), header_(file.name()) {
    Json<>::parse_header(split(file, data_), header_);
    std::vector<std::pair<std::int64_t, std::int64_t>> ranges;
    for (const SafetensorsEntry& entry : header_.entries) {
      const std::string place = place_of(entry);
      const std::int64_t count = count_elements(place.c_str(), entry.shape);
      const std::int64_t bytes = entry.offsets[1] - entry.offsets[0];
      if (bytes < 0 || (entry.type != nullptr && bytes != count * entry.type->bytes))
        fail({place, ": the header is corrupt: ", excerpt(entry.type_name), " ", entry.shape,
              entry.type != nullptr ? join({" needs ", count * entry.type->bytes, " bytes, but"}) : " is stored, but",
              " its offsets are ", entry.offsets});
      if (entry.offsets[1] > std::ssize(data_))
        fail({place, ": the file is cut short: it ends at byte ", entry.offsets[1], " of the data, but there are ",
              data_.size()});
      if (entry.type != nullptr) budget.spend(place, count, *entry.type);
      if (bytes > 0) ranges.emplace_back(entry.offsets[0], entry.offsets[1]);
    }
    std::sort(ranges.begin(), ranges.end());
    ranges.emplace_back(std::ssize(data_), 0);
    for (std::int64_t covered = 0; const auto& [begin, end] : ranges) {
      if (begin != std::exchange(covered, end))
        fail({file.name(), ": the file is corrupt: tensors overlap, or bytes belong to none, at byte ", begin,
              " of the data"});
    }
  }

  [[nodiscard]] const std::string& name() const { return file_.name(); }
  [[nodiscard]] const Metadata& metadata() const { return header_.metadata; }

  [[nodiscard]] const std::vector<SafetensorsEntry>& entries() const { return header_.entries; }

  [[nodiscard]] AnyTensor tensor(const SafetensorsEntry& entry, bool may_map) const {
    if (entry.type == nullptr)
      throw UnsupportedArray(join({place_of(entry), ": it has the type ", excerpt(entry.type_name),
                                   ", which no tensor holds: convert it before saving"}));
    const ElementType& type = element_type_of(place_of(entry), entry.type->dtype);
    const std::string_view bytes = data_.substr(entry.offsets[0], entry.offsets[1] - entry.offsets[0]);
    const bool is_aligned = reinterpret_cast<std::uintptr_t>(bytes.data()) % type.bytes == 0;
    const bool is_decoded = entry.type->widen != nullptr || type.dtype == DType::boolean;
    if (may_map && file_.is_mapped() && is_aligned && !bytes.empty() && !is_decoded) {
      const Ref<Storage> storage(
          new Storage(type, std::ssize(bytes) / type.bytes, host_backend(), const_cast<char*>(bytes.data())));
      storage->keep_alive(Ref<MemoryOwner>::share(file_));
      return alias(make_view("load", storage, row_major(entry.shape)));
    }
    AnyTensor copy = allocate(file_.name().c_str(), type, entry.shape, host_backend());
    file_.copy_out(bytes, view_of(copy).data<char>());
    decode_elements(place_of(entry), *entry.type, copy);
    return copy;
  }

  /// Entries that cannot be loaded as tensors are listed in `state.left_out()`, with the reasons.
  void add_tensors(StateDict& state, bool may_map) const {
    for (const SafetensorsEntry& entry : header_.entries)
      add_or_leave_out(state, entry.name, [&] { return tensor(entry, may_map); });
  }

 private:
  [[nodiscard]] std::string place_of(const SafetensorsEntry& entry) const {
    return join({name(), ", tensor ", excerpt(entry.name)});
  }

  static std::string_view split(const FileBytes& file, std::string_view& data) {
    ByteReader reader(file.name(), file.bytes(), "the header");
    const std::uint64_t length = reader.number(8);
    if (length > most_header_bytes)
      fail({file.name(), ": the header is corrupt: it claims ", length, " bytes, and the limit is 100 MB"});
    const std::string_view header = reader.take(length);
    data = reader.rest();
    return header;
  }

  FileBytes& file_;
  std::string_view data_;
  SafetensorsHeader header_;
};

/// The header keeps the state's order. The data has the widest types first, so that every tensor is aligned.
GRADWELL_LAZY void write_safetensors(AtomicFile& file, const StateDict& state, const Metadata& metadata) {
  std::string header = join({"{\"", metadata_key, "\":{"});
  for (const auto& [key, value] : metadata) {
    if (!is_utf8(key) || !is_utf8(value)) fail({"save: the metadata under ", excerpt(key), " is not UTF-8"});
    header += join({header.back() == '{' ? "" : ",", json_quoted(key), ":", json_quoted(value)});
  }
  header += '}';
  std::array<std::int64_t, 9> next{};  // by the size of an element
  for (const auto& [name, tensor] : state) {
    if (stored_type(tensor.dtype()).in_safetensors.empty()) {
      fail({"save: ", excerpt(name), " holds ", tensor.dtype(),
            ", which safetensors cannot store: ", "save it in an .npz file, or save its view_as_real()"});
    }
    for (std::int64_t narrower = 1; narrower < tensor.element_size(); narrower *= 2)
      next[narrower] += tensor.numel() * tensor.element_size();
  }
  for (const auto& [name, tensor] : state) {
    if (!is_utf8(name)) fail({"save: the name ", excerpt(name), " is not UTF-8"});
    if (name == metadata_key) fail({"save: the format reserves the name ", metadata_key});
    std::int64_t& offset = next[tensor.element_size()];
    const std::int64_t begin = std::exchange(offset, offset + tensor.numel() * tensor.element_size());
    header += join({",", json_quoted(name), R"(:{"dtype":")", stored_type(tensor.dtype()).in_safetensors,
                    R"(","shape":)", tensor.shape(), R"(,"data_offsets":)", Shape{begin, offset}, "}"});
  }
  header += '}';
  header.append(63 - (header.size() + 7) % 64, ' ');
  if (header.size() > most_header_bytes)
    fail({"save: the names and metadata take ", header.size(), " bytes, and the limit is 100 MB"});
  file.write(little_endian(header.size(), 8) + header);
  for (const std::int64_t width : {8, 4, 2, 1}) {
    for (const auto& [name, tensor] : state) {
      if (tensor.element_size() == width) file.write(bytes_of(on_host(tensor)));
    }
  }
}

}  // namespace gradwell::detail

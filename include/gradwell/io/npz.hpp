// NumPy's .npz: a ZIP archive with one .npy file for each array.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "gradwell/io/atomic_file.hpp"
#include "gradwell/io/npy.hpp"
#include "gradwell/io/zip_reader.hpp"
#include "gradwell/tensor/state_dict.hpp"

namespace gradwell::detail {

/// What macOS adds to an archive, beside each file.
inline bool is_finder_metadata(std::string_view name) {
  return name.starts_with("__MACOSX/") && name.find("/._") != std::string_view::npos;
}

/// Members that cannot be loaded as tensors are listed in the result's `left_out()`, with the reasons.
GRADWELL_LAZY StateDict read_npz(const FileBytes& file, std::int64_t max_bytes) {
  const std::vector<ZipMember> members = ZipDirectory(file.name(), file.bytes()).members();
  std::uint64_t total = 0;
  for (const ZipMember& member : members) {
    total += member.size;
    if (total > static_cast<std::uint64_t>(max_bytes))
      fail({file.name(), ": unpacked, it is larger than the limit, max_bytes = ", max_bytes});
  }
  file.release_pages();  // the members' headers lie all over the file
  ByteBudget budget(max_bytes);
  StateDict state;
  for (const ZipMember& member : members) {
    if (member.name.ends_with('/') || is_finder_metadata(member.name)) continue;
    const bool is_named_npy = member.name.ends_with(".npy");
    const std::string key(member.name.substr(0, member.name.size() - (is_named_npy ? 4 : 0)));
    const std::string place = join({file.name(), ", array ", excerpt(key)});
    if (state.contains(key) || state.left_out().contains(key)) fail({place, ": there are two of that name"});
    ZipStream stream(file, place, member);
    add_or_leave_out(state, key, [&] {
      if (!is_named_npy) {
        std::string start(std::min<std::uint64_t>(member.size, npy_magic.size()), '\0');
        ZipStream(file, place, member).read(start.data(), start.size());
        if (start != npy_magic) throw UnsupportedArray(place + ": this is not a .npy array, but another kind of file");
      }
      return read_npy(place, member.size, budget, [&](char* to, std::uint64_t count) { stream.read(to, count); });
    });
    stream.verify_rest();  // or a damaged header would pass for an unknown type
  }
  return state;
}

/// Writes members uncompressed, like `numpy.savez`. It always uses ZIP64 sizes, so large files need no special case.
GRADWELL_LAZY void write_npz(AtomicFile& file, const StateDict& state) {
  const auto u16 = [](std::uint64_t value) { return little_endian(value, 2); };
  const auto u32 = [](std::uint64_t value) { return little_endian(value, 4); };
  const auto u64 = [](std::uint64_t value) { return little_endian(value, 8); };
  const std::string version = u16(45);
  const std::string wide = u32(ZipFormat::see_wide_field);
  std::string directory;
  for (const auto& [key, tensor] : state) {
    const std::string name = key + ".npy";
    if (!is_utf8(key)) fail({"save: the name ", excerpt(key), " is not UTF-8"});
    if (name.size() > 0xFFFF || name.find('\0') != std::string::npos || is_finder_metadata(name))
      fail({"save: an .npz file cannot hold the name ", excerpt(key)});
    const AnyTensor host = on_host(tensor);
    const std::string header = npy_header(host);
    const std::string size = u64(header.size() + bytes_of(host).size());
    // Flag the names as UTF-8. The date is fixed at 1 January 1980, so that the same tensors give the same bytes.
    const std::string common = join({version, u16(1U << 11), u16(ZipFormat::stored), u16(0), u16(0x21),
                                     u32(crc_of(bytes_of(host), crc_of(header))), wide, wide, u16(name.size())});
    directory += join({ZipFormat::central_header, version, common, u16(28), std::string(10, '\0'), wide, name, u16(1),
                       u16(24), size, size, u64(file.size())});
    file.write(join({ZipFormat::local_header, common, u16(20), name, u16(1), u16(16), size, size, header}));
    file.write(bytes_of(host));
  }
  const std::uint64_t start = file.size();
  file.write(directory);
  if (state.empty()) return file.write(join({ZipFormat::end, std::string(18, '\0')}));  // NumPy goes by the first bytes
  file.write(join({ZipFormat::wide_end, u64(44), version, version, u64(0), u64(state.size()), u64(state.size()),
                   u64(directory.size()), u64(start), ZipFormat::wide_end_locator, u32(0), u64(file.size()), u32(1),
                   ZipFormat::end, u32(0), wide, wide, wide, u16(0)}));
}

}  // namespace gradwell::detail

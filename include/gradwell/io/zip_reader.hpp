// The subset of ZIP that .npz files use: stored and deflated members, with 64-bit sizes.
#pragma once

#include <zlib.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "gradwell/io/stored_tensor.hpp"

namespace gradwell::detail {

struct ZipFormat {
  static constexpr std::string_view local_header = "PK\3\4";
  static constexpr std::string_view central_header = "PK\1\2";
  static constexpr std::string_view end = "PK\5\6";
  static constexpr std::string_view wide_end = "PK\6\6";
  static constexpr std::string_view wide_end_locator = "PK\6\7";
  static constexpr std::uint64_t see_wide_field = 0xFFFFFFFF;
  static constexpr std::uint64_t stored = 0;
  static constexpr std::uint64_t deflated = 8;
};

struct ZipMember {
  std::string_view name;
  std::string_view packed;
  std::uint64_t size;
  std::uint64_t crc;
  bool is_deflated;
};

/// Reads the central directory at the archive's end, which has the true sizes. A member's local header may lack them.
class ZipDirectory {
 public:
  ZipDirectory(const std::string& name, std::string_view bytes) : name_(name), bytes_(bytes) {}

  GRADWELL_LAZY
  [[nodiscard]] std::vector<ZipMember> members() const {
    const std::size_t tail = bytes_.size() - std::min<std::size_t>(bytes_.size(), 22 + 0xFFFF);
    const std::size_t found = bytes_.substr(tail).rfind(ZipFormat::end);
    if (found == std::string_view::npos || tail + found + 22 > bytes_.size())
      fail({name_, ": the file is cut short: its ZIP directory is missing"});
    const std::size_t end = tail + found;
    const bool is_wide = end >= 20 && bytes_.substr(end - 20).starts_with(ZipFormat::wide_end_locator);
    ByteReader summary =
        is_wide ? record(record(end - 20, ZipFormat::wide_end_locator, 4).number(8), ZipFormat::wide_end, 28)
                : record(end, ZipFormat::end, 6);
    const std::uint64_t count = summary.number(is_wide ? 8 : 2);
    summary.take(is_wide ? 8 : 4);
    std::uint64_t next = summary.number(is_wide ? 8 : 4);

    std::vector<ZipMember> found_members;
    std::uint64_t packed = 0;
    while (found_members.size() < count) {
      packed += found_members.emplace_back(member_at(next)).packed.size();
      if (packed > bytes_.size()) fail({name_, ": the file is corrupt: its members overlap"});
    }
    // The count may have been damaged, which would hide members.
    if (bytes_.substr(std::min<std::uint64_t>(next, bytes_.size())).starts_with(ZipFormat::central_header))
      fail({name_, ": the file is corrupt: it has more members than its directory counts"});
    return found_members;
  }

 private:
  /// Checks the signature of the record at `offset`, and returns a reader positioned `skipped` bytes after the
  /// signature.
  [[nodiscard]] ByteReader record(std::uint64_t offset, std::string_view signature, std::size_t skipped) const {
    ByteReader reader(name_, bytes_, "the ZIP directory");
    reader.take(offset);
    if (reader.take(4) != signature) fail({name_, ": the file is corrupt: there is no ZIP record at byte ", offset});
    reader.take(skipped);
    return reader;
  }

  /// Reads the directory entry at `offset`, and advances `offset` to the next one.
  ZipMember member_at(std::uint64_t& offset) const {
    ByteReader entry = record(offset, ZipFormat::central_header, 4);
    const bool is_encrypted = (entry.number(2) & 1U) != 0;
    const std::uint64_t method = entry.number(2);
    entry.take(4);
    const std::uint64_t crc = entry.number(4);
    std::uint64_t packed_size = entry.number(4);
    std::uint64_t size = entry.number(4);
    const std::uint64_t name_length = entry.number(2);
    const std::uint64_t extra_length = entry.number(2);
    const std::uint64_t comment_length = entry.number(2);
    entry.take(8);
    std::uint64_t start = entry.number(4);
    const std::string_view member = entry.take(name_length);
    for (ByteReader extras(name_, entry.take(extra_length), "a ZIP extra field"); extras.rest().size() >= 4;) {
      const bool holds_sizes = extras.number(2) == 1;
      ByteReader field(name_, extras.take(extras.number(2)), "a ZIP extra field");
      for (std::uint64_t* value : {&size, &packed_size, &start}) {
        if (holds_sizes && *value == ZipFormat::see_wide_field) *value = field.number(8);
      }
    }
    offset += 46 + name_length + extra_length + comment_length;
    if (is_encrypted || (method != ZipFormat::stored && method != ZipFormat::deflated))
      fail({name_, ": ", excerpt(member), " is encrypted, or packed with another method than deflate"});

    ByteReader local = record(start, ZipFormat::local_header, 22);
    const std::uint64_t own_name_length = local.number(2);
    const std::uint64_t own_extra_length = local.number(2);
    if (local.take(own_name_length) != member)
      fail({name_, ": the file is corrupt: ", excerpt(member), " has two names"});
    local.take(own_extra_length);
    const std::string_view packed = local.take(packed_size);
    // Deflate shrinks data 1,032 times at best.
    if (method == ZipFormat::stored ? size != packed_size : size / 1032 > packed_size)
      fail({name_, ": the file is corrupt: ", excerpt(member), " claims ", size, " bytes, from ", packed_size});
    return {member, packed, size, crc, method == ZipFormat::deflated};
  }

  const std::string& name_;
  std::string_view bytes_;
};

/// Reads and decompresses a member sequentially. The read that reaches its end verifies the checksum.
class ZipStream {
 public:
  ZipStream(const FileBytes& file, const std::string& name, const ZipMember& member)
      : file_(file), name_(name), rest_(member) {
    if (inflateInit2(&stream_, -MAX_WBITS) != Z_OK) throw OutOfMemoryError(name + ": zlib has no memory");
  }
  ZipStream(const ZipStream&) = delete;
  ZipStream& operator=(const ZipStream&) = delete;
  ~ZipStream() { inflateEnd(&stream_); }

  void read(char* to, std::uint64_t count) {
    if (rest_.is_deflated) {
      unpack(to, count);
    } else {
      take_packed(to, count);
    }
    crc_ = crc_of({to, count}, crc_);
    rest_.size -= count;
    if (rest_.size == 0 && crc_ != rest_.crc) fail({name_, ": the data is corrupt: its checksum is wrong"});
  }

  /// Reads to the end, only to verify the checksum.
  void verify_rest() {
    std::string unused(std::min<std::uint64_t>(rest_.size, 1U << 18), '\0');
    while (rest_.size > 0) read(unused.data(), std::min<std::uint64_t>(rest_.size, unused.size()));
  }

 private:
  void take_packed(char* to, std::size_t count) {
    file_.copy_out(rest_.packed.substr(0, count), to);
    rest_.packed.remove_prefix(count);
  }

  void unpack(char* to, std::uint64_t count) {
    constexpr std::uint64_t most = 1U << 30;
    for (char* const end = to + count; to != end; to = reinterpret_cast<char*>(stream_.next_out)) {
      if (stream_.avail_in == 0) {
        input_.resize(std::min<std::size_t>(rest_.packed.size(), 1U << 18));
        take_packed(input_.data(), input_.size());
        stream_.next_in = reinterpret_cast<Bytef*>(input_.data());
        stream_.avail_in = static_cast<uInt>(input_.size());
      }
      stream_.next_out = reinterpret_cast<Bytef*>(to);
      stream_.avail_out = static_cast<uInt>(std::min<std::uint64_t>(end - to, most));
      const int status = inflate(&stream_, Z_NO_FLUSH);
      if (status != Z_OK && (status != Z_STREAM_END || reinterpret_cast<char*>(stream_.next_out) != end))
        fail({name_, ": the packed data is corrupt, or ends early"});
    }
  }

  const FileBytes& file_;
  const std::string& name_;
  ZipMember rest_;
  std::string input_;
  z_stream stream_{};
  std::uint32_t crc_ = 0;
};

}  // namespace gradwell::detail

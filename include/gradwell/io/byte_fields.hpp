// The fields that binary formats are made of: numbers in either byte order, runs of bytes, and checksums.
#pragma once

#include <zlib.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>

#include "gradwell/base/error.hpp"

namespace gradwell::detail {

static_assert(std::endian::native == std::endian::little, "gradwell: the file formats need a little-endian processor");

/// Takes fields from the front of some bytes, and never reads past them.
class ByteReader {
 public:
  /// `name` must outlive it.
  ByteReader(const std::string& name, std::string_view bytes, const char* part)
      : name_(name), rest_(bytes), part_(part) {}

  std::string_view take(std::uint64_t count) {
    if (count > rest_.size())
      fail({name_, ": the file is cut short or corrupt: ", part_, " needs ", count, " more bytes, but ", rest_.size(),
            " are left"});
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  /// Reads a little-endian unsigned integer of up to 8 bytes.
  std::uint64_t number(std::size_t bytes) {
    std::uint64_t value = 0;
    std::memcpy(&value, take(bytes).data(), bytes);
    return value;
  }

  [[nodiscard]] std::string_view rest() const { return rest_; }

 private:
  const std::string& name_;
  std::string_view rest_;
  const char* part_;
};

inline std::string little_endian(std::uint64_t value, std::size_t bytes) {
  return {reinterpret_cast<const char*>(&value), bytes};
}

inline std::uint32_t big_endian(std::string_view bytes) {
  std::uint32_t value = 0;
  for (const char byte : bytes) value = value << 8U | static_cast<std::uint8_t>(byte);
  return value;
}

inline std::uint32_t crc_of(std::string_view bytes, std::uint32_t before = 0) {
  if (bytes.empty()) return before;  // for a null pointer, zlib would reset the CRC
  return static_cast<std::uint32_t>(crc32_z(before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

}  // namespace gradwell::detail

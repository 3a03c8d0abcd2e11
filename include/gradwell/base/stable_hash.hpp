#pragma once

#include <cstdint>
#include <string_view>

namespace gradwell::detail {

/// FNV-1a, which is the same on every machine and in every run.
inline std::uint64_t hash_of(std::string_view bytes) {
  std::uint64_t hash = 0xCBF29CE484222325U;
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001B3U;
  return hash;
}

}  // namespace gradwell::detail

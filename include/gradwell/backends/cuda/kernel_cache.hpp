// An on-disk cache of compiled kernels, one per file. Read and write failures are ignored: they only cost a recompile.
#pragma once

#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <string_view>
#include <system_error>

#include "gradwell/base/error.hpp"
#include "gradwell/base/stable_hash.hpp"

namespace gradwell::detail::cuda {

/// Each file holds the full key, a checksum and the binary, so that hash collisions and corruption are detected.
class KernelCacheEntry {
 public:
  /// `key` must include everything that the binary depends on.
  explicit KernelCacheEntry(std::string key) : key_(std::move(key)) {
    if (const std::filesystem::path place = folder(); !place.empty()) path_ = place / join({hash_of(key_), ".kernel"});
  }

  /// Returns the cached binary, or an empty string if it is missing or corrupt.
  [[nodiscard]] std::string read() const {
    std::error_code ignored;
    if (!std::filesystem::is_regular_file(path_, ignored)) return {};
    std::ifstream file(path_, std::ios::binary);
    std::string key;
    std::string sum;
    std::getline(std::getline(file, key, '\0'), sum, '\0');
    if (!file || key != key_) return {};
    std::ostringstream rest;
    rest << file.rdbuf();
    const std::string binary = rest.str();
    return sum == join({hash_of(binary)}) ? binary : std::string();
  }

  /// Writes a temporary file and renames it, so that other processes never see a partial file.
  void write(const std::string& binary) const {
    if (path_.empty()) return;
    static std::atomic<std::uint64_t> written{0};
    const std::filesystem::path partial = join({path_.string(), ".", getpid(), ".", ++written});
    std::error_code failure;
    std::filesystem::create_directories(path_.parent_path(), failure);
    std::ofstream file(partial, std::ios::binary);
    file << key_ << '\0' << join({hash_of(binary)}) << '\0' << binary;
    file.close();
    if (file) std::filesystem::rename(partial, path_, failure);
    std::filesystem::remove(partial, failure);
  }

 private:
  static std::filesystem::path folder() {
    if (const char* named = std::getenv("GRADWELL_KERNEL_CACHE")) return named;
    const char* caches = std::getenv("XDG_CACHE_HOME");
    if (caches != nullptr && *caches != '\0') return std::filesystem::path(caches) / "gradwell/kernels";
    const char* home = std::getenv("HOME");
    return home != nullptr && *home != '\0' ? std::filesystem::path(home) / ".cache/gradwell/kernels" : "";
  }

  std::string key_;
  std::filesystem::path path_;
};

}  // namespace gradwell::detail::cuda

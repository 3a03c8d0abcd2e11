// Compiled kernels on disk, one a file. A cache that cannot be read or written only costs time.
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

/// A file holds its whole key, the binary's checksum and the binary, so neither a clash of names nor damage can pass.
class KernelCacheEntry {
 public:
  /// `key` is all that the binary depends on.
  explicit KernelCacheEntry(std::string key) : key_(std::move(key)) {
    if (const std::filesystem::path place = folder(); !place.empty()) path_ = place / join({hash_of(key_), ".kernel"});
  }

  /// Empty if there is none.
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

  /// Other processes see the whole file, or none.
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

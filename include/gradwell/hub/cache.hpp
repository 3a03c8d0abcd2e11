// One repository's folder in the cache that huggingface_hub uses too:
//
//   blobs/HASH               a file's bytes, or HASH.incomplete while they arrive
//   snapshots/COMMIT/NAME    a link to its blob
//   refs/REVISION            the commit that a branch or a tag had last
//   .no_exist/COMMIT/NAME    marks a file that the commit lacks
#pragma once

#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <memory>
#include <string>
#include <vector>

#include "gradwell/gradwell.hpp"
#include "gradwell/io/atomic_file.hpp"

namespace gradwell::detail {

/// An empty variable counts as unset.
inline std::string variable_or(const char* name, const std::string& fallback) {
  const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr && *value != '\0' ? value : fallback;
}

/// Python's client expands a leading ~ in these variables too.
inline std::filesystem::path path_variable_or(const char* name, const std::filesystem::path& fallback) {
  const std::string value = variable_or(name, fallback.string());
  return value.starts_with("~/") ? variable_or("HOME", ".") + value.substr(1) : value;
}

inline std::filesystem::path hub_home() {
  return path_variable_or("HF_HOME", path_variable_or("XDG_CACHE_HOME", "~/.cache") / "huggingface");
}

/// Empty if the file cannot be read.
inline std::string first_word_in(const std::filesystem::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

inline bool is_hex(std::string_view text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

/// Whether a name with slashes stays below the folder that it is joined to.
inline bool stays_inside(const std::string& name) {
  const std::string padded = "/" + name + "/";
  const auto is_odd = [](unsigned char byte) { return byte < ' ' || byte == '\\'; };
  return std::none_of(name.begin(), name.end(), is_odd) && padded.find("//") == std::string::npos &&
         padded.find("/./") == std::string::npos && padded.find("/../") == std::string::npos;
}

/// The hub names a large file by its SHA-256, and a small one as git does.
inline bool has_hash(const std::filesystem::path& path, const std::string& hash) {
  const bool is_git = hash.size() == 40;
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), &EVP_MD_CTX_free);
  if (!context || EVP_DigestInit_ex(context.get(), is_git ? EVP_sha1() : EVP_sha256(), nullptr) != 1)
    fail({"hub: OpenSSL cannot compute ", is_git ? "SHA-1" : "SHA-256"});
  const std::string header = join({"blob ", std::filesystem::file_size(path)});
  if (is_git) EVP_DigestUpdate(context.get(), header.c_str(), header.size() + 1);
  std::ifstream file(path, std::ios::binary);
  for (std::vector<char> block(1 << 18); file.read(block.data(), std::ssize(block)).gcount() > 0;)
    EVP_DigestUpdate(context.get(), block.data(), static_cast<std::size_t>(file.gcount()));
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  EVP_DigestFinal_ex(context.get(), digest.data(), nullptr);
  for (std::size_t i = 0; i < hash.size(); ++i) {
    if (hash[i] != "0123456789abcdef"[i % 2 == 0 ? digest[i / 2] / 16 : digest[i / 2] % 16]) return false;
  }
  return true;
}

/// Waits for any other process, Python's too, that holds it.
class FileLock {
 public:
  explicit FileLock(const std::filesystem::path& path) {
    std::filesystem::create_directories(path.parent_path());
    file_ = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0664);
    if (file_ < 0) fail({path.string(), ": cannot be made: ", std::generic_category().message(errno)});
    while (flock(file_, LOCK_EX) != 0 && errno == EINTR) {  // where a file system has no locks, the hash still guards
    }
  }
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock() { close(file_); }

 private:
  int file_;
};

/// Callers check each name with `stays_inside`, and each hash with `is_hex`.
class RepositoryCache {
  using Path = std::filesystem::path;

 public:
  explicit RepositoryCache(std::string repository) {
    if (const std::size_t slash = repository.find('/'); slash != std::string::npos) repository.replace(slash, 1, "--");
    const Path by_older_name = path_variable_or("HUGGINGFACE_HUB_CACHE", hub_home() / "hub");
    folder_ = std::filesystem::absolute(path_variable_or("HF_HUB_CACHE", by_older_name)) / ("models--" + repository);
  }

  [[nodiscard]] const Path& folder() const { return folder_; }
  [[nodiscard]] Path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  [[nodiscard]] Path blob(const std::string& hash) const { return folder_ / "blobs" / hash; }
  [[nodiscard]] Path lock_of(const std::string& hash) const {
    return folder_.parent_path() / ".locks" / folder_.filename() / (hash + ".lock");
  }

  /// Empty if it is not known.
  [[nodiscard]] std::string commit_of(const std::string& revision) const {
    const std::string commit = first_word_in(folder_ / "refs" / revision);
    return is_hex(commit, 40) ? commit : "";
  }
  void set_commit(const std::string& revision, const std::string& commit) const {
    if (commit_of(revision) != commit) save_text(with_folder(folder_ / "refs" / revision), commit);
  }

  [[nodiscard]] bool is_absent(const std::string& commit, const std::string& name) const {
    return std::filesystem::exists(folder_ / ".no_exist" / commit / name);
  }
  void note_absent(const std::string& commit, const std::string& name) const {
    save_text(with_folder(folder_ / ".no_exist" / commit / name), "");
  }

  /// The link is relative, so that the cache can be moved.
  void link(const std::string& commit, const std::string& name, const std::string& hash) const {
    const Path place = with_folder(snapshot(commit) / name);
    if (std::filesystem::exists(place)) return;
    std::filesystem::remove(place);  // a link whose blob was deleted
    std::filesystem::create_symlink(blob(hash).lexically_relative(place.parent_path()), place);
  }

  static Path with_folder(const Path& file) {
    std::filesystem::create_directories(file.parent_path());
    return file;
  }

 private:
  Path folder_;
};

}  // namespace gradwell::detail

// Replaces a file atomically, so that a kill, a power cut or a full disk leaves the previous one intact.
#pragma once

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>

#include "gradwell/io/file_bytes.hpp"

namespace gradwell {
namespace detail {

class AtomicFile {
 public:
  [[gnu::cold]] explicit AtomicFile(const std::filesystem::path& path) : name_(path.string()), target_(path) {
    struct stat old {};
    const bool exists = ::stat(name_.c_str(), &old) == 0;
    if (exists && !S_ISREG(old.st_mode)) {  // a pipe or a device cannot be replaced
      is_direct_ = true;
      file_.reset(::open(name_.c_str(), O_WRONLY | O_CLOEXEC));
      check(file_.get() >= 0);
      return;
    }
    check(!exists || ::access(name_.c_str(), W_OK) == 0);
    std::error_code ignored;
    for (int links = 0; links < 40 && std::filesystem::is_symlink(target_, ignored); ++links)
      target_ = target_.parent_path() / std::filesystem::read_symlink(target_, ignored);
    folder_ = target_.has_parent_path() ? target_.parent_path() : ".";
#ifdef O_TMPFILE
    // A file with no name leaves nothing behind if the process is killed.
    if (::access("/proc/self/fd", X_OK) == 0)
      file_.reset(::open(folder_.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666));
#endif
    if (file_.get() < 0) {
      take_name([this](const char* name) {
        file_.reset(::open(name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666));
        return file_.get() >= 0;
      });
    }
    if (exists) (void)::fchmod(file_.get(), old.st_mode & 0777U);
  }

  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile() {
    if (!temporary_.empty()) ::unlink(temporary_.c_str());
  }

  void write(std::string_view bytes) {
    size_ += bytes.size();
    while (!bytes.empty()) {
      const ssize_t done = ::write(file_.get(), bytes.data(), std::min<std::size_t>(bytes.size(), 1U << 30));
      check(done >= 0 || errno == EINTR);
      bytes.remove_prefix(done > 0 ? static_cast<std::size_t>(done) : 0);
    }
  }

  [[nodiscard]] std::uint64_t size() const { return size_; }

  void commit() {
    if (is_direct_) return;
    check(flush(file_) || errno == EINVAL);
    if (temporary_.empty()) {
      const std::string open_file = join({"/proc/self/fd/", file_.get()});
      take_name([&](const char* name) {
        return ::linkat(AT_FDCWD, open_file.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
      });
    }
    check(std::rename(temporary_.c_str(), target_.c_str()) == 0);
    temporary_.clear();
    const Descriptor folder(::open(folder_.c_str(), O_RDONLY | O_CLOEXEC));
    if (folder.get() >= 0) (void)flush(folder);  // so that the new name survives a power cut too
  }

 private:
  static bool flush(const Descriptor& file) {
#ifdef F_FULLFSYNC
    // On macOS, fsync leaves the data in the drive's cache. Some file systems have nothing better.
    if (::fcntl(file.get(), F_FULLFSYNC) == 0) return true;
#endif
    return ::fsync(file.get()) == 0;
  }

  void check(bool succeeded) const {
    if (!succeeded) fail_system(name_, "written");
  }

  template <class Create>
  void take_name(const Create& create) {
    for (int attempt = 0;; ++attempt) {
      std::string name = (folder_ / join({".gradwell-", ::getpid(), "-", attempt, ".tmp"})).string();
      if (create(name.c_str())) return temporary_.swap(name);
      check(errno == EEXIST);
    }
  }

  std::string name_;
  std::filesystem::path target_;
  std::filesystem::path folder_;
  std::string temporary_;
  Descriptor file_;
  std::uint64_t size_ = 0;
  bool is_direct_ = false;
};

}  // namespace detail

/// Writes `text`, or any other bytes, to a file. Like `save`, it replaces an existing file atomically.
/// @throws Error if the file cannot be written.
inline void save_text(const std::filesystem::path& path, std::string_view text) {
  detail::AtomicFile file(path);
  file.write(text);
  file.commit();
}

}  // namespace gradwell

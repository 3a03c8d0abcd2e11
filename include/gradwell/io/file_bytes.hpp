// A whole file in memory: mapped if it is large, and read otherwise.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "gradwell/runtime/storage.hpp"

namespace gradwell::detail {

[[noreturn, gnu::cold]] inline void fail_system(const std::string& name, const char* action) {
  fail({name, ": cannot be ", action, ": ", std::generic_category().message(errno)});
}

class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { reset(-1); }

  [[nodiscard]] int get() const { return number_; }
  void reset(int number) {
    if (const int old = std::exchange(number_, number); old >= 0) ::close(old);
  }

 private:
  int number_;
};

class FileBytes final : public MemoryOwner {
 public:
  static constexpr std::int64_t least_mapped = std::int64_t{16} << 20;

  [[gnu::cold]] FileBytes(const std::filesystem::path& path, std::int64_t max_bytes) : name_(path.string()) {
    refuse_if_tracing("reading a file");
    file_.reset(::open(name_.c_str(), O_RDONLY | O_CLOEXEC));
    struct stat status {};
    if (file_.get() < 0 || ::fstat(file_.get(), &status) != 0) fail_system(name_, "read");
    const auto check_size = [&](std::int64_t bytes) {
      if (bytes > max_bytes) fail({name_, ": it is larger than the limit, max_bytes = ", max_bytes});
    };
    check_size(status.st_size);
    if (S_ISREG(status.st_mode) && status.st_size >= least_mapped) {
      // Private, so that tensors may be written without changing the file.
      const auto size = static_cast<std::size_t>(status.st_size);
      void* const mapped = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file_.get(), 0);
      if (mapped != MAP_FAILED) {  // NOLINT(performance-no-int-to-ptr)
        bytes_ = {static_cast<const char*>(mapped), size};
        is_mapped_ = true;
        return;
      }
    }
    std::size_t filled = 0;
    for (read_.resize(static_cast<std::size_t>(status.st_size) + 1);;) {  // a pipe does not know its size
      if (filled == read_.size()) read_.resize(2 * filled + 4096);
      const ssize_t got = ::read(file_.get(), read_.data() + filled, read_.size() - filled);
      if (got == 0) break;
      if (got < 0 && errno != EINTR) fail_system(name_, "read");
      filled += got > 0 ? static_cast<std::size_t>(got) : 0;
      check_size(static_cast<std::int64_t>(filled));
    }
    bytes_ = {read_.data(), filled};
    file_.reset(-1);
  }

  ~FileBytes() override {
    if (is_mapped_) ::munmap(const_cast<char*>(bytes_.data()), bytes_.size());
  }

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] std::string_view bytes() const { return bytes_; }
  [[nodiscard]] bool is_mapped() const { return is_mapped_; }

  /// Copies a part of `bytes()`. A mapped file is read with `pread`, bypassing the mapping, so that its pages do not
  /// stay resident beside the copy, and so that a file truncated meanwhile gives an error instead of SIGBUS.
  void copy_out(std::string_view part, char* to) const {
    if (!is_mapped_) return (void)part.copy(to, part.size());
    for (std::size_t done = 0; done < part.size();) {
      const ssize_t got = ::pread(file_.get(), to + done, std::min<std::size_t>(part.size() - done, 1U << 30),
                                  static_cast<off_t>(part.data() + done - bytes_.data()));
      if (got == 0) fail({name_, ": the file was cut short while it was being read"});
      if (got < 0 && errno != EINTR) fail_system(name_, "read");
      done += got > 0 ? static_cast<std::size_t>(got) : 0;
    }
  }

  /// Releases the mapping's resident pages. No tensor may be using them.
  void release_pages() const {
    if (is_mapped_) ::madvise(const_cast<char*>(bytes_.data()), bytes_.size(), MADV_DONTNEED);
  }

 private:
  std::string name_;
  Descriptor file_;  // open only while it is mapped
  std::string read_;
  std::string_view bytes_;
  bool is_mapped_ = false;
};

}  // namespace gradwell::detail

// Reads a file that may be gzipped. Compression is detected from the content, not the name.
#pragma once

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <system_error>

#include "gradwell/runtime/tracing.hpp"

namespace gradwell::detail {

class InputFile {
 public:
  [[gnu::cold]] explicit InputFile(const std::filesystem::path& path) : name_(path.string()) {
    refuse_if_tracing("reading a file");
    std::error_code error;
    // A pipe does not know its size.
    stored_bytes_ = std::filesystem::is_fifo(path, error) ? 0 : std::filesystem::file_size(path, error);
    if (!error) file_.reset(gzopen(name_.c_str(), "rb"));
    if (!error && !file_) error.assign(errno, std::generic_category());
    if (!file_) fail({name_, ": cannot be read: ", error.message()});
    gzbuffer(file_.get(), 1U << 17);
  }

  [[nodiscard]] const std::string& name() const { return name_; }

  /// The size on disk, before decompression; 0 for a pipe.
  [[nodiscard]] std::uint64_t stored_size() const { return stored_bytes_; }

  /// An upper bound on the decompressed size, known before reading. Deflate shrinks data 1,032 times at best.
  [[nodiscard]] std::uint64_t largest_size() const {
    if (stored_bytes_ == 0) return ~std::uint64_t{0};  // a pipe
    return stored_bytes_ * (gzdirect(file_.get()) != 0 ? 1 : 1032);
  }

  /// Gives fewer than `bytes` only at the file's end, where the gzip checksum has been verified.
  std::size_t read(void* buffer, std::size_t bytes) {
    std::size_t done = 0;
    while (done < bytes) {
      const auto wanted = static_cast<unsigned>(std::min<std::size_t>(bytes - done, 1U << 30));
      const int got = gzread(file_.get(), static_cast<std::byte*>(buffer) + done, wanted);
      int status = Z_OK;
      gzerror(file_.get(), &status);
      if (status == Z_BUF_ERROR) fail({name_, ": the file is cut short: its gzip stream ends early"});
      if (status == Z_ERRNO) fail({name_, ": cannot be read: ", std::generic_category().message(errno)});
      if (status != Z_OK) fail({name_, ": the gzip data is corrupt"});
      if (got <= 0) break;
      done += static_cast<std::size_t>(got);
    }
    return done;
  }

 private:
  struct Close {
    void operator()(gzFile file) const { gzclose(file); }
  };

  std::string name_;
  std::uint64_t stored_bytes_ = 0;
  std::unique_ptr<gzFile_s, Close> file_;
};

}  // namespace gradwell::detail

// Says what a file is when it is not what was asked for, and what to do about it.
#pragma once

#include <string>
#include <string_view>

#include "gradwell/io/npy.hpp"
#include "gradwell/io/safetensors.hpp"
#include "gradwell/io/zip_reader.hpp"

namespace gradwell::detail {

/// torch.save writes a ZIP archive around a pickle, or in its older format a bare one.
inline bool is_pickle(const FileBytes& file) {
  const std::string_view bytes = file.bytes();
  if (bytes.size() <= 8 || looks_like_safetensors(bytes)) return false;
  if (!bytes.starts_with("PK")) return bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5;
  for (const ZipMember& member : ZipDirectory(file.name(), bytes).members()) {
    if (member.name.ends_with("/data.pkl")) return true;
  }
  return false;
}

[[noreturn, gnu::cold]] inline void fail_format(const FileBytes& file, const char* expected) {
  const std::string_view bytes = file.bytes();
  const std::string kind =
      bytes.empty()                              ? "it is empty"
      : bytes.size() <= 8                        ? "it is cut short"
      : bytes.starts_with("version https://git") ? "it is a Git LFS pointer: run git lfs pull"
      : bytes.starts_with("\x1F\x8B")            ? "it is gzipped: unpack it first"
      : bytes.starts_with('<')                   ? "it looks like a web page, from a download that failed"
      : bytes.starts_with("././@PaxHeader")
          ? "it is a tar archive, as PyTorch 0.1 wrote: load it there, and save it again"
      : is_pickle(file) ? "it is a PyTorch pickle: load reads it, and save can then write it as safetensors"
      : bytes.starts_with(npy_magic)                             ? "it is a .npy file: use load_npy"
      : looks_like_safetensors(bytes) || bytes.starts_with("PK") ? "it holds named tensors: use load"
                                                                 : "it starts with " + excerpt(bytes.substr(0, 12));
  fail({file.name(), ": this is not ", expected, ": ", kind});
}

}  // namespace gradwell::detail

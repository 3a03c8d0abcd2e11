// Says what a file is when it is not what was asked for, and what to do about it.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "gradwell/io/npy.hpp"
#include "gradwell/io/safetensors.hpp"
#include "gradwell/io/zip_reader.hpp"

namespace gradwell::detail {

/// A path as a Python literal. Python spells a byte of a file's name that is not UTF-8 as a lone surrogate.
inline std::string python_path(std::string_view path) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string literal = "\"";
  while (!path.empty()) {
    const std::size_t length = utf8_length(path);
    const auto byte = static_cast<unsigned char>(path[0]);
    const std::string quoted = json_quoted(path.substr(0, length));
    literal += length > 0 ? quoted.substr(1, quoted.size() - 2)
                          : std::string{'\\', 'u', 'd', 'c', digits[byte >> 4U], digits[byte & 15U]};
    path.remove_prefix(length > 0 ? length : 1);
  }
  return literal + '"';
}

/// Throws an error that includes a line of Python to convert a pickle, or all its shards, to one safetensors file. The
/// line unwraps a training checkpoint, and names tensors in nested containers by path, as in "generator.0.bias".
[[noreturn, gnu::cold]] inline void fail_pickle(const std::string& name, const std::vector<std::string>& pickles) {
  namespace fs = std::filesystem;
  const fs::path source = name;
  const bool is_hub_model = source.filename().string().starts_with("pytorch_model.bin");
  const std::string stem = (source.parent_path() / (is_hub_model ? "model" : source.stem())).string();
  std::string target = stem + ".safetensors";
  std::error_code ignored;
  for (int number = 2; fs::exists(target, ignored); ++number) target = join({stem, "-", number, ".safetensors"});
  std::string loads;
  for (const std::string& pickle : pickles)
    loads += join({loads.empty() ? "" : " | ", "torch.load(", python_path(pickle), ", map_location=\"cpu\", ",
                   "weights_only=True)"});
  // The lambdas use only their arguments, so the line also runs through exec() in a function.
  fail({name, ": this is a PyTorch pickle, which only Python can open. This line writes its weights to ",
        json_quoted(fs::path(target).filename().string()), ":\n  import torch, safetensors.torch; ",
        R"(unwrap = lambda x: next((x[k] for k in ("state_dict", "model_state_dict", "model") )",
        R"(if isinstance(x, dict) and isinstance(x.get(k), dict)), x); )",
        R"(flat = lambda flat, x, at: {at[1:] or "arr_0": x.detach().to_dense().contiguous().clone()} )",
        R"(if hasattr(x, "to_dense") else {n: t for k, v in (x.items() if isinstance(x, dict) else enumerate(x) )",
        R"(if isinstance(x, (list, tuple)) else ()) for n, t in flat(flat, v, f"{at}.{k}").items()}; )",
        "safetensors.torch.save_file(flat(flat, unwrap(", loads, "), \"\"), ", python_path(target),
        R"(, {"format": "pt"}))"});
}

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
  if (is_pickle(file)) fail_pickle(file.name(), {file.name()});
  const std::string_view bytes = file.bytes();
  const std::string kind = bytes.empty()                              ? "it is empty"
                           : bytes.size() <= 8                        ? "it is cut short"
                           : bytes.starts_with("version https://git") ? "it is a Git LFS pointer: run git lfs pull"
                           : bytes.starts_with("\x1F\x8B")            ? "it is gzipped: unpack it first"
                           : bytes.starts_with('<')       ? "it looks like a web page, from a download that failed"
                           : bytes.starts_with(npy_magic) ? "it is a .npy file: use load_npy"
                           : looks_like_safetensors(bytes) || bytes.starts_with("PK")
                               ? "it holds named tensors: use load"
                               : "it starts with " + excerpt(bytes.substr(0, 12));
  fail({file.name(), ": this is not ", expected, ": ", kind});
}

}  // namespace gradwell::detail

// Saving and loading tensors. A path's ending picks the writer, and a file's content picks the reader.
#pragma once

#include <algorithm>
#include <concepts>
#include <filesystem>
#include <string>

#include "gradwell/io/npz.hpp"
#include "gradwell/io/safetensors_model.hpp"

namespace gradwell {
namespace detail {

/// Functions that take one are templates, so that only programs that call them compile them.
template <class Path>
concept PathLike = std::convertible_to<const Path&, std::filesystem::path>;

GRADWELL_LAZY AnyTensor read_npy_file(const FileBytes& file, std::int64_t max_bytes) {
  std::string_view rest = file.bytes();
  ByteBudget budget(max_bytes);
  return read_npy(file.name(), rest.size(), budget, [&](char* to, std::uint64_t count) {
    file.copy_out(rest.substr(0, count), to);
    rest.remove_prefix(count);
  });
}

GRADWELL_LAZY StateDict read_tensors(FileBytes& file, const ReadOptions& options) {
  const std::string_view bytes = file.bytes();
  if (looks_like_safetensors(bytes) || looks_like_shard_index(bytes))
    return SafetensorsModel<>(file, options.max_bytes).tensors(options.mmap);
  if (bytes.starts_with(npy_magic)) return {{"arr_0", read_npy_file(file, options.max_bytes)}};
  if (!bytes.starts_with("PK") || is_pickle(file)) fail_format(file, "a safetensors, .npz or .npy file");
  return read_npz(file, options.max_bytes);
}

}  // namespace detail

struct SaveOptions {
  Metadata metadata = {};  ///< for safetensors; "format" is "pt" unless it is given, as Hugging Face's loaders want
};

/// Writes a .safetensors or an .npz file. If that fails, the previous file is still whole.
template <detail::PathLike Path>
void save(const Path& path, const StateDict& state, const SaveOptions& options = {}) {
  using namespace detail;
  const std::filesystem::path& target = path;
  const std::string ending = lower_case(target.extension().string());
  if (ending != ".safetensors" && ending != ".npz")
    fail({"save: \"", target.string(), "\" must end in .safetensors or .npz",
          ending == ".npy" ? "; save_npy writes one array" : ""});
  if (ending == ".npz" && !options.metadata.empty()) fail({"save: an .npz file holds no metadata"});
  Metadata metadata = options.metadata;
  metadata.emplace("format", "pt");
  AtomicFile file(target);
  ending == ".npz" ? write_npz(file, state) : write_safetensors(file, state, metadata);
  file.commit();
}

template <detail::PathLike Path>
void save_npy(const Path& path, const AnyTensor& tensor) {
  const AnyTensor host = detail::on_host(tensor);
  detail::AtomicFile file(path);
  file.write(detail::npy_header(host));
  file.write(detail::bytes_of(host));
  file.commit();
}

/// Reads safetensors, .npz or .npy, to the CPU. The one array of a .npy file is named "arr_0".
/// @param path  A file, the JSON index of a model in shards, or a model's folder.
/// @return The tensors. Arrays that no tensor holds, such as strings, are listed in its `left_out()`.
/// @throws Error if the file is damaged, or if all its arrays would be left out.
template <detail::PathLike Path>
StateDict load(const Path& path, const ReadOptions& options = {}) {
  using namespace detail;
  require_json<Path>();
  Ref<MemoryOwner> owner;
  StateDict state = read_tensors(open_bytes(owner, weights_file(path), options.max_bytes), options);
  if (state.empty() && !state.left_out().empty()) fail({state.left_out().begin()->second});
  return state;
}

template <detail::PathLike Path>
AnyTensor load_npy(const Path& path, const ReadOptions& options = {}) {
  const detail::FileBytes file(path, options.max_bytes);
  if (!file.bytes().starts_with(detail::npy_magic)) detail::fail_format(file, "a .npy file");
  return detail::read_npy_file(file, options.max_bytes);
}

/// The text that a safetensors file, or a model's shards, keep beside its tensors.
template <detail::PathLike Path>
Metadata load_metadata(const Path& path, const ReadOptions& options = {}) {
  detail::require_json<Path>();
  detail::FileBytes file(detail::weights_file(path), options.max_bytes);
  return detail::SafetensorsModel<>(file, options.max_bytes).metadata();
}

}  // namespace gradwell

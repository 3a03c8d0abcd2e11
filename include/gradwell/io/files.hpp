// Saving and loading tensors. The path's extension selects the writer, and the file's content selects the reader.
#pragma once

#include <algorithm>
#include <concepts>
#include <filesystem>
#include <map>
#include <string>

#include "gradwell/io/npz.hpp"
#include "gradwell/io/pytorch_file.hpp"
#include "gradwell/io/safetensors_model.hpp"

namespace gradwell {
namespace detail {

/// Anything convertible to a path. Taking one makes a function a template, so only programs that call it compile it.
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

/// `shard_of` is from their index.
GRADWELL_LAZY StateDict read_pickled_shards(const std::string& index,
                                            const std::map<std::string, std::string>& shard_of,
                                            std::int64_t max_bytes) {
  ByteBudget budget(max_bytes);
  std::map<std::string, StateDict> shards;
  StateDict state;
  for (const auto& [name, shard] : shard_of) {
    if (!shards.contains(shard)) {
      const FileBytes file(shard, max_bytes);
      if (!is_pickle(file)) fail_format(file, "a PyTorch pickle, as the first shard is");
      for (const auto& [key, tensor] : shards[shard] = PyTorchFile<>(file, budget).read()) {
        if (state.contains(key))
          fail({shard, ": ", excerpt(key), " is in another shard too: they are not from one save"});
        state.set(key, tensor);
      }
      for (const auto& [key, reason] : shards[shard].left_out()) state.leave_out(key, reason);
    }
    if (!shards[shard].contains(name) && !shards[shard].left_out().contains(name))
      fail({index, ": ", excerpt(name), " is not in ", shard, ": the index and the shards are not from one save"});
  }
  return state;
}

GRADWELL_LAZY StateDict read_tensors(FileBytes& file, const ReadOptions& options) {
  const std::string_view bytes = file.bytes();
  if (ByteBudget budget(options.max_bytes); is_pickle(file)) return PyTorchFile<>(file, budget).read();
  if (looks_like_shard_index(bytes)) {
    const std::map<std::string, std::string> shard_of = Json<>::read_shard_index(file);
    if (!shard_of.empty() && is_pickle(FileBytes(shard_of.begin()->second, options.max_bytes)))
      return read_pickled_shards(file.name(), shard_of, options.max_bytes);
  }
  if (looks_like_safetensors(bytes) || looks_like_shard_index(bytes))
    return SafetensorsModel<>(file, options.max_bytes).tensors(options.mmap);
  if (bytes.starts_with(npy_magic)) return {{"arr_0", read_npy_file(file, options.max_bytes)}};
  if (!bytes.starts_with("PK")) fail_format(file, "a safetensors, PyTorch, .npz or .npy file");
  return read_npz(file, options.max_bytes);
}

}  // namespace detail

/// Options of `save`.
struct SaveOptions {
  Metadata metadata = {};  ///< for safetensors only; "format" defaults to "pt", which Hugging Face's loaders need
};

/// Writes named tensors from any device to a file, and replaces an existing file atomically.
/// @param path  Must end in .safetensors or .npz, which selects the format.
/// @throws Error for another extension, for metadata with .npz, for a name that the format cannot hold, or if the file
///     cannot be written. The previous file is then still intact.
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

/// Writes one tensor from any device in NumPy's .npy format, and replaces an existing file atomically.
/// @throws Error if the file cannot be written.
template <detail::PathLike Path>
void save_npy(const Path& path, const AnyTensor& tensor) {
  const AnyTensor host = detail::on_host(tensor);
  detail::AtomicFile file(path);
  file.write(detail::npy_header(host));
  file.write(detail::bytes_of(host));
  file.commit();
}

/// Reads a safetensors, .npz or .npy file, or one of `torch.save`, to the CPU. A lone array is named "arr_0", and a
/// tensor in nested containers by its path, such as "model.fc.weight". No code in a PyTorch file is ever run.
/// @param path  A file, the JSON index of a sharded model, or a model's folder.
/// @return The tensors. Arrays of unsupported types, such as strings, are listed in its `left_out()`.
/// @throws Error if the file is unreadable, damaged or larger than `max_bytes`, or if all its arrays would be left out.
template <detail::PathLike Path>
StateDict load(const Path& path, const ReadOptions& options = {}) {
  using namespace detail;
  require_json<Path>();
  Ref<MemoryOwner> owner;
  StateDict state = read_tensors(open_bytes(owner, weights_file(path), options.max_bytes), options);
  if (state.empty() && !state.left_out().empty()) fail({state.left_out().begin()->second});
  return state;
}

/// Reads a NumPy .npy file to the CPU, with its stored shape. A stored type that tensors lack, such as uint16, is
/// widened to one that holds its values.
/// @throws Error if the file is unreadable, damaged, not .npy or larger than `max_bytes`, or holds an unsupported type.
template <detail::PathLike Path>
AnyTensor load_npy(const Path& path, const ReadOptions& options = {}) {
  const detail::FileBytes file(path, options.max_bytes);
  if (!file.bytes().starts_with(detail::npy_magic)) detail::fail_format(file, "a .npy file");
  return detail::read_npy_file(file, options.max_bytes);
}

/// Reads the metadata of a safetensors file, without loading its tensors.
/// @param path  A file, the JSON index of a sharded model, or a model's folder. If shards disagree, the first wins.
/// @throws Error if a file is unreadable, damaged or not safetensors.
template <detail::PathLike Path>
Metadata load_metadata(const Path& path, const ReadOptions& options = {}) {
  detail::require_json<Path>();
  detail::FileBytes file(detail::weights_file(path), options.max_bytes);
  return detail::SafetensorsModel<>(file, options.max_bytes).metadata();
}

}  // namespace gradwell

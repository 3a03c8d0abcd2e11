// MNIST, and the data sets in its format, such as Fashion-MNIST.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <system_error>
#include <utility>

#include "gradwell/data/dataset.hpp"
#include "gradwell/io/idx.hpp"

namespace gradwell {
namespace data {

/// Which part of a data set to read: `train` or `test`.
enum class Split : std::uint8_t { train, test };

}  // namespace data

namespace detail {

/// The images and their labels. `Library` is always void: it lets the precompiled library hold the definition.
template <class Library>
std::pair<Tensor<std::uint8_t>, Tensor<std::uint8_t>> read_mnist(const std::filesystem::path& folder,
                                                                 data::Split split);

#if GRADWELL_IO_DEFINITIONS
/// Finds the file under any of the names and subfolders that the usual downloads and unpackers produce.
[[gnu::cold]] inline std::filesystem::path find_mnist_file(const std::filesystem::path& folder, const std::string& stem,
                                                           int ndim) {
  std::error_code error;
  if (!std::filesystem::is_directory(folder, error)) fail({"mnist: \"", folder.string(), "\" is not a folder"});
  const std::string dashed = join({stem, "-idx", ndim, "-ubyte"});
  const std::string dotted = join({stem, ".idx", ndim, "-ubyte"});
  for (const std::string& inside : {std::string(), dashed, std::string("raw"), std::string("MNIST/raw")}) {
    for (const std::string& name : {dashed, dotted, dashed + ".gz", dotted + ".gz"}) {
      std::filesystem::path path = folder / inside / name;
      if (std::filesystem::is_regular_file(path, error)) return path;
    }
  }
  fail({"mnist: \"", folder.string(), "\" has no ", dashed, " or ", dotted, ", with or without .gz"});
}

[[gnu::cold]] inline Tensor<std::uint8_t> read_mnist_bytes(const std::filesystem::path& path, const char* content,
                                                           int ndim) {
  IdxFile file(path);
  if (file.dtype() != DType::uint8 || file.shape().ndim() != ndim) {
    fail({file.name(), ": it holds ", file.dtype(), " of shape ", file.shape(), ", but ", content, " are uint8 with ",
          ndim, ndim == 1 ? " dimension" : " dimensions"});
  }
  return typed<std::uint8_t>(file.read(element_type<std::uint8_t>()));
}

template <class Library>
[[gnu::cold]] std::pair<Tensor<std::uint8_t>, Tensor<std::uint8_t>> read_mnist(const std::filesystem::path& folder,
                                                                               data::Split split) {
  const std::string prefix = split == data::Split::train ? "train" : "t10k";
  const std::filesystem::path images_path = find_mnist_file(folder, prefix + "-images", 3);
  const std::filesystem::path labels_path = find_mnist_file(folder, prefix + "-labels", 1);
  const Tensor<std::uint8_t> images = read_mnist_bytes(images_path, "images", 3);
  const Tensor<std::uint8_t> labels = read_mnist_bytes(labels_path, "labels", 1);
  if (images.size(0) != labels.size(0)) {
    fail({"mnist: ", images_path.string(), " has ", images.size(0), " images, but ", labels_path.string(), " has ",
          labels.size(0), " labels"});
  }
  return {images, labels};
}
#endif

}  // namespace detail

namespace data {

/// Reads MNIST, or a data set in its format such as Fashion-MNIST, into memory.
/// @param folder  Holds the IDX files, gzipped or not, directly or in raw or MNIST/raw.
/// @return Inputs [n, 1, height, width], from 0 to 1, and targets [n].
/// @throws Error if a file is missing or malformed, or the numbers of images and labels differ.
template <class T = float>
TensorDataset<T, std::int64_t> mnist(const std::filesystem::path& folder, Split split = Split::train) {
  const auto [images, labels] = detail::read_mnist<void>(folder, split);
  return {cast<T>(unsqueeze(images, 1)).div_(255), cast<std::int64_t>(labels)};
}

}  // namespace data
}  // namespace gradwell

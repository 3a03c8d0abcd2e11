// CIFAR-10's binary batches: records of one label byte and 3 × 32 × 32 pixel bytes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "gradwell/io/input_file.hpp"
#include "gradwell/io/mnist.hpp"

namespace gradwell {
namespace detail {

inline constexpr std::int64_t cifar_record_bytes = 1 + 3 * 32 * 32;

GRADWELL_LAZY
[[gnu::cold]] std::filesystem::path find_cifar_file(const std::filesystem::path& folder, const std::string& stem) {
  std::error_code error;
  if (!std::filesystem::is_directory(folder, error)) fail({"cifar10: \"", folder.string(), "\" is not a folder"});
  for (const char* inside : {"", "cifar-10-batches-bin"}) {
    for (const char* ending : {".bin", ".bin.gz"}) {
      std::filesystem::path path = folder / inside / (stem + ending);
      if (std::filesystem::is_regular_file(path, error)) return path;
    }
  }
  const bool is_pickled =
      std::filesystem::exists(folder / stem, error) || std::filesystem::exists(folder / "cifar-10-batches-py", error);
  fail({"cifar10: \"", folder.string(), "\" has no ", stem, ".bin",
        is_pickled ? ": it holds the Python version, and this needs cifar-10-binary.tar.gz, unpacked" : ""});
}

/// Appends the file's records, and returns how many it has.
GRADWELL_LAZY
[[gnu::cold]] std::int64_t read_cifar_batch(const std::filesystem::path& path, std::vector<std::uint8_t>& records) {
  InputFile file(path);
  for (std::int64_t count = 0;; ++count) {
    std::array<std::uint8_t, cifar_record_bytes> record;
    const std::size_t bytes = file.read(record.data(), record.size());
    if (bytes == 0 && count > 0) return count;
    if (bytes < record.size())
      fail({file.name(), ": the file is cut short: image ", count, " has ", bytes, " of its ", cifar_record_bytes,
            " bytes"});
    if (record[0] > 9)
      fail({file.name(), ": image ", count, " has the label ", +record[0], ", but CIFAR-10's are 0 to 9"});
    records.insert(records.end(), record.begin(), record.end());
  }
}

}  // namespace detail

namespace data {

/// Reads CIFAR-10's binary version into memory.
/// @param folder  Holds the .bin files, gzipped or not, directly or in cifar-10-batches-bin.
/// @return Inputs [n, 3, 32, 32], from 0 to 1, or the raw bytes if `T` is `uint8_t`. Targets [n], from 0 to 9.
/// @throws Error if a file is missing, truncated or corrupt.
template <class T = float>
TensorDataset<T, std::int64_t> cifar10(const std::filesystem::path& folder, Split split = Split::train) {
  using namespace detail;
  std::vector<std::uint8_t> records;
  std::int64_t first_count = 0;
  for (int batch = 1; batch <= (split == Split::train ? 5 : 1); ++batch) {
    const std::filesystem::path path =
        find_cifar_file(folder, split == Split::train ? join({"data_batch_", batch}) : "test_batch");
    const std::int64_t count = read_cifar_batch(path, records);
    if (batch == 1) first_count = count;
    if (count != first_count)
      fail({path.string(), ": it has ", count, " images, but data_batch_1 has ", first_count,
            ": one of them is cut short"});
  }
  const auto table =
      from_blob<std::uint8_t>(records.data(), {std::ssize(records) / cifar_record_bytes, cifar_record_bytes});
  const auto pixels = reshape(slice(table, 1, 1), {-1, 3, 32, 32});
  const Tensor<std::int64_t> labels = cast<std::int64_t>(select(table, 1, 0));
  if constexpr (std::same_as<T, std::uint8_t>) {
    return {clone(pixels), labels};
  } else {
    return {cast<T>(pixels).div_(255), labels};
  }
}

}  // namespace data
}  // namespace gradwell

// CSV and TSV tables as data sets. docs/data-files.md gives the rules.
#pragma once

#include <filesystem>

#include "gradwell/io/csv/options.hpp"

#if GRADWELL_IO_DEFINITIONS
#include "gradwell/io/csv/reader.hpp"
#else
namespace gradwell::detail {

template <class Input, class Target>
data::Table<Input, Target> read_table(const std::filesystem::path& path, const data::CsvOptions& options);
template <class>
data::ColumnInfo describe_column(const std::filesystem::path& path, const data::Column& column,
                                 const data::CsvOptions& options);

}  // namespace gradwell::detail
#endif

namespace gradwell::data {

/// Reads a CSV or TSV file, which may be gzipped, to tensors. If `Target` is `int64_t`, the target holds class labels.
/// @throws Error for a bad cell, or if the file is ambiguous. The message names the option that resolves it.
template <class Input = float, class Target = Input>
Table<Input, Target> read_csv(const std::filesystem::path& path, const CsvOptions& options = {}) {
  static_assert(std::floating_point<Input> && (std::floating_point<Target> || std::same_as<Target, std::int64_t>),
                "gradwell: a table's inputs are float or double, and its target may also be int64_t");
  return detail::read_table<Input, Target>(path, options);
}

/// A column's name and whether it holds text, as `read_csv` would decide from up to the first thousand rows.
GRADWELL_LAZY ColumnInfo csv_column(const std::filesystem::path& path, const Column& column,
                                    const CsvOptions& options = {}) {
  return detail::describe_column<void>(path, column, options);
}

}  // namespace gradwell::data

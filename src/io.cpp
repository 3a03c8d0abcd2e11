// The CSV and MNIST readers and the JSON parser, for gradwell::precompiled.
#define GRADWELL_IO_IN_HEADERS
#include "gradwell/io/csv/reader.hpp"
#include "gradwell/io/json.hpp"
#include "gradwell/io/mnist.hpp"
#include "gradwell/ops/methods.hpp"

namespace gradwell::detail {

template struct Json<>;
template decltype(read_mnist<void>) read_mnist<void>;

}  // namespace gradwell::detail

namespace gradwell::data {

template ColumnInfo csv_column<void>(const std::filesystem::path&, const Column&, const CsvOptions&);

#define GRADWELL_READ_TABLE(Input, dtype, Target) \
  template Table<Input, Target> read_csv(const std::filesystem::path&, const CsvOptions&);
GRADWELL_FOR_FLOATS(GRADWELL_READ_TABLE, float)
GRADWELL_FOR_FLOATS(GRADWELL_READ_TABLE, double)
GRADWELL_FOR_FLOATS(GRADWELL_READ_TABLE, std::int64_t)
#undef GRADWELL_READ_TABLE

}  // namespace gradwell::data

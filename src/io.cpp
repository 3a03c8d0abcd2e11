// The CSV and MNIST readers and the JSON parser, for gradwell::precompiled.
#define GRADWELL_IO_IN_HEADERS
#include "gradwell/io/csv.hpp"
#include "gradwell/io/json.hpp"
#include "gradwell/io/mnist.hpp"
#include "gradwell/ops/methods.hpp"

namespace gradwell::detail {

template struct Json<>;
template decltype(read_mnist<void>) read_mnist<void>;
template data::ColumnInfo describe_column<void>(const std::filesystem::path&, const data::Column&,
                                                const data::CsvOptions&);

#define GRADWELL_READ_TABLE(Input, dtype, Target) \
  template data::Table<Input, Target> read_table(const std::filesystem::path&, const data::CsvOptions&);
GRADWELL_FOR_FLOATS(GRADWELL_READ_TABLE, float)
GRADWELL_FOR_FLOATS(GRADWELL_READ_TABLE, double)
GRADWELL_FOR_FLOATS(GRADWELL_READ_TABLE, std::int64_t)
#undef GRADWELL_READ_TABLE

}  // namespace gradwell::detail

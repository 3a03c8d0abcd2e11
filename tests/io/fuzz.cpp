// libFuzzer's entry for every parser that we wrote. GRADWELL_FUZZ names one, and an input may only load or throw.
#include <gradwell/image.hpp>
#include <gradwell/io.hpp>
#include <gradwell/onnx.hpp>
#include <map>

namespace gw = gradwell;
namespace fs = std::filesystem;

namespace {

/// A changed PNG chunk gets its checksum mended, or libpng would stop before it reaches what is behind.
void read_picture(std::string_view given) {
  std::string bytes(given);
  for (std::size_t at = 8; given.starts_with("\x89PNG") && at + 12 <= bytes.size();) {
    const std::size_t length = gw::detail::big_endian(given.substr(at, 4));
    if (length > bytes.size() - at - 12) break;
    const std::uint32_t checksum = gw::detail::crc_of(given.substr(at + 4, length + 4));
    bytes.replace(at + 8 + length, 4, gw::detail::little_endian(__builtin_bswap32(checksum), 4));
    at += length + 12;
  }
  const std::vector<char> exact(bytes.begin(), bytes.end());  // so that ASan sees a read one byte too far
  const gw::detail::Raster raster = gw::detail::decode_image({"input", {exact.data(), exact.size()}, 1 << 14});
  gw::detail::ByteColors colors(raster, false);
  const int channels = static_cast<int>(bytes.size() % 4) + 1;
  (void)gw::detail::upright_planes<std::uint8_t>(raster, channels, true,
                                                 [&](std::int64_t y) { return colors.row(y, channels); });
  gw::detail::refuse_to_lose_labels("input", raster);
}

const fs::path& input_path() {
  static const fs::path path = fs::path(std::getenv("GRADWELL_FUZZ_FOLDER")) / "input";
  return path;
}

void read_table(std::string_view bytes) {
  const std::array<const char*, 4> rules{"error", "drop_row", "fill", "mean"};
  const std::size_t choice = bytes.size();
  gw::data::CsvOptions options{.text_columns = choice % 5 < 2 ? "one_hot" : "skip", .bad_cells = rules[choice % 4]};
  if (choice % 7 < 2) options.quoting = choice % 7 == 0;
  if (choice % 11 == 0) options.delimiter = ' ';
  if (choice % 13 == 0) options.skip_footer = 1;
  if (choice / 4 % 3 != 0) options.target = choice / 4 % 3 == 1 ? gw::data::Column("y") : gw::data::Column(-1);
  if (choice / 12 % 3 != 0) options.header = choice / 12 % 3 == 1;
  const auto inputs = choice / 36 % 2 == 0 ? gw::data::read_csv(input_path(), options).inputs
                                           : gw::data::read_csv<float, std::int64_t>(input_path(), options).inputs;
  for (const float value : inputs.to_vector()) {
    if (!std::isfinite(value)) std::abort();
  }
}

void read_tensors(std::string_view /*bytes*/) {
  for (const auto& [name, tensor] : gw::load(input_path(), {.max_bytes = 1 << 24}))
    (void)gw::detail::crc_of(gw::detail::bytes_of(gw::detail::on_host(tensor)));
}

/// With any global allowed, and in memory of its exact size, so that ASan sees a read one byte too far.
void read_bare_pickle(std::string_view bytes) {
  const std::vector<char> exact(bytes.begin(), bytes.end());
  const std::string name = "input";
  (void)gw::detail::Unpickler<>(name, {exact.data(), exact.size()}, [](std::string_view) { return true; }).read();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  static const auto parse = std::map<std::string, void (*)(std::string_view)>{
      {"csv", read_table},
      {"safetensors", read_tensors},
      {"npy", read_tensors},
      {"npz", read_tensors},
      {"pytorch", read_tensors},
      {"pickle", read_bare_pickle},
      {"onnx", [](std::string_view) { (void)gw::onnx::load(input_path(), {.max_bytes = 1 << 24}); }},
      {"image", read_picture},
      {"idx", [](std::string_view) { (void)gw::data::read_idx(input_path()); }},
      {"cifar10", [](std::string_view) {
         std::vector<std::uint8_t> records;
         (void)gw::detail::read_cifar_batch(input_path(), records);
       }}}.at(std::getenv("GRADWELL_FUZZ"));
  static const int file = open(input_path().c_str(), O_CREAT | O_WRONLY, 0600);
  if (pwrite(file, data, size, 0) != static_cast<ssize_t>(size) || ftruncate(file, static_cast<off_t>(size)) != 0)
    std::abort();
  try {
    parse({data, size});
  } catch (const gw::Error&) {
    return 0;
  }
  return 0;
}

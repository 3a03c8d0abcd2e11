// The IDX format: two zero bytes, a type code, the number of dimensions, a 32-bit size for each, then the elements.
// Everything is big-endian.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <filesystem>

#include "gradwell/io/input_file.hpp"
#include "gradwell/ops/methods.hpp"

namespace gradwell {
namespace detail {

/// Reads an IDX header. The type is left to the caller, so a program compiles only for the types that it accepts.
class IdxFile {
 public:
  [[gnu::cold]] explicit IdxFile(const std::filesystem::path& path) : file_(path) {
    std::array<std::uint8_t, 4> magic{};
    if (file_.read(magic.data(), magic.size()) < magic.size())
      fail({name(), ": the file is too short to be an IDX file"});
    constexpr std::array<std::pair<std::uint8_t, DType>, 6> codes{{{0x08, DType::uint8},
                                                                   {0x09, DType::int8},
                                                                   {0x0B, DType::int16},
                                                                   {0x0C, DType::int32},
                                                                   {0x0D, DType::float32},
                                                                   {0x0E, DType::float64}}};
    const auto* code =
        std::find_if(codes.begin(), codes.end(), [&](const auto& entry) { return entry.first == magic[2]; });
    if (magic[0] != 0 || magic[1] != 0 || code == codes.end()) {
      fail({name(), ": this is not an IDX file: it starts with bytes ", Shape(magic), ", not 0, 0 and a type code"});
    }
    if (magic[3] > max_dims) fail({name(), ": it has ", +magic[3], " dimensions, but a tensor has at most ", max_dims});
    dtype_ = code->second;
    for (int dim = 0; dim < magic[3]; ++dim) {
      std::array<std::uint8_t, 4> size{};
      if (file_.read(size.data(), size.size()) < size.size())
        fail({name(), ": the file is cut short inside its header"});
      shape_.push_back(std::int64_t{size[0]} << 24 | size[1] << 16 | size[2] << 8 | size[3]);
    }
  }

  [[nodiscard]] const std::string& name() const { return file_.name(); }
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }

  /// `type` is that of `dtype()`.
  AnyTensor read(const ElementType& type) {
    const auto bytes = static_cast<std::size_t>(count_elements(name().c_str(), shape_) * type.bytes);
    const auto check_whole = [&](bool whole) {
      if (!whole) fail({name(), ": the file is cut short: shape ", shape_, " needs ", bytes, " bytes of data"});
    };
    check_whole(bytes <= file_.largest_size());
    AnyTensor tensor = allocate(name().c_str(), type, shape_, host_backend());
    std::byte* const data = view_of(tensor).address();
    check_whole(file_.read(data, bytes) == bytes);
    if (std::byte extra{}; file_.read(&extra, 1) != 0) {
      fail({name(), ": there is more data than the ", bytes, " bytes that shape ", shape_, " needs"});
    }
    if (std::endian::native == std::endian::little && type.bytes > 1) {
      for (std::byte* at = data; at != data + bytes; at += type.bytes) std::reverse(at, at + type.bytes);
    }
    return tensor;
  }

 private:
  InputFile file_;
  DType dtype_ = DType::uint8;
  Shape shape_;
};

}  // namespace detail

namespace data {

/// Reads an IDX file, gzipped or not, to a CPU tensor with the stored shape and type.
/// @throws Error if the file is unreadable or not IDX, or its length does not match its header.
template <std::convertible_to<std::filesystem::path> Path>
AnyTensor read_idx(const Path& path) {
  detail::IdxFile file{std::filesystem::path(path)};
  return detail::visit(file.dtype(),
                       [&]<class T>(std::type_identity<T>) { return file.read(detail::element_type<T>()); });
}

}  // namespace data
}  // namespace gradwell

// Reads a TensorProto's elements: from raw bytes, from a list of numbers, or from an external file.
#pragma once

#include <charconv>
#include <cstring>

#include "gradwell/io/stored_tensor.hpp"
#include "gradwell/onnx/proto.hpp"

namespace gradwell::detail::onnx {

/// Where the elements lie. Its views point into the model's file.
struct StoredElements {
  Ints sizes;
  std::int64_t code = 0;
  std::optional<std::string_view> raw = {};
  std::string fixed = {};  ///< the lists of floats and doubles, which are encoded as raw bytes are
  Ints integers = {};      ///< the lists of integers, which also hold the bits of the half types
  bool is_external = false;
  Properties external = {};
};

class TensorLoader {
 public:
  TensorLoader(const FileBytes& file, std::int64_t max_bytes) : file_(file), budget_(max_bytes) {}

  /// The sizes are compared with the data before anything is allocated.
  AnyTensor load(const std::string& name, const StoredElements& stored, DType dtype) {
    const std::string place = join({file_.name(), ", tensor ", excerpt(name)});
    if (stored.sizes.size() > max_dims) fail({place, ": it has more than ", max_dims, " dimensions"});
    const Shape shape(stored.sizes);
    const std::int64_t count = count_elements(place.c_str(), shape);
    const auto width = static_cast<std::size_t>(stored_type(dtype).bytes);
    const std::size_t bytes = static_cast<std::size_t>(count) * width;

    const FileBytes& source = stored.is_external ? external_file(place, stored.external) : file_;
    const std::optional<std::string_view> raw =
        stored.is_external ? external_bytes(place, stored.external, source.bytes(), bytes) : stored.raw;
    const bool is_fixed = dtype == DType::float32 || dtype == DType::float64;
    const std::size_t present = raw ? raw->size() : is_fixed ? stored.fixed.size() : stored.integers.size() * width;
    if (present != bytes)
      fail({place, ": the file is corrupt: ", dtype, " ", shape, " takes ", bytes, " bytes, but it has ", present});
    budget_.spend(place, count, stored_type(dtype));

    AnyTensor tensor = allocate("load", element_type_of(place, dtype), shape, host_backend());
    char* const data = view_of(tensor).data<char>();
    if (raw) {
      source.copy_out(*raw, data);
    } else if (is_fixed) {
      stored.fixed.copy(data, bytes);
    } else {
      for (std::size_t i = 0; i < stored.integers.size(); ++i)
        std::memcpy(data + i * width, &stored.integers[i], width);
    }
    decode_elements(place, stored_type(dtype), tensor);
    return tensor;
  }

 private:
  /// A link may lead out of the folder only to where the model's own link leads, as in Hugging Face's cache.
  const FileBytes& external_file(const std::string& place, const Properties& keys) {
    namespace fs = std::filesystem;
    const std::string location(property(keys, "location"));
    if (external_ && location == location_) return *external_;
    const fs::path model = fs::absolute(file_.name());
    const fs::path relative = fs::path(location).lexically_normal();
    const auto is_inside = [](const fs::path& path) {
      return !path.empty() && path.is_relative() && *path.begin() != "..";
    };
    const auto fail_outside = [&] {
      fail({place, ": its external file ", excerpt(location), " must be a file in the model's folder"});
    };
    if (!is_inside(relative) || location.find('\0') != std::string::npos) fail_outside();
    std::error_code error;
    const fs::path real = fs::canonical(model.parent_path() / relative, error);
    if (error) fail({place, ": its external file ", excerpt(location), " cannot be read: ", error.message()});
    if (!fs::is_regular_file(real, error) ||
        (!is_inside(real.lexically_relative(fs::canonical(model.parent_path(), error))) &&
         real.parent_path() != fs::canonical(model, error).parent_path()))
      fail_outside();
    external_.emplace(real, std::numeric_limits<std::int64_t>::max());
    location_ = location;
    return *external_;
  }

  static std::string_view external_bytes(const std::string& place, const Properties& keys, std::string_view file,
                                         std::size_t needed) {
    const auto number = [&](std::string_view key, std::size_t value) {
      const std::string_view text = property(keys, key);
      const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
      if (!text.empty() && (error != std::errc() || end != text.data() + text.size()))
        fail({place, ": the file is corrupt: its external ", key, " is ", excerpt(text)});
      return value;
    };
    const std::size_t offset = number("offset", 0);
    const std::size_t length = number("length", needed);
    if (offset > file.size() || length > file.size() - offset) {
      fail({place, ": its external file ", excerpt(property(keys, "location")), " is cut short: it has ", file.size(),
            " bytes, and the tensor takes ", length, " from byte ", offset});
    }
    return file.substr(offset, length);
  }

  const FileBytes& file_;
  ByteBudget budget_;
  std::optional<FileBytes> external_;  // the one that was used last
  std::string location_;
};

}  // namespace gradwell::detail::onnx

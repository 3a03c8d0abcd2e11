// NumPy's .npy: a magic string, a version, the length of a header that is a Python dict, and then the elements.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "gradwell/io/stored_tensor.hpp"

namespace gradwell::detail {

inline constexpr std::string_view npy_magic = "\x93NUMPY";

struct NpyHeader {
  const StoredType* type = nullptr;
  bool is_big_endian = false;
  std::optional<bool> is_fortran_order;
  std::optional<Shape> shape;
};

/// Reads `{'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }`, in any order and spacing.
class NpyHeaderParser {
 public:
  NpyHeaderParser(const std::string& name, std::string_view text) : name_(name), rest_(text) {}

  NpyHeader parse() {
    NpyHeader header;
    expect(accept("{"));
    while (!accept("}")) {
      const std::string_view key = quoted();
      expect(accept(":"));
      if (key == "descr") {
        read_type(header);
      } else if (key == "shape") {
        header.shape = tuple();
      } else {
        expect(key == "fortran_order");
        header.is_fortran_order = accept("True");
        expect(*header.is_fortran_order || accept("False"));
      }
      expect(accept(",") || rest_.starts_with('}'));
    }
    expect(accept("") && rest_.empty());
    if (header.type == nullptr || !header.shape || !header.is_fortran_order)
      fail({name_, ": the header lacks descr, fortran_order or shape"});
    return header;
  }

 private:
  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(bool holds) const {
    if (!holds)
      fail({name_, ": the header is corrupt at ", excerpt(rest_.substr(0, rest_.find_last_not_of(" \n") + 1))});
  }

  std::string_view quoted() {
    const char quote = accept("'") ? '\'' : '"';
    expect(quote == '\'' || accept("\""));
    const std::size_t end = rest_.find(quote);
    expect(end != std::string_view::npos);
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }

  Shape tuple() {
    Shape shape;
    expect(accept("("));
    while (!accept(")")) {
      std::int64_t size = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
      expect(error == std::errc{});
      rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
      accept("L");  // Python 2's long
      if (shape.ndim() == max_dims) fail({name_, ": it has more than the ", max_dims, " dimensions that a tensor can"});
      shape.push_back(size);
      expect(accept(",") || rest_.starts_with(')'));
    }
    return shape;
  }

  void read_type(NpyHeader& header) {
    if (accept("["))
      throw UnsupportedArray(name_ + ": it holds records with named fields: save each field as an array of its own");
    const std::string_view whole = quoted();
    header.is_big_endian = whole.starts_with('>');
    header.type = find_stored_type(&StoredType::in_numpy, whole.substr(whole.find_first_of("<>|=") == 0 ? 1 : 0));
    if (header.type != nullptr) return;
    const std::string_view code = whole.substr(whole.find_first_of("<>|=") == 0 ? 1 : 0);
    const bool is_text = code.starts_with('U') || code.starts_with('S');
    throw UnsupportedArray(join({name_, ": its type, ", excerpt(whole),
                                 is_text       ? " (strings)"
                                 : code == "O" ? " (pickled objects)"
                                               : "",
                                 ", is none that a tensor holds: ",
                                 is_text ? "number them with numpy.unique(array, return_inverse=True)"
                                         : "convert it with astype(numpy.float32) or astype(numpy.int64)"}));
  }

  const std::string& name_;
  std::string_view rest_;
};

/// Fills `target`, a view of a new tensor, with the next elements in its own row-major order.
template <class Read>
void read_npy_elements(const std::string& name, const NpyHeader& header, const AnyTensor& target, const Read& read) {
  constexpr std::int64_t most_staged = 1 << 21;  // elements, so that a transposed array is never in memory twice
  const View& view = view_of(target);
  if (view.numel == 0) return;
  if (view.contiguous) {
    const std::int64_t width = header.type->bytes;
    char* const data = view.data<char>();
    read(data, static_cast<std::uint64_t>(view.numel * width));
    const std::int64_t part = is_complex(header.type->dtype) ? width / 2 : width;
    for (std::int64_t at = 0; header.is_big_endian && at < view.numel * width; at += part)
      std::reverse(data + at, data + at + part);
    decode_elements(name, *header.type, target);
  } else if (view.numel <= most_staged) {
    const AnyTensor staged = allocate("load", view.type(), view.sizes, host_backend());
    read_npy_elements(name, header, staged, read);
    assign(target, staged);
  } else {
    int dim = 0;
    while (view.sizes[dim] == 1) ++dim;
    Layout half = view;
    half.sizes[dim] /= 2;
    read_npy_elements(name, header, alias(make_view("load", view.storage, half)), read);
    half.offset += half.sizes[dim] * half.strides[dim];
    half.sizes[dim] = view.sizes[dim] - half.sizes[dim];
    read_npy_elements(name, header, alias(make_view("load", view.storage, half)), read);
  }
}

/// Reads a .npy array of `size` bytes. `read(to, count)` copies its next `count` bytes to `to`.
template <class Read>
AnyTensor read_npy(const std::string& name, std::uint64_t size, ByteBudget& budget, const Read& read) {
  const auto take = [&](std::uint64_t count) {
    if (count > size) fail({name, ": the file is cut short inside its header"});
    std::string bytes(count, '\0');
    read(bytes.data(), count);
    size -= count;
    return bytes;
  };
  const std::string start = take(8);
  if (!start.starts_with(npy_magic)) fail({name, ": this is not a .npy array: it starts with ", excerpt(start)});
  if (start[6] < 1 || start[6] > 3) fail({name, ": its .npy version is ", +start[6], ", but only 1 to 3 are known"});
  const std::size_t width = start[6] == 1 ? 2 : 4;
  const std::uint64_t length = ByteReader(name, take(width), "the header").number(width);
  if (length > 1U << 20) fail({name, ": the header is corrupt: it claims ", length, " bytes, and the limit is 1 MiB"});
  const NpyHeader header = NpyHeaderParser(name, take(length)).parse();

  const Shape& shape = *header.shape;
  const std::int64_t count = count_elements(name.c_str(), shape);
  if (const auto bytes = static_cast<std::uint64_t>(count * header.type->bytes); bytes != size) {
    fail({name, bytes > size ? ": the file is cut short: " : ": there is more than one array's data: ",
          header.type->in_numpy, " ", shape, " needs ", bytes, " bytes, but there are ", size});
  }
  budget.spend(name, count, *header.type);
  AnyTensor tensor = allocate(name.c_str(), element_type_of<Read>(name, header.type->dtype), shape, host_backend());
  Dims order = identity_order(shape.ndim());
  if (*header.is_fortran_order) std::reverse(order.begin(), order.end());
  read_npy_elements(name, header, permuted("load", tensor.detach(), order), read);
  return tensor;
}

/// Version 1.0, padded as NumPy pads it.
inline std::string npy_header(const AnyTensor& tensor) {
  std::string sizes;
  for (const std::int64_t size : tensor.shape()) sizes += join({sizes.empty() ? "" : ", ", size});
  const StoredType& type = stored_type(tensor.dtype());
  std::string text = join({"{'descr': '", type.bytes == 1 ? "|" : "<", type.in_numpy,
                           "', 'fortran_order': False, 'shape': (", sizes, tensor.ndim() == 1 ? "," : "", "), }"});
  text.append(63 - (10 + text.size()) % 64, ' ') += '\n';
  return join({npy_magic, little_endian(1, 2), little_endian(text.size(), 2), text});
}

}  // namespace gradwell::detail

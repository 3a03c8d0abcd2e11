// Tensors as text, laid out as PyTorch does.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <limits>
#include <ostream>
#include <string>
#include <vector>

#include "gradwell/ops/methods.hpp"

namespace gradwell {
namespace detail {

class TensorPrinter {
 public:
  /// `tensor` has elements.
  explicit TensorPrinter(const AnyTensor& tensor)
      : only_edges_(tensor.numel() > full_elements), host_(readable(tensor)), view_(view_of(host_)) {
    gather(0, 0);
    format_values();
  }

  std::string text(std::size_t indent) {
    write(0, indent);
    return text_;
  }

 private:
  static constexpr std::int64_t full_elements = 1000;
  static constexpr std::int64_t edge_items = 3;
  static constexpr std::int64_t ellipsis = -1;
  static constexpr std::size_t line_width = 80;

  [[nodiscard]] bool is_cut(std::int64_t size) const { return only_edges_ && size > 2 * edge_items; }

  /// Downloads from a GPU only the elements that will be printed. In each abbreviated dimension, one uninitialized
  /// index represents the omitted middle.
  [[nodiscard]] AnyTensor readable(const AnyTensor& tensor) const {
    if (tensor.device().is_cpu()) return tensor;
    const NoGrad no_grad;
    Shape shape = tensor.shape();
    for (std::int64_t& size : shape) size = is_cut(size) ? 2 * edge_items + 1 : size;
    AnyTensor host = allocate("to_string", view_of(tensor).type(), shape, host_backend());
    fetch_edges(host, tensor.detach(), 0);
    return host;
  }

  void fetch_edges(const AnyTensor& to, const AnyTensor& from, int dim) const {
    if (dim == from.ndim()) return assign(to, from);
    if (!is_cut(from.size(dim))) return fetch_edges(to, from, dim + 1);
    const auto edge = [&](const AnyTensor& tensor, bool last) {
      return sliced("to_string", tensor, {dim, last ? tensor.size(dim) - edge_items : 0, edge_items, 1, false});
    };
    fetch_edges(edge(to, false), edge(from, false), dim + 1);
    fetch_edges(edge(to, true), edge(from, true), dim + 1);
  }

  [[nodiscard]] std::vector<std::int64_t> shown_indices(int dim) const {
    const std::int64_t size = view_.sizes[dim];
    std::vector<std::int64_t> indices;
    for (std::int64_t index = 0; index < size; ++index) {
      if (index == edge_items && is_cut(size)) {
        indices.push_back(ellipsis);
        index = size - edge_items;
      }
      indices.push_back(index);
    }
    return indices;
  }

  void gather(int dim, std::int64_t offset) {
    if (dim == view_.ndim()) {
      const bool has_parts = is_complex(view_.type().dtype);
      visit(part_type(view_.type().dtype), [&]<class T>(std::type_identity<T>) {
        const T value = view_.data<T>()[has_parts ? 2 * offset : offset];
        if constexpr (std::same_as<T, bool>) {
          cells_.push_back(join({value}));
        } else if constexpr (std::integral<T>) {
          cells_.push_back(join({std::int64_t{value}}));
        } else {
          floats_.push_back(convert<double>(value));
          if (has_parts) imaginary_.push_back(convert<double>(view_.data<T>()[2 * offset + 1]));
        }
      });
      return;
    }
    for (const std::int64_t index : shown_indices(dim)) {
      if (index != ellipsis) gather(dim + 1, offset + index * view_.strides[dim]);
    }
  }

  /// Appends the text of each value to `cells`, in one format that suits them all.
  static void format_floats(const std::vector<double>& values, std::vector<std::string>& cells) {
    double smallest = std::numeric_limits<double>::infinity();
    double largest = 0;
    bool whole = true;
    for (const double value : values) {
      if (value == 0 || !std::isfinite(value)) continue;
      smallest = std::min(smallest, std::abs(value));
      largest = std::max(largest, std::abs(value));
      whole = whole && value == std::floor(value);
    }
    const bool scientific = largest > 1e8 || largest > 1000 * smallest || smallest < 1e-4;
    for (const double value : values) {
      std::array<char, 32> digits{};
      const auto format = scientific ? std::chars_format::scientific : std::chars_format::fixed;
      const bool bare = whole && !scientific;
      char* end = std::to_chars(digits.data(), digits.data() + digits.size(), value, format, bare ? 0 : 4).ptr;
      if (bare && std::isfinite(value)) *end++ = '.';
      cells.push_back(std::isnan(value) ? "nan" : std::string(digits.data(), end));
    }
  }

  void format_values() {
    format_floats(floats_, cells_);
    std::vector<std::string> parts;
    format_floats(imaginary_, parts);
    for (std::size_t i = 0; i < parts.size(); ++i) cells_[i] += join({parts[i][0] == '-' ? "" : "+", parts[i], "j"});
    for (const std::string& cell : cells_) width_ = std::max(width_, cell.size());
  }

  void write(int dim, std::size_t indent) {
    if (dim == view_.ndim()) {
      const std::string& cell = cells_[next_cell_++];
      text_.append(width_ - cell.size(), ' ').append(cell);
      return;
    }
    const auto inner_dims = static_cast<std::size_t>(view_.ndim() - dim - 1);
    const std::size_t per_line = inner_dims > 0 ? 1 : std::max<std::size_t>((line_width - indent) / (width_ + 2), 1);
    std::size_t count = 0;
    text_ += '[';
    for (const std::int64_t index : shown_indices(dim)) {
      if (count > 0) text_ += ',';
      if (count > 0 && count % per_line == 0)
        text_.append(std::max<std::size_t>(inner_dims, 1), '\n').append(indent, ' ');
      if (count++ > 0) text_ += ' ';
      if (index == ellipsis) {
        text_ += inner_dims > 0 ? "..." : " ...";
      } else {
        write(dim + 1, indent + 1);
      }
    }
    text_ += ']';
  }

  bool only_edges_;
  AnyTensor host_;
  const View& view_;
  std::vector<double> floats_;
  std::vector<double> imaginary_;
  std::vector<std::string> cells_;
  std::size_t width_ = 0;
  std::size_t next_cell_ = 0;
  std::string text_;
};

}  // namespace detail

/// The tensor as text, laid out as PyTorch prints it. One of more than 1,000 elements shows only the first and last
/// three entries of each dimension. It waits for a GPU.
GRADWELL_FUNCTION std::string to_string(const AnyTensor& tensor) {
  using namespace detail;
  if (!tensor.defined()) return "tensor(undefined)";
  note_host_access(view_of(tensor));
  std::string text = "tensor(";
  if (tensor.numel() == 0) {
    text += join({"[], shape=", tensor.shape()});
  } else {
    text += TensorPrinter(tensor).text(text.size());
  }
  if (tensor.dtype() != DType::float32 && (tensor.dtype() != DType::complex64 || tensor.numel() == 0))
    text += join({", dtype=", tensor.dtype()});
  if (!tensor.device().is_cpu()) text += join({", device=", tensor.device()});
  return text + (tensor.requires_grad() ? ", requires_grad=true)" : ")");
}

/// Prints what `to_string` gives.
inline std::ostream& operator<<(std::ostream& stream, const AnyTensor& tensor) { return stream << to_string(tensor); }

}  // namespace gradwell

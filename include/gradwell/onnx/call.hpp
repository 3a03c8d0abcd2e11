// What an operator sees of one node as it runs: its inputs, its attributes and the place for its outputs.
#pragma once

#include <cmath>

#include "gradwell/base/text.hpp"
#include "gradwell/onnx/graph.hpp"

namespace gradwell::detail::onnx {

using Indices = Tensor<std::int64_t>;
inline constexpr double infinity = std::numeric_limits<double>::infinity();

/// Runs graphs, for the operators of control flow.
class Runner {
 public:
  virtual ~Runner() = default;
  /// `depends_on_elements`: whether it runs, or how often, does not follow from the input shapes.
  virtual std::vector<Value> run_body(const Graph& body, std::vector<Value> inputs, bool depends_on_elements) = 0;
  /// A 0-d constant, for an input of a body.
  virtual Value counter(std::int64_t value, DType dtype, bool depends_on_elements) = 0;

  std::vector<Value> values;  ///< by slot
  bool is_training = false;
};

inline AnyTensor filled(const Shape& shape, double value, DType dtype, Device device) {
  return allocate("onnx", element_ops<AnyType>(dtype), shape, backend_of(device)).fill_(value);
}

inline AnyTensor in(DType dtype, const AnyTensor& tensor) {
  return !tensor.defined() || tensor.dtype() == dtype ? tensor : cast(tensor, dtype);
}

/// In float if it has a half type.
inline AnyTensor wide(const AnyTensor& tensor) {
  return tensor.defined() && is_half(tensor.dtype()) ? cast(tensor, DType::float32) : tensor;
}

inline std::int64_t product_of(const Shape& shape, std::int64_t first, std::int64_t last) {
  return count_elements("onnx", Shape(shape.begin() + first, shape.begin() + last));
}

inline Dims dims_from(std::int64_t first, std::int64_t last) {
  Dims dims;
  while (first < last) dims.push_back(first++);
  return dims;
}

/// A vector as a tensor of `ndim` dimensions that runs along `axis`.
inline AnyTensor along(const AnyTensor& vector, std::int64_t axis, std::int64_t ndim) {
  Shape shape = each_axis(static_cast<int>(ndim), 1);
  shape[axis] = vector.numel();
  return reshape(vector, shape);
}

class Call {
 public:
  Call(Runner& its_runner, const Node& its_node, Device its_device)
      : runner(its_runner), node(its_node), device(its_device), outputs(its_node.outputs.size()) {}

  [[nodiscard]] std::size_t count() const { return node.inputs.size(); }
  [[nodiscard]] bool has(std::size_t index) const { return node.input(index) != absent; }
  [[nodiscard]] bool is_constant(std::size_t index) const { return has(index) && value(index).constant != nullptr; }

  [[nodiscard]] const Value& value(std::size_t index) const {
    if (!has(index)) fail({"it lacks input ", index});
    return runner.values[node.inputs[index]];
  }

  [[nodiscard]] const AnyTensor& tensor_in(const Value& value) const {
    if (value.sequence) fail({"it got a sequence where it takes a tensor"});
    return value.constant ? value.constant->on(device) : value.tensor;
  }

  /// An input, on `device`.
  const AnyTensor& operator[](std::size_t index) const { return tensor_in(value(index)); }
  /// Undefined if the input is left out.
  [[nodiscard]] AnyTensor optional(std::size_t index) const { return has(index) ? (*this)[index] : AnyTensor(); }
  /// An input where it lies, for its shape or type.
  [[nodiscard]] const AnyTensor& peek(std::size_t index) const {
    return is_constant(index) ? value(index).constant->host() : (*this)[index];
  }
  [[nodiscard]] std::vector<AnyTensor> all() const {
    std::vector<AnyTensor> tensors{(*this)[0]};
    while (tensors.size() < count()) tensors.push_back((*this)[tensors.size()]);
    return tensors;
  }

  /// A value's elements, on the host.
  template <class T>
  std::vector<T> read(const Value& value) {
    if (!value.constant) {
      reads_elements = true;
      return cast<T>(detach(tensor_in(value))).to_vector();
    }
    const OnHost scope;
    return cast<T>(value.constant->host()).to_vector();
  }
  Ints ints(std::size_t index) { return read<std::int64_t>(value(index)); }
  std::vector<double> reals(std::size_t index) { return read<double>(value(index)); }
  std::int64_t one_int(std::size_t index) { return only(ints(index), index); }
  double one_real(std::size_t index) { return only(reals(index), index); }

  /// The input's value if it is a constant with one element, and otherwise NaN, which equals nothing.
  double scalar(std::size_t index) {
    return is_constant(index) && peek(index).numel() == 1 ? one_real(index) : std::numeric_limits<double>::quiet_NaN();
  }

  /// A list that newer opsets take as an input, and older ones as an attribute.
  Ints ints(std::size_t index, std::string_view attribute) { return has(index) ? ints(index) : integers(attribute); }

  [[nodiscard]] bool has(std::string_view attribute) const { return node.find(attribute) != nullptr; }
  [[nodiscard]] const Attribute& required(std::string_view attribute) const {
    if (!has(attribute)) fail({"it lacks the attribute ", attribute});
    return *node.find(attribute);
  }
  [[nodiscard]] std::int64_t integer(std::string_view attribute, std::int64_t otherwise) const {
    return node.integer(attribute, otherwise);
  }
  /// A required count or size.
  [[nodiscard]] std::int64_t positive(std::string_view attribute) const {
    const std::int64_t value = required(attribute).integer;
    if (value < 1 || value > 1 << 30) fail({attribute, " must lie from 1 to 2^30, but is ", value});
    return value;
  }
  [[nodiscard]] bool flag(std::string_view attribute, bool otherwise = false) const {
    return integer(attribute, otherwise ? 1 : 0) != 0;
  }
  [[nodiscard]] double number(std::string_view attribute, double otherwise) const {
    return has(attribute) ? required(attribute).number : otherwise;
  }
  [[nodiscard]] Ints integers(std::string_view attribute, const Ints& otherwise = {}) const {
    return has(attribute) ? required(attribute).integers : otherwise;
  }
  /// One of `known`, and by default the first.
  [[nodiscard]] std::string_view choice(std::string_view attribute,
                                        std::initializer_list<std::string_view> known) const {
    if (!has(attribute)) return *known.begin();
    const std::string& text = required(attribute).text;
    if (std::find(known.begin(), known.end(), text) == known.end()) fail({"unknown ", attribute, " ", excerpt(text)});
    return text;
  }
  [[nodiscard]] DType dtype(std::string_view attribute, DType otherwise) const {
    return dtype_of_code(integer(attribute, 0)).value_or(otherwise);
  }
  /// The attribute "axis", as a dimension of input 0 from the front.
  [[nodiscard]] int axis(std::int64_t otherwise) const {
    return wrap_dim("axis", integer("axis", otherwise), peek(0).shape());
  }

  /// Whether PyTorch's exporter recorded `text` for the node. Its ops' gradients can differ from their spellings'.
  [[nodiscard]] bool comes_from(std::string_view text) const {
    return node.origin.find(text) != std::string_view::npos;
  }

  [[nodiscard]] bool wants(std::size_t output) const {
    return output < outputs.size() && node.outputs[output] != absent;
  }
  void set(std::size_t output, AnyTensor tensor) {
    if (wants(output)) outputs[output].tensor = std::move(tensor);
  }
  void give(AnyTensor tensor) { set(0, std::move(tensor)); }

  Runner& runner;
  const Node& node;
  Device device;  ///< the CPU if all inputs are constants
  std::vector<Value> outputs;
  bool reads_elements = false;  ///< an operator sets it if its work or its result's shape depends on elements
  bool declines = false;        ///< a fused operator sets it if its inputs do not fit. Its parts then run instead.

 private:
  template <class T>
  static T only(const std::vector<T>& values, std::size_t index) {
    if (values.size() != 1) fail({"input ", index, " must have one element, but has ", values.size()});
    return values[0];
  }
};

/// For the fields of `Operator` that have a bit for each input.
template <int... indices>
inline constexpr unsigned inputs = ((1U << indices) | ...);

}  // namespace gradwell::detail::onnx

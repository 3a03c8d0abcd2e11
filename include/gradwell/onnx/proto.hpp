// An ONNX file's messages, as far as they matter here. Each keeps its other fields as they were encoded, in `rest`, so
// that saving loses nothing.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gradwell/onnx/session.hpp"

namespace gradwell::detail::onnx {

using Ints = std::vector<std::int64_t>;
using Names = std::vector<std::string>;
using Properties = std::map<std::string, std::string, std::less<>>;

inline constexpr std::int64_t newest_opset = 29;
inline constexpr int max_nesting = 32;                    ///< of subgraphs and function calls
inline constexpr std::int64_t max_nodes = 1'000'000;      ///< once functions are inlined
inline constexpr std::int64_t max_messages = 10'000'000;  ///< and names, in a file

/// TensorProto.DataType's values, in DType's order.
inline constexpr std::array<std::int64_t, 10> type_codes{1, 11, 16, 10, 9, 2, 3, 5, 6, 7};

inline std::optional<DType> dtype_of_code(std::int64_t code) {
  const auto* const found = std::find(type_codes.begin(), type_codes.end(), code);
  return found == type_codes.end() ? std::nullopt : std::optional(static_cast<DType>(found - type_codes.begin()));
}

/// For a code that `dtype_of_code` does not know.
inline std::string missing_type(std::int64_t code) {
  static const std::map<std::int64_t, const char*> names{
      {0, "undefined"},       {4, "uint16"},      {8, "string"},        {12, "uint32"},         {13, "uint64"},
      {14, "complex64"},      {15, "complex128"}, {17, "float8e4m3fn"}, {18, "float8e4m3fnuz"}, {19, "float8e5m2"},
      {20, "float8e5m2fnuz"}, {21, "uint4"},      {22, "int4"},         {23, "float4e2m1"},     {24, "float8e8m0"},
      {25, "uint2"},          {26, "int2"}};
  return "the element type " + (names.contains(code) ? names.at(code) : std::to_string(code));
}

inline std::string_view property(const Properties& properties, std::string_view key) {
  const auto found = properties.find(key);
  return found == properties.end() ? std::string_view() : found->second;
}

struct TensorProto {
  std::string name;
  AnyTensor tensor;  ///< undefined if its type is missing
  Properties metadata = {};
  std::string rest = {};
};

struct GraphProto;

struct Attribute {
  std::string name;
  std::string reference;  ///< in a function's body: the caller's attribute that it stands for
  std::int64_t integer = 0;
  float number = 0;
  std::string text;
  Ints integers;
  std::vector<float> numbers;
  Names texts;
  std::vector<TensorProto> tensor;  ///< none or one
  std::vector<GraphProto> graph;    ///< none or one
  std::string rest;                 ///< all but the tensor and the graph
};

struct NodeProto {
  std::string name, type, domain, overload;
  Names inputs, outputs;  ///< empty where an optional one is left out
  std::vector<Attribute> attributes;
  std::string origin;  ///< the line of PyTorch's FX graph that it was exported from, if the file has it
  std::string rest;    ///< all but the inputs, outputs and attributes

  [[nodiscard]] bool is(std::string_view standard) const { return domain.empty() && type == standard; }
};

struct ValueProto : ValueInfo {
  std::string missing;  ///< what it needs that tensors lack
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<ValueProto> inputs, outputs;
  Properties metadata;
  Properties folded_from;  ///< for values that the exporter's optimizer computed: a Python list of their sources
  std::string rest;        ///< all but the nodes and initializers
};

struct FunctionProto {
  std::string name, domain, overload;
  Names inputs, outputs;
  std::vector<Attribute> defaults;
  std::vector<NodeProto> nodes;
  std::int64_t opset = 0;
  std::string rest;  ///< all but the nodes
};

struct ModelProto {
  std::string file;  ///< for messages
  std::string producer;
  std::int64_t opset = 0;  ///< of the standard operators
  GraphProto graph;
  std::vector<FunctionProto> functions;
  std::vector<std::string> missing;  ///< what its tensors need that this library lacks
  std::string rest;                  ///< all but the graph and the functions
};

/// Calls `visit(graph)` on the graph and on each that is nested in it, outermost first.
template <class Graph, class Visit>
void for_each_graph(Graph& graph, const Visit& visit) {
  visit(graph);
  for (auto& node : graph.nodes) {
    for (auto& attribute : node.attributes) {
      for (auto& inner : attribute.graph) for_each_graph(inner, visit);
    }
  }
}

template <class Graph, class Visit>
void for_each_node(Graph& graph, const Visit& visit) {
  for_each_graph(graph, [&](Graph& each) {
    for (auto& node : each.nodes) visit(node);
  });
}

}  // namespace gradwell::detail::onnx

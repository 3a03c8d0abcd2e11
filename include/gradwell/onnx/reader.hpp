// Parses an ONNX file. The fields' numbers are those of the specification's onnx.proto.
#pragma once

#include <protozero/pbf_reader.hpp>

#include "gradwell/io/wrong_format.hpp"
#include "gradwell/onnx/stored_tensors.hpp"

namespace gradwell::detail::onnx {

/// One field of a message. Each accessor checks the wire type, which protozero only asserts.
class Field {
  using Wire = protozero::pbf_wire_type;

 public:
  explicit Field(protozero::pbf_reader& message) : number(message.tag()), wire_(message.wire_type()) {
    const char* const first = message.data().data();
    if (wire_ == Wire::length_delimited) {
      const protozero::data_view view = message.get_view();
      bytes_ = {view.data(), view.size()};
      return;
    }
    message.skip();
    bytes_ = {first, static_cast<std::size_t>(message.data().data() - first)};
  }

  [[nodiscard]] bool has_bytes() const { return wire_ == Wire::length_delimited; }
  [[nodiscard]] std::string_view bytes() const { return expect(Wire::length_delimited); }
  [[nodiscard]] std::string text() const { return std::string(bytes()); }

  [[nodiscard]] std::int64_t integer() const {
    const char* next = expect(Wire::varint).data();
    return static_cast<std::int64_t>(protozero::decode_varint(&next, next + bytes_.size()));
  }

  /// A repeated field may be packed, or have one element at a time.
  void append_to(Ints& list) const {
    if (wire_ != Wire::length_delimited) return list.push_back(integer());
    for (const char *next = bytes_.data(), *end = next + bytes_.size(); next != end;)
      list.push_back(static_cast<std::int64_t>(protozero::decode_varint(&next, end)));
  }
  template <std::floating_point T>
  [[nodiscard]] std::string_view fixed() const {
    if (wire_ == Wire::varint || bytes_.size() % sizeof(T) != 0) throw protozero::invalid_length_exception();
    return bytes_;
  }
  void append_to(std::vector<float>& list) const {
    for (std::size_t at = 0; at < fixed<float>().size(); at += sizeof(float))
      std::memcpy(&list.emplace_back(), &bytes_[at], sizeof(float));
  }

  std::uint32_t number;

 private:
  [[nodiscard]] std::string_view expect(Wire wire) const {
    if (wire_ != wire) throw protozero::unknown_pbf_wire_type_exception();
    return bytes_;
  }

  Wire wire_;
  std::string_view bytes_;
};

class Reader {
 public:
  Reader(const FileBytes& file, std::int64_t max_bytes) : file_(file), tensors_(file, max_bytes) {}

  ModelProto read() {
    model_.file = file_.name();
    // Every writer starts with the IR version, which is field 1, or at least with one of the model's other fields.
    if (file_.bytes().size() < 4 || looks_like_safetensors(file_.bytes()) || file_.bytes().starts_with("PK") ||
        file_.bytes().starts_with("version ") || (file_.bytes()[0] & 5) != 0 || file_.bytes()[0] == '\x80')
      fail_format(file_, "an ONNX model");
    if (file_.bytes().size() >= std::size_t{1} << 31) fail({file_.name(), ": an ONNX file holds at most 2 GiB"});
    try {
      read_model();
    } catch (const protozero::end_of_buffer_exception&) {
      fail({file_.name(), ": the file is cut short or corrupt: a field runs past its end"});
    } catch (const protozero::exception& error) {
      fail({file_.name(), ": the file is corrupt, or is not an ONNX model: ", error.what()});
    }
    return std::move(model_);
  }

 private:
  /// Calls `take(field)` on each field. Those that are not `written_anew` are also appended to `rest`.
  template <class Take>
  void each_field(std::string_view bytes, const Take& take, std::string* rest = nullptr,
                  std::initializer_list<std::uint32_t> written_anew = {}) {
    for (protozero::pbf_reader message(bytes.data(), bytes.size());;) {
      const char* const first = message.data().data();
      if (!message.next()) return;
      const Field field(message);
      if (field.has_bytes() && ++messages_ > max_messages)
        fail({file_.name(), ": it has more than the limit of ", max_messages, " messages and names"});
      take(field);
      if (rest != nullptr && std::find(written_anew.begin(), written_anew.end(), field.number) == written_anew.end())
        rest->append(first, message.data().data());
    }
  }

  void read_property(const Field& entry, Properties& properties) {
    std::array<std::string, 2> pair;
    each_field(entry.bytes(), [&](const Field& field) {
      if (field.number <= 2) pair[field.number - 1] = field.text();
    });
    properties[pair[0]] = pair[1];
  }

  static std::string domain_in(const Field& field) { return field.bytes() == "ai.onnx" ? "" : field.text(); }

  void read_opset(const Field& entry, std::int64_t& standard) {
    std::string domain;
    std::int64_t version = 0;
    each_field(entry.bytes(), [&](const Field& field) {
      if (field.number == 1) domain = domain_in(field);
      if (field.number == 2) version = field.integer();
    });
    if (domain.empty()) standard = version;
    if (domain.empty() && version > newest_opset)
      model_.missing.push_back(join({"opset ", version, " (the newest is ", newest_opset, ")"}));
  }

  TensorProto read_tensor(std::string_view bytes) {
    TensorProto proto;
    StoredElements stored;
    const auto take = [&](const Field& field) {
      switch (field.number) {
        case 1:
          return field.append_to(stored.sizes);
        case 2:
          return void(stored.code = field.integer());
        case 4:
          return void(stored.fixed += field.fixed<float>());
        case 5:
        case 7:
          return field.append_to(stored.integers);
        case 8:
          return void(proto.name = field.text());
        case 9:
          return void(stored.raw = field.bytes());
        case 10:
          return void(stored.fixed += field.fixed<double>());
        case 13:
          return read_property(field, stored.external);
        case 14:
          return void(stored.is_external = field.integer() == 1);
        case 16:
          return read_property(field, proto.metadata);
        default:
          return;
      }
    };
    each_field(bytes, take, &proto.rest, {1, 2, 4, 5, 6, 7, 8, 9, 10, 11, 13, 14});
    if (const std::optional<DType> dtype = dtype_of_code(stored.code)) {
      proto.tensor = tensors_.load(proto.name, stored, *dtype);
    } else {
      model_.missing.push_back(missing_type(stored.code));
    }
    return proto;
  }

  Attribute read_attribute(std::string_view bytes, int depth) {
    count_node();  // an attribute takes as much memory as a node
    Attribute attribute;
    std::vector<float> single;
    const auto take = [&](const Field& field) {
      switch (field.number) {
        case 1:
          return void(attribute.name = field.text());
        case 2:
          return field.append_to(single);
        case 3:
          return void(attribute.integer = field.integer());
        case 4:
          return void(attribute.text = field.text());
        case 5:
          return attribute.tensor.assign(1, read_tensor(field.bytes()));
        case 6:
          return attribute.graph.clear(), attribute.graph.push_back(read_graph(field.bytes(), depth + 1));
        case 7:
          return field.append_to(attribute.numbers);
        case 8:
          return field.append_to(attribute.integers);
        case 9:
          return attribute.texts.push_back(field.text());
        case 21:
          return void(attribute.reference = field.text());
        default:
          return;
      }
    };
    each_field(bytes, take, &attribute.rest, {5, 6});
    attribute.number = single.empty() ? 0 : single.back();
    return attribute;
  }

  NodeProto read_node(std::string_view bytes, int depth) {
    count_node();
    NodeProto node;
    Properties metadata;
    const auto take = [&](const Field& field) {
      switch (field.number) {
        case 1:
          return node.inputs.push_back(field.text());
        case 2:
          return node.outputs.push_back(field.text());
        case 3:
          return void(node.name = field.text());
        case 4:
          return void(node.type = field.text());
        case 5:
          return node.attributes.push_back(read_attribute(field.bytes(), depth));
        case 7:
          return void(node.domain = domain_in(field));
        case 8:
          return void(node.overload = field.text());
        case 9:
          return read_property(field, metadata);
        default:
          return;
      }
    };
    each_field(bytes, take, &node.rest, {1, 2, 5});
    node.origin = property(metadata, "pkg.torch.onnx.fx_node");
    return node;
  }

  void read_tensor_type(std::string_view bytes, ValueProto& value) {
    std::int64_t code = 0;
    each_field(bytes, [&](const Field& field) {
      if (field.number == 1) code = field.integer();
      if (field.number != 2) return;
      auto& shape = value.shape.emplace();
      each_field(field.bytes(), [&](const Field& dimension) {
        shape.emplace_back();
        each_field(dimension.bytes(), [&](const Field& part) {
          if (part.number == 1) shape.back().size = std::max<std::int64_t>(part.integer(), -1);
          if (part.number == 2) shape.back().name = part.text();
        });
      });
    });
    value.dtype = dtype_of_code(code).value_or(DType::float32);
    value.missing = dtype_of_code(code) ? "" : missing_type(code);
  }

  ValueProto read_value(std::string_view bytes, Properties& folded_from) {
    count_node();
    ValueProto value{{}, "inputs or outputs that are not tensors"};
    Properties metadata;
    each_field(bytes, [&](const Field& field) {
      if (field.number == 1) value.name = field.text();
      if (field.number == 4) read_property(field, metadata);
      if (field.number != 2) return;
      each_field(field.bytes(), [&](const Field& kind) {
        if (kind.number == 1) read_tensor_type(kind.bytes(), value);
      });
    });
    if (const std::string_view sources = property(metadata, "pkg.onnxscript.optimizer.folded_from"); !sources.empty())
      folded_from[value.name] = sources;
    return value;
  }

  GraphProto read_graph(std::string_view bytes, int depth) {
    if (depth > max_nesting) fail({file_.name(), ": its graphs nest deeper than the limit of ", max_nesting});
    GraphProto graph;
    const auto take = [&](const Field& field) {
      switch (field.number) {
        case 1:
          return graph.nodes.push_back(read_node(field.bytes(), depth));
        case 5:
          return count_node(), graph.initializers.push_back(read_tensor(field.bytes()));
        case 11:
          return graph.inputs.push_back(read_value(field.bytes(), graph.folded_from));
        case 12:
          return graph.outputs.push_back(read_value(field.bytes(), graph.folded_from));
        case 13:
          return void(read_value(field.bytes(), graph.folded_from));
        case 15:
          return void(model_.missing.emplace_back("sparse initializers"));
        case 16:
          return read_property(field, graph.metadata);
        default:
          return;
      }
    };
    each_field(bytes, take, &graph.rest, {1, 5});
    return graph;
  }

  FunctionProto read_function(std::string_view bytes) {
    count_node();
    FunctionProto function;
    const auto take = [&](const Field& field) {
      switch (field.number) {
        case 1:
          return void(function.name = field.text());
        case 4:
          return function.inputs.push_back(field.text());
        case 5:
          return function.outputs.push_back(field.text());
        case 7:
          return function.nodes.push_back(read_node(field.bytes(), 0));
        case 9:
          return read_opset(field, function.opset);
        case 10:
          return void(function.domain = domain_in(field));
        case 11:
          return function.defaults.push_back(read_attribute(field.bytes(), 0));
        case 13:
          return void(function.overload = field.text());
        default:
          return;
      }
    };
    each_field(bytes, take, &function.rest, {7});
    return function;
  }

  void read_model() {
    const auto take = [&](const Field& field) {
      if (field.number == 2) model_.producer = field.text();
      if (field.number == 7) model_.graph = read_graph(field.bytes(), 0);
      if (field.number == 8) read_opset(field, model_.opset);
      if (field.number == 25) model_.functions.push_back(read_function(field.bytes()));
    };
    each_field(file_.bytes(), take, &model_.rest, {7, 25});
    if (model_.graph.outputs.empty())
      fail({file_.name(), ": the file is cut short, or is not an ONNX model: it has no graph with outputs"});
  }

  void count_node() {
    if (++nodes_ > 2 * max_nodes)
      fail({file_.name(), ": it has more than the limit of ", 2 * max_nodes, " nodes, attributes and tensors"});
  }

  const FileBytes& file_;
  TensorLoader tensors_;
  ModelProto model_;
  std::int64_t messages_ = 0;
  std::int64_t nodes_ = 0;
};

}  // namespace gradwell::detail::onnx

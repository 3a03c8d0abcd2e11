// Writes an ONNX file: what was read, with other initializers.
#pragma once

#include <protozero/pbf_writer.hpp>

#include "gradwell/io/atomic_file.hpp"
#include "gradwell/io/stored_tensor.hpp"
#include "gradwell/onnx/proto.hpp"

namespace gradwell::detail::onnx {

class Writer {
 public:
  /// Protocol buffers hold under 2 GiB, so from `most_inside` bytes of weights on, they go to a second file.
  Writer(std::filesystem::path path, std::int64_t most_inside = std::int64_t{1800} << 20)
      : path_(std::move(path)), most_inside_(most_inside) {}

  /// `initializers` stand in for those of the main graph.
  void write(const ModelProto& model, const std::vector<TensorProto>& initializers) {
    std::int64_t bytes = 0;
    for (const TensorProto& each : initializers) bytes += each.tensor.numel() * each.tensor.element_size();
    AtomicFile file(path_);
    if (bytes >= most_inside_) open_external();
    std::string encoded = model.rest;
    protozero::pbf_writer(encoded).add_message(7, graph_bytes(model.graph, initializers));
    for (const FunctionProto& function : model.functions) {
      std::string body = function.rest;
      for (const NodeProto& node : function.nodes) protozero::pbf_writer(body).add_message(7, node_bytes(node));
      protozero::pbf_writer(encoded).add_message(25, body);
    }
    file.write(encoded);
    if (external_) external_->commit();
    file.commit();
    for (std::error_code ignored; const std::filesystem::path& old : replaced_) std::filesystem::remove(old, ignored);
  }

 private:
  /// Under a free name, so that the model that is there stays whole until it is replaced. Its weights are removed only
  /// then, so repeated saves alternate between two names.
  void open_external() {
    std::error_code ignored;
    for (int number = 1; number <= 2 || location_.empty(); ++number) {
      const std::string name = join({path_.filename().string(), number == 1 ? "" : join({".", number}), ".data"});
      if (std::filesystem::exists(path_.parent_path() / name, ignored)) {
        replaced_.push_back(path_.parent_path() / name);
      } else if (location_.empty()) {
        location_ = name;
      }
    }
    external_.emplace(path_.parent_path() / location_);
  }

  std::string tensor_bytes(const TensorProto& proto) {
    const AnyTensor host = on_host(proto.tensor);
    const std::string_view elements = bytes_of(host);
    std::string bytes = proto.rest;
    protozero::pbf_writer out(bytes);
    for (const std::int64_t size : host.shape()) out.add_int64(1, size);
    out.add_int64(2, type_codes.at(static_cast<std::size_t>(host.dtype())));
    out.add_string(8, proto.name);
    // ONNX Runtime's shape inference reads small tensors, and only from the model's own file.
    if (!external_ || elements.size() < 1024) {
      out.add_bytes(9, elements.empty() ? "" : elements.data(), elements.size());
      return bytes;
    }
    external_->write(std::string((4096 - external_->size() % 4096) % 4096, '\0'));  // so that it can be mapped
    const Properties keys{
        {"location", location_}, {"offset", join({external_->size()})}, {"length", join({elements.size()})}};
    for (const auto& [key, value] : keys) {
      protozero::pbf_writer entry(out, 13);
      entry.add_string(1, key);
      entry.add_string(2, value);
    }
    out.add_int64(14, 1);
    external_->write(elements);
    return bytes;
  }

  std::string node_bytes(const NodeProto& node) {
    std::string bytes = node.rest;
    protozero::pbf_writer out(bytes);
    for (const std::string& name : node.inputs) out.add_string(1, name);
    for (const std::string& name : node.outputs) out.add_string(2, name);
    for (const Attribute& attribute : node.attributes) {
      std::string inner = attribute.rest;
      for (const TensorProto& each : attribute.tensor) protozero::pbf_writer(inner).add_message(5, tensor_bytes(each));
      for (const GraphProto& each : attribute.graph)
        protozero::pbf_writer(inner).add_message(6, graph_bytes(each, each.initializers));
      out.add_message(5, inner);
    }
    return bytes;
  }

  std::string graph_bytes(const GraphProto& graph, const std::vector<TensorProto>& initializers) {
    std::string bytes = graph.rest;
    protozero::pbf_writer out(bytes);
    for (const NodeProto& node : graph.nodes) out.add_message(1, node_bytes(node));
    for (const TensorProto& each : initializers) out.add_message(5, tensor_bytes(each));
    return bytes;
  }

  std::filesystem::path path_;
  std::int64_t most_inside_;
  std::optional<AtomicFile> external_;
  std::string location_;
  std::vector<std::filesystem::path> replaced_;
};

}  // namespace gradwell::detail::onnx

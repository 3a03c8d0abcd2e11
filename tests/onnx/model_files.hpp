// Models for the tests: small ones written field by field, and the fixture that PyTorch exported.
#pragma once

#include <gradwell/io.hpp>
#include <gradwell/onnx.hpp>
#include <protozero/pbf_writer.hpp>

#include "support/checks.hpp"
#include "support/scratch_folder.hpp"

/// Each function gives encoded fields, so `+` joins them into a message. The numbers are those of onnx.proto.
namespace proto {

using Names = std::vector<std::string>;
using Sizes = std::vector<std::int64_t>;
enum Type : std::uint8_t { float32 = 1, int64 = 7, string = 8, boolean = 9 };

inline std::string integer(unsigned number, std::int64_t value) {
  std::string bytes;
  protozero::pbf_writer(bytes).add_int64(number, value);
  return bytes;
}

inline std::string text(unsigned number, const std::string& value) {
  std::string bytes;
  protozero::pbf_writer(bytes).add_string(number, value);
  return bytes;
}

inline std::string texts(unsigned number, const Names& values) {
  std::string bytes;
  for (const std::string& value : values) bytes += text(number, value);
  return bytes;
}

inline std::string attribute(const std::string& name, std::int64_t value) {
  return text(5, text(1, name) + integer(3, value));
}
inline std::string subgraph(const std::string& name, const std::string& graph) {
  return text(5, text(1, name) + text(6, graph));
}
inline std::string domain(const std::string& name) { return text(7, name); }

/// A graph holds its nodes in field 1, and a function in field 7.
inline std::string node(const std::string& type, const Names& inputs, const Names& outputs,
                        const std::string& more = "", unsigned number = 1) {
  return text(number, texts(1, inputs) + texts(2, outputs) + text(4, type) + more);
}

/// A size of -1 may vary.
inline std::string input(const std::string& name, const Sizes& sizes, Type type = float32) {
  std::string shape;
  for (const std::int64_t size : sizes) shape += text(1, size < 0 ? text(2, "n") : integer(1, size));
  return text(11, text(1, name) + text(2, text(1, integer(1, type) + text(2, shape))));
}
inline std::string output(const std::string& name, Type type = float32) {
  return text(12, text(1, name) + text(2, text(1, integer(1, type))));
}

inline std::string initializer(const std::string& name, const Sizes& sizes, const std::string& data,
                               Type type = float32) {
  std::string bytes = text(8, name) + integer(2, type) + data;
  for (const std::int64_t size : sizes) bytes += integer(1, size);
  return text(5, bytes);
}
inline std::string raw(const std::vector<float>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
}
inline std::string floats(const std::string& name, const Sizes& sizes, const std::vector<float>& values) {
  return initializer(name, sizes, text(9, raw(values)));
}
inline std::string integers(const std::string& name, const Sizes& sizes, const Sizes& values, Type type = int64) {
  std::string data;
  for (const std::int64_t value : values) data += integer(type == int64 ? 7 : 5, value);
  return initializer(name, sizes, data, type);
}
inline std::string external(const std::string& location, const std::string& offset = "0") {
  return integer(14, 1) + text(13, text(1, "location") + text(2, location)) +
         text(13, text(1, "offset") + text(2, offset));
}

/// From x to y, in the domain "local".
inline std::string function(const std::string& name, const std::string& nodes) {
  return text(25, text(1, name) + text(10, "local") + text(4, "x") + text(5, "y") + nodes);
}

inline std::string model(const std::string& graph, const std::string& functions = "", std::int64_t opset = 20) {
  return integer(1, 10) + text(7, graph) + text(8, integer(2, opset)) + functions;
}

}  // namespace proto

class WithOnnxFiles : public InScratchFolder {
 protected:
  [[nodiscard]] gw::onnx::Model load_bytes(const std::string& bytes, const gw::onnx::LoadOptions& options = {}) const {
    return gw::onnx::load(file_with(bytes, "model.onnx"), options);
  }
  [[nodiscard]] gw::onnx::Model load_graph(const std::string& graph, const gw::onnx::LoadOptions& options = {}) const {
    return load_bytes(proto::model(graph), options);
  }
};

/// The model of fixtures/onnx/make_small.py, on the device under test.
class WithSmallOnnxModel : public WithOnnxFiles {
 protected:
  WithSmallOnnxModel() { model.to(test_device()); }

  /// Its formula in eval mode, in double on the CPU, for weights of which there is no result from PyTorch.
  static Tensor<double> formula(const gw::StateDict& state, const gw::AnyTensor& input) {
    const gw::NoGrad no_grad;
    const auto exact = [](const gw::AnyTensor& tensor) { return gw::cast<double>(tensor.to(gw::Device::cpu())); };
    const auto at = [&](const char* name) { return exact(state.at(name)); };
    Tensor<double> y = gw::conv2d(exact(input), at("conv.weight"), at("conv.bias"), {.padding = 1});
    y = gw::batch_norm(y, at("norm.running_mean"), at("norm.running_var"), at("norm.weight"), at("norm.bias"),
                       {.training = false});
    y = gw::max_pool2d(gw::hardswish(y), 2).flatten(2).transpose(1, 2);
    y = gw::layer_norm(y, {6}, at("token_norm.weight"), at("token_norm.bias"));
    y = gw::matmul(gw::softmax(gw::matmul(y, y.transpose(1, 2)), -1), y).mean(1);
    return gw::linear(y, at("head.weight"), at("head.bias"));
  }

  template <class T>
  static testing::AssertionResult near(const gw::AnyTensor& actual, const Tensor<T>& expected, double bound = 1e-5) {
    if (actual.shape() != expected.shape()) return testing::AssertionFailure() << to_string(actual.shape());
    return all_close(values_of(actual.as<float>()), values_of(expected), 0, bound);
  }

  static Tensor<float> train_step(gw::onnx::Model& trained, gw::optim::Optimizer& optimizer, const Tensor<float>& batch,
                                  const Tensor<std::int64_t>& classes) {
    optimizer.zero_grad();
    const Tensor<float> loss = gw::cross_entropy(trained(batch).as<float>(), classes);
    loss.backward();
    optimizer.step();
    return loss.detach();
  }

  /// `step()` must be one of SGD with a rate of 0.1.
  void expect_pytorchs_training(const std::function<Tensor<float>()>& step) {
    model.train();
    for (const float loss : pytorch.get<float>("losses").to_vector()) EXPECT_NEAR(step().item(), loss, 1e-4);
    EXPECT_EQ(model.state_dict().at("norm.num_batches_tracked").item(), 5);
    model.eval();
    EXPECT_TRUE(near(model(x), pytorch.get<float>("tuned_logits"), 1e-4));
  }

  std::filesystem::path small_file = GRADWELL_FIXTURES "/onnx/small.onnx";
  gw::StateDict pytorch = gw::load(GRADWELL_FIXTURES "/onnx/small.npz");
  Tensor<float> x = pytorch.get<float>("x").to(test_device());
  Tensor<std::int64_t> labels = pytorch.get<std::int64_t>("labels").to(test_device());
  Tensor<float> logits = pytorch.get<float>("logits");
  gw::onnx::Model model = gw::onnx::load(small_file);
};

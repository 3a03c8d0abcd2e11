// An ONNX model as a module.
#pragma once

#include <algorithm>
#include <concepts>
#include <utility>

#include "gradwell/nn/call.hpp"
#include "gradwell/onnx/session.hpp"

namespace gradwell::onnx {

/// A model from an ONNX file, made of this library's ops. It has gradients for its weights and inputs, and works with
/// `to`, `compile`, `Autocast`, `quantize`, `nn::clone` and checkpoints. Several threads may run it at once.
class Model : public nn::Callable<Model>, public detail::HoldsLinearWeights {
 public:
  /// For the library's own use: call `onnx::load`.
  explicit Model(std::unique_ptr<detail::onnx::Session> session) : session_(std::move(session)) {}

  /// The inputs, in the graph's order.
  [[nodiscard]] const std::vector<ValueInfo>& inputs() const { return session().description().inputs; }
  /// The outputs, in the graph's order.
  [[nodiscard]] const std::vector<ValueInfo>& outputs() const { return session().description().outputs; }
  /// How many nodes of each operator the file has.
  [[nodiscard]] const std::map<std::string, std::int64_t>& operators() const {
    return session().description().operators;
  }

  /// Runs the model. With gradients off, inputs of shapes that it has seen before run as a compiled plan.
  /// @param inputs  By name, on the weights' device.
  /// @return All outputs by name, in the graph's order. They are contiguous, and share memory with nothing.
  /// @throws Error if an input is missing or unknown, or has another type or shape than the file declares.
  [[nodiscard]] StateDict run(const StateDict& inputs) const {
    std::vector<AnyTensor> given;
    for (const ValueInfo& input : this->inputs()) {
      if (inputs.contains(input.name)) given.push_back(inputs.at(input.name));
    }
    if (given.size() != inputs.size() || given.size() != this->inputs().size()) {
      std::string names;
      for (const auto& [name, tensor] : inputs) names += detail::join({names.empty() ? "\"" : ", \"", name, "\""});
      fail_inputs(names.empty() ? "none" : names);
    }
    StateDict results;
    for (std::size_t i = 0; const AnyTensor& result : session().run(given, is_training()))
      results.set(outputs()[i++].name, result);
    return results;
  }

  /// `run` for inputs in the graph's order.
  /// @return The first output.
  template <std::convertible_to<AnyTensor>... Inputs>
  [[nodiscard]] AnyTensor forward(const Inputs&... given) const {
    if (sizeof...(given) != inputs().size()) fail_inputs(std::to_string(sizeof...(given)));
    return session().run({AnyTensor(given)...}, is_training()).front();
  }

  /// The plans that `run` has compiled, as `Compiled::explain` describes them.
  [[nodiscard]] std::string explain() const { return session().explain(); }

  /// A model with the same graph, for `nn::clone` to fill.
  [[nodiscard]] Model clone_structure() const { return Model(session().copy()); }

  void members(nn::Members& list) override { session().list(list); }

  [[nodiscard]] std::string extra_repr() const override { return described(inputs()) + " -> " + described(outputs()); }

 private:
  friend void save(const std::filesystem::path& path, const Model& model);

  std::vector<detail::LinearWeight> linear_weights() override { return session().linear_weights(); }

  [[nodiscard]] detail::onnx::Session& session() const {
    if (!session_) detail::fail({"onnx: the model was moved from"});
    return *session_;
  }

  static std::string described(const std::vector<ValueInfo>& values) {
    std::string text;
    for (const ValueInfo& each : values) text += detail::join({text.empty() ? "\"" : ", \"", each.name, "\": ", each});
    return text;
  }

  [[noreturn]] void fail_inputs(const std::string& given) const {
    detail::fail({"onnx: the model takes ", inputs().size(), inputs().size() == 1 ? " input (" : " inputs (",
                  described(inputs()), "), but got ", given});
  }

  std::unique_ptr<detail::onnx::Session> session_;
};

/// Reads a model, with any external weight files beside it, to the CPU.
/// @return The model, in eval mode.
/// @throws Error if the file is damaged or past a limit, or needs operators or types that are missing. The message
///   lists all that are missing.
GRADWELL_LAZY Model load(const std::filesystem::path& path, const LoadOptions& options = {}) {
  Model model(detail::onnx::open_session<>(path, options));
  model.eval();
  return model;
}

/// Writes the model with its present weights, as it runs in eval mode, and replaces an existing file atomically.
/// Weights past the format's 2 GiB go to a second file beside it, which replaces that of an earlier save.
/// @throws Error if the model was quantized, or a file cannot be written.
inline void save(const std::filesystem::path& path, const Model& model) { model.session().save(path); }

}  // namespace gradwell::onnx

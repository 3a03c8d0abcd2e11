// What a model says of itself, and the interface behind `onnx::Model`. gradwell::onnx compiles the rest once.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gradwell/nn/quantized_weight.hpp"

namespace gradwell::onnx {

/// One dimension of an input or output, as the file declares it.
struct Dimension {
  std::int64_t size = -1;  ///< -1 if it may vary
  std::string name = {};   ///< of one that may vary, such as "batch"; it may be empty
};

/// An input or output, as the file declares it.
struct ValueInfo {
  std::string name;                                  ///< its key in the `StateDict`s of `Model::run`
  DType dtype = DType::float32;                      ///< its element type
  std::optional<std::vector<Dimension>> shape = {};  ///< unset if even the number of dimensions may vary
};

/// The type and shape, such as "float32 [batch, 3, ?, 224]".
inline std::string to_string(const ValueInfo& value) {
  if (!value.shape) return to_string(value.dtype);
  std::string sizes;
  for (const Dimension& each : *value.shape) {
    sizes += sizes.empty() ? "" : ", ";
    sizes += each.size >= 0 ? std::to_string(each.size) : each.name.empty() ? "?" : each.name;
  }
  return detail::join({value.dtype, " [", sizes, "]"});
}

/// What a weight is that several nodes use, where the file does not tell.
enum class SharedWeights : std::uint8_t {
  unknown,   ///< the model runs, but training such a weight is an error
  tied,      ///< one parameter
  separate,  ///< equal parameters that an exporter merged: each use gets its own copy
};

/// Options of `onnx::load`.
struct LoadOptions {
  SharedWeights shared_weights = SharedWeights::unknown;  ///< matters only for training
  std::int64_t max_bytes = std::int64_t{64} << 30;        ///< limits the total size of the tensors
};

}  // namespace gradwell::onnx

namespace gradwell::detail::onnx {

using gradwell::onnx::LoadOptions;
using gradwell::onnx::SharedWeights;
using gradwell::onnx::ValueInfo;

struct Description {
  std::vector<ValueInfo> inputs, outputs;
  std::map<std::string, std::int64_t> operators;
};

/// A graph with one set of weights.
class Session : public HoldsLinearWeights {
 public:
  [[nodiscard]] virtual const Description& description() const = 0;
  [[nodiscard]] virtual std::vector<AnyTensor> run(const std::vector<AnyTensor>& inputs, bool is_training) = 0;
  virtual void list(nn::Members& members) = 0;
  /// It shares the weights, until `nn::clone` replaces them.
  [[nodiscard]] virtual std::unique_ptr<Session> copy() const = 0;
  virtual void save(const std::filesystem::path& path) const = 0;
  [[nodiscard]] virtual std::string explain() const = 0;
};

GRADWELL_LAZY std::unique_ptr<Session> open_session(const std::filesystem::path& path, const LoadOptions& options);

}  // namespace gradwell::detail::onnx

// An op that has kernels is one struct in `detail::ops`, in its family's definitions.hpp:
//
//   struct Cumsum {
//     GRADWELL_OPERANDS(output, input);
//     using Parameters = OrderParameters;
//     GRADWELL_OP(.name = "cumsum", .types = float_types | DType::int64);
//   };
//
// Kernels take operands by these names. The profiler, the compiler's passes and the back ends ask its OpDef.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "gradwell/base/config.hpp"
#include "gradwell/base/dtype.hpp"
#include "gradwell/base/inline_bytes.hpp"

/// Names an op's operands: as indices for its kernels, and as the fields of `Operands` for `launch`. The first operand
/// is always a view that the op writes.
#define GRADWELL_OPERANDS(...)                             \
  enum Index : std::size_t { __VA_ARGS__, operand_count }; \
  struct Operands {                                        \
    Operand __VA_ARGS__;                                   \
  }

/// Defines the op's OpDef from designated initializers. Its address identifies the op, so there must be only one
/// instance per process.
#define GRADWELL_OP(...) GRADWELL_SHARED static constexpr OpDef def = {__VA_ARGS__}

namespace gradwell::detail {

struct Launch;

/// An op's `Parameters`, with their type erased.
using ParameterBytes = InlineBytes<64>;
struct NoParameters {};

inline constexpr std::size_t no_operand = ~std::size_t{0};

enum class OpKind : std::uint8_t {
  other,
  formula,    ///< elementwise arithmetic, from formulas.inl. On a half type, its immediates are floats.
  copy,       ///< elementwise too: its one input, converted to the output's type
  transfer,   ///< between two devices; the back end does it with no kernel
  update,     ///< an optimizer's step, whose operands repeat for each parameter
  user_code,  ///< may have side effects beyond its operands
};

/// How one launch of a matmul or a convolution treats the output's channels.
struct ProductTraits {
  bool takes_bias;
  bool is_forward;             ///< its CPU kernel can hand finished parts of the output to a chain of elementwise ops
  bool packs_weight;           ///< its CPU kernel can keep an unchanged weight packed
  int channel_dim;             ///< of the output
  int weight_channel_dim;      ///< the weight's dimension that runs over the output's channels, or -1
  bool finishes_once = false;  ///< it never computes an output again, so its chain may update a tensor in place
};

/// The epilogue that `compile` may fuse into an op: a ReLU, and for a matmul or a convolution also a bias.
struct Epilogue {
  bool (*has_relu)(const ParameterBytes& parameters);
  void (*set_relu)(ParameterBytes& parameters, bool relu);
  ProductTraits (*product)(const ParameterBytes& parameters, int output_dims);  ///< null for other ops

  /// For parameters that have a field `relu`.
  template <class Parameters>
  static constexpr Epilogue of(decltype(product) traits = nullptr) {
    return {[](const ParameterBytes& bytes) { return bytes.as<Parameters>().relu; },
            [](ParameterBytes& bytes, bool relu) {
              auto parameters = bytes.as<Parameters>();
              parameters.relu = relu;
              bytes = parameters;
            },
            traits};
  }
};

/// The values that an op accepts in its int64 operand of indices.
struct ValidIndices {
  std::size_t operand;
  std::int64_t begin;
  std::int64_t end;
  std::int64_t ignored = begin;  ///< accepted too
};

/// An output that an op's CPU kernel can write over an input, if the two are laid out alike.
struct Overwrite {
  std::size_t output = no_operand;
  std::size_t input = no_operand;
};

/// What `compile` may do with a norm, whose operands begin as ops::Norm's do.
enum class NormRole : std::uint8_t {
  none,
  forward,           ///< cheap enough to run again, in place of keeping its output
  chained_forward,   ///< also hands finished parts of its output to a chain of elementwise ops
  chained_backward,  ///< can recompute that output, and get its own gradient from a chain that reads it
};

/// Some of an op's operands.
class OperandSet {
 public:
  constexpr OperandSet(std::initializer_list<std::size_t> operands = {}) {
    for (const std::size_t operand : operands) bits_ |= 1U << operand;
  }
  [[nodiscard]] constexpr bool contains(std::size_t operand) const {
    return operand < 32 && (bits_ >> operand & 1) != 0;
  }

 private:
  std::uint32_t bits_ = 0;
};

struct OpDef {
  const char* name;
  TypeSet types;  ///< those that it has kernels for
  OpKind kind = OpKind::other;

  // The cost model, for the profiler.
  double (*flops)(const Launch&) = nullptr;  ///< null counts one per element of the largest floating operand
  /// The index of an operand whose element count bounds how many elements of any operand the op accesses.
  std::size_t traffic_limit = no_operand;

  // For `compile`.
  std::size_t optional_output = no_operand;  ///< may be made absent if nothing reads it
  Epilogue epilogue = {};                    ///< nulls if nothing can be folded in
  ValidIndices (*valid_indices)(const Launch&) = nullptr;
  bool checks_values = false;  ///< it may throw for values other than indices
  std::array<Overwrite, 2> overwrites = {};
  NormRole norm = NormRole::none;
  OperandSet may_be_half = {};    ///< on a GPU, the operands that may hold either float or a half type
  OperandSet may_be_padded = {};  ///< on a GPU, the matrices whose rows may have gaps between them

  bool is_optional = false;  ///< where a back end lacks it, its caller uses other ops

  [[nodiscard]] constexpr bool is_elementwise() const { return kind == OpKind::formula || kind == OpKind::copy; }
};

/// The `flops` of an op that only moves data.
inline double no_flops(const Launch& /*launch*/) { return 0; }

}  // namespace gradwell::detail

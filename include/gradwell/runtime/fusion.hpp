// What `compile` adds to a launch, for every back end: a chain of elementwise ops, and weights that stay packed.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "gradwell/runtime/launch.hpp"

namespace gradwell::detail {

/// One elementwise op of a chain.
struct Link {
  struct Input {
    enum Source : std::uint8_t { operand, link, number };

    Source source = number;
    std::uint8_t index = 0;  ///< of the chain's operand, or of the earlier link
    std::uint8_t bytes = 0;
    DType dtype = {};
    InlineBytes<8> value = {};
  };

  const OpDef* op = nullptr;
  std::uint8_t bytes = 0;
  DType dtype = {};
  std::size_t arity = 0;
  std::array<Input, 3> inputs = {};
  int store = -1;  ///< the chain's operand that takes the result, if any does
  bool is_read_later = false;

  // For the CPU.
  void (*loop)() = nullptr;  ///< a cpu::Loop; null for a copy
  std::uint8_t slot = 0;     ///< holds the result if it is not stored
};

/// Elementwise ops fused into one pass over memory. The operands are views of one shape, with the outputs first. An
/// output may share its memory with an operand that no later link reads.
struct Chain {
  static constexpr std::size_t max_links = 24;
  static constexpr std::size_t max_inputs = 12;
  static constexpr std::size_t max_operands = max_links + max_inputs;

  std::span<const Link> links = {};
  std::size_t first_operand = 0;  ///< among the launch's
  std::uint64_t repeated = 0;     ///< bit i: operand i is one element
  bool is_flat = false;           ///< the other operands are dense, and laid out alike
  std::int64_t grain = 0;         ///< on the CPU, the fewest elements that are worth a thread
};

/// A cached copy of a weight in the layout that a kernel prefers. It is repacked when the weight's version changes.
class PackedWeight {
 public:
  /// `pack(T*)` fills `count` elements.
  template <class T, class Pack>
  const T* of(const View& weight, std::int64_t count, const Pack& pack) {
    if (!storage_) storage_ = Ref<Storage>(new Storage(weight.type(), count, weight.backend()));
    auto* const packed = reinterpret_cast<T*>(storage_->data());
    if (version_ != weight.storage->version()) {
      pack(packed);
      version_ = weight.storage->version();
    }
    return packed;
  }

 private:
  Ref<Storage> storage_;
  std::uint64_t version_ = ~std::uint64_t{0};
};

/// The operands of every op that has ProductTraits. The bias may be absent.
struct ProductOp {
  GRADWELL_OPERANDS(output, input, weight, bias);
};

/// What `compile` adds to a launch. The chain is the body of a Fused op or, on the CPU, the epilogue of a matmul, a
/// convolution or a norm, or the prologue of a norm's backward pass. Its operands then come after the op's own. A Dense
/// op has one Fusion for each layer, whose chain transforms that layer's output in place.
struct Fusion {
  Chain chain = {};
  /// Runs the epilogue on output elements that the op has just finished.
  void (*finish)(const Launch& launch, const void* first, std::int64_t count) = nullptr;
  PackedWeight* packed = nullptr;
  ParameterBytes parameters = {};  ///< a layer's MatmulParameters
  /// Runs the prologue on `count` elements from `begin`. `values` stands in for its one absent operand.
  void (*start)(const Launch& launch, std::int64_t begin, std::int64_t count, void* values) = nullptr;
};

inline PackedWeight* packed_weight_of(const Launch& launch) {
  return launch.fusion != nullptr ? launch.fusion->packed : nullptr;
}

/// The launch if it has an elementwise epilogue, and otherwise null.
inline const Launch* if_chained(const Launch& launch) {
  return launch.fusion != nullptr && launch.fusion->finish != nullptr ? &launch : nullptr;
}

/// Hands finished rows of the output, `step` apart, to the chain.
template <class T>
[[gnu::noinline]] void finish_rows(const Launch& launch, const T* first, std::int64_t rows, std::int64_t columns,
                                   std::int64_t step) {
  if (columns == step) return launch.fusion->finish(launch, first, rows * columns);
  for (std::int64_t row = 0; row < rows; ++row) launch.fusion->finish(launch, first + row * step, columns);
}

}  // namespace gradwell::detail

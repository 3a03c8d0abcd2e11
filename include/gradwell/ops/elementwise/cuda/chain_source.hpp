// Generates the CUDA source for a fused chain of elementwise ops, from the same formulas as the eager kernels.
//
// Strides and inner sizes are compile-time constants, which makes index division cheap. The count, the addresses and
// the scalars are kernel parameters, so changing the batch size or a scalar does not recompile.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "gradwell/backends/cuda/generated_kernels.hpp"
#include "gradwell/backends/cuda/walk.hpp"
#include "gradwell/ops/elementwise/definitions.hpp"
#include "gradwell/runtime/fusion.hpp"

namespace gradwell::detail::cuda {

using ChainWalk = WalkPlan<Chain::max_operands>;

/// The type that holds an element in memory.
inline const char* stored_name(DType dtype) {
  if (is_half(dtype)) return dtype == DType::bfloat16 ? "BFloat16" : "Float16";
  constexpr std::array<const char*, 10> names{"float",         "double",      "",      "",    "bool",
                                              "unsigned char", "signed char", "short", "int", "long long"};
  return names[static_cast<std::size_t>(dtype)];
}

/// The type that arithmetic on an element uses.
inline const char* source_name(DType dtype) { return is_half(dtype) ? "float" : stored_name(dtype); }

/// NVRTC cannot find CUDA's headers for these. They round to nearest, with ties to even.
inline constexpr const char* half_types_source = R"(
#ifdef __CUDACC_RTC__
__device__ unsigned short round_to_float16(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
__device__ float widen_float16(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}
#endif
struct Float16 {
  unsigned short bits;
  Float16() = default;
  __device__ Float16(float x) : bits(round_to_float16(x)) {}
  __device__ operator float() const { return widen_float16(bits); }
};
struct BFloat16 {
  unsigned short bits;
  BFloat16() = default;
  __device__ BFloat16(float x) {
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
#else
    const unsigned all = __float_as_uint(x);
    bits = x != x ? 0x7FFF : (all + 0x7FFF + (all >> 16 & 1)) >> 16;
#endif
  }
  __device__ operator float() const { return __uint_as_float(static_cast<unsigned>(bits) << 16); }
};
)";

inline std::string shared_source() {
#define GRADWELL_SOURCE(...) #__VA_ARGS__ "\n"
  const char* const functions =
#include "gradwell_kernels/scalar_math.inl"
  // This must follow scalar_math.inl, whose functions it calls.
#include "gradwell/ops/elementwise/formula_helpers.inl"
#include "gradwell/ops/elementwise/special_helpers.inl"
      ;
#undef GRADWELL_SOURCE
  return join({"#define GRADWELL_HELPER __device__\n", functions,
               "struct Gelu { static constexpr double inverse_sqrt2 = ", Gelu::inverse_sqrt2,
               ", inverse_sqrt_2pi = ", Gelu::inverse_sqrt_2pi, ", linear = ", Gelu::linear, ", cubic = ", Gelu::cubic,
               "; };\n", half_types_source,
               "template <class T, int width> struct alignas(sizeof(T) * width < 16 ? sizeof(T) * width : 16) Pack ",
               "{ T lanes[width]; };\n"});
}

/// The source of the formulas that the chain uses.
inline std::string formulas_source(const Chain& chain) {
  std::string text;
  const auto add_if_used = [&](const OpDef& formula, const char* definition) {
    for (const Link& link : chain.links) {
      if (&formula == link.op) return void(text += definition);
    }
  };
#define GRADWELL_FORMULA(name, types, form, arguments, ...)                                            \
  add_if_used(formulas::name::def,                                                                     \
              "template <class V> __device__ auto formula_" #name #arguments " { return " #__VA_ARGS__ \
              "; "                                                                                     \
              "}\n");
#include "gradwell/ops/elementwise/formulas.inl"
#undef GRADWELL_FORMULA
  return text;
}

/// The kernel's parameters are the number of packs, each operand's address, and then each scalar, in link order.
class ChainSource {
 public:
  /// A thread takes `width` neighbouring elements at a time.
  ChainSource(const Chain& chain, std::span<const Operand> operands, const ChainWalk& walk, int width)
      : operands_(operands), walk_(walk), width_(width) {
    for (std::size_t i = 0; i < operands.size(); ++i) add_operand(i);
    for (std::size_t i = 0; i < chain.links.size(); ++i) add_link(chain.links[i], i);
    text_ = join({"namespace generated {\n", shared_source(), formulas_source(chain), "}\n"});
    text_ += join({"using namespace generated;\nextern \"C\" __global__ void __launch_bounds__(", block_threads, ") "});
    text_ += join({generated_kernel_name, "(long long count", parameters_, ") {\n"});
    text_ += "  const long long threads = blockDim.x, step = gridDim.x * threads;\n";
    text_ += "  for (long long index = blockIdx.x * threads + threadIdx.x; index < count; index += step) {\n";
    text_ += join({indices(), loads_, "#pragma unroll\n    for (int lane = 0; lane < ", width, "; ++lane) {\n"});
    text_ += join({links_, "    }\n", stores_, "  }\n}\n"});
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  [[nodiscard]] std::string indices() const {
    std::string text = "    unsigned long long rest = index;\n";
    const int last = walk_.sizes().ndim() - 1;
    for (int dim = 0; dim < last; ++dim) {
      const std::int64_t size = walk_.sizes()[dim] / (dim == 0 ? width_ : 1);
      text += join({"    const long long i", dim, " = rest % ", size, "ULL;\n    rest /= ", size, "ULL;\n"});
    }
    return text + join({"    const long long i", last, " = rest;\n"});
  }

  [[nodiscard]] bool repeats(std::size_t operand) const {
    return operands_[operand].access == Access::read && walk_.stride(0, operand) == 0;
  }

  /// All loads come before the first store, so an output may alias an input.
  void add_operand(std::size_t i) {
    const char* const type = stored_name(operands_[i].view->type().dtype);
    parameters_ += join({", ", type, "* p", i});
    std::string address = join({"p", i});
    for (int dim = 0; dim < walk_.sizes().ndim(); ++dim) {
      const std::int64_t stride = walk_.stride(dim, i) * (dim == 0 ? width_ : 1);
      if (stride != 0) address += join({" + i", dim, " * ", stride, "LL"});
    }
    const std::string pack = join({"Pack<", type, ", ", repeats(i) ? 1 : width_, ">"});
    const std::string place = join({"*reinterpret_cast<", pack, "*>(", address, ")"});
    if (operands_[i].access == Access::read) {
      loads_ += join({"    const ", pack, " o", i, " = ", place, ";\n"});
    } else {
      loads_ += join({"    ", pack, " o", i, ";\n"});
      stores_ += join({"    ", place, " = o", i, ";\n"});
    }
  }

  void add_link(const Link& link, std::size_t index) {
    std::string arguments;
    for (std::size_t k = 0; k < link.arity; ++k) {
      const Link::Input& input = link.inputs[k];
      if (k > 0) arguments += ", ";
      if (input.source == Link::Input::number)
        parameters_ += join({", ", stored_name(input.dtype), " n", index, "_", k});
      arguments += input.source == Link::Input::number ? join({"n", index, "_", k})
                   : input.source == Link::Input::link
                       ? join({"v", +input.index})
                       : join({"o", +input.index, repeats(input.index) ? ".lanes[0]" : ".lanes[lane]"});
    }
    const char* const input_type = source_name(link.inputs[link.arity - 1].dtype);
    arguments = link.op->kind == OpKind::formula
                    ? join({"formula_", link.op->name, "<", input_type, ">(", arguments, ")"})
                    : join({"static_cast<", input_type, ">(", arguments, ")"});
    links_ += join({"      const ", stored_name(link.dtype), " v", index, " = static_cast<", source_name(link.dtype),
                    ">(", arguments, ");\n"});
    if (link.store >= 0) links_ += join({"      o", link.store, ".lanes[lane] = v", index, ";\n"});
  }

  std::span<const Operand> operands_;
  const ChainWalk& walk_;
  int width_;
  std::string parameters_, loads_, links_, stores_, text_;
};

}  // namespace gradwell::detail::cuda

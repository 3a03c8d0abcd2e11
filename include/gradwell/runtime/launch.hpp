// Every computation on tensor data is a Launch: an op, its operands and its parameters.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "gradwell/base/inline_bytes.hpp"
#include "gradwell/runtime/nominal_layout.hpp"
#include "gradwell/runtime/op_def.hpp"

namespace gradwell::detail {

enum class Access : std::uint8_t { absent, immediate, read, write, update };

/// An input or output of a launch: a view, an immediate (a number broadcast to every element), or absent.
struct Operand {
  Access access = Access::absent;
  const View* view = nullptr;
  InlineBytes<8> value = {};
};

inline Operand reads(const View& view) { return {Access::read, &view}; }
inline Operand writes(const View& view) { return {Access::write, &view}; }
inline Operand updates(const View& view) { return {Access::update, &view}; }
template <Scalar T>
Operand immediate(T value) {
  return {Access::immediate, nullptr, value};
}

struct Fusion;

using CpuKernel = void (*)(const Launch&);

struct Launch {
  const OpDef* op;
  CpuKernel cpu_kernel;  ///< null where the CPU has none for `dtype`
  DType dtype;           ///< the type that it computes in, which picks the kernel
  std::span<const Operand> operands;
  ParameterBytes parameters = {};
  const Fusion* fusion = nullptr;
  // For a user's kernel.
  void (*gpu_kernel)(const Launch&, void* stream) = nullptr;
  const char* user_name = nullptr;

  [[nodiscard]] const char* name() const { return user_name != nullptr ? user_name : op->name; }
  [[nodiscard]] bool is_transfer() const { return op->kind == OpKind::transfer; }

  /// The first operand, which every op writes.
  [[nodiscard]] const View& output() const { return *operands.front().view; }
  [[nodiscard]] bool has(std::size_t operand) const { return operands[operand].access != Access::absent; }
  [[nodiscard]] const View& view(std::size_t operand) const { return *operands[operand].view; }
  /// Null for an absent operand.
  template <class T>
  [[nodiscard]] T* data(std::size_t operand) const {
    return has(operand) ? view(operand).data<T>() : nullptr;
  }
};

/// The same launch on other operands.
inline Launch with_operands(Launch launch, std::span<const Operand> operands) {
  launch.operands = operands;
  return launch;
}

namespace ops {

/// The operands are dense, laid out alike, and on two devices.
struct Transfer {
  GRADWELL_OPERANDS(target, source);
  using Parameters = CopyOrder;
  GRADWELL_OP(.name = "transfer", .types = all_types, .kind = OpKind::transfer, .flops = &no_flops);
};

/// A user's kernel, or host code that a compiled function runs at each replay.
struct UserCode {
  GRADWELL_OP(.name = "user code", .types = all_types, .kind = OpKind::user_code, .flops = &no_flops);
};

}  // namespace ops

[[noreturn, gnu::cold]] GRADWELL_FUNCTION void fail_no_kernel(const Launch& launch) {
  fail({launch.name(), ": there is no kernel for ", launch.dtype, ": convert the tensor with cast<T>()"});
}

inline void HostBackend::run(const Launch& launch) {
  if (launch.cpu_kernel == nullptr) fail_no_kernel(launch);
  launch.cpu_kernel(launch);
}

[[noreturn, gnu::cold]] GRADWELL_FUNCTION void fail_devices(const char* op, Device left, Device right) {
  fail({op, ": the tensors are on different devices, ", left, " and ", right, ": move one with to(device)"});
}

inline void check_same_device(const char* op, const View& left, const View& right) {
  if (&left.backend() != &right.backend()) fail_devices(op, left.backend().device(), right.backend().device());
}

}  // namespace gradwell::detail

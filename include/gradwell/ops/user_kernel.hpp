// Users' own kernels. Calling one is a launch like any other. To give it a derivative, call it from a `Function`.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gradwell/backends/cpu/thread_pool.hpp"
#include "gradwell/kernel.hpp"
#include "gradwell/ops/elementwise/copy.hpp"
#include "gradwell/tensor/tensor_list.hpp"

namespace gradwell {

/// A user's own kernel, with a function for each kind of device. It runs as a launch, like the built-in ops. To give it
/// a derivative, call it from a `gradwell::Function`.
struct Kernel {
  using Function = void (*)(const KernelCall&);  ///< a kernel's implementation for one kind of device

  const char* name;        ///< identifies it in errors and profiles
  Function cpu = nullptr;  ///< runs for tensors on the CPU; null if there is no CPU version
  /// Runs on the host, with the GPU current, and queues its work on `call.stream()`. It must not call ops.
  Function cuda = nullptr;
  /// A promise that `cuda` only queues work on `call.stream()`, the same at every call, so a CUDA graph can hold it.
  bool capturable = false;

  /// Runs the kernel on the device of the first output.
  /// @param outputs  One or more contiguous tensors, allocated by the caller.
  /// @param inputs  Those that are not contiguous are copied first.
  /// @param parameters  Any trivially copyable value of up to 40 bytes.
  /// @throws Error if there is no function for that device, if an output is not contiguous, or if an operand requires
  /// grad while grad mode is on.
  template <class Parameters = std::byte>
  void operator()(const TensorList& outputs, const TensorList& inputs, const Parameters& parameters = {}) const;
};

template <class Parameters>
void Kernel::operator()(const TensorList& outputs, const TensorList& inputs, const Parameters& parameters) const {
  using namespace detail;
  if (outputs.size() == 0) fail({name, ": a kernel needs at least one output"});
  const Device device = outputs[0].device();
  const Function function = device.is_cpu() ? cpu : cuda;
  if (function == nullptr) fail({name, ": there is no kernel for ", device});
  List<AnyTensor> held;
  List<Operand> operands;
  bool records = false;
  for (const AnyTensor& output : outputs) {
    if (!output.is_contiguous())
      fail({name, ": output ", operands.size(), " is not contiguous: make it with empty(shape, device)"});
    records = check_write(name, output, {}) || records;
    operands.push_back(updates(output));
  }
  for (const AnyTensor& input : inputs) {
    records = records || needs_grad(input);
    operands.push_back(reads(held.emplace_back(contiguous_of(input))));
  }
  if (records) fail({name, ": a kernel has no derivative of its own: call it from a Function, or under NoGrad"});
  run({.op = &ops::UserCode::def,
       .cpu_kernel = [](const Launch& launch) { KernelCall(launch, nullptr).run(); },
       .dtype = outputs[0].dtype(),
       .operands = operands,
       .parameters = UserLaunch{function, outputs.size(), sizeof(Parameters), capturable ? 1U : 0U, parameters},
       .gpu_kernel = [](const Launch& launch, void* stream) { KernelCall(launch, stream).run(); },
       .user_name = name});
}

/// Calls `body(begin, end)` on parts of 0 to `count`, on the library's threads. Each part has about `grain` or more.
template <class Body>
void parallel_for(std::int64_t count, std::int64_t grain, const Body& body) {
  detail::cpu::parallel_for(count, grain, [&](detail::cpu::Range range) { body(range.begin, range.end); });
}

}  // namespace gradwell

// What a user's own kernel is given. A .cu file that only defines one needs no other header of the library.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "gradwell/runtime/launch.hpp"

namespace gradwell {

class KernelCall;

/// An operand as a kernel sees it: row-major, in the memory of the device that runs the kernel.
template <class T>
struct KernelArray {
  T* data;             ///< the first element
  std::int64_t numel;  ///< the number of elements
  Shape shape;         ///< the size of each dimension
};

namespace detail {

struct UserLaunch {
  void (*function)(const KernelCall&);
  std::size_t outputs;
  std::uint32_t parameter_bytes;
  std::uint32_t capturable;  // not a bool, which would leave padding
  InlineBytes<40> parameters;
};

}  // namespace detail

/// The argument of a `Kernel`'s function: its outputs, inputs, parameters and stream. It is valid only during the call.
class KernelCall {
 public:
  /// For the library's use: it makes one for each launch of a `Kernel`.
  KernelCall(const detail::Launch& launch, void* stream)
      : launch_(launch), user_(launch.parameters.as<detail::UserLaunch>()), stream_(stream) {}

  /// The output at `index`, in the order given to the `Kernel`.
  /// @throws Error if there is no such output, or its elements are not of type `T`.
  template <class T>
  [[nodiscard]] KernelArray<T> output(std::size_t index = 0) const {
    return operand<T>("output", index, 0, user_.outputs);
  }

  /// The input at `index`, in the order given to the `Kernel`.
  /// @throws Error if there is no such input, or its elements are not of type `T`.
  template <class T>
  [[nodiscard]] KernelArray<const T> input(std::size_t index = 0) const {
    return operand<const T>("input", index, user_.outputs, launch_.operands.size());
  }

  /// The element type of the first output, for kernels that serve several types.
  [[nodiscard]] DType dtype() const { return launch_.output().type().dtype; }

  /// A copy of the parameters that were given to the `Kernel`.
  /// @throws Error if `Parameters` differs in size from the type that was given.
  template <class Parameters>
  [[nodiscard]] Parameters parameters() const {
    if (sizeof(Parameters) != user_.parameter_bytes)
      detail::fail({launch_.name(), ": the parameters were given as another type"});
    return user_.parameters.as<Parameters>();
  }

  /// The stream on which a CUDA kernel must queue its work: `call.stream<cudaStream_t>()`.
  template <class Stream>
  [[nodiscard]] Stream stream() const {
    return static_cast<Stream>(stream_);
  }

  /// For the library's use: calls the kernel's function with this object.
  void run() const { user_.function(*this); }

 private:
  template <class T>
  KernelArray<T> operand(const char* role, std::size_t index, std::size_t first, std::size_t end) const {
    if (index >= end - first)
      detail::fail({launch_.name(), ": there is no ", role, " ", index, " among ", end - first});
    const detail::View& view = launch_.view(first + index);
    constexpr DType wanted = dtype_of<std::remove_const_t<T>>;
    if (view.type().dtype != wanted)
      detail::fail({launch_.name(), ": ", role, " ", index, " holds ", view.type().dtype, ", not ", wanted});
    return {view.data<T>(), view.numel, view.sizes};
  }

  const detail::Launch& launch_;
  detail::UserLaunch user_;
  void* stream_;
};

}  // namespace gradwell

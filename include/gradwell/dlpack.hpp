// Shares tensors with other libraries through DLPack, with no copy. Needs <dlpack/dlpack.h>, version 0.6 or later.
#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>
#include <memory>

#include "gradwell/gradwell.hpp"

namespace gradwell {
namespace detail {

/// The DLPack type of an element. The code for bool is written as 6, because older headers do not name it.
inline DLDataType dlpack_type(DType dtype, std::int64_t bytes) {
  const int code = dtype == DType::bfloat16  ? +kDLBfloat
                   : is_floating(dtype)      ? +kDLFloat
                   : is_complex(dtype)       ? +kDLComplex
                   : dtype == DType::boolean ? 6
                   : dtype == DType::uint8   ? +kDLUInt
                                             : +kDLInt;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * bytes), 1};
}

template <class Managed>
struct DLPackExport {
  View view;
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the device is set before use
  Managed managed{};
};

template <class Managed>
class DLPackLender final : public MemoryOwner {
 public:
  DLPackLender(Managed* managed, Backend& backend) : managed_(managed), backend_(backend) {}
  ~DLPackLender() override {
    backend_.wait_quietly();  // the owner may use the memory again at once, on any stream
    if (managed_->deleter != nullptr) managed_->deleter(managed_);
  }

 private:
  Managed* managed_;
  Backend& backend_;
};

template <class T>
AnyTensor borrow_dlpack(const DLTensor& source, Device device) {
  const Shape shape(source.shape, source.shape + source.ndim);
  Shape strides = source.strides != nullptr ? Shape(source.strides, source.strides + source.ndim) : Shape{};
  const bool is_empty = count_elements("from_dlpack", shape) == 0;
  if (source.strides == nullptr || is_empty) strides = row_major(shape).strides;
  for (int dim = 0; dim < shape.ndim(); ++dim) {
    if (shape[dim] == 1) strides[dim] = 1;
    if (strides[dim] < 0) fail({"from_dlpack: the strides ", strides, " run backwards: copy the array first"});
  }
  return from_blob(is_empty || source.data == nullptr
                       ? nullptr
                       : reinterpret_cast<T*>(static_cast<std::byte*>(source.data) + source.byte_offset),
                   shape, strides, device);
}

/// Checks the array as one of its real parts, of type T, and then borrows it again with the complex type.
template <class T>
AnyTensor borrow_complex(const DLTensor& source, Device device, DType dtype) {
  const ElementType& type = complex_ops().type(dtype);
  const View parts = view_of(borrow_dlpack<T>(source, device));
  if (!device.is_cpu() && reinterpret_cast<std::uintptr_t>(parts.address()) % (2 * sizeof(T)) != 0)
    fail({"from_dlpack: the pointer is not aligned to the ", 2 * sizeof(T), " bytes of ", dtype});
  const Ref<Storage> storage(new Storage(type, extent(parts), parts.backend(), parts.address()));
  storage->expose(Exposure::writable);
  return alias(make_view("from_dlpack", storage, parts));
}

}  // namespace detail

/// Exports a tensor to DLPack, with no copy. It first waits for the GPU's queued work, so any stream may use the
/// result.
/// @tparam Managed  `DLManagedTensor`, or `DLManagedTensorVersioned` with DLPack 1.0 or later.
/// @return A descriptor that keeps the memory alive until its `deleter` is called.
/// @throws Error if the tensor requires grad, or inside a function compiled with `assume_static`.
template <class Managed = DLManagedTensor>
Managed* to_dlpack(const AnyTensor& tensor) {
  using namespace detail;
  if (tensor.requires_grad())
    fail({"to_dlpack: the tensor requires grad, and the tape would not see outside writes: detach() it"});
  refuse_if_tracing("to_dlpack");
  view_of(tensor).storage->settle(true);
  view_of(tensor).backend().synchronize();
  view_of(tensor).storage->expose(Exposure::writable);
  auto owner = std::make_unique<DLPackExport<Managed>>(DLPackExport<Managed>{view_of(tensor)});
  View& view = owner->view;
  const Device device = tensor.device();
  Managed& managed = owner->managed;
  managed.dl_tensor = {view.address(),
                       {device.is_cpu() ? kDLCPU : kDLCUDA, device.is_cpu() ? 0 : device.index()},
                       view.ndim(),
                       dlpack_type(tensor.dtype(), tensor.element_size()),
                       view.sizes.begin(),
                       view.strides.begin(),
                       0};
  if constexpr (requires { managed.version; }) managed.version = {1, 0};
  managed.deleter = [](Managed* self) { delete static_cast<DLPackExport<Managed>*>(self->manager_ctx); };
  managed.manager_ctx = owner.release();
  return &managed;
}

/// Imports a DLPack tensor, with no copy. Any GPU work on it must have finished.
/// @param managed  The result takes ownership, and calls the deleter when the last view of the memory is destroyed.
/// @throws Error if `managed` is null or read-only, has negative strides or too many dimensions, or has an unsupported
///     device, type or version. The caller then still owns it, except that a tensor of another major version has been
///     deleted, as dlpack.h requires.
template <class Managed>
AnyTensor from_dlpack(Managed* managed) {
  using namespace detail;
  if (managed == nullptr) fail({"from_dlpack: the pointer is null"});
  if constexpr (requires { managed->version; }) {
    if (const std::uint32_t major = managed->version.major; major != 1) {
      if (managed->deleter != nullptr) managed->deleter(managed);  // the only other field that is safe to read
      fail({"from_dlpack: the tensor is of DLPack ", major, ", not 1, so its deleter has been called: ",
            "ask its library for version 1, as with __dlpack__(max_version=(1, 0))"});
    }
    if ((managed->flags & 1U) != 0) fail({"from_dlpack: the array is read-only, and tensors never are: copy it first"});
  }
  const DLTensor& source = managed->dl_tensor;
  const DLDeviceType place = source.device.device_type;
  const bool is_on_gpu = place == kDLCUDA || place == kDLCUDAManaged;
  if (!is_on_gpu && place != kDLCPU && place != kDLCUDAHost)
    fail({"from_dlpack: device type ", +place, " is neither the CPU nor CUDA"});
  if (source.ndim < 0 || source.ndim > max_dims)
    fail({"from_dlpack: there are ", source.ndim, " dimensions, but a tensor has at most ", max_dims});
  const Device device = is_on_gpu ? Device::cuda(source.device.device_id) : Device::cpu();
  AnyTensor tensor;
  for (int index = 0; index <= static_cast<int>(DType::int64); ++index) {
    visit(static_cast<DType>(index), [&]<class T>(std::type_identity<T>) {
      const DLDataType type = dlpack_type(dtype_of<T>, sizeof(T));
      if (source.dtype.code == type.code && source.dtype.bits == type.bits && source.dtype.lanes == 1)
        tensor = borrow_dlpack<T>(source, device);
    });
  }
  if (source.dtype.code == kDLComplex && source.dtype.lanes == 1) {
    if (source.dtype.bits == 64) tensor = borrow_complex<float>(source, device, DType::complex64);
    if (source.dtype.bits == 128) tensor = borrow_complex<double>(source, device, DType::complex128);
  }
  if (!tensor.defined())
    fail({"from_dlpack: no tensor holds type code ", +source.dtype.code, " with ", +source.dtype.bits, " bits and ",
          source.dtype.lanes, " lanes"});
  view_of(tensor).storage->keep_alive(Ref<MemoryOwner>(new DLPackLender<Managed>(managed, backend_of(device))));
  return tensor;
}

}  // namespace gradwell

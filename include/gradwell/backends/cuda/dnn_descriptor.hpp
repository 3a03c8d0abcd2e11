// An owner of one descriptor of cuDNN's backend API.
#pragma once

#include <cudnn.h>

#include <cstdint>
#include <span>

#include "gradwell/backends/cuda/stream.hpp"

namespace gradwell::detail::cuda {

/// Whether `status` is a failure that another engine might avoid. Throws for failures that would affect every engine:
/// running out of memory, or a broken installation. cuDNN has a runtime of its own, and does not always say that memory
/// was the cause: see `Dnn::is_short_of_memory`.
inline bool is_engine_failure(cudnnStatus_t status, const char* call) {
  if (status == CUDNN_STATUS_SUCCESS) return false;
  const bool stops_all = status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ||
                         status == CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED ||
                         status == CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH;
  if (stops_all) check(status, call);
  return true;
}

class DnnDescriptor {
 public:
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  explicit DnnDescriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t made = nullptr;
    check(cudnnBackendCreateDescriptor(type, &made), "cudnnBackendCreateDescriptor");
    descriptor_.reset(made);
  }

  [[nodiscard]] cudnnBackendDescriptor_t get() const { return descriptor_.get(); }

  void set_array(Name name, Type type, std::size_t count, const void* values) const {
    check(cudnnBackendSetAttribute(get(), name, type, static_cast<std::int64_t>(count), values),
          "cudnnBackendSetAttribute");
  }

  template <class Value>
  void set(Name name, Type type, const Value& value) const {
    set_array(name, type, 1, &value);
  }

  void set(Name name, std::span<const std::int64_t> values) const {
    set_array(name, CUDNN_TYPE_INT64, values.size(), values.data());
  }
  void set(Name name, const DnnDescriptor& other) const { set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, other.get()); }

  void finalize() const { check(cudnnBackendFinalize(get()), "cudnnBackendFinalize"); }

  /// Returns false if cuDNN rejects the attributes, which is how an engine reports an unsupported problem.
  [[nodiscard]] bool try_to_finalize() const {
    return !is_engine_failure(cudnnBackendFinalize(get()), "cudnnBackendFinalize");
  }

  /// Reads up to `room` values of an attribute, and returns its count. Descriptors in `values` must already exist.
  std::size_t read(Name name, Type type, std::size_t room, void* values) const {
    std::int64_t count = 0;
    check(cudnnBackendGetAttribute(get(), name, type, static_cast<std::int64_t>(room), &count, values),
          "cudnnBackendGetAttribute");
    return static_cast<std::size_t>(count);
  }

 private:
  Owned<cudnnBackendDescriptor_t, cudnnBackendDestroyDescriptor> descriptor_;
};

}  // namespace gradwell::detail::cuda

// Conversions between bytes and tensors that all the tensor file formats share.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "gradwell/base/text.hpp"
#include "gradwell/io/byte_fields.hpp"
#include "gradwell/io/file_bytes.hpp"
#include "gradwell/io/stored_types.hpp"
#include "gradwell/ops/methods.hpp"
#include "gradwell/tensor/state_dict.hpp"

namespace gradwell {

/// Options of the functions that load tensors from files.
struct ReadOptions {
  std::int64_t max_bytes = std::int64_t{64} << 30;  ///< limits each file's size, and the loaded tensors' total size
  /// Lets the tensors of a large safetensors file use its memory-mapped pages instead of a copy. No program may then
  /// rewrite or truncate the file while they exist.
  bool mmap = false;
};

namespace detail {

/// Thrown for a valid array whose values no tensor type can hold. The rest of its file can still be read.
class GRADWELL_SHARED UnsupportedArray : public Error {
 public:
  using Error::Error;
};

/// Adds `read()` to the state, or else notes why it is left out.
template <class Read>
void add_or_leave_out(StateDict& state, const std::string& name, const Read& read) {
  try {
    state.set(name, read());
  } catch (const UnsupportedArray& reason) {
    state.leave_out(name, reason.what());
  }
}

/// Checks the total memory of a load's tensors against `max_bytes`, before each is allocated.
class ByteBudget {
 public:
  explicit ByteBudget(std::int64_t max_bytes) : max_bytes_(max_bytes), left_(max_bytes) {}

  void spend(const std::string& place, std::int64_t count, const StoredType& type) {
    const std::int64_t width = stored_type(type.dtype).bytes;
    if (count > left_ / width) fail({place, ": unpacked, it is larger than the limit, max_bytes = ", max_bytes_});
    left_ -= count * width;
  }

 private:
  std::int64_t max_bytes_;
  std::int64_t left_;
};

/// A template, like all its callers, so that only programs that load files compile ops for every type.
GRADWELL_LAZY const ElementType& element_type_of(const std::string& place, DType dtype) {
  if (is_complex(dtype) && complex_kernels == nullptr)
    throw UnsupportedArray(join({place, ": it holds ", dtype, ", which needs #include <gradwell/fft.hpp>"}));
  if (is_complex(dtype)) return complex_ops().type(dtype);
  return *visit(dtype, []<class T>(std::type_identity<T>) { return &element_type<T>(); });
}

/// Converts the stored elements, which were read into the front of a new tensor's memory, to its type in place.
inline void decode_elements(const std::string& place, const StoredType& type, const AnyTensor& tensor) {
  char* const data = view_of(tensor).data<char>();
  const std::int64_t count = tensor.numel();
  if (type.widen != nullptr && !type.widen(data, count))
    throw UnsupportedArray(place + ": it holds a uint64 of 2^63 or more, which no tensor holds: save it as int64 " +
                           "to keep its bits, or as float64 to keep its size");
  if (type.dtype != DType::boolean) return;
  // A bool that is neither 0 nor 1 would be undefined in C++.
  for (std::int64_t i = 0; i < count; ++i) data[i] = data[i] != 0 ? 1 : 0;
}

/// `host` is a result of `on_host`.
inline std::string_view bytes_of(const AnyTensor& host) {
  return {view_of(host).data<const char>(), static_cast<std::size_t>(host.numel() * host.element_size())};
}

}  // namespace detail
}  // namespace gradwell

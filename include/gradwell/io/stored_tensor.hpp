// What the tensor formats share: the way between bytes and tensors.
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

struct ReadOptions {
  std::int64_t max_bytes = std::int64_t{64} << 30;  ///< of the files, and of their tensors once they are unpacked
  /// Lets the tensors of a large safetensors file use its pages in place of a copy. It is a promise that no program
  /// will rewrite or truncate the file while they live.
  bool mmap = false;
};

namespace detail {

/// An array is sound, but no tensor holds its values. The rest of its file can still be read.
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

/// Counts the memory of a load's tensors, before it is taken.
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

/// A template, like all that call it, so that only programs that load files compile ops for every type.
GRADWELL_LAZY const ElementType& element_type_of(DType dtype) {
  return *visit(dtype, []<class T>(std::type_identity<T>) { return &element_type<T>(); });
}

/// Turns the elements that were read to the front of a new tensor's memory into its own.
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

// Device memory that belongs to no tensor.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gradwell/backends/cuda/stream.hpp"
#include "gradwell/runtime/backend.hpp"
#include "gradwell/runtime/scratch.hpp"
#include "gradwell/runtime/storage.hpp"

namespace gradwell::detail::cuda {

/// Memory that lives as long as the device. It bypasses the pool, where it would keep a whole segment from being freed.
template <class T>
using FixedMemory = Owned<T*, cudaFree>;

template <class T>
FixedMemory<T> allocate_fixed(std::size_t count) {
  void* address = nullptr;
  check(cudaMalloc(&address, count * sizeof(T)), "cudaMalloc");
  return FixedMemory<T>(static_cast<T*>(address));
}

/// A temporary tensor on the device of `neighbour`. It is scratch memory, so a captured graph keeps it reserved.
inline View scratch_view(const View& neighbour, const ElementType& type, const Layout& layout) {
  struct Holder final : MemoryOwner {
    Holder(Pool& pool, std::int64_t bytes) : scratch(pool, bytes) {}
    Scratch<std::byte> scratch;
  };
  auto* const holder = new Holder(neighbour.backend().pool(), extent(layout) * type.bytes);
  Ref<MemoryOwner> owner(holder);
  const Ref<Storage> storage(new Storage(type, extent(layout), neighbour.backend(), holder->scratch.get()));
  storage->keep_alive(std::move(owner));
  return make_view("scratch", storage, layout);
}

/// The element type of a temporary converted copy. Autograd never sees such a copy, so the type needs no ops.
template <class T>
inline constexpr ElementType scratch_type{dtype_of<T>, sizeof(T)};

inline const ElementType& half_scratch_type(DType dtype) {
  return dtype == DType::bfloat16 ? scratch_type<bfloat16> : scratch_type<float16>;
}

/// `length` places of a view along `dim`, from `first` on.
inline View part_of(const View& view, int dim, std::int64_t first, std::int64_t length) {
  Layout layout = view;
  layout.offset += first * layout.strides[dim];
  layout.sizes[dim] = length;
  return make_view("scratch", view.storage, layout);
}

}  // namespace gradwell::detail::cuda

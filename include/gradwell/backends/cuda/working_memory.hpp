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

/// Storage for a temporary copy of an operand. It is scratch memory, so a captured graph keeps it reserved.
inline Ref<Storage> scratch_like(const View& operand, const ElementType& type) {
  struct Holder final : MemoryOwner {
    Holder(Pool& pool, std::int64_t bytes) : scratch(pool, bytes) {}
    Scratch<std::byte> scratch;
  };
  auto* const holder = new Holder(operand.backend().pool(), operand.numel * type.bytes);
  Ref<MemoryOwner> owner(holder);
  Ref<Storage> storage(new Storage(type, operand.numel, operand.backend(), holder->scratch.get()));
  storage->keep_alive(std::move(owner));
  return storage;
}

inline Ref<Storage> scratch_like(const View& operand) { return scratch_like(operand, operand.type()); }

/// The element type of a temporary converted copy. Autograd never sees such a copy, so the type needs no ops.
template <class T>
inline constexpr ElementType scratch_type{dtype_of<T>, sizeof(T)};

}  // namespace gradwell::detail::cuda

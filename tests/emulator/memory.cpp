// Addresses are never reused, so freed memory faults for good. Each allocation ends as near a guard page as CUDA's
// alignment lets it, and the bytes in between are checked for writes.
#include "emulator/memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <map>
#include <new>
#include <vector>

#include "emulator/calls.hpp"
#include "emulator/grid.hpp"

namespace emulator {
namespace {

constexpr std::size_t alignment = 256;
constexpr std::size_t huge_page = std::size_t{2} << 20;
constexpr std::size_t address_space = std::size_t{1} << 39;
constexpr std::byte poison{0xFF};

struct Allocation {
  int device;
  std::size_t bytes;
  std::byte* pages;
  std::size_t page_bytes;
  bool is_open = false;
};

using Allocations = std::map<const std::byte*, Allocation>;

struct Memory {
  std::byte* space = nullptr;
  std::size_t used = address_space / 8;  // so that a negative offset still lands among the devices' addresses
  Allocations live;
  std::vector<Allocations::value_type*> open;
  std::map<int, std::size_t> bytes_on;
  std::map<const std::byte*, std::size_t> pinned;
  struct sigaction earlier_handler {};
};

Memory& memory() {
  static auto* const memory = new Memory;
  return *memory;
}

void on_fault(int /*signal*/, siginfo_t* info, void* /*context*/) {
  if (!is_device_address(info->si_addr)) {
    sigaction(SIGSEGV, &memory().earlier_handler, nullptr);  // the access is tried again, and goes there
    return;
  }
  stop(is_in_kernel() ? "a kernel touched device memory outside its arguments' allocations"
                      : "the host touched device memory");
}

std::byte* map_closed(void* at, std::size_t bytes) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at != nullptr ? MAP_FIXED : 0);
  void* mapping = mmap(at, bytes, PROT_NONE, flags, -1, 0);
  if (mapping == MAP_FAILED) stop("cannot map addresses for device memory");  // NOLINT(performance-no-int-to-ptr)
  return static_cast<std::byte*>(mapping);
}

void protect(const Allocation& allocation, int access) {
  if (mprotect(allocation.pages, allocation.page_bytes, access) != 0) stop("cannot change device memory's protection");
}

std::size_t round_up(std::size_t value, std::size_t unit) { return (value + unit - 1) / unit * unit; }

std::byte* take_pages(std::size_t bytes, std::size_t page) {
  Memory& state = memory();
  if (state.space == nullptr) {
    state.space = map_closed(nullptr, address_space);
    struct sigaction action {};
    action.sa_sigaction = &on_fault;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGSEGV, &action, &state.earlier_handler);
  }
  const auto base = reinterpret_cast<std::uintptr_t>(state.space);
  const std::size_t start = round_up(base + state.used + 4 * page, page) - base;
  state.used = start + bytes;
  if (state.used + 4 * page > address_space) stop("out of addresses for device memory");
  return state.space + start;
}

Allocations::value_type* allocation_holding(const void* address, std::size_t bytes) {
  const auto* first = static_cast<const std::byte*>(address);
  auto after = memory().live.upper_bound(first);
  if (after == memory().live.begin()) return nullptr;
  auto& found = *--after;
  return static_cast<std::size_t>(first - found.first) + bytes <= found.second.bytes ? &found : nullptr;
}

bool is_untouched(const std::byte* begin, const std::byte* end) {
  return std::all_of(begin, end, [](std::byte value) { return value == poison; });
}

}  // namespace

void* allocate_device(int device, std::size_t bytes) {
  Memory& state = memory();
  if (state.bytes_on[device] + bytes > machine().memory_bytes) return nullptr;
  // The protection of a huge page changes thirty times as fast as that of its small ones.
  const std::size_t page = bytes % huge_page == 0 ? huge_page : static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t page_bytes = round_up(bytes, page);
  const Allocation allocation{device, bytes, take_pages(page_bytes, page), page_bytes};
  if (page == huge_page) madvise(allocation.pages, page_bytes, MADV_HUGEPAGE);
  if (!machine().runs_nothing) {
    protect(allocation, PROT_READ | PROT_WRITE);
    std::memset(allocation.pages, static_cast<int>(poison), page_bytes);
    protect(allocation, PROT_NONE);
  }
  std::byte* address = allocation.pages + page_bytes - round_up(bytes, alignment);
  state.live.emplace(address, allocation);
  state.bytes_on[device] += bytes;
  return address;
}

bool free_device(void* address) {
  Memory& state = memory();
  const auto found = state.live.find(static_cast<std::byte*>(address));
  if (found == state.live.end()) return false;
  map_closed(found->second.pages, found->second.page_bytes);
  state.bytes_on[found->second.device] -= found->second.bytes;
  state.live.erase(found);
  return true;
}

std::size_t device_bytes_in_use(int device) { return memory().bytes_on[device]; }

bool is_device_address(const void* address) {
  const auto base = reinterpret_cast<std::uintptr_t>(memory().space);
  return base != 0 && reinterpret_cast<std::uintptr_t>(address) - base < address_space;
}

int device_holding(const void* address, std::size_t bytes) {
  const auto* found = is_device_address(address) ? allocation_holding(address, bytes) : nullptr;
  return found != nullptr ? found->second.device : -1;
}

void open_on(int device, const void* address) {
  auto* found = allocation_holding(address, 1);
  if (found == nullptr || found->second.device != device || found->second.is_open) return;
  protect(found->second, PROT_READ | PROT_WRITE);
  found->second.is_open = true;
  memory().open.push_back(found);
}

void open_range(int device, const void* address, std::size_t bytes, const char* user) {
  if (device_holding(address, bytes) != device) stop(user + std::string(" reaches outside its device's live memory"));
  open_on(device, address);
}

void close_all() {
  for (auto* entry : memory().open) {
    auto& [address, allocation] = *entry;
    const std::byte* just_before = address - std::min<std::size_t>(address - allocation.pages, alignment);
    if (!is_untouched(just_before, address) ||
        !is_untouched(address + allocation.bytes, allocation.pages + allocation.page_bytes)) {
      stop("a kernel wrote outside an allocation");
    }
    protect(allocation, PROT_NONE);
    allocation.is_open = false;
  }
  memory().open.clear();
}

void* allocate_pinned(std::size_t bytes) {
  auto* address = static_cast<std::byte*>(::operator new (bytes, std::align_val_t{alignment}));
  std::fill_n(address, bytes, poison);
  memory().pinned.emplace(address, bytes);
  return address;
}

bool free_pinned(void* address) {
  if (memory().pinned.erase(static_cast<std::byte*>(address)) == 0) return false;
  ::operator delete (address, std::align_val_t{alignment});
  return true;
}

bool is_pinned(const void* address, std::size_t bytes) {
  auto after = memory().pinned.upper_bound(static_cast<const std::byte*>(address));
  if (after == memory().pinned.begin()) return false;
  const auto& [start, size] = *--after;
  return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(start) + bytes <= size;
}

bool is_pageable(const void* word) {
  // Sizes and indices lie below, and the bits of a double above. A sanitizer maps much of what is below too.
  const auto address = reinterpret_cast<std::uintptr_t>(word);
  if (address >> 44 == 0 || address >> 48 != 0 || is_device_address(word) || is_pinned(word)) return false;
  const auto page = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  unsigned char is_resident = 0;
  return mincore(const_cast<std::byte*>(static_cast<const std::byte*>(word)) - address % page, 1, &is_resident) == 0;
}

}  // namespace emulator

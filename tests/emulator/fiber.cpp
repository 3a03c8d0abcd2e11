#include "emulator/fiber.hpp"

#include <sys/mman.h>

#include <cstddef>

#include "emulator/calls.hpp"

namespace emulator {
namespace {

constexpr std::size_t stack_bytes = std::size_t{512} << 10;
constexpr std::size_t guard_bytes = std::size_t{64} << 10;

/// The lowest address of a stack that faults when it overflows.
std::byte* make_stack() {
  void* mapping = mmap(nullptr, guard_bytes + stack_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (mapping == MAP_FAILED || mprotect(mapping, guard_bytes, PROT_NONE) != 0) stop("no memory for a thread's stack");
  return static_cast<std::byte*>(mapping) + guard_bytes;
}

}  // namespace

#if defined(__x86_64__)

// swapcontext makes a system call on each switch. This saves only the six registers that a callee must keep.
extern "C" void emulator_switch_stack(void** save, void* load);
asm(R"(
  .pushsection .text
  .globl emulator_switch_stack
  .hidden emulator_switch_stack
  .type emulator_switch_stack, @function
emulator_switch_stack:
  .irp register, rbx, rbp, r12, r13, r14, r15
  push %\register
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp register, r15, r14, r13, r12, rbp, rbx
  pop %\register
  .endr
  ret
  .popsection
)");

Fiber::Fiber(void (*entry)()) {
  static std::size_t made = 0;
  const std::size_t stagger = made++ % 64 * 64 * 17;  // or all the stacks would fight over the same cache sets
  auto** top = reinterpret_cast<void**>(make_stack() + stack_bytes - stagger);
  // As if `entry` had been called: above its address is one word, and below are the registers to pop.
  top[-2] = reinterpret_cast<void*>(entry);
  own_stack_ = top - 8;
}

void Fiber::resume() { emulator_switch_stack(&caller_stack_, own_stack_); }
void Fiber::pause() { emulator_switch_stack(&own_stack_, caller_stack_); }

#else

Fiber::Fiber(void (*entry)()) {
  getcontext(&own_);
  own_.uc_stack.ss_sp = make_stack();
  own_.uc_stack.ss_size = stack_bytes;
  makecontext(&own_, entry, 0);
}

void Fiber::resume() { swapcontext(&caller_, &own_); }
void Fiber::pause() { swapcontext(&own_, &caller_); }

#endif

}  // namespace emulator

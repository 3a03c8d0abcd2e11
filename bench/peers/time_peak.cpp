// A matmul workload's multiply-adds with no memory traffic, on every core: the fastest that any library could be.
#include <gradwell/backends/cpu/instruction_sets.hpp>
#include <gradwell/backends/cpu/thread_pool.hpp>
#include <string>

#include "timer.hpp"

namespace {

#if GRADWELL_X86
// Twelve independent chains keep the multiply-add units full.
#define MULTIPLY_ADDS(prefix, rounds)                                                                                \
  asm volatile("vzeroall\n1:\n.irp r,0,1,2,3,4,5,6,7,8,9,10,11\nvfmadd231ps %%" prefix "14,%%" prefix "15,%%" prefix \
               "\\r\n.endr\ndec %0\njg 1b\nvzeroupper"                                                               \
               : "+r"(rounds)                                                                                        \
               :                                                                                                     \
               : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10",      \
                 "xmm11", "xmm12", "xmm13", "xmm14", "xmm15")

void multiply_add(std::int64_t count) {
  if (gradwell::cpu_isa() == "baseline") throw std::runtime_error("the peak is measured only with AVX2 or AVX-512");
  const bool wide = gradwell::cpu_isa() == "avx512";
  std::int64_t rounds = count / 12 / (wide ? 16 : 8);
  // NOLINTNEXTLINE(bugprone-branch-clone): the registers differ
  if (wide) {
    MULTIPLY_ADDS("zmm", rounds);
  } else {
    MULTIPLY_ADDS("ymm", rounds);
  }
}
#else
void multiply_add(std::int64_t /*count*/) { throw std::runtime_error("the peak is measured only on x86-64"); }
#endif

}  // namespace

int main(int argc, char** argv) {
  return bench::time_workload(argc, argv, [](const bench::Workload& workload) {
    const int threads = gradwell::get_num_threads();
    const std::int64_t each = workload.sizes.at(0) * workload.sizes.at(1) * workload.sizes.at(2) / threads;
    return [=] { gradwell::detail::cpu::parallel_tasks(threads, [=](int /*task*/) { multiply_add(each); }); };
  });
}

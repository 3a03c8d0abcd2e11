// What tests can ask of the CUDA emulator. docs/cuda-testing.md says what it models.
//
// A call that breaks a documented rule returns the real error. What would be undefined on a GPU ends the process, with
// a line that starts "emulator:".
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace emulator {

/// One piece of a GPU's work, as it is queued.
struct Work {
  std::vector<const void*> addresses = {};  ///< those among a kernel's arguments, whose extents only its author knows
  std::size_t bytes = 0;                    ///< of the operands of a library's call, a copy or a fill
};

struct Machine {
  int driver_version = 13000;
  int gpus = 2;
  int capability = 90;
  int multiprocessors = 1;  ///< few, so that ordinary sizes go round the grid-stride loops
  std::size_t memory_bytes = std::size_t{6} << 30;
  bool has_bias_kernels = true;       ///< whether cuBLASLt's heuristic finds anything
  int products_to_refuse = 0;         ///< how many of the next products cuBLASLt refuses, after it offered a kernel
  std::size_t planning_bytes = 0;     ///< what must be free for cuDNN to make a plan
  bool hides_lack_of_memory = false;  ///< whether cuDNN then fails with no word of the cause
  bool runs_nothing = false;          ///< work is dropped, memory has no pages, and downloads give zeros
  std::function<void(const Work&)> on_work = {};
  int plans_to_refuse = 0;       ///< how many of the next runs of a cuDNN plan fail
  bool is_network_down = false;  ///< NCCL reports it, or never connects
};

struct Counters {
  std::int64_t calls = 0;
  std::int64_t device_allocations = 0;
  std::int64_t pinned_allocations = 0;
  std::int64_t host_waits = 0;  ///< calls that may block until the GPU catches up
  std::int64_t downloads = 0;
  std::int64_t kernels = 0;
  std::int64_t gemms = 0;
  std::int64_t bias_gemms = 0;
  std::int64_t solver_calls = 0;
  std::int64_t handles = 0;
  std::int64_t heuristics = 0;
  std::int64_t cudnn_plans = 0;
  std::int64_t fused_attentions = 0;       ///< forward or backward, by an engine that cuDNN compiled for tensor cores
  std::int64_t compiled_convolutions = 0;  ///< by an engine that cuDNN compiled at run time
  std::int64_t unrepeatable_runs = 0;
  std::int64_t convolutions_in_planes = 0;  ///< on tensor cores, with an operand that cuDNN must transpose
  std::int64_t misaligned_products = 0;     ///< large ones in a half type, which cuBLAS runs several times slower
  std::int64_t programs_compiled = 0;
  std::int64_t captures = 0;
  std::int64_t graph_launches = 0;
};

/// When queued work runs. GRADWELL_EMULATOR_SCHEDULE names the one that a process starts with.
enum class Schedule {
  lazy,          ///< only when the host waits for it, or the queue is full
  others_first,  ///< the same, but other streams first run as far as they can
  eager,         ///< as soon as it is queued
};

Machine& machine();
Counters& counters();
Schedule& schedule();

/// Copies from the host that are queued and have not run.
std::int64_t pending_uploads();
std::size_t device_bytes_in_use(int device);

/// Makes the call whose number in `counters().calls` is `number` fail, having done nothing.
void fail_call(std::int64_t number);
/// The name of the call that last failed so.
std::string failed_call();

}  // namespace emulator

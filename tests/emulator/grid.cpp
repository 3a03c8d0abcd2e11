// Blocks run one at a time. Within one, each warp runs as far as it can before the next starts, which is the order
// that most exposes a missing barrier. Blocks, warps and lanes go forwards, backwards or shuffled, by turns.
#include "emulator/grid.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <random>
#include <span>

#include "emulator/calls.hpp"
#include "emulator/fiber.hpp"
#include "emulator/intrinsics.hpp"
#include "emulator/shared_memory.hpp"

uint3 threadIdx;
uint3 blockIdx;
dim3 blockDim;
dim3 gridDim;

namespace emulator {
namespace {

constexpr unsigned warp_size = 32;

enum class State { ready, at_shuffle, at_barrier, returned };

struct Thread {
  uint3 index;
  State state;
  Fiber* fiber;
  CallSite site;
  unsigned value;  // given to a shuffle or a barrier, and then its result
  int distance;
};

const Kernel* running_kernel = nullptr;
Thread* running_thread = nullptr;
auto& idle_fibers = *new std::vector<Fiber*>;

void serve_threads() {
  while (true) {
    running_kernel->run_thread();
    running_thread->state = State::returned;
    running_thread->fiber->pause();
  }
}

void resume(Thread& thread) {
  if (thread.fiber == nullptr) {
    if (idle_fibers.empty()) idle_fibers.push_back(new Fiber(&serve_threads));
    thread.fiber = idle_fibers.back();
    idle_fibers.pop_back();
  }
  running_thread = &thread;
  threadIdx = thread.index;
  thread.fiber->resume();
  running_thread = nullptr;
  if (thread.state == State::returned) idle_fibers.push_back(std::exchange(thread.fiber, nullptr));
}

unsigned wait_for_others(State state, unsigned value, CallSite site) {
  Thread& thread = *running_thread;
  thread.state = state;
  thread.value = value;
  thread.site = site;
  thread.fiber->pause();
  return thread.value;
}

/// False if no thread is in `state`. Otherwise all must be, at one place.
bool all_meet(std::span<const Thread> threads, State state, const char* fault) {
  const auto first = std::find_if(threads.begin(), threads.end(), [&](const Thread& t) { return t.state == state; });
  if (first == threads.end()) return false;
  const CallSite site = first->site;
  for (const Thread& thread : threads) {
    if (thread.state != state || thread.site.line != site.line ||
        (thread.site.file != site.file && std::strcmp(thread.site.file, site.file) != 0)) {
      stop(fault + std::string(site.file) + ":" + std::to_string(site.line));
    }
  }
  return true;
}

bool release_shuffle(std::span<Thread> warp) {
  if (!all_meet(warp, State::at_shuffle, "some lanes of a warp missed the shuffle at ")) return false;
  if (warp.size() != warp_size) stop("a shuffle names lanes that the block does not have");
  std::array<unsigned, warp_size> given{};
  for (unsigned lane = 0; lane < warp_size; ++lane) given[lane] = warp[lane].value;
  for (unsigned lane = 0; lane < warp_size; ++lane) {
    warp[lane].value = given[lane ^ static_cast<unsigned>(warp[lane].distance)];
    warp[lane].state = State::ready;
  }
  return true;
}

bool release_barrier(std::span<Thread> block) {
  if (!all_meet(block, State::at_barrier, "some threads of a block missed the barrier at ")) return false;
  const bool any = std::any_of(block.begin(), block.end(), [](const Thread& thread) { return thread.value != 0; });
  for (Thread& thread : block) {
    thread.value = any ? 1 : 0;
    thread.state = State::ready;
  }
  return true;
}

std::vector<std::size_t> some_order(std::size_t count) {
  static std::minstd_rand engine(1);
  std::vector<std::size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  const auto choice = engine() % 3;
  if (choice == 1) std::reverse(order.begin(), order.end());
  if (choice == 2) std::shuffle(order.begin(), order.end(), engine);
  return order;
}

uint3 index_in(dim3 sizes, std::size_t number) {
  if (sizes.y == 1 && sizes.z == 1) return {static_cast<unsigned>(number), 0, 0};
  return {static_cast<unsigned>(number % sizes.x), static_cast<unsigned>(number / sizes.x % sizes.y),
          static_cast<unsigned>(number / sizes.x / sizes.y)};
}

std::size_t volume(dim3 sizes) { return std::size_t{sizes.x} * sizes.y * sizes.z; }

void run_block(std::span<Thread> block) {
  for (std::size_t i = 0; i < block.size(); ++i) block[i] = {index_in(blockDim, i), State::ready, nullptr, {}, 0, 0};
  const std::vector<std::size_t> lanes = some_order(warp_size);
  do {
    for (const std::size_t number : some_order((block.size() + warp_size - 1) / warp_size)) {
      const std::size_t first = number * warp_size;
      const auto warp = block.subspan(first, std::min<std::size_t>(warp_size, block.size() - first));
      do {
        for (const std::size_t lane : lanes) {
          if (lane < warp.size()) resume(warp[lane]);
        }
      } while (release_shuffle(warp));
    }
  } while (release_barrier(block));
}

}  // namespace

bool is_in_kernel() { return running_thread != nullptr; }

bool wait_at_barrier(bool vote, CallSite site) { return wait_for_others(State::at_barrier, vote ? 1 : 0, site) != 0; }

unsigned shuffle_xor(unsigned mask, unsigned value, int distance, CallSite site) {
  if (mask != 0xFFFFFFFFU || distance < 0 || distance >= static_cast<int>(warp_size)) {
    stop("only shuffles within a whole warp are modelled");
  }
  running_thread->distance = distance;
  return wait_for_others(State::at_shuffle, value, site);
}

void run_grid(const Kernel& kernel, dim3 blocks, dim3 threads) {
  running_kernel = &kernel;
  gridDim = blocks;
  blockDim = threads;
  std::vector<Thread> block(volume(threads));
  const SharedMemory shared(kernel.code);
  for (const std::size_t number : some_order(volume(blocks))) {
    blockIdx = index_in(blocks, number);
    shared.poison();
    run_block(block);
  }
}

}  // namespace emulator

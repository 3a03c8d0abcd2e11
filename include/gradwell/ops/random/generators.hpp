// Each device has one Philox generator, whose seed and counter live in a tensor.
#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "gradwell/ops/elementwise/copy.hpp"
#include "gradwell/ops/random/philox.hpp"
#include "gradwell/tensor/state_dict.hpp"

// <random> is slow to parse, so users of the precompiled library are spared it.
#if GRADWELL_HEADER_ONLY || defined(GRADWELL_DEFINE_FUNCTIONS)
#include <random>

namespace gradwell::detail {
GRADWELL_FUNCTION std::uint64_t unpredictable_seed() {
  std::random_device entropy;
  return std::uint64_t{entropy()} << 31 ^ entropy();  // 63 bits, so that it prints alike as an int64
}
}  // namespace gradwell::detail
#else
namespace gradwell::detail {
std::uint64_t unpredictable_seed();
}
#endif

namespace gradwell {
namespace detail {

/// Takes the place of the CPU's generator on this thread, while a loader makes an item.
GRADWELL_SHARED inline constinit thread_local const AnyTensor* generator_override = nullptr;

class Generators {
 public:
  [[gnu::cold]] GRADWELL_MEMBER Generators() {
    host_state_[0] = unpredictable_seed();
    const Untraced made_once;
    const ElementType& type = element_type<std::int64_t>();
    host_ = alias(make_view("manual_seed", Ref<Storage>(new Storage(type, 2, host_backend(), host_state_.data())),
                            row_major({2})));
  }

  GRADWELL_MEMBER AnyTensor on(Device device) {
    if (device.is_cpu()) return generator_override != nullptr ? *generator_override : host_;
    const std::lock_guard lock(mutex_);
    for (const AnyTensor& state : gpus_) {
      if (state.device() == device) return state;
    }
    const Untraced made_once;
    const Scoped<Observer*> unseen(current_observer, nullptr);  // so `checkpoint` sees it as existing state
    const AnyTensor fresh = allocate("manual_seed", view_of(host_).type(), {2}, host_backend());
    view_of(fresh).data<std::uint64_t>()[0] = host_state_[0];
    view_of(fresh).data<std::uint64_t>()[1] = 0;
    const std::string name = to_string(device);
    AnyTensor state = transfer(restored_.contains(name) ? restored_.at(name) : fresh, backend_of(device));
    gpus_.push_back(state);
    return state;
  }

  GRADWELL_MEMBER void seed(std::uint64_t seed) {
    view_of(host_).storage->settle(true);
    is_seeded = true;
    __atomic_store_n(&host_state_[0], seed, __ATOMIC_RELAXED);
    __atomic_store_n(&host_state_[1], 0, __ATOMIC_RELAXED);
    if (gpu_provider == nullptr) return;  // skip the lock: a forked child could inherit it locked
    const std::lock_guard lock(mutex_);
    for (const AnyTensor& state : gpus_) assign(state, host_);
    restored_ = {};
  }

  [[nodiscard]] std::uint64_t present_seed() const {
    return __atomic_load_n(view_of(host_).data<std::uint64_t>(), __ATOMIC_RELAXED);
  }

  /// Each generator, under its device's name.
  GRADWELL_MEMBER StateDict state_dict() {
    StateDict state{{"cpu", on(Device::cpu())}};
    if (gpu_provider == nullptr) return state;
    const std::lock_guard lock(mutex_);
    for (const auto& [name, generator] : restored_) state.set(name, generator);
    for (const AnyTensor& generator : gpus_) state.set(to_string(generator.device()), generator);
    return state;
  }

  /// A GPU that has not drawn yet gets its state at its first draw, so that loading does not initialize any GPU.
  GRADWELL_MEMBER void load_state_dict(const StateDict& state) {
    seed(view_of(state.at("cpu")).data<std::uint64_t>()[0]);
    assign(on(Device::cpu()), state.at("cpu"));
    if (gpu_provider == nullptr) return;
    const std::lock_guard lock(mutex_);
    for (const auto& [name, generator] : state) {
      if (name != "cpu") restored_.set(name, clone_of(generator));
    }
    for (const AnyTensor& generator : gpus_) {
      if (const std::string name = to_string(generator.device()); state.contains(name))
        assign(generator, state.at(name));
    }
  }

  std::atomic<bool> is_seeded{false};  ///< whether the program set the seed

 private:
  std::array<std::uint64_t, 2> host_state_{};  // outside the pool, where it would pin a segment for good
  AnyTensor host_;
  std::mutex mutex_;
  std::vector<AnyTensor> gpus_;
  StateDict restored_;
};

GRADWELL_SHARED inline Generators& generators() {
  static auto* const instance = new Generators;
  return *instance;
}

/// For its scope, gives this thread's CPU draws a generator of their own, which no other thread can disturb.
class OwnRandomNumbers {
 public:
  [[gnu::noinline]] OwnRandomNumbers()
      : state_(zeros_for(allocate("DataLoader", element_type<std::int64_t>(), {2}, host_backend()))),
        previous_(std::exchange(generator_override, &state_)) {}
  OwnRandomNumbers(const OwnRandomNumbers&) = delete;
  OwnRandomNumbers& operator=(const OwnRandomNumbers&) = delete;
  ~OwnRandomNumbers() { generator_override = previous_; }

  /// Seeds the generator for one item. `~epoch` picks a Philox stream from 2^63 up, because the lower ones belong to
  /// the devices' generators and to shuffling.
  void restart(std::uint64_t seed, std::uint64_t epoch, std::uint64_t turn) {
    view_of(state_).storage->settle(true);
    auto* const words = view_of(state_).data<std::uint64_t>();
    words[0] = Philox{seed, ~epoch}.below(~std::uint64_t{0}, turn);
    words[1] = 0;
  }

 private:
  AnyTensor state_;
  const AnyTensor* previous_;
};

}  // namespace detail

/// Restarts every device's generator. Until this is called, the seed is drawn from the system, and differs by run.
inline void manual_seed(std::uint64_t seed) {
  const auto restart = [](void* /*object*/, std::uint64_t number) { detail::generators().seed(number); };
  detail::run_at_each_replay(nullptr, {"manual_seed", restart, nullptr, seed});
}

/// The seed that the generators started from. Give it to `manual_seed` to repeat a run.
inline std::uint64_t initial_seed() { return detail::generators().present_seed(); }

/// A copy of the generator's seed and counter, on the CPU.
inline Tensor<std::int64_t> get_rng_state(Device device = {}) {
  return detail::typed<std::int64_t>(detail::on_host(detail::generators().on(device)).clone());
}

/// Restores the device's generator to a state from `get_rng_state`.
/// @throws Error if `state` is not int64 of shape [2].
inline void set_rng_state(const AnyTensor& state, Device device = {}) {
  if (state.dtype() != DType::int64 || state.shape() != Shape{2})
    detail::fail({"set_rng_state: expected int64 [2] from get_rng_state, got ", state.dtype(), " ", state.shape()});
  detail::assign(detail::generators().on(device), state);
}

}  // namespace gradwell

// The default way to run a compiled function: it runs at every call, with its launches listed and not computed. The
// list runs as a plan when the function returns, or sooner if something needs its values.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "gradwell/compile/lane.hpp"
#include "gradwell/compile/listed_plan_cache.hpp"

namespace gradwell::detail::compiler {

GRADWELL_LAZY class Lister final : public ListingLane, Deferral {  // NOLINT(misc-multiple-inheritance): two interfaces
 public:
  explicit Lister(std::size_t max_plans) : plans_(max_plans) { enroll(); }
  ~Lister() override { withdraw(); }

  std::int64_t run(const std::function<void()>& body) override {
    const Interceptor interceptor(*this);
    {
      const std::lock_guard lock(lock_);
      arguments_.clear();
      for (const AnyTensor* tensor : call.tensors) arguments_.push_back(ArgumentSummary::of(*tensor));
      has_grad_mode_ = is_grad_enabled();
      part_ = 0;
    }
    call.tensors.clear();
    interceptor_ = &interceptor;
    const Scoped<Deferral*> deferring(current_deferral, this);
    try {
      body();
    } catch (...) {
      flush();  // the ops before the error take effect, as in eager mode
      throw;
    }
    const std::lock_guard lock(lock_);
    for (const AnyTensor* result : call.tensors) {
      const Storage* const storage = result->defined() ? view_of(*result).storage.get() : nullptr;
      if (storage != nullptr && list_.has_adopted(*storage)) list_.slots[storage->recorded_as].is_given = true;
    }
    run_list();
    const std::int64_t pause = account_.close_call();
    has_paused_ = has_paused_ || pause > 0;
    return pause;
  }

  [[nodiscard]] std::string explain() const override {
    const char* const note = "some calls run eagerly: the ops are too small, or change too often, for plans to pay\n";
    return (has_paused_ ? note : "") + plans_.explain();
  }

 private:
  // Planning takes more than linear time, and the list keeps its inputs alive.
  static constexpr std::size_t most_launches = 8192;
  static constexpr std::size_t most_filled_bytes = std::size_t{64} << 20;

  class Interceptor final : public Observer {
   public:
    explicit Interceptor(Lister& lister) : lister_(lister) {}

    void around(const Launch& launch) override {
      if (!lister_.is_own() || !lister_.defer(launch)) proceed(launch);
    }

   private:
    Lister& lister_;
  };

  void adopt(Storage& storage) override {
    const std::lock_guard lock(lock_);
    list_.adopt(storage);
  }

  void forget(Storage& storage) noexcept override {
    const std::lock_guard lock(lock_);
    if (list_.has_adopted(storage)) list_.release(storage);
  }

  void settle(Storage& storage, bool before_write) override {
    const std::lock_guard lock(lock_);
    if (list_.has_adopted(storage) && !list_.slots[storage.recorded_as].is_used) {
      // Host code is about to fill it, as `tensor` does. To the list it is then an input like any other.
      storage.take(storage.backend().pool().allocate(storage.bytes()));
      list_.release(storage);
      filled_bytes_ += storage.bytes();
    } else if (storage.awaits.load() == &list_ || (before_write && list_.holds(storage))) {
      try {
        run_list();
      } catch (...) {
        if (is_own()) throw;
        error_ = std::current_exception();  // it is the call's error, and not this thread's
      }
    }
  }

  void flush() override {
    const std::lock_guard lock(lock_);
    run_list();
  }

  [[nodiscard]] bool is_own() const { return current_deferral == static_cast<const Deferral*>(this); }

  /// Throws the error that another thread met when it ran the list. No launch has been listed since.
  [[noreturn]] void throw_error() {
    const std::exception_ptr error = std::exchange(error_, nullptr);
    list_.allocate_all();
    list_.clear();
    std::rethrow_exception(error);
  }

  /// Whether it computes a few integers on the CPU from tensors that are ready, as a shift of labels does. Such a
  /// launch runs at once, so that `has_bad_index` can see its result.
  [[nodiscard]] bool prepares_indices(const Launch& launch) const {
    const View& output = launch.output();
    if (output.type().dtype != DType::int64 || !output.backend().device().is_cpu() || output.numel > 1 << 16)
      return false;
    return std::ranges::all_of(launch.operands, [&](const Operand& operand) {
      if (operand.view == nullptr) return true;
      const Storage& storage = *operand.view->storage;
      if (list_.has_adopted(storage)) return !list_.slots[storage.recorded_as].is_used;
      return storage.awaits.load() == nullptr && (operand.access < Access::write || !list_.holds(storage));
    });
  }

  /// Lists the launch, or returns false if it has to run now.
  bool defer(const Launch& launch) {
    check_operands(launch);
    std::unique_lock lock(lock_);
    if (error_) throw_error();
    if (prepares_indices(launch)) return false;
    bool reads_exposed = false;
    bool may_wait = is_self_contained(launch);
    for (const Operand& operand : launch.operands) {
      if (operand.view == nullptr) continue;
      Storage& storage = *operand.view->storage;
      const bool writes = operand.access >= Access::write;
      if (is_used_elsewhere(storage, writes)) {
        lock.unlock();
        storage.settle_elsewhere(writes);
        lock.lock();
      }
      // The user's pointer must show a write at once. And a read must not see what the user writes later.
      may_wait = may_wait && (!writes || storage.exposure() == Exposure::none);
      reads_exposed = reads_exposed || storage.exposure() == Exposure::writable;
    }
    if (!may_wait || has_bad_index(launch) || (reads_exposed && !add_with_snapshots(launch))) {
      run_list();
      return false;
    }
    if (!reads_exposed) list_.add(launch);
    if (list_.entries.size() >= most_launches || filled_bytes_ > most_filled_bytes) run_list();
    return true;
  }

  /// Whether all that it does is to compute its operands. A user's kernel may read other memory.
  static bool is_self_contained(const Launch& launch) {
    if (launch.is_transfer()) return launch.parameters.as<CopyOrder>() == CopyOrder::in_turn;
    const bool is_on_cpu = launch.output().backend().device().is_cpu();
    if (launch.user_name != nullptr) return !is_on_cpu && launch.parameters.as<UserLaunch>().capturable != 0;
    return !is_on_cpu || launch.cpu_kernel != nullptr;
  }

  [[nodiscard]] bool is_used_elsewhere(const Storage& storage, bool before_write) const {
    const void* const writer = storage.awaits.load(std::memory_order_acquire);
    if (writer != nullptr) return writer != &list_;
    const int uses = before_write ? storage.deferred_uses.load(std::memory_order_acquire) : 0;
    return uses > 1 || (uses == 1 && !list_.holds(storage));
  }

  /// Checks the labels and indices that are ready, so that a bad one stops the function where it would in eager mode.
  bool has_bad_index(const Launch& launch) {
    if (launch.op->valid_indices == nullptr) return false;
    const ValidIndices valid = launch.op->valid_indices(launch);
    const View& view = launch.view(valid.operand);
    const std::int64_t count = extent(view);
    if (count == 0 || !view.backend().device().is_cpu() || view.storage->awaits.load() != nullptr) return false;
    account_.charge(static_cast<double>(count) * nanoseconds_to_check);
    const auto* const first = reinterpret_cast<const std::int64_t*>(view.storage->unsettled_data()) + view.offset;
    return std::any_of(first, first + count, [&](std::int64_t index) {
      return (index < valid.begin || index >= valid.end) && index != valid.ignored;
    });
  }

  /// Lists the launch with copies of the operands that the user can write, if they cost little beside the list's work.
  bool add_with_snapshots(const Launch& launch) {
    const auto is_exposed = [](const Operand& operand) {
      return operand.view != nullptr && operand.view->storage->exposure() == Exposure::writable;
    };
    for (const Operand& operand : launch.operands) {
      if (!is_exposed(operand)) continue;
      if (!operand.view->backend().device().is_cpu()) return false;
      copying_ += static_cast<double>(2 * extent(*operand.view) * operand.view->type().bytes) * nanoseconds_per_byte;
    }
    if (copying_ * 32 > list_.nanoseconds) return false;

    const Scoped<Deferral*> undeferred(current_deferral, nullptr);
    std::vector<Operand> operands(launch.operands.begin(), launch.operands.end());
    std::vector<View> copies;
    copies.reserve(operands.size());
    for (Operand& operand : operands) {
      if (!is_exposed(operand) || operand.view->numel == 0) continue;
      const View& view = *operand.view;
      View& copy = copies.emplace_back(view);
      copy.storage = Ref<Storage>(new Storage(view.type(), extent(view), view.backend()));
      copy.offset = 0;
      std::memcpy(copy.address(), view.storage->unsettled_data() + view.offset * view.type().bytes,
                  copy.storage->bytes());
      operand.view = &copy;
    }
    list_.add(with_operands(launch, operands));
    return true;
  }

  /// The caller holds the lock.
  void run_list() {
    struct Clear {
      Lister& lister;
      ~Clear() {
        lister.list_.clear();
        lister.filled_bytes_ = 0;
        lister.copying_ = 0;
      }
    };
    const bool is_caller = is_own();
    if (error_ && is_caller) throw_error();
    if (list_.slots.empty()) return;
    const Scoped<Observer*> observers(current_observer, is_caller ? interceptor_->outer() : nullptr);
    const Scoped<Deferral*> undeferred(current_deferral, nullptr);
    const Untraced untraced;
    const OwnScratch scratch(!is_caller);
    const Clear clear{*this};
    if (list_.entries.empty()) return list_.allocate_all();
    for (const ArgumentSummary& argument : arguments_) {
      if (argument.storage != nullptr) list_.note_given(argument.storage);
    }
    list_.seal();
    account_.note_work(list_.nanoseconds);
    account_.charge(static_cast<double>(list_.entries.size() + 2) * nanoseconds_to_list);
    std::unique_ptr<ListedPlan<>> plain;
    ListedPlan<>* plan = nullptr;
    try {
      try {
        plan =
            &plans_.plan_for(list_, part_++, account_, [&] { return describe_arguments(arguments_, has_grad_mode_); });
      } catch (const OutOfMemoryError&) {
        plain = std::make_unique<ListedPlan<>>(list_, Volatility{}, Pooling::everywhere);
        plan = plain.get();
      }
    } catch (...) {
      list_.lose_all();
      throw;
    }
    account_.charge(-plan->nanoseconds_saved());
    plan->run(list_);
  }

  SpinLock lock_;  // guards everything below against other threads that need a listed tensor
  LaunchList<> list_;
  ListedPlanCache<> plans_;
  OverheadAccount<> account_;
  std::exception_ptr error_;
  double copying_ = 0;            // the nanoseconds that the list's snapshots take
  std::size_t filled_bytes_ = 0;  // of the inputs that host code has made for it

  // Of the present call.
  std::vector<ArgumentSummary> arguments_;
  const Interceptor* interceptor_ = nullptr;
  std::size_t part_ = 0;
  bool has_grad_mode_ = false;
  bool has_paused_ = false;
};

template <class>
ListingLane* make_listing_lane(std::size_t max_plans) {
  return new Lister<>(max_plans);
}

}  // namespace gradwell::detail::compiler

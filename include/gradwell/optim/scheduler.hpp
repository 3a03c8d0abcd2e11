// The interface that all learning-rate schedules share.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "gradwell/optim/optimizer.hpp"
#include "gradwell/tensor/state_dict.hpp"

namespace gradwell {
namespace detail {

inline void check_count(const char* op, const char* name, std::int64_t count) {
  if (count < 1) fail({op, ": ", name, " must be 1 or more, but is ", count});
}

inline bool is_second_choice(const char* op, const char* name, const std::string& given, const char* first,
                             const char* second) {
  if (given != first && given != second)
    fail({op, ": ", name, " must be ", first, " or ", second, ", but is \"", given, "\""});
  return given == second;
}

/// Writes a schedule's options to a state, or reads them from one. Each is a float64 number or list.
class OptionVisitor {
 public:
  /// Reads from `source` if that is given, and otherwise writes to `target`.
  OptionVisitor(const StateDict* source, StateDict* target, std::string prefix = "options.")
      : source_(source), target_(target), prefix_(std::move(prefix)) {}

  template <Scalar T>
  void operator()(const char* name, T& value) const {
    value = convert<T>(exchange(name, {static_cast<double>(value)}, false)[0]);
  }

  template <Scalar T>
  void operator()(const char* name, std::vector<T>& values) const {
    const std::vector<double> numbers = exchange(name, {values.begin(), values.end()}, true);
    values.clear();
    for (const double number : numbers) values.push_back(convert<T>(number));
  }

  /// The visitor for the nested schedule number `part`, as in `SequentialLR`.
  [[nodiscard]] OptionVisitor under(std::size_t part) const { return {source_, target_, join({prefix_, part, "."})}; }

 private:
  template <class Real = double>
  std::vector<double> exchange(const char* name, std::vector<Real> numbers, bool is_list) const {
    const std::string key = prefix_ + name;
    if (source_ == nullptr) {
      target_->set(key, tensor<Real>(numbers, is_list ? Shape{numbers.size()} : Shape{}));
      return numbers;
    }
    if (source_->at(key).ndim() != (is_list ? 1 : 0))
      fail({"load_state_dict: the schedule's ", key, " must be a ", is_list ? "list" : "number"});
    return source_->get<Real>(key).to_vector();
  }

  const StateDict* source_;
  StateDict* target_;
  std::string prefix_;
};

/// The base of all schedules: the link to the optimizer, the step count, and saving and loading.
class ScheduleState {
 public:
  /// Attaches to `optimizer`. Using the schedule after the optimizer is moved or destroyed throws `Error`.
  explicit ScheduleState(optim::Optimizer& optimizer)
      : optimizer_(&optimizer), optimizers_life_(revision_of(optimizer).share()) {}
  virtual ~ScheduleState() = default;

  /// The number of calls of `step` so far.
  [[nodiscard]] std::int64_t last_epoch() const { return last_epoch_; }

  /// The current learning rate of each parameter group.
  [[nodiscard]] std::vector<double> get_last_lr() const {
    std::vector<double> rates;
    rates.reserve(groups());
    for (std::size_t group = 0; group < groups(); ++group) rates.push_back(optimizer_->lr(group));
    return rates;
  }

  /// The step count, the current and initial rates, and the schedule's options.
  [[nodiscard]] StateDict state_dict() const {
    StateDict state;
    const std::vector<double> counters = own_counters();
    state.set("last_epoch", tensor<std::int64_t>(last_epoch_));
    state.set("last_lr", tensor<double>(get_last_lr(), {groups()}));
    std::vector<double> initial;
    initial.reserve(groups());
    for (std::size_t group = 0; group < groups(); ++group) initial.push_back(optimizer_->initial_lr(group));
    state.set("base_lrs", tensor<double>(initial, {groups()}));
    if (!counters.empty()) state.set("counters", tensor<double>(counters, {counters.size()}));
    const_cast<ScheduleState*>(this)->each_option({nullptr, &state});  // with no source, the visitor modifies nothing
    return state;
  }

  /// Restores the step count and the optimizer's rates. As in PyTorch, the saved options replace this schedule's. If
  /// the state has no options, the schedule keeps its own.
  /// @throws Error if the state is of another kind of schedule or number of groups, or holds an invalid value.
  void load_state_dict(const StateDict& state) {
    const StateDict own = state_dict();
    const std::size_t options = state.under("options.").size();
    bool fits = state.size() == own.size() - (options == 0 ? own.under("options.").size() : 0);
    for (const auto& [name, expected] : own) {
      fits =
          fits && (name.starts_with("options.") ? options == 0 || state.contains(name)
                                                : state.contains(name) && state.at(name).shape() == expected.shape());
    }
    if (!fits) fail({"load_state_dict: the state is of another kind of schedule, or another number of groups"});
    const std::int64_t epoch = state.get<std::int64_t>("last_epoch").item();
    const std::vector<double> rates = state.get<double>("last_lr").to_vector();
    const std::vector<double> initial = state.get<double>("base_lrs").to_vector();
    const auto counters = own.contains("counters") ? state.get<double>("counters").to_vector() : std::vector<double>{};
    check_not_negative("load_state_dict", "last_epoch", static_cast<double>(epoch));
    for (const double rate : rates) check_not_negative("load_state_dict", "last_lr", rate);
    for (const double rate : initial) check_not_negative("load_state_dict", "base_lrs", rate);
    try {
      if (options > 0) each_option({&state, nullptr});
      check_options();
    } catch (...) {
      each_option({&own, nullptr});
      throw;
    }
    last_epoch_ = epoch;
    for (std::size_t group = 0; group < groups(); ++group) {
      optimizer_->set_initial_lr(initial[group], group);
      optimizer_->set_lr(rates[group], group);
    }
    restore(counters);
  }

 protected:
  [[nodiscard]] virtual std::vector<double> own_counters() const { return {}; }
  virtual void restore(const std::vector<double>& /*counters*/) {}
  virtual void each_option(const OptionVisitor& /*visit*/) {}
  virtual void check_options() const {}

  /// The number of parameter groups. Call it before using the optimizer: it throws if that was moved or destroyed.
  [[nodiscard]] std::size_t groups() const {
    if (optimizers_life_->has_ended)
      fail({"the schedule's optimizer has been moved, assigned or destroyed: make the schedule afterwards"});
    return optimizer_->num_param_groups();
  }

  optim::Optimizer* optimizer_;
  Ref<Revision::Shared> optimizers_life_;
  std::int64_t last_epoch_ = 0;
};

}  // namespace detail

namespace optim {

/// The base of the learning-rate schedules that follow a count of steps. The optimizer must outlive the schedule and
/// not be moved.
class LRScheduler : public detail::ScheduleState {
 public:
  /// Advances by one step, and sets each group's rate. Call it after the optimizer's `step()`. Inside a compiled
  /// function, it runs at every replay.
  void step() {
    const auto advance = [](void* object, std::uint64_t /*number*/) {
      auto& schedule = *static_cast<LRScheduler*>(object);
      schedule.go_to(schedule.last_epoch_ + 1);
    };
    detail::run_at_each_replay(&revision_, {"LRScheduler::step", advance, this});
  }

 protected:
  /// A derived constructor ends with `go_to(0)`, unless step 0 leaves the rates as they are.
  explicit LRScheduler(Optimizer& optimizer) : ScheduleState(optimizer) {
    for (std::size_t group = 0; group < groups(); ++group) optimizer.set_initial_lr(optimizer.initial_lr(group), group);
  }

  /// A group's rate at `epoch`. Most schedules derive it from the current rate, so that several can be chained.
  [[nodiscard]] virtual double lr_at(std::int64_t epoch, std::size_t group) const = 0;

  virtual void go_to(std::int64_t epoch) {
    std::vector<double> rates;
    for (std::size_t group = 0; group < groups(); ++group) {
      detail::check_not_negative("LRScheduler", "lr", rates.emplace_back(lr_at(epoch, group)));
    }
    for (std::size_t group = 0; group < groups(); ++group) optimizer_->set_lr(rates[group], group);
    last_epoch_ = epoch;
  }

 private:
  friend class SequentialLR;

  detail::Revision revision_;
};

}  // namespace optim
}  // namespace gradwell

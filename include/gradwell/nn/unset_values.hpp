// Tensors whose random values were never drawn, because others are to replace them.
//
// While a `SkipDraws` exists, a random draw only marks its output's storage as unset, and so does any op that reads an
// unset storage. Afterwards, a guard on such a storage throws at any use, until one launch has overwritten all of it.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gradwell/ops/random/definitions.hpp"
#include "gradwell/runtime/run.hpp"

namespace gradwell::detail {

GRADWELL_LAZY class UnsetGuard final : public CopyGuard {
 public:
  static bool guards(const Storage& storage) { return dynamic_cast<UnsetGuard*>(storage.copy_guard.load()) != nullptr; }
  static void put_on(Storage& storage) {
    if (storage.copy_guard == nullptr && storage.count() > 0) storage.copy_guard = new UnsetGuard;
  }
  static bool reads_unset(const Launch& launch) {
    return std::any_of(launch.operands.begin(), launch.operands.end(), [](const Operand& operand) {
      return operand.view != nullptr && operand.access != Access::write && guards(*operand.view->storage);
    });
  }
  static bool is_whole(const View& view) { return view.numel == view.storage->count(); }

  void check(std::int64_t /*elements*/) override { fail({"the tensor", explanation}); }

  void check_operand(const Launch& launch, const View& view, bool overwrites) override {
    const View& output = launch.output();
    if (overwrites && is_whole(view)) {
      // The guard must stay if the launch is about to be refused.
      for (const Operand& operand : launch.operands) {
        if (operand.view != nullptr && !launch.is_transfer()) check_same_device(launch.name(), output, *operand.view);
      }
      if (!reads_unset(launch)) view.storage->forget_copies();
      return;
    }
    // A new copy is unset too, so that a model can be moved or cloned before it is loaded.
    const bool copies = launch.is_transfer() || launch.op->kind == OpKind::copy;
    if (!overwrites && copies && is_whole(output) && output.storage->version() == 0) return put_on(*output.storage);
    fail({launch.name(), ": the tensor of shape ", view.sizes, explanation});
  }

 private:
  static constexpr const char* explanation =
      " has no values: skip_init did not draw it, or clone did not copy it because members() does not list it. Load it "
      "with load_state_dict, or fill all of it at once with copy_ or a function of nn::init";
};

/// Turns off this thread's random draws while it exists.
GRADWELL_LAZY class SkipDraws final : public Observer {
 public:
  void around(const Launch& launch) override {
    using Guard = UnsetGuard<>;
    const OpDef* const op = launch.op;
    if (op == &ops::Uniform::def || op == &ops::Normal::def || op == &ops::Bernoulli::def || op == &ops::Randint::def ||
        op == &ops::Randperm::def || op == &ops::Dropout::def)
      return Guard::put_on(*launch.output().storage);
    const View& output = launch.output();
    if (!Guard::reads_unset(launch) && (!Guard::guards(*output.storage) || Guard::is_whole(output)))
      return proceed(launch);
    for (const Operand& operand : launch.operands) {
      if (operand.access >= Access::write) Guard::put_on(*operand.view->storage);
    }
  }
};

}  // namespace gradwell::detail

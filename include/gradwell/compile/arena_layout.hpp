// Places every temporary in one arena for each device. Two share memory if their lifetimes do not meet, or if an
// elementwise step can write one over the other.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "gradwell/compile/chains.hpp"

namespace gradwell::detail::compiler {

struct ArenaSize {
  Backend* backend;
  std::size_t bytes;
};

GRADWELL_LAZY class ArenaLayout {
 public:
  explicit ArenaLayout(Program& program)
      : program_(program), lives_(program.lifetimes()), tenant_of_(lives_.size(), none) {}

  /// Sets each temporary's offset.
  std::vector<ArenaSize> run() {
    for (std::size_t i = 0; i < program_.steps.size(); ++i) add_tenants(i);
    std::vector<ArenaSize> arenas;
    for (const Tenant& tenant : tenants_) {
      const auto is_its = [&](const ArenaSize& arena) { return arena.backend == tenant.backend; };
      if (std::none_of(arenas.begin(), arenas.end(), is_its)) arenas.push_back({tenant.backend, 0});
    }
    for (ArenaSize& arena : arenas) arena.bytes = place_all(*arena.backend);
    for (std::size_t i = 0; i < tenant_of_.size(); ++i) {
      if (tenant_of_[i] != none) program_.buffers[i].offset = tenants_[tenant_of_[i]].offset;
    }
    return arenas;
  }

 private:
  /// A stretch of the arena, for one buffer and those that are written over it.
  struct Tenant {
    Backend* backend;
    std::size_t bytes;
    Lifetime life;
    std::size_t offset = 0;
    std::size_t taken_over_at = none;  ///< the last step that wrote a new buffer over it
  };

  void add_tenants(std::size_t index) {
    Step& step = program_.steps[index];
    for (std::size_t i = 0; i < step.uses.size(); ++i) {
      Use& use = step.uses[i];
      if (!use.is_view() || !program_.is_temporary(use) || tenant_of_[use.buffer] != none) continue;
      std::size_t& tenant = tenant_of_[use.buffer] = dying_input(step, i, index);
      if (tenant == none) {
        tenant = tenants_.size();
        tenants_.push_back({program_.buffer_of(use).backend, program_.buffer_of(use).bytes(), lives_[use.buffer]});
      } else {
        tenants_[tenant].life.last = lives_[use.buffer].last;
        tenants_[tenant].taken_over_at = index;
        use.access = Access::update;  // memory that has just been read is not worth streaming to
      }
    }
  }

  /// The tenant of an input that output `written` can replace element by element.
  [[nodiscard]] std::size_t dying_input(const Step& step, std::size_t written, std::size_t index) const {
    const Use& output = step.uses[written];
    if ((!step.is<ops::Fused>() && !step.is_elementwise()) || !output.is_written() || !program_.covers_buffer(output))
      return none;
    for (std::size_t i = 0; i < step.uses.size(); ++i) {
      const Use& input = step.uses[i];
      if (input.access != Access::read || step.writes(input.buffer) || tenant_of_[input.buffer] == none) continue;
      const std::size_t tenant = tenant_of_[input.buffer];
      const auto is_alike = [&](const Use& use) { return use.buffer != input.buffer || use.matches(input); };
      if (tenants_[tenant].taken_over_at != index && lives_[input.buffer].last == index &&
          program_.covers_buffer(input) && same_steps(input.layout, output.layout) &&
          program_.buffer_of(input).type->bytes == program_.buffer_of(output).type->bytes &&
          std::all_of(step.uses.begin(), step.uses.end(), is_alike) &&
          (!step.is<ops::Fused>() || last_link_reading(step.parts[0], i) <= link_writing(step.parts[0], written))) {
        return tenant;
      }
    }
    return none;
  }

  /// Each in turn takes the lowest gap that it fits. No order is always best, so a few are tried.
  std::size_t place_all(const Backend& backend) {
    std::vector<Tenant*> order;
    for (Tenant& tenant : tenants_) {
      if (tenant.backend == &backend) order.push_back(&tenant);
    }
    const std::size_t least = most_in_use(order);
    std::size_t best = none;
    std::vector<Tenant> best_places;
    for (int rule = 0; rule < 4 && best > least; ++rule) {
      const auto rank = [rule](const Tenant* tenant) {
        const std::size_t span = tenant->life.last - tenant->life.first + 1;
        return rule == 0   ? tenant->bytes
               : rule == 1 ? tenant->life.last
               : rule == 2 ? tenant->bytes * span
                           : none - tenant->life.first;
      };
      std::stable_sort(order.begin(), order.end(), [&](const Tenant* a, const Tenant* b) { return rank(a) > rank(b); });
      if (const std::size_t bytes = place_in_order(order); bytes < best) {
        best = bytes;
        best_places = tenants_;
      }
    }
    tenants_ = std::move(best_places);
    return best;
  }

  [[nodiscard]] std::size_t most_in_use(const std::vector<Tenant*>& tenants) const {
    std::vector<std::size_t> change(program_.steps.size() + 1);
    for (const Tenant* tenant : tenants) {
      change[tenant->life.first] += tenant->bytes;
      change[tenant->life.last + 1] -= tenant->bytes;
    }
    std::size_t in_use = 0;
    std::size_t most = 0;
    for (const std::size_t bytes : change) most = std::max(most, in_use += bytes);
    return most;
  }

  static std::size_t place_in_order(const std::vector<Tenant*>& order) {
    std::vector<const Tenant*> placed;  // by offset
    std::size_t end = 0;
    for (Tenant* tenant : order) {
      tenant->offset = 0;
      for (const Tenant* other : placed) {
        if (other->offset >= tenant->offset + tenant->bytes) break;
        if (other->life.first <= tenant->life.last && tenant->life.first <= other->life.last)
          tenant->offset = std::max(tenant->offset, other->offset + other->bytes);
      }
      const auto lies_before = [](const Tenant* a, const Tenant* b) { return a->offset < b->offset; };
      placed.insert(std::upper_bound(placed.begin(), placed.end(), tenant, lies_before), tenant);
      end = std::max(end, tenant->offset + tenant->bytes);
    }
    return end;
  }

  Program& program_;
  std::vector<Lifetime> lives_;
  std::vector<std::size_t> tenant_of_;
  std::vector<Tenant> tenants_;
};

}  // namespace gradwell::detail::compiler

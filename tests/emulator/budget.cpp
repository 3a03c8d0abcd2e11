// gpu_budget [--json] [STEP...]: counts the kernels, the bytes and the peak memory of full-size steps. The real back
// end queues them on the emulator, which runs nothing. It fails if a count is over its limit.
#include <algorithm>
#include <cstdio>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "emulator/emulator.hpp"
#include "large_models.hpp"

namespace gw = gradwell;
namespace detail = gradwell::detail;

namespace {

struct Cost {
  std::int64_t kernels = 0;
  double gigabytes = 0;
};

struct Budget {
  const char* name;
  const char* workload;
  Cost most;
  double most_peak;
};

constexpr std::array budgets{Budget{"gpt2-train", "compiled gpt2 bfloat16 16 1025", {600, 65}, 12},
                             Budget{"resnet50-train", "compiled resnet50 bfloat16 256 224", {600, 120}, 13},
                             Budget{"gpt2-decode", "compiled gpt2-decode bfloat16 1 900", {120, 0.35}, 1}};

/// Charges each op with the work that the emulator is given while it is launched.
class Meter final : public detail::Observer {
 public:
  Meter() {
    emulator::machine().on_work = [this](const emulator::Work& work) {
      Cost& cost = by_op[launch_ != nullptr ? launch_->name() : "outside any op"];
      ++cost.kernels;
      cost.gigabytes += static_cast<double>(work.bytes + bytes_at(work.addresses)) / 1e9;
    };
  }
  ~Meter() override { emulator::machine().on_work = {}; }

  std::map<std::string, Cost> by_op;

 private:
  void around(const detail::Launch& launch) override {
    const detail::Scoped<const detail::Launch*> current(launch_, &launch);
    proceed(launch);
  }

  /// The distinct elements that the op can reach: a lookup does not read its whole table.
  [[nodiscard]] std::int64_t bytes_of(const detail::View& view) const {
    const std::size_t limit = launch_->op->traffic_limit;
    const std::int64_t most = limit != detail::no_operand ? launch_->view(limit).numel : view.numel;
    return std::min({view.numel, extent(view), most}) * view.type().bytes;
  }

  /// The operands that a kernel's arguments point into, and each piece of working space up to the next one.
  [[nodiscard]] std::size_t bytes_at(const std::vector<const void*>& given) const {
    std::set<const std::byte*> addresses;
    for (const void* address : given) addresses.insert(static_cast<const std::byte*>(address));
    if (launch_ == nullptr) return 0;
    std::int64_t bytes = 0;
    for (const detail::Operand& operand : launch_->operands) {
      if (operand.view == nullptr) continue;
      const auto* const first = static_cast<const std::byte*>(operand.view->address());
      const auto inside = addresses.lower_bound(first);
      if (inside != addresses.end() && *inside < first + extent(*operand.view) * operand.view->type().bytes)
        bytes += bytes_of(*operand.view);
    }
    if (const detail::Workspace* space = detail::current_workspace) {
      const auto lowest = addresses.lower_bound(space->memory);
      if (lowest != addresses.end() && *lowest < space->memory + space->used)
        bytes += space->memory + space->used - *lowest;
    }
    return static_cast<std::size_t>(bytes);
  }

  const detail::Launch* launch_ = nullptr;
};

struct Counts {
  Cost total;
  double peak = 0;
  std::map<std::string, Cost> by_op;
  emulator::Counters replayed;  ///< in a step as users run it
  emulator::Counters metered;   ///< in a step that is run op by op
};

Counts count(const Budget& budget) {
  const auto device = gw::Device::parse("cuda");
  gw::empty_cache(device);
  gw::reset_peak_memory_stats(device);
  const std::function<void()> step = bench::make_large_step(bench::Workload(budget.workload), device);
  for (int i = 0; i < 6; ++i) step();  // until the plan is built, has its working space, and is captured
  const auto counted_step = [&] {
    emulator::counters() = {};
    step();
    return emulator::counters();
  };
  Counts counts;
  counts.replayed = counted_step();
  Meter meter;
  counts.metered = counted_step();
  counts.by_op = meter.by_op;
  for (const auto& [name, cost] : counts.by_op)
    counts.total = {counts.total.kernels + cost.kernels, counts.total.gigabytes + cost.gigabytes};
  counts.peak = static_cast<double>(gw::memory_stats(device).peak_allocated) / 1e9;
  return counts;
}

void print_table(const Budget& budget, const Counts& counts) {
  std::printf("%s: %ld kernels (at most %ld), %.3f GB moved (%g), peak %.3f GB (%g)\n", budget.name,
              counts.total.kernels, budget.most.kernels, counts.total.gigabytes, budget.most.gigabytes, counts.peak,
              budget.most_peak);
  std::printf("  graph launches: %ld, with %ld kernels outside; cuDNN's fused attention: %ld calls\n",
              counts.replayed.graph_launches,
              counts.replayed.kernels + counts.replayed.gemms + counts.replayed.bias_gemms,
              counts.metered.fused_attentions);
  std::vector<std::pair<std::string, Cost>> rows(counts.by_op.begin(), counts.by_op.end());
  std::ranges::sort(rows, std::greater{}, [](const auto& row) { return row.second.gigabytes; });
  for (const auto& [name, cost] : rows)
    std::printf("  %-28s%5ld %9.3f GB\n", name.c_str(), cost.kernels, cost.gigabytes);
}

bool keeps_to(const Budget& budget, const Counts& counts) {
  bool holds = true;
  const auto check = [&](bool is_met, const char* fault) {
    if (!is_met) std::fprintf(stderr, "gpu-budget: %s %s\n", budget.name, fault);
    holds = holds && is_met;
  };
  check(counts.total.kernels <= budget.most.kernels, "has too many kernels");
  check(counts.total.gigabytes <= budget.most.gigabytes, "moves too many bytes");
  check(counts.peak <= budget.most_peak, "takes too much memory");
  check(counts.replayed.graph_launches == 1, "is not one CUDA graph");
  check(counts.metered.convolutions_in_planes == 0, "has a convolution that is not channels-last");
  check(counts.metered.misaligned_products == 0, "has a product that is not aligned");
  check(!counts.by_op.contains("fused_attention") ||
            counts.metered.fused_attentions ==
                counts.by_op.at("fused_attention").kernels + counts.by_op.at("fused_attention_backward").kernels,
        "has attention that is not cuDNN's");
  return holds;
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<std::string> names(argv + 1, argv + argc);
  const bool as_json = std::erase(names, "--json") > 0;
  for (const std::string& name : names) {
    if (std::ranges::count(budgets, name, &Budget::name) == 0)
      throw gw::Error("it takes --json, and the steps gpt2-train, resnet50-train and gpt2-decode, but got " + name);
  }
  emulator::machine() = {
      .gpus = 1, .multiprocessors = 132, .memory_bytes = std::size_t{80} << 30, .runs_nothing = true};
  bool holds = true;
  const char* separator = "[";
  for (const Budget& budget : budgets) {
    if (!names.empty() && std::ranges::count(names, budget.name) == 0) continue;
    const Counts counts = count(budget);
    if (as_json) {
      std::printf(R"(%s{"name": "%s", "kernels": %ld, "gigabytes": %.4f, "peak_gigabytes": %.4f})",
                  std::exchange(separator, ",\n "), budget.name, counts.total.kernels, counts.total.gigabytes,
                  counts.peak);
    } else {
      print_table(budget, counts);
    }
    holds = keeps_to(budget, counts) && holds;
  }
  if (as_json) std::puts("]");
  return holds ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "gpu-budget: %s\n", error.what());
  return 2;
}

// A program that is ready to run: its memory is allocated and its launches are built, once.
//
// Each buffer has a Storage that only borrows memory, so binding another tensor to it changes a single pointer.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "gradwell/compile/graph_runner.hpp"
#include "gradwell/compile/passes.hpp"
#include "gradwell/kernel.hpp"
#include "gradwell/ops/element_ops.hpp"

namespace gradwell::detail::compiler {

GRADWELL_LAZY class Executable {
 public:
  /// Tells apart the values that a buffer has held.
  struct Contents {
    std::uint64_t serial = 0;
    std::uint64_t version = 0;
    std::int64_t offset = 0;

    bool operator==(const Contents&) const = default;
  };

  /// A buffer that is packed or folded. That work is repeated when it changes.
  struct Weight {
    std::size_t buffer;
    bool is_folded;
    Contents seen = {};
  };

  /// `optimized` must outlive it, and have been laid out with `pooling`. A pooled step is a segment of its own.
  Executable(Optimized& optimized, Pooling pooling) : program_(optimized.program), pooling_(pooling) {
    take_memory(optimized.arenas);
    // Launches point into these vectors, so reserve enough that they never reallocate.
    std::size_t uses = 0;
    std::size_t parts = 0;
    for (const std::vector<Step>* steps : {&program_.preparation, &program_.steps}) {
      for (const Step& step : *steps) {
        uses += step.uses.size();
        parts += step.parts.size();
      }
    }
    views_.reserve(uses);
    operands_.reserve(uses);
    fusions_.reserve(parts);
    packed_.resize(parts);
    launches_.reserve(program_.steps.size());
    for (const Step& step : program_.preparation) preparation_.push_back(make_launch(step));
    for (Step& step : program_.steps) add_step(step);
    list_weights();
  }

  void bind(std::size_t buffer, std::byte* address) { storages_[buffer]->point_at(address); }

  std::span<Weight> weights() { return weights_; }

  /// Tells it what a weight holds now. Returns whether that is a change.
  bool see(Weight& weight, const Contents& contents) {
    if (std::exchange(weight.seen, contents) == contents) return false;
    storages_[weight.buffer]->note_write();
    is_prepared_ = is_prepared_ && !weight.is_folded;
    return true;
  }

  /// Gives the steps the scalars, offsets and parameters that their `origin` points to.
  void set_numbers(std::span<const std::uint64_t> numbers) {
    for (const Input& input : inputs_) {
      if (std::memcmp(input.target, &numbers[input.origin], input.bytes) == 0) continue;
      std::memcpy(input.target, &numbers[input.origin], input.bytes);
      segments_[input.segment].graph.invalidate();
    }
  }

  void run() {
    prepare();
    for (Segment& segment : segments_) run(segment);
  }

  // `run` in pieces, for a caller that provides memory between them.
  void prepare() {
    if (is_prepared_) return;
    for (const Launch& launch : preparation_) detail::run(launch);
    is_prepared_ = true;
  }
  [[nodiscard]] std::size_t segment_count() const { return segments_.size(); }
  [[nodiscard]] std::pair<std::size_t, std::size_t> steps_of(std::size_t segment) const {
    return {segments_[segment].begin, segments_[segment].end};
  }
  void run_segment(std::size_t segment) { run(segments_[segment]); }

  /// Text for `explain`: the size of the kernels' workspace, and the CUDA graph status of each GPU segment.
  [[nodiscard]] std::string describe() const {
    std::string text;
    for (const Space& space : spaces_) {
      if (space.workspace.bytes > 0) text += join({"  working space of kernels: ", space.workspace.bytes, " bytes\n"});
    }
    for (const Segment& segment : segments_) {
      if (segment.kind == Segment::on_gpu)
        text += join({"  launches ", segment.begin + 1, " to ", segment.end, ": ", segment.graph.describe(), "\n"});
    }
    return text;
  }

 private:
  /// A part of a launch that `set_numbers` sets.
  struct Input {
    void* target;
    std::size_t bytes;
    std::size_t origin;
    std::size_t segment;
  };

  /// The kernels' workspace on one device.
  struct Space {
    Backend* backend;
    Workspace workspace{&backend->pool()};
    Ref<Storage> memory = {};
  };

  /// Consecutive launches on one device, or a single step that must run outside any CUDA graph (`alone`).
  struct Segment {
    enum Kind : std::uint8_t { on_cpu, on_gpu, alone };

    Kind kind;
    std::size_t space;  ///< index in `spaces_`; `none` for `alone`
    std::size_t begin;
    std::size_t end = 0;
    GraphRunner<> graph = {};
  };

  static Ref<Storage> allocate_bytes(Backend& backend, std::size_t bytes) {
    return Ref<Storage>(new Storage(element_type<std::uint8_t>(), static_cast<std::int64_t>(bytes), backend));
  }

  void take_memory(const std::vector<ArenaSize>& arenas) {
    for (const ArenaSize& arena : arenas) {
      // The pool still caches the recording's temporaries, in blocks that the arena cannot use.
      const std::size_t bytes = arena.is_pooled ? 0 : arena.bytes;
      if (bytes >= std::size_t{32} << 20) arena.backend->pool().empty_cache();
      memory_.push_back(allocate_bytes(*arena.backend, bytes));
    }
    for (const Buffer& buffer : program_.buffers) {
      std::byte* address = buffer.existing != nullptr ? buffer.existing->data()
                           : buffer.values            ? buffer.values->data()
                                                      : nullptr;
      for (std::size_t i = 0; i < arenas.size() && buffer.kind == Buffer::temporary; ++i) {
        if (arenas[i].backend == buffer.backend && !arenas[i].is_pooled) address = memory_[i]->data() + buffer.offset;
      }
      if (buffer.kind == Buffer::owned && !buffer.values)
        address = memory_.emplace_back(allocate_bytes(*buffer.backend, buffer.bytes()))->data();
      storages_.emplace_back(new Storage(*buffer.type, buffer.count, *buffer.backend, address));
    }
  }

  Launch make_launch(const Step& step) {
    const Operand* const first = operands_.data() + operands_.size();
    for (const Use& use : step.uses) {
      const View* view =
          use.is_view() ? &views_.emplace_back(make_view("compile", storages_[use.buffer], use.layout)) : nullptr;
      operands_.push_back({use.access, view, use.value});
    }
    const Fusion* const fusion = step.parts.empty() ? nullptr : fusions_.data() + fusions_.size();
    for (const FusedPart& part : step.parts) {
      PackedWeight* const packed = part.keeps_packed ? &packed_[fusions_.size()] : nullptr;
      const bool finishes = !part.links.empty() && !part.is_prologue;
      fusions_.push_back({part.chain, finishes ? &cpu::finish_product<> : nullptr, packed, part.parameters,
                          part.is_prologue ? &cpu::run_prologue<> : nullptr});
      fusions_.back().chain.links = part.links;
    }
    return {step.op,         step.cpu_kernel, step.dtype,      {first, step.uses.size()},
            step.parameters, fusion,          step.gpu_kernel, step.name.c_str()};
  }

  std::size_t space_on(Backend* backend) {
    for (std::size_t i = 0; i < spaces_.size(); ++i) {
      if (spaces_[i].backend == backend) return i;
    }
    spaces_.push_back({backend});
    return spaces_.size() - 1;
  }

  /// Call it once the step's launch and segment have been added.
  void list_inputs(Step& step) {
    const auto add = [&](auto& target, std::size_t origin) {
      if (origin != none) inputs_.push_back({&target, sizeof(target), origin, segments_.size() - 1});
    };
    add(launches_.back().parameters, step.origin);
    for (std::size_t i = 0; i < step.uses.size(); ++i) {
      Operand& operand = operands_[operands_.size() - step.uses.size() + i];
      operand.view == nullptr
          ? add(operand.value, step.uses[i].origin)
          : add(views_[static_cast<std::size_t>(operand.view - views_.data())].offset, step.uses[i].origin);
    }
    for (FusedPart& part : step.parts) {
      for (std::size_t i = 0; i < part.origins.size(); ++i) {
        for (std::size_t k = 0; k < part.links[i].arity; ++k) add(part.links[i].inputs[k].value, part.origins[i][k]);
      }
    }
  }

  void add_step(Step& step) {
    launches_.push_back(make_launch(step));
    const bool is_alone =
        step.uses.empty() || is_pooled(pooling_, program_.backend_for(step)) || step.is_transfer() || step.is_staging ||
        (step.gpu_kernel != nullptr && step.parameters.as<UserLaunch>().capturable == 0 && !program_.is_on_cpu(step));
    const auto kind = is_alone ? Segment::alone : program_.is_on_cpu(step) ? Segment::on_cpu : Segment::on_gpu;
    const std::size_t space = is_alone ? none : space_on(program_.buffer_of(step.output()).backend);
    if (is_alone || segments_.empty() || segments_.back().space != space)
      segments_.push_back({kind, space, launches_.size() - 1});
    segments_.back().end = launches_.size();
    list_inputs(step);
    for (const Use& use : step.uses) {
      if (kind == Segment::on_gpu && use.is_view() && program_.buffer_of(use).is_bound_at_each_call())
        segments_.back().graph.watch(*storages_[use.buffer]);
    }
  }

  void list_weights() {
    const auto add = [&](const Use& use, bool is_folded) {
      if (use.is_view() && program_.buffer_of(use).is_versioned) weights_.push_back({use.buffer, is_folded});
    };
    for (const Step& step : program_.preparation) {
      for (const Use& use : step.uses) add(use, true);
    }
    for (const Step& step : program_.steps) {
      for (std::size_t i = 0; i < step.parts.size(); ++i) {
        if (step.parts[i].keeps_packed) add(step.uses[ops::Dense::weight_of(i)], false);
      }
    }
  }

  void run(Segment& segment) {
    const std::span<const Launch> launches(&launches_[segment.begin], segment.end - segment.begin);
    if (segment.kind == Segment::alone) {
      const HostAction& action = program_.steps[segment.begin].action;
      return action.function != nullptr ? action.function(action.object, action.number) : detail::run(launches[0]);
    }
    Space& space = spaces_[segment.space];
    if (space.workspace.needed > space.workspace.bytes) grow(space);
    const Scoped<Workspace*> scope(current_workspace, &space.workspace);
    if (current_observer != nullptr) {
      for (const Launch& launch : launches) detail::run(launch);
    } else if (segment.kind == Segment::on_cpu) {
      for (const Launch& launch : launches) launch.cpu_kernel(launch);
    } else {
      segment.graph.run(*space.backend, launches, space.workspace);
    }
  }

  static void grow(Space& space) {
    Workspace& workspace = space.workspace;
    space.memory = {};
    workspace.bytes = 0;
    try {
      space.memory = allocate_bytes(*space.backend, workspace.needed);
    } catch (const OutOfMemoryError&) {
      workspace.needed = 1;  // kernels fall back to the pool, where some can work with less memory
      return;
    }
    workspace.memory = space.memory->data();
    workspace.bytes = workspace.needed;
  }

  Program& program_;
  Pooling pooling_;
  std::vector<Ref<Storage>> memory_;    // the arenas come first
  std::vector<Ref<Storage>> storages_;  // one for each buffer
  std::vector<View> views_;
  std::vector<Operand> operands_;
  std::vector<Fusion> fusions_;
  std::vector<PackedWeight> packed_;
  std::vector<Launch> preparation_;
  std::vector<Launch> launches_;
  std::vector<Weight> weights_;
  std::vector<Input> inputs_;
  std::vector<Space> spaces_;
  std::vector<Segment> segments_;
  bool is_prepared_ = false;
};

}  // namespace gradwell::detail::compiler

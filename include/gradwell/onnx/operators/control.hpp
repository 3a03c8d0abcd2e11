// Control flow, sequences and optional values.
#pragma once

#include "gradwell/onnx/operators/shapes.hpp"

namespace gradwell::detail::onnx {

inline bool is_true(Call& call, const Value& condition) {
  const Ints values = call.read<std::int64_t>(condition);
  if (values.size() != 1) fail({"its condition must have one element, but has ", values.size()});
  return values[0] != 0;
}

inline void give_values(Call& call, const std::vector<Value>& values) {
  if (values.size() < call.outputs.size())
    fail({"its body gives ", values.size(), " values for ", call.outputs.size(), " outputs"});
  for (std::size_t i = 0; i < call.outputs.size(); ++i) {
    call.outputs[i] = values[i];
    // Another input shape may take another branch, or more turns.
    call.outputs[i].varies = std::max(values[i].varies, Varies::with_shapes);
  }
}

inline void run_if(Call& call) {
  if (!call.has("then_branch") || !call.has("else_branch")) fail({"it needs two branches"});
  const Graph& branch = call.node.bodies.at(is_true(call, call.value(0)) ? 1 : 0);
  give_values(call, call.runner.run_body(branch, {}, call.reads_elements));
}

/// The values that a Loop or a Scan hands from one turn to the next, and those that it collects from each turn.
class Iteration {
 public:
  Iteration(Call& call, std::size_t first, std::size_t last) : call_(call) {
    for (std::size_t i = first; i < last; ++i) carried_.push_back(call.value(i));
    if (call.outputs.size() > carried_.size()) collected_.resize(call.outputs.size() - carried_.size());
  }

  /// The body takes `before`, the carried values and `after`. Returns the first `skipped` of its results.
  std::vector<Value> turn(std::vector<Value> before, const std::vector<Value>& after, std::size_t skipped) {
    before.insert(before.end(), carried_.begin(), carried_.end());
    before.insert(before.end(), after.begin(), after.end());
    std::vector<Value> results =
        call_.runner.run_body(call_.node.bodies.at(0), std::move(before), call_.reads_elements);
    std::size_t next = skipped;
    for (Value& value : carried_) value = results.at(next++);
    for (std::vector<AnyTensor>& list : collected_) {
      varies_ = std::max(varies_, results.at(next).varies);
      list.push_back(call_.tensor_in(results[next++]));
    }
    results.resize(skipped);
    return results;
  }

  void finish(const Ints& axes = {}, const Ints& are_reversed = {}) {
    const Graph& body = call_.node.bodies.at(0);
    for (std::size_t i = 0; i < collected_.size(); ++i) {
      std::vector<AnyTensor>& list = collected_[i];
      if (!are_reversed.empty() && are_reversed.at(i) != 0) std::ranges::reverse(list);
      const std::int64_t axis = axes.empty() ? 0 : axes.at(i);
      const ValueInfo& declared = body.declared->at(body.outputs.size() - collected_.size() + i);
      carried_.push_back({varies_, list.empty() ? nothing_like(declared, axis) : stack(list, axis)});
    }
    give_values(call_, carried_);
  }

 private:
  /// What no turns at all have collected.
  [[nodiscard]] AnyTensor nothing_like(const ValueInfo& declared, std::int64_t axis) const {
    Shape shape;
    for (const auto& each : declared.shape.value_or(std::vector<gradwell::onnx::Dimension>()))
      shape.push_back(std::max<std::int64_t>(each.size, 0));
    shape.insert(wrap_dim("axis", axis, each_axis(shape.ndim() + 1, 1)), 0);
    return filled(shape, 0, declared.dtype, call_.device);
  }

  Call& call_;
  std::vector<Value> carried_;
  std::vector<std::vector<AnyTensor>> collected_;
  Varies varies_ = Varies::in_elements;
};

inline void run_loop(Call& call) {
  const std::int64_t most = call.has(0) ? call.one_int(0) : std::numeric_limits<std::int64_t>::max();
  if (!call.has(0) && !call.has(1)) fail({"it has neither a count nor a condition, so it would never end"});
  Value condition = call.has(1) ? call.value(1) : call.runner.counter(1, DType::boolean, call.reads_elements);
  Iteration iteration(call, 2, call.count());
  for (std::int64_t turn = 0; turn < most && (!call.has(1) || is_true(call, condition)); ++turn)
    condition = iteration.turn({call.runner.counter(turn, DType::int64, call.reads_elements), condition}, {}, 1).at(0);
  iteration.finish();
}

inline void run_scan(Call& call) {
  const auto scanned = static_cast<std::size_t>(call.positive("num_scan_inputs"));
  if (scanned > call.count()) fail({"it has fewer inputs than num_scan_inputs"});
  const std::size_t first = call.count() - scanned;
  const Ints axes = call.integers("scan_input_axes", Ints(scanned));
  const Ints are_reversed = call.integers("scan_input_directions", Ints(scanned));
  std::vector<std::vector<AnyTensor>> slices;
  Varies varies = Varies::in_elements;
  for (std::size_t i = 0; i < scanned; ++i) {
    slices.push_back(unbind(call[first + i], axes.at(i)));
    if (are_reversed.at(i) != 0) std::ranges::reverse(slices.back());
    if (slices.back().size() != slices[0].size()) fail({"its scanned inputs differ in length"});
    varies = std::max(varies, call.value(first + i).varies);
  }
  call.reads_elements = varies == Varies::in_shape_too;
  Iteration iteration(call, 0, first);
  for (std::size_t turn = 0; turn < slices[0].size(); ++turn) {
    std::vector<Value> now;
    now.reserve(scanned);
    for (const std::vector<AnyTensor>& each : slices) now.push_back({varies, each[turn]});
    iteration.turn({}, now, 0);
  }
  iteration.finish(call.integers("scan_output_axes"), call.integers("scan_output_directions"));
}

inline const std::vector<AnyTensor>& items_of(const Call& call) {
  if (!call.value(0).sequence) fail({"it got a tensor where it takes a sequence"});
  return *call.value(0).sequence;
}

inline void give_items(Call& call, std::vector<AnyTensor> items) {
  call.outputs.at(0).sequence = std::make_shared<const std::vector<AnyTensor>>(std::move(items));
}

/// The position in input `index`, by default the last. With `may_be_end`, that is the one past the items.
inline std::int64_t position_in(Call& call, std::size_t index, bool may_be_end) {
  const auto count = std::ssize(items_of(call));
  const std::int64_t last = may_be_end ? count : count - 1;
  const std::int64_t given = call.has(index) ? call.one_int(index) : last;
  if (given < -count || given > last) fail({"position ", given, " is out of range for ", count, " items"});
  return given < 0 ? given + count : given;
}

inline void run_sequence_insert(Call& call) {
  std::vector<AnyTensor> items = items_of(call);
  items.insert(items.begin() + position_in(call, 2, true), call[1]);
  give_items(call, std::move(items));
}

inline void run_sequence_erase(Call& call) {
  std::vector<AnyTensor> items = items_of(call);
  items.erase(items.begin() + position_in(call, 1, false));
  give_items(call, std::move(items));
}

inline void run_split_to_sequence(Call& call) {
  const int axis = call.axis(0);
  if (!call.has(1))
    return give_items(call, call.flag("keepdims", true) ? split(call[0], 1, axis) : unbind(call[0], axis));
  give_items(call,
             call.peek(1).ndim() == 0 ? split(call[0], call.one_int(1), axis) : split(call[0], call.ints(1), axis));
}

inline void run_concat_from_sequence(Call& call) {
  const std::int64_t axis = call.required("axis").integer;
  call.give(call.flag("new_axis") ? stack(items_of(call), axis) : cat(items_of(call), axis));
}

inline Operators control_operators() {
  const auto structural = [](void (*run)(Call&), std::string_view attributes = {}) {
    return Operator{run, attributes, 0, 0, Operator::takes_values};
  };
  return {
      {"If", structural(&run_if, "else_branch then_branch")},
      {"Loop", structural(&run_loop, "body")},
      {"Scan", structural(&run_scan,
                          "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
                          "scan_output_directions")},
      {"ConcatFromSequence", {&run_concat_from_sequence, "axis new_axis"}},
      {"SequenceAt",
       {[](Call& call) { call.give(items_of(call)[static_cast<std::size_t>(position_in(call, 1, false))]); }}},
      {"SequenceConstruct", structural([](Call& call) { give_items(call, call.all()); })},
      {"SequenceEmpty", structural([](Call& call) { give_items(call, {}); }, "dtype")},
      {"SequenceErase", structural(&run_sequence_erase)},
      {"SequenceInsert", structural(&run_sequence_insert)},
      {"SequenceLength",
       {[](Call& call) { call.give(full<std::int64_t>({}, items_of(call).size(), call.device)); }, "", inputs<0>}},
      {"SplitToSequence", structural(&run_split_to_sequence, "axis keepdims")},
      // With no Optional operator, an optional value is either a plain one or left out.
      {"OptionalGetElement", structural([](Call& call) { give_values(call, {call.value(0)}); })},
      {"OptionalHasElement", {[](Call& call) { call.give(full<bool>({}, call.has(0), call.device)); }, "", inputs<0>}},
  };
}

}  // namespace gradwell::detail::onnx

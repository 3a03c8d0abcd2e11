// Runs a Program's nodes in order. A node whose inputs are all constants or shapes runs on the host, and only in the
// first run with given input shapes. Later runs take its results from the Memo, so they launch only the real work.
#pragma once

#include <stdexcept>

#include "gradwell/onnx/call.hpp"

namespace gradwell::detail::onnx {

/// The results of the nodes that do not depend on the inputs at all, such as dequantized weights.
class FoldedConstants {
 public:
  template <class Compute>
  const std::vector<Value>& of(const Node& node, const Compute& compute) {
    const std::lock_guard lock(mutex_);
    if (const auto found = results_.find(&node); found != results_.end()) return found->second;
    return results_[&node] = compute();
  }

 private:
  std::mutex mutex_;
  std::map<const Node*, std::vector<Value>> results_;
};

/// What a run finds out that holds for all inputs of the same shapes.
struct Memo {
  static constexpr std::size_t most_results = 100'000;

  std::vector<std::vector<Value>> results;  ///< of the shape arithmetic, in the order that it ran
  bool is_static = true;                    ///< every run launches the same ops, and `results` is whole
  bool is_done = false;                     ///< then it no longer changes, and threads may share it
};

class Interpreter final : public Runner {
 public:
  Interpreter(const Program& program, FoldedConstants& folded, Memo& memo, Device device)
      : folded_(folded), memo_(memo), device_(device) {
    values.resize(program.slots);
    for (const auto& [slot, value] : program.constants) values[slot] = value;
  }

  std::vector<Value> run_body(const Graph& body, std::vector<Value> inputs, bool depends_on_elements) override {
    if (inputs.size() != body.inputs.size())
      fail({"its body takes ", body.inputs.size(), " inputs, not ", inputs.size()});
    const Scoped<bool> scope(is_unforeseen_, is_unforeseen_ || depends_on_elements);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      inputs[i].varies = std::max(inputs[i].varies, Varies::with_shapes);  // each iteration brings another
      values[body.inputs[i]] = std::move(inputs[i]);
    }
    for (const Node& node : body.nodes) {
      run_named(node);
      for (const Slot slot : node.last_uses) values[slot] = {};
    }
    std::vector<Value> outputs;
    outputs.reserve(body.outputs.size());
    for (const Slot slot : body.outputs) outputs.push_back(values[slot]);
    return outputs;
  }

  Value counter(std::int64_t value, DType dtype, bool depends_on_elements) override {
    const Scoped<bool> scope(is_unforeseen_, is_unforeseen_ || depends_on_elements);
    return remembered([&] {
      const OnHost host;
      return std::vector{Value::constant_of(in(dtype, full<std::int64_t>({}, value)), Varies::with_shapes)};
    })[0];
  }

 private:
  template <class Compute>
  std::vector<Value> remembered(const Compute& compute) {
    if (is_unforeseen_) return compute();
    if (memo_.is_done) return next_ < memo_.results.size() ? memo_.results[next_++] : compute();
    if (memo_.results.size() < Memo::most_results) return memo_.results.emplace_back(compute());
    memo_.is_static = false;
    return compute();
  }

  [[nodiscard]] Varies variation_of(const Node& node) const {
    Varies most = node.op->flag == Operator::none ? Varies::never : Varies::in_elements;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] == absent) continue;
      const Varies own = values[node.inputs[i]].varies;
      const bool is_shape = node.op->uses_only_shape(i) && own == Varies::in_elements;
      most = std::max(most, is_shape ? Varies::with_shapes : own);
    }
    return most;
  }

  void run_named(const Node& node) {
    try {
      run(node);
    } catch (const OutOfMemoryError&) {
      throw;
    } catch (const Error& error) {
      const std::string_view message = error.what();
      fail({"onnx: ", node.type, " node ", node.name, ": ", message.substr(message.starts_with("onnx: ") ? 6 : 0)});
    } catch (const std::out_of_range&) {
      fail({"onnx: ", node.type, " node ", node.name, ": an input or attribute has too few elements"});
    }
  }

  void run(const Node& node) {
    const Varies varies = variation_of(node);
    const auto on_host = [&] {
      const OnHost scope;
      std::vector<Value> results = compute(node, Device::cpu(), varies);
      for (Value& each : results) each = Value::constant_of(each.tensor, varies);
      return results;
    };
    store(node, varies == Varies::never         ? folded_.of(node, on_host)
                : varies == Varies::with_shapes ? remembered(on_host)
                                                : compute(node, device_, varies));
  }

  void store(const Node& node, std::vector<Value> results) {
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (node.outputs[i] != absent) values[node.outputs[i]] = std::move(results[i]);
    }
  }

  std::vector<Value> compute(const Node& node, Device device, Varies varies) {
    Call call(*this, node, device);
    node.op->run(call);
    if (call.declines) return compute_parts(node, device, varies);
    if (call.reads_elements && varies >= Varies::in_elements) {
      varies = Varies::in_shape_too;
      if (!memo_.is_done) memo_.is_static = false;
    }
    for (std::size_t i = 0; i < call.outputs.size(); ++i) {
      Value& output = call.outputs[i];
      if (call.wants(i) && !output.tensor.defined() && !output.constant && !output.sequence)
        fail({"it has no output ", i});
      if (node.op->flag == Operator::takes_values && varies != Varies::in_shape_too) continue;
      if (output.constant) output = {varies, call.tensor_in(output)};
      output.varies = varies;
    }
    return std::move(call.outputs);
  }

  std::vector<Value> compute_parts(const Node& node, Device device, Varies varies) {
    for (const Node& part : node.parts) store(part, compute(part, device, varies));
    std::vector<Value> results{values[node.outputs[0]]};
    for (const Node& part : node.parts) store(part, std::vector<Value>(part.outputs.size()));
    return results;
  }

  FoldedConstants& folded_;
  Memo& memo_;
  Device device_;
  std::size_t next_ = 0;
  bool is_unforeseen_ = false;  // inside control flow that depends on elements, where no order can be remembered
};

}  // namespace gradwell::detail::onnx

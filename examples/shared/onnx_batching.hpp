// Decides whether requests to an ONNX model may share a batch. A dimension's name proves nothing: a softmax or a mean
// may run across it, and one client would then change another's answer. So the model is tried too, and any doubt means
// no.
#pragma once

#include "onnx_inputs.hpp"

namespace examples {

/// Every input and output starts with the same batch dimension, and has it nowhere else.
inline bool declares_batches(const gw::onnx::Model& model) {
  if (model.inputs().empty()) return false;
  const auto starts_with_batch = [&](const gw::onnx::ValueInfo& value) {
    const auto& first = model.inputs().front().shape;
    return value.shape && !value.shape->empty() && first && is_batch(value.shape->front()) &&
           value.shape->front().name == first->front().name && std::ranges::count_if(*value.shape, is_batch) == 1;
  };
  return std::ranges::all_of(model.inputs(), starts_with_batch) &&
         std::ranges::all_of(model.outputs(), starts_with_batch);
}

/// Runs a sample alone, beside itself, and before and after another. Other sizes that vary are `size`.
inline bool keeps_rows_apart(const gw::onnx::Model& model, std::int64_t size) {
  const gw::NoGrad no_grad;
  gw::StateDict sample = made_up_inputs(model, {}, 1, size);
  gw::StateDict other;
  for (const auto& [name, input] : gw::StateDict(sample)) {
    // Positive, so that a root or a logarithm is finite.
    if (input.is_floating_point()) sample.set(name, gw::rand_like(input) + 0.5);
    other.set(name, input.is_floating_point() ? gw::rand_like(input) * 4 : gw::zeros_like(input));
  }
  const auto run = [&](const std::vector<gw::StateDict>& rows) {
    gw::StateDict inputs;
    for (const auto& [name, first] : rows.front())
      inputs.set(name, rows.size() == 1 ? first : gw::cat(std::vector<gw::AnyTensor>{first, rows.back().at(name)}));
    // A fresh copy compiles no plan, so equal shapes round alike.
    gw::onnx::Model fresh = model.clone_structure();
    fresh.eval();
    return fresh.run(inputs);
  };
  const gw::StateDict twice = run({sample, sample});
  const gw::StateDict before = run({sample, other});
  const gw::StateDict after = run({other, sample});
  for (const auto& [name, alone] : run({sample})) {
    if (alone.ndim() == 0 || alone.size(0) != 1 || alone.numel() == 0) return false;
    const auto expected = gw::cast<double>(alone)[0];
    const double tolerance = (alone.element_size() == 2 ? 2e-2 : 1e-4) * expected.abs().max().item();
    for (const auto& [row, mixed] : {std::pair(0, before.at(name)), {1, after.at(name)}}) {
      if (mixed.shape() != twice.at(name).shape() || mixed.size(0) != 2) return false;
      const auto own = gw::cast<double>(mixed)[row];
      if (own.shape() != expected.shape() || !gw::equal(own, gw::cast<double>(twice.at(name))[row]) ||
          !((own - expected).abs().max().item() <= tolerance))
        return false;
    }
  }
  return true;
}

/// Empty if requests may share a batch. The model is on the CPU.
inline std::string reason_to_run_alone(const gw::onnx::Model& model) {
  if (!declares_batches(model)) return "its inputs and outputs do not all start with one dimension named batch";
  if (model.operators().contains("DynamicQuantizeLinear")) return "it quantizes a whole batch with one scale";
  std::string failure;
  for (const std::int64_t size : {8, 64, 224}) {
    try {
      return keeps_rows_apart(model, size) ? "" : "in a trial, a sample's outputs changed with its batch";
    } catch (const gw::Error& error) {
      failure = error.what();
    }
  }
  return "a trial on made-up inputs failed: " + failure;
}

}  // namespace examples

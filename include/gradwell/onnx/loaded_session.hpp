// Runs a loaded model with one set of weights, and keeps what it learns for each set of input shapes.
#pragma once

#include <list>
#include <set>

#include "gradwell/onnx/loaded_model.hpp"
#include "gradwell/onnx/writer.hpp"

namespace gradwell::detail::onnx {

class LoadedSession final : public Session {
 public:
  LoadedSession(std::shared_ptr<LoadedModel> model, std::vector<Weight> weights)
      : model_(std::move(model)), weights_(std::move(weights)) {
    std::set<std::string_view> taken;
    for (const Weight& weight : weights_) taken.insert(weight.name);
    for (const Weight& weight : weights_) {
      constexpr std::string_view suffix = "running_var";
      if (!weight.is_statistic || !weight.name.ends_with(suffix)) continue;
      const std::string name = weight.name.substr(0, weight.name.size() - suffix.size()) + "num_batches_tracked";
      if (!taken.contains(name)) batch_counts_.emplace_back(name, zeros<std::int64_t>({}));
    }
  }

  [[nodiscard]] const Description& description() const override { return model_->description; }

  std::vector<AnyTensor> run(const std::vector<AnyTensor>& inputs, bool is_training) override {
    const Ints key = checked_key(inputs);
    for (const Weight& weight : weights_) {
      if (is_training && weight.is_doubtful && weight.is_statistic) fail_doubtful(weight.name);
    }
    const bool may_compile = !compiler::must_run_eagerly() && !needs_gradients(inputs);
    const auto [known, plan] = look_up(key, may_compile);
    if (plan) {
      const NoGrad no_grad;
      return (*plan)(inputs, is_training);
    }
    if (known) return interpret(inputs, is_training, *known);
    const auto memo = std::make_shared<Memo>();
    std::vector<AnyTensor> outputs = interpret(inputs, is_training, *memo);
    memo->is_done = true;
    const std::lock_guard lock(mutex_);
    seen_.push_front({key, memo});
    if (seen_.size() > most_shapes) seen_.pop_back();
    return outputs;
  }

  void list(nn::Members& members) override {
    for (Weight& weight : weights_) {
      weight.role == Role::parameter ? members.parameter(weight.name, weight.tensor)
                                     : members.buffer(weight.name, weight.tensor);
      if (weight.quantized.multiply != nullptr) {
        members.buffer(weight.name, weight.quantized.values);
        members.buffer(weight.name + "_scale", weight.quantized.row_scales);
        members.buffer(weight.name + "_input_scale", weight.quantized.column_scales);
      }
      if (!weight.is_doubtful || !weight.tensor.defined() || weight.guarded == &core_of(weight.tensor)) continue;
      weight.guarded = &core_of(weight.tensor);
      add_hook(core_of(weight.tensor).hooks, before_update,
               [name = weight.name](const AnyTensor& /*context*/, const AnyTensor& /*value*/) -> AnyTensor {
                 fail_doubtful(name);
               });
    }
    for (const auto& [name, count] : batch_counts_) members.buffer(name, count);
  }

  [[nodiscard]] std::unique_ptr<Session> copy() const override {
    auto made = std::make_unique<LoadedSession>(model_, weights_);
    made->batch_counts_ = batch_counts_;
    return made;
  }

  void save(const std::filesystem::path& path) const override {
    std::vector<TensorProto> initializers = model_->proto.graph.initializers;
    for (const Weight& weight : weights_) {
      if (!weight.tensor.defined())
        fail(
            {"onnx::save: the model was quantized, which its graph does not say: save its state_dict() with gw::save"});
      initializers[weight.slot].tensor = weight.tensor;
    }
    Writer(path).write(model_->proto, initializers);
  }

  [[nodiscard]] std::string explain() const override {
    const std::lock_guard lock(mutex_);
    std::string text;
    for (const Seen& each : seen_) text += each.plan ? each.plan->explain() : "";
    return text;
  }

  std::vector<LinearWeight> linear_weights() override {
    std::vector<LinearWeight> found;
    for (Weight& weight : weights_) {
      if (weight.is_out_by_in) found.push_back({weight.name, &weight.tensor, &weight.quantized, !*weight.is_out_by_in});
    }
    return found;
  }

 private:
  static constexpr std::size_t most_shapes = 64;
  static constexpr std::size_t most_plans = 4;  // each has its own packed weights

  using Plan = Compiled<std::function<std::vector<AnyTensor>(const std::vector<AnyTensor>&, bool)>>;

  struct Seen {
    Ints key;
    std::shared_ptr<Memo> memo;
    std::int64_t calls = 0;  ///< that a plan could have served
    std::optional<Plan> plan = {};
  };

  [[noreturn]] static void fail_doubtful(const std::string& name) {
    fail(
        {"onnx: ", excerpt(name),
         " cannot be trained: the exporter may have merged it with equal weights, or folded a ",
         "copy of it. Export the model with optimize=False. If it is one tied weight, or merged ones, you may instead ",
         "load it with {.shared_weights = onnx::SharedWeights::tied} or separate"});
  }

  [[nodiscard]] Device device_for(const std::vector<AnyTensor>& inputs) const {
    if (weights_.empty()) return inputs.empty() ? Device::cpu() : inputs[0].device();
    return (weights_[0].tensor.defined() ? weights_[0].tensor : weights_[0].quantized.values).device();
  }

  /// The inputs' sizes, which it checks against the file's.
  [[nodiscard]] Ints checked_key(const std::vector<AnyTensor>& inputs) const {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i].defined()) fail({"onnx: the input ", excerpt(description().inputs[i].name), " is undefined"});
    }
    const Device device = device_for(inputs);
    Ints key{device.is_cpu() ? 0 : 1};
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const ValueInfo& declared = description().inputs[i];
      const Shape& shape = sizes_of(inputs[i]);
      const auto fits = [](const gradwell::onnx::Dimension& wanted, std::int64_t size) {
        return wanted.size < 0 || wanted.size == size;
      };
      if (inputs[i].dtype() != declared.dtype || (declared.shape && !std::ranges::equal(*declared.shape, shape, fits)))
        fail({"onnx: the input ", excerpt(declared.name), " must be ", declared, ", but is ", inputs[i].dtype(), " ",
              shape});
      if (inputs[i].device() != device)
        fail({"onnx: the input ", excerpt(declared.name), " is on ", inputs[i].device(), ", but the model is on ",
              device});
      key.push_back(shape.ndim());
      key.insert(key.end(), shape.begin(), shape.end());
    }
    return key;
  }

  [[nodiscard]] bool needs_gradients(const std::vector<AnyTensor>& inputs) const {
    const auto needs = [](const AnyTensor& tensor) { return tensor.defined() && tensor.requires_grad(); };
    return is_grad_enabled() &&
           (std::ranges::any_of(inputs, needs) || std::ranges::any_of(weights_, needs, &Weight::tensor));
  }

  /// A shape gets a plan at its second call. Each plan that is dropped for another makes the next one wait twice as
  /// long, so that many shapes in turn do not spend their time compiling.
  std::pair<std::shared_ptr<Memo>, std::optional<Plan>> look_up(const Ints& key, bool may_compile) {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find(seen_, key, &Seen::key);
    if (found == seen_.end()) return {};
    seen_.splice(seen_.begin(), seen_, found);
    if (!may_compile) return {found->memo, {}};
    if (!found->plan && ++found->calls >= patience_) {
      const auto step = [this, memo = found->memo](const std::vector<AnyTensor>& inputs, bool is_training) {
        return interpret(inputs, is_training, *memo);
      };
      found->plan.emplace(step, CompileOptions{found->memo->is_static ? 2 : 16, found->memo->is_static});
      for (std::size_t plans = 0; Seen & each : seen_) {
        if (!each.plan || ++plans <= most_plans) continue;
        each.plan.reset();
        each.calls = 0;
        patience_ = std::min<std::int64_t>(2 * patience_, 256);
      }
    }
    return {found->memo, found->plan};
  }

  std::vector<AnyTensor> interpret(const std::vector<AnyTensor>& inputs, bool is_training, Memo& memo) {
    const Device device = device_for(inputs);
    Interpreter interpreter(model_->program, model_->folded, memo, device);
    interpreter.is_training = is_training;
    for (const Weight& weight : weights_) {
      interpreter.values[weight.slot] = {.tensor = weight.tensor,
                                         .quantized = weight.tensor.defined() ? nullptr : &weight.quantized,
                                         .is_buffer = weight.role == Role::buffer};
    }
    std::vector<Value> given;
    given.reserve(inputs.size());
    for (const AnyTensor& input : inputs) given.push_back({.tensor = input});
    std::vector<AnyTensor> outputs;
    for (const Value& value : interpreter.run_body(model_->program.graph, std::move(given), false)) {
      if (value.sequence)
        fail({"onnx: the output ", excerpt(description().outputs[outputs.size()].name), " is a sequence"});
      // A copy, since it may be a view of an input, a weight or a remembered constant.
      const AnyTensor& result = value.constant ? value.constant->on(device) : value.tensor;
      outputs.push_back(allocate_beside<AnyType>("onnx", result, result.shape()).copy_(result));
    }
    for (const auto& [name, count] : batch_counts_) {
      if (is_training) count.add_(1);
    }
    return outputs;
  }

  std::shared_ptr<LoadedModel> model_;
  std::vector<Weight> weights_;
  // Exporters drop batch norm's num_batches_tracked, without which PyTorch's state dict would not load.
  std::vector<std::pair<std::string, Indices>> batch_counts_;
  mutable std::mutex mutex_;
  std::list<Seen> seen_;  // the most recently used first
  std::int64_t patience_ = 1;
};

template <class>
std::unique_ptr<Session> open_session(const std::filesystem::path& path, const LoadOptions& options) {
  std::vector<Weight> weights;
  auto model = std::make_shared<LoadedModel>(path, options, weights);
  return std::make_unique<LoadedSession>(std::move(model), std::move(weights));
}

}  // namespace gradwell::detail::onnx

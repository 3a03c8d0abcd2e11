// The served models, and what each method of our own service does. It ends a call by `finish`, or by throwing before
// that. It returns the means to drop whatever work it has queued.
#pragma once

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <map>

#include "gradwell_inference.grpc.pb.h"
#include "named_queue.hpp"

namespace gradwell::detail::serving {

using Finish = std::function<void(const grpc::Status&)>;
using Cancel = std::function<void()>;  ///< empty if nothing was queued
using ModelFunction = std::function<Tensor<float>(const Tensor<float>&)>;
using Floats = google::protobuf::RepeatedField<float>;

/// What a field of so many bytes takes in a message, with its tag and its length.
inline std::int64_t field_bytes(std::int64_t content) {
  const std::size_t length = google::protobuf::io::CodedOutputStream::VarintSize64(static_cast<std::uint64_t>(content));
  return 1 + static_cast<std::int64_t>(length) + content;
}

class Refusal : public Error {
 public:
  Refusal(grpc::StatusCode status, std::initializer_list<MessagePart> parts) : Error(join(parts)), code(status) {}

  grpc::StatusCode code;
};

/// Never in the middle of a character.
inline std::string cut_to(std::size_t bytes, const std::string& text) {
  while (bytes > 0 && bytes < text.size() && (static_cast<unsigned char>(text[bytes]) & 0xC0U) == 0x80U) --bytes;
  return text.substr(0, bytes);
}

inline grpc::Status status_of(const std::exception_ptr& error) {
  // A longer message could exceed the client's limit on headers, which would hide the status.
  const auto status = [](grpc::StatusCode code, const std::string& text) {
    return grpc::Status(code, cut_to(1000, text));
  };
  try {
    std::rethrow_exception(error);
  } catch (const Refusal& refusal) {
    return status(refusal.code, refusal.what());
  } catch (const QueueFullError& full) {
    return status(grpc::RESOURCE_EXHAUSTED, full.what());
  } catch (const CancelledError& cancelled) {
    return status(grpc::CANCELLED, cancelled.what());
  } catch (const std::exception& other) {
    return status(grpc::INTERNAL, other.what());
  } catch (...) {
    return status(grpc::INTERNAL, "the model threw something that is no std::exception");
  }
}

class Models {
 public:
  struct Model {
    std::string name;
    NamedModelOptions named;
    // For our own service. A model with named inputs has these only if it maps one float tensor to another.
    Shape input_shape = {}, output_shape = {};
    std::unique_ptr<Batcher<>> batcher = {};
    std::unique_ptr<NamedQueue> queue = {};  ///< only for a model with named inputs
  };

  explicit Models(std::int64_t max_reply_bytes) : max_reply_bytes_(max_reply_bytes) {}

  [[nodiscard]] bool empty() const { return models_.empty(); }
  [[nodiscard]] bool contains(const std::string& name) const { return models_.contains(name); }

  [[nodiscard]] const Model& find(const std::string& name) const {
    if (const auto found = models_.find(name); found != models_.end()) return found->second;
    std::string names;
    for (const auto& [other, model] : models_) names += (names.empty() ? "" : ", ") + other;
    throw Refusal(grpc::NOT_FOUND, {"there is no model named \"", cut_to(100, name), "\": the models are ", names});
  }

  void add(const std::string& name, const ModelFunction& function, const gradwell::serving::ModelOptions& options) {
    check_name(name, options.description);
    if (count_elements("add_model", options.input_shape) == 0)
      fail({"add_model: the input_shape ", options.input_shape, " holds no numbers"});
    Model model{name, {{{"input"}}, {{"output"}}, true, options.description, options.batching}};
    add_batcher(model, function, options.input_shape, options.batching);
    for (const auto& [info, shape] :
         {std::pair(model.named.inputs.data(), model.input_shape), {model.named.outputs.data(), model.output_shape}})
      info->shape.emplace(shape).insert(0, -1);
    models_.emplace(name, std::move(model));
  }

  void add(const std::string& name, const NamedFunction& given, const NamedModelOptions& options) {
    check_name(name, options.description);
    for (const auto* list : {&options.inputs, &options.outputs}) {
      for (const TensorInfo& each : *list) {
        if (!is_utf8(each.name) || is_complex(each.dtype))
          fail({"add_model: names must be UTF-8, and no type complex"});
        if (options.is_batched &&
            (options.inputs.empty() || !each.shape || each.shape->empty() || each.shape->front() >= 0))
          fail({"add_model: a batched model's inputs and outputs need a first size of -1, which \"", each.name,
                "\" lacks"});
      }
    }
    // The two services call it from a thread each.
    const NamedFunction function = [given, mutex = std::make_shared<std::mutex>()](const StateDict& inputs) {
      const std::lock_guard lock(*mutex);
      StateDict outputs;
      for (const auto& [key, output] : given(inputs)) outputs.set(key, output.clone());  // it may reuse its own
      return outputs;
    };
    Model model{name, options};
    model.queue = std::make_unique<NamedQueue>(function, options);
    if (options.inputs.size() == 1 && options.outputs.size() == 1 && sample_shape(options.inputs[0]) &&
        sample_shape(options.outputs[0])) {
      const auto on_samples = [function, input = options.inputs[0].name,
                               output = options.outputs[0].name](const Tensor<float>& batch) {
        return function({{input, batch}}).get<float>(output);
      };
      try {
        add_batcher(model, on_samples, sample_shape(options.inputs[0]).value_or(Shape()), NamedQueue::limits(options));
      } catch (const Error&) {
        // It needs more than one row, or does not keep their number. ModelInfer can still call it.
        model.batcher.reset();
        model.input_shape = {};
      }
    }
    models_.emplace(name, std::move(model));
  }

  void stop_waiting() const {
    for (const auto& [name, model] : models_) {
      if (model.batcher) model.batcher->stop_waiting();
      if (model.queue) model.queue->stop_waiting();
    }
  }

  Cancel handle(const v1::PredictRequest& request, v1::PredictResponse& response, const Finish& finish) const {
    return submit(
        find_plain(request.model()), 1, [&](int) -> const Floats& { return request.input(); },
        [&] { return response.mutable_output(); }, finish);
  }

  Cancel handle(const v1::BatchPredictRequest& request, v1::BatchPredictResponse& response,
                const Finish& finish) const {
    const Model& model = find_plain(request.model());
    if (request.inputs().empty()) {
      finish(grpc::Status::OK);
      return {};
    }
    const std::int64_t bytes =
        request.inputs_size() * field_bytes(field_bytes(count_elements("BatchPredict", model.output_shape) * 4));
    if (bytes > max_reply_bytes_) {
      throw Refusal(grpc::RESOURCE_EXHAUSTED, {"the outputs would take ", bytes, " bytes, and a message may have ",
                                               max_reply_bytes_, ": send fewer inputs"});
    }
    return submit(
        model, request.inputs_size(), [&](int row) -> const Floats& { return request.inputs(row).values(); },
        [&] { return response.add_outputs()->mutable_values(); }, finish);
  }

  Cancel handle(const v1::GetModelInfoRequest& request, v1::GetModelInfoResponse& response,
                const Finish& finish) const {
    if (request.model().empty()) {
      for (const auto& [name, model] : models_) describe(model, *response.add_models());
    } else {
      describe(find(request.model()), *response.add_models());
    }
    finish(grpc::Status::OK);
    return {};
  }

 private:
  void check_name(const std::string& name, const std::string& description) const {
    if (name.empty() || !is_utf8(name + " " + description))
      fail({"add_model: a model needs a name, and its text must be UTF-8"});
    if (models_.contains(name)) fail({"add_model: there is already a model named \"", name, "\""});
  }

  /// Unset unless it is float, its first size may be 1, and the others are fixed.
  static std::optional<Shape> sample_shape(const TensorInfo& info) {
    if (info.dtype != DType::float32 || !info.shape || info.shape->empty() ||
        (info.shape->front() >= 0 && info.shape->front() != 1))
      return {};
    const Shape sample(info.shape->begin() + 1, info.shape->end());
    return std::ranges::all_of(sample, [](std::int64_t size) { return size > 0; }) ? std::optional(sample)
                                                                                   : std::nullopt;
  }

  static void add_batcher(Model& model, const ModelFunction& function, const Shape& input_shape,
                          const BatcherOptions& batching) {
    model.batcher = std::make_unique<Batcher<>>(function, batching);
    model.input_shape = input_shape;
    try {
      Batcher<> probe(function, {.max_wait = {}, .eval_mode = batching.eval_mode});
      model.output_shape = probe(zeros(input_shape)).shape();
    } catch (const std::exception& error) {
      fail({"add_model: \"", model.name, "\" failed on an input of shape ", input_shape, ": ", error.what()});
    }
  }

  [[nodiscard]] const Model& find_plain(const std::string& name) const {
    if (find(name).batcher) return find(name);
    throw Refusal(grpc::INVALID_ARGUMENT, {"\"", name, "\" does not map one float sample of a fixed shape to another: ",
                                           "call inference.GRPCInferenceService/ModelInfer"});
  }

  template <class InputAt, class NextOutput>
  static Cancel submit(const Model& model, int rows, const InputAt& input_at, NextOutput next_output,
                       const Finish& finish) {
    const std::int64_t inputs = count_elements("Predict", model.input_shape);
    for (int row = 0; row < rows; ++row) {
      if (input_at(row).size() == inputs) continue;
      throw Refusal(grpc::INVALID_ARGUMENT,
                    {"\"", model.name, "\" takes ", inputs, " numbers, but ",
                     rows == 1 ? "the input" : join({"input ", row}), " has ", input_at(row).size()});
    }
    Shape shape{rows};
    for (const std::int64_t size : model.input_shape) shape.push_back(size);
    const Tensor<float> batch = gradwell::empty(shape);
    auto* place = view_of(batch).data<float>();
    for (int row = 0; row < rows; ++row) place = std::copy(input_at(row).begin(), input_at(row).end(), place);
    Batcher<>& batcher = *model.batcher;
    const RequestId id = batcher.submit_batch(batch, [=](const Tensor<float>& output, std::exception_ptr error) {
      try {
        if (!error) write_rows(on_host(output), next_output);
      } catch (...) {
        error = std::current_exception();
      }
      finish(error ? status_of(error) : grpc::Status::OK);
    });
    return [&batcher, id] { batcher.cancel(id); };
  }

  template <class NextOutput>
  static void write_rows(const AnyTensor& output, const NextOutput& next_output) {
    const std::int64_t width = output.numel() / output.size(0);
    const auto* const values = view_of(output).data<float>();
    for (std::int64_t row = 0; row < output.size(0); ++row)
      next_output()->Add(values + row * width, values + (row + 1) * width);
  }

  static void describe(const Model& model, v1::ModelInfo& info) {
    const BatcherStats plain = model.batcher ? model.batcher->stats() : BatcherStats();
    const BatcherStats named = model.queue ? model.queue->stats() : BatcherStats();
    info.set_name(model.name);
    info.set_description(model.named.description);
    for (const std::int64_t size : model.input_shape) info.add_input_shape(size);
    for (const std::int64_t size : model.output_shape) info.add_output_shape(size);
    info.set_max_batch_size(NamedQueue::limits(model.named).max_batch_size);
    info.set_samples(plain.samples + named.samples);
    info.set_batches(plain.batches + named.batches);
    info.set_waiting(plain.waiting + named.waiting);
  }

  std::int64_t max_reply_bytes_;
  std::map<std::string, Model> models_;
};

}  // namespace gradwell::detail::serving

// What each method of the service does. It ends a call by `finish`, or by throwing before that.
// It returns the means to drop whatever work it has queued.
#pragma once

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <map>

#include "gradwell/serving.hpp"
#include "gradwell_inference.grpc.pb.h"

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
  explicit Models(std::int64_t max_reply_bytes) : max_reply_bytes_(max_reply_bytes) {}

  [[nodiscard]] bool empty() const { return models_.empty(); }

  void add(const std::string& name, const ModelFunction& model, const gradwell::serving::ModelOptions& options) {
    if (name.empty() || !is_utf8(name + " " + options.description))
      fail({"add_model: a model needs a name, and its text must be UTF-8"});
    if (models_.contains(name)) fail({"add_model: there is already a model named \"", name, "\""});
    const std::int64_t inputs = count_elements("add_model", options.input_shape);
    if (inputs == 0) fail({"add_model: the input_shape ", options.input_shape, " holds no numbers"});
    auto batcher = std::make_unique<Batcher<>>(model, options.batching);
    try {
      Batcher<> probe(model, {.max_wait = {}, .eval_mode = options.batching.eval_mode});
      const Shape output_shape = probe(zeros(options.input_shape)).shape();
      models_.emplace(name, Model{name, options, inputs, output_shape, std::move(batcher)});
    } catch (const std::exception& error) {
      fail({"add_model: \"", name, "\" failed on an input of shape ", options.input_shape, ": ", error.what()});
    }
  }

  void stop_waiting() const {
    for (const auto& [name, model] : models_) model.batcher->stop_waiting();
  }

  Cancel handle(const v1::PredictRequest& request, v1::PredictResponse& response, const Finish& finish) const {
    return submit(
        find(request.model()), 1, [&](int) -> const Floats& { return request.input(); },
        [&] { return response.mutable_output(); }, finish);
  }

  Cancel handle(const v1::BatchPredictRequest& request, v1::BatchPredictResponse& response,
                const Finish& finish) const {
    const Model& model = find(request.model());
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
  struct Model {
    std::string name;
    gradwell::serving::ModelOptions options;
    std::int64_t inputs;
    Shape output_shape;
    std::unique_ptr<Batcher<>> batcher;
  };

  [[nodiscard]] const Model& find(const std::string& name) const {
    if (const auto found = models_.find(name); found != models_.end()) return found->second;
    std::string names;
    for (const auto& [other, model] : models_) names += (names.empty() ? "" : ", ") + other;
    throw Refusal(grpc::NOT_FOUND, {"there is no model named \"", cut_to(100, name), "\": the models are ", names});
  }

  template <class InputAt, class NextOutput>
  static Cancel submit(const Model& model, int rows, const InputAt& input_at, NextOutput next_output,
                       const Finish& finish) {
    for (int row = 0; row < rows; ++row) {
      if (input_at(row).size() == model.inputs) continue;
      throw Refusal(grpc::INVALID_ARGUMENT,
                    {"\"", model.name, "\" takes ", model.inputs, " numbers, but ",
                     rows == 1 ? "the input" : join({"input ", row}), " has ", input_at(row).size()});
    }
    Shape shape{rows};
    for (const std::int64_t size : model.options.input_shape) shape.push_back(size);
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
    const BatcherStats stats = model.batcher->stats();
    info.set_name(model.name);
    info.set_description(model.options.description);
    for (const std::int64_t size : model.options.input_shape) info.add_input_shape(size);
    for (const std::int64_t size : model.output_shape) info.add_output_shape(size);
    info.set_max_batch_size(model.batcher->options().max_batch_size);
    info.set_samples(stats.samples);
    info.set_batches(stats.batches);
    info.set_waiting(stats.waiting);
  }

  std::int64_t max_reply_bytes_;
  std::map<std::string, Model> models_;
};

}  // namespace gradwell::detail::serving

// The methods of the Open Inference Protocol, over the same models as our own service.
#pragma once

#include <cstring>

#include "models.hpp"
#include "open_inference.grpc.pb.h"

namespace gradwell::detail::serving {

class OpenInference {
 public:
  OpenInference(const Models& models, std::int64_t max_reply_bytes)
      : models_(models), max_reply_bytes_(max_reply_bytes) {}

  /// Every method but ModelInfer is answered at once.
  template <class Request, class Response>
  Cancel handle(const Request& request, Response& response, const Finish& finish) const {
    answer(request, response);
    finish(grpc::Status::OK);
    return {};
  }

  Cancel handle(const inference::ModelInferRequest& request, inference::ModelInferResponse& response,
                const Finish& finish) const {
    const Models::Model& model = find(request.model_name(), request.model_version());
    std::vector<std::string> wanted;
    for (const auto& output : request.outputs()) {
      wanted.push_back(info_in(model.named.outputs, output.name(), "output").name);
      if (!output.parameters().empty())
        refuse({"the parameter \"", cut_to(100, output.parameters().begin()->first), "\" is not supported"});
    }
    for (const TensorInfo& output : model.named.outputs) {
      if (request.outputs().empty()) wanted.push_back(output.name);
    }
    response.set_model_name(model.name);
    response.set_model_version("1");
    response.set_id(request.id());
    const auto reply = [this, wanted, finish, &response](const StateDict& outputs, std::exception_ptr error) {
      try {
        if (!error) write_outputs(outputs, wanted, response);
      } catch (...) {
        error = std::current_exception();
      }
      if (error) response.Clear();
      finish(error ? status_of(error) : grpc::Status::OK);
    };
    const StateDict inputs = read_inputs(request, model.named);
    check_reply_size(bytes_foreseen(model.named, inputs, wanted));
    if (model.queue) return model.queue->submit(inputs, reply);
    if (inputs.at("input").size(0) == 0) refuse({"the input has no samples"});
    const RequestId id = model.batcher->submit_batch(
        inputs.get<float>("input"), [reply](const Tensor<float>& output, const std::exception_ptr& error) {
          reply(error ? StateDict() : StateDict{{"output", output}}, error);
        });
    return [&model, id] { model.batcher->cancel(id); };
  }

 private:
  using Input = inference::ModelInferRequest::InferInputTensor;

  [[noreturn]] static void refuse(std::initializer_list<MessagePart> parts) {
    throw Refusal(grpc::INVALID_ARGUMENT, parts);
  }

  static const char* name_of(DType dtype) {
    constexpr std::array<const char*, 10> names{"FP32",  "FP64", "BF16",  "FP16",  "BOOL",
                                                "UINT8", "INT8", "INT16", "INT32", "INT64"};
    return names.at(static_cast<std::size_t>(dtype));
  }

  static bool is_version(const std::string& version) { return version.empty() || version == "1"; }

  [[nodiscard]] const Models::Model& find(const std::string& name, const std::string& version) const {
    if (!is_version(version))
      throw Refusal(grpc::NOT_FOUND, {"there is no version \"", cut_to(100, version), "\": each model has only 1"});
    return models_.find(name);
  }

  static const TensorInfo& info_in(const std::vector<TensorInfo>& list, const std::string& name, const char* kind) {
    if (const auto found = std::ranges::find(list, name, &TensorInfo::name); found != list.end()) return *found;
    std::string names;
    for (const TensorInfo& each : list) names += (names.empty() ? "" : ", ") + each.name;
    refuse({"the model has no ", kind, " named \"", cut_to(100, name), "\": it has ", names});
  }

  static void answer(const inference::ServerLiveRequest& /*request*/, inference::ServerLiveResponse& response) {
    response.set_live(true);
  }
  static void answer(const inference::ServerReadyRequest& /*request*/, inference::ServerReadyResponse& response) {
    response.set_ready(true);
  }
  static void answer(const inference::ServerMetadataRequest& /*request*/, inference::ServerMetadataResponse& response) {
    response.set_name("gradwell");
    response.set_version(GRADWELL_SERVER_VERSION);
  }
  void answer(const inference::ModelReadyRequest& request, inference::ModelReadyResponse& response) const {
    response.set_ready(is_version(request.version()) && models_.contains(request.name()));
  }
  void answer(const inference::ModelMetadataRequest& request, inference::ModelMetadataResponse& response) const {
    const Models::Model& model = find(request.name(), request.version());
    response.set_name(model.name);
    response.add_versions("1");
    response.set_platform("gradwell");
    for (const TensorInfo& each : model.named.inputs)
      describe(*response.add_inputs(), each.name, each.dtype, each.shape.value_or(-1));
    for (const TensorInfo& each : model.named.outputs)
      describe(*response.add_outputs(), each.name, each.dtype, each.shape.value_or(-1));
  }

  template <class Message>
  static void describe(Message& message, const std::string& name, DType dtype, const Shape& shape) {
    message.set_name(name);
    message.set_datatype(name_of(dtype));
    for (const std::int64_t size : shape) message.add_shape(size);
  }

  template <class T>
  static const auto& list_of(const inference::InferTensorContents& contents) {
    if constexpr (std::same_as<T, bool>)
      return contents.bool_contents();
    else if constexpr (std::same_as<T, std::int64_t>)
      return contents.int64_contents();
    else if constexpr (std::same_as<T, std::uint8_t>)
      return contents.uint_contents();
    else if constexpr (std::integral<T>)
      return contents.int_contents();
    else if constexpr (std::same_as<T, double>)
      return contents.fp64_contents();
    else
      return contents.fp32_contents();
  }

  /// `raw` is null if the elements are in the input's own lists.
  static AnyTensor read_input(const Input& input, const std::string* raw, const TensorInfo& info) {
    if (input.shape_size() > max_dims) refuse({"\"", info.name, "\" has more than ", max_dims, " dimensions"});
    if (raw != nullptr && input.contents().ByteSizeLong() > 0)
      refuse({"\"", info.name, "\" has both raw and typed contents"});
    const Shape shape(input.shape().begin(), input.shape().end());
    const auto fits = [](std::int64_t wanted, std::int64_t size) { return wanted < 0 || wanted == size; };
    if (input.datatype() != name_of(info.dtype) || (info.shape && !std::ranges::equal(*info.shape, shape, fits))) {
      refuse({"\"", info.name, "\" must be ", name_of(info.dtype), " ",
              info.shape ? to_string(*info.shape) : "of any shape", ", but is ", cut_to(20, input.datatype()), " ",
              shape});
    }
    std::int64_t count = 0;
    try {
      count = count_elements(info.name.c_str(), shape);
    } catch (const Error& error) {
      refuse({error.what()});
    }
    return visit(info.dtype, [&]<class T>(std::type_identity<T>) -> AnyTensor {
      const auto& list = list_of<T>(input.contents());
      const std::int64_t width = sizeof(T);
      if (raw != nullptr && (std::ssize(*raw) / width != count || std::ssize(*raw) % width != 0))
        refuse({"\"", info.name, "\" of shape ", shape, " takes ", count, " elements of ", width, " bytes, but has ",
                std::ssize(*raw), " bytes"});
      if (raw == nullptr && list.size() != count)
        refuse({"\"", info.name, "\" of shape ", shape, " takes ", count, " elements, but its contents of type ",
                input.datatype(), " have ", list.size()});
      Tensor<T> tensor = gradwell::empty<T>(shape);
      T* const elements = view_of(tensor).template data<T>();
      if (raw != nullptr && !std::same_as<T, bool>)
        return raw->copy(reinterpret_cast<char*>(elements), raw->size()), tensor;
      for (int i = 0; i < count; ++i) {
        if (raw == nullptr && !detail::fits<T>(list[i]))
          refuse({"\"", info.name, "\" holds ", list[i], ", which is no ", input.datatype()});
        elements[i] = raw != nullptr ? convert<T>((*raw)[i]) : convert<T>(list[i]);
      }
      return tensor;
    });
  }

  static StateDict read_inputs(const inference::ModelInferRequest& request, const NamedModelOptions& model) {
    const int raws = request.raw_input_contents_size();
    if (raws != 0 && raws != request.inputs_size())
      refuse({"there are ", request.inputs_size(), " inputs, but raw contents for ", raws});
    StateDict given;
    for (int i = 0; i < request.inputs_size(); ++i) {
      const TensorInfo& info = info_in(model.inputs, request.inputs(i).name(), "input");
      if (given.contains(info.name)) refuse({"the input \"", info.name, "\" is given twice"});
      given.set(info.name, read_input(request.inputs(i), raws > 0 ? &request.raw_input_contents(i) : nullptr, info));
    }
    StateDict inputs;
    for (const TensorInfo& info : model.inputs) {
      if (!given.contains(info.name)) refuse({"the input \"", info.name, "\" is missing"});
      inputs.set(info.name, given.at(info.name));
      if (model.is_batched && given.at(info.name).size(0) != inputs.begin()->second.size(0))
        refuse({"the inputs differ in their number of samples"});
    }
    return inputs;
  }

  /// What the declared shapes tell of the reply, so that a small request cannot fill the memory before it is refused.
  static double bytes_foreseen(const NamedModelOptions& model, const StateDict& inputs,
                               const std::vector<std::string>& wanted) {
    if (!model.is_batched) return 0;
    double total = 0;
    for (const std::string& name : wanted) {
      const TensorInfo& info = info_in(model.outputs, name, "output");
      const Shape shape = info.shape.value_or(-1);
      double bytes = visit(info.dtype, []<class T>(std::type_identity<T>) { return static_cast<double>(sizeof(T)); });
      for (auto size = shape.begin() + 1; size != shape.end(); ++size)
        bytes *= static_cast<double>(std::max<std::int64_t>(*size, 0));
      total += bytes * static_cast<double>(inputs.begin()->second.size(0));
    }
    return total;
  }

  void check_reply_size(double bytes) const {
    if (bytes <= static_cast<double>(max_reply_bytes_)) return;
    throw Refusal(grpc::RESOURCE_EXHAUSTED,
                  {"the outputs would take ", static_cast<std::int64_t>(std::min(bytes, 0x1p62)),
                   " bytes, and a message may have ", max_reply_bytes_});
  }

  void write_outputs(const StateDict& outputs, const std::vector<std::string>& wanted,
                     inference::ModelInferResponse& response) const {
    std::int64_t bytes = 0;
    for (const std::string& name : wanted) bytes += outputs.at(name).numel() * outputs.at(name).element_size();
    check_reply_size(static_cast<double>(bytes));
    for (const std::string& name : wanted) {
      const AnyTensor host = on_host(outputs.at(name));
      describe(*response.add_outputs(), name, host.dtype(), host.shape());
      response.add_raw_output_contents()->append(view_of(host).data<char>(),
                                                 static_cast<std::size_t>(host.numel() * host.element_size()));
    }
  }

  const Models& models_;
  std::int64_t max_reply_bytes_;
};

}  // namespace gradwell::detail::serving

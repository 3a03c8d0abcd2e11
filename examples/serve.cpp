// Serves ONNX models and MLPs over gRPC: your own, or a policy and a value network for tic-tac-toe.
#include <cstdio>
#include <gradwell/serving.hpp>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "shared/folders.hpp"
#include "shared/onnx_batching.hpp"
#include "shared/options.hpp"
#include "shared/profiling.hpp"
#include "shared/saved_mlp.hpp"
#include "shared/tic_tac_toe.hpp"

namespace gw = gradwell;
namespace fs = std::filesystem;

namespace {

using NamedMlp = std::pair<std::string, examples::SavedMlp>;

std::vector<NamedMlp> demonstration_models(const examples::MlpFunctions& functions) {
  const fs::path folder = examples::cache_folder("serve");
  const fs::path policy = folder / "policy.safetensors";
  const fs::path value = folder / "value.safetensors";
  if (!fs::exists(policy) || !fs::exists(value)) {
    std::printf("training a policy and a value network for tic-tac-toe, into %s\n", folder.c_str());
    fs::create_directories(folder);
    examples::tic_tac_toe::train_and_save(policy, value);
  }
  std::vector<NamedMlp> models;
  for (const fs::path& file : {policy, value})
    models.emplace_back(file.stem().string(), examples::load_mlp(file, functions, {{"activation", "relu"}}));
  return models;
}

/// A flag holds for all the models, so one that is meant for one file must not overrule another.
void check_flags_fit(const fs::path& file, const examples::MlpFunctions& functions) {
  gw::Metadata metadata = examples::metadata_of(file);
  for (const auto& [key, flag] : {std::pair("activation", functions.activation), {"output", functions.output}}) {
    if (flag.empty() || !metadata.contains(key) || metadata[key] == flag) continue;
    throw gw::Error(file.string() + " has the " + key + " " + metadata[key] + ", but --" + key + " gives all models " +
                    flag + ": name it in each file's metadata instead, or serve them apart");
  }
}

void add_model(gw::serving::Server& server, const std::string& name, examples::SavedMlp mlp,
               const gw::BatcherOptions& batching, const examples::TrainingOptions& options) {
  mlp.network.to(options.device);
  const auto network = std::make_shared<gw::nn::Sequential<>>(std::move(mlp.network));
  const auto compiled = gw::compile(*network, {.max_plans = batching.max_batch_size, .assume_static = true});
  const auto predict = [network, compiled, options](const gw::Tensor<float>& batch) {
    const auto inputs = batch.to(options.device);
    return (options.compile ? compiled(inputs) : (*network)(inputs)).cpu();
  };
  server.add_model(name, predict,
                   {.input_shape = {mlp.widths[0]}, .description = mlp.description, .batching = batching});
  std::printf("%s: %s\n", name.c_str(), mlp.description.c_str());
}

std::vector<gw::serving::TensorInfo> described(const std::vector<gw::onnx::ValueInfo>& values) {
  std::vector<gw::serving::TensorInfo> all;
  for (const gw::onnx::ValueInfo& value : values) {
    all.push_back({value.name, value.dtype});
    if (!value.shape) continue;
    gw::Shape& shape = all.back().shape.emplace();
    for (const gw::onnx::Dimension& each : *value.shape) shape.push_back(each.size);
  }
  return all;
}

void add_model(gw::serving::Server& server, const std::string& name, gw::onnx::Model loaded, bool may_batch,
               const gw::BatcherOptions& batching, const examples::TrainingOptions& options) {
  const auto model = std::make_shared<gw::onnx::Model>(std::move(loaded));
  const std::string why_alone = may_batch ? examples::reason_to_run_alone(*model) : "--batch-onnx was not given";
  const bool is_batched = why_alone.empty();
  model->to(options.device);
  const auto predict = [model, device = options.device](const gw::StateDict& inputs) {
    return examples::moved_to(gw::Device::cpu(), model->run(examples::moved_to(device, inputs)));
  };
  server.add_named_model(
      name, predict,
      {described(model->inputs()), described(model->outputs()), is_batched, model->extra_repr(), batching});
  std::printf("%s: %s%s\n", name.c_str(), model->extra_repr().c_str(),
              is_batched ? "" : ("; each request runs alone, since " + why_alone).c_str());
}

/// A source is NAME=FILE, or a file whose name serves.
void add_models(gw::serving::Server& server, const std::vector<std::string>& sources,
                const examples::MlpFunctions& functions, bool batches_onnx, const gw::BatcherOptions& batching,
                const examples::TrainingOptions& options) {
  for (const std::string& source : sources) {
    const std::size_t equals = fs::exists(source) ? std::string::npos : source.find('=');
    const fs::path file = source.substr(equals + 1);
    const std::string name = equals == std::string::npos ? file.stem().string() : source.substr(0, equals);
    if (examples::is_onnx(file)) {
      if (!functions.activation.empty() && sources.size() == 1)
        throw gw::Error(file.string() + ": --activation applies only to an MLP's weights: an ONNX file has its own");
      if (!functions.output.empty())
        throw gw::Error(file.string() + ": --output applies only to an MLP's weights: put that function in the graph");
      add_model(server, name, gw::onnx::load(file), batches_onnx, batching, options);
      continue;
    }
    add_model(server, name, examples::load_mlp(file, functions), batching, options);
    if (sources.size() > 1) check_flags_fit(file, functions);
  }
}

int narrowed(std::int64_t number) {
  return static_cast<int>(std::min<std::int64_t>(number, std::numeric_limits<int>::max()));
}

}  // namespace

int main(int argc, char** argv) {
  std::vector<std::string> models;
  examples::MlpFunctions functions;
  gw::serving::ServerOptions listening;
  gw::BatcherOptions batching{.max_queue = 8192};
  std::int64_t port = listening.port;
  std::int64_t threads = listening.threads;
  std::int64_t wait = 0;
  bool batches_onnx = false;
  return examples::run_example(
      argc, argv, "Serves ONNX models and networks of linear layers over gRPC, until SIGTERM or Ctrl-C.", {.epochs = 0},
      {{"--model", &models,
        "NAME=FILE.onnx or FILE.safetensors, once for each; by default policy and value, for tic-tac-toe"},
       {"--activation", &functions.activation, "Between the layers; needed unless the file's metadata names it"},
       {"--output", &functions.output, "After the last, such as softmax; by default as in the metadata, or none"},
       {"--host", &listening.host, "By default 127.0.0.1; 0.0.0.0 lets other machines in"},
       {"--port", &port, "0 takes any free one", true},
       {"--tls-cert", &listening.tls_certificate, "The server's certificate, in PEM format"},
       {"--tls-key", &listening.tls_key, "Its private key"},
       {"--tls-client-ca", &listening.tls_client_ca, "Admit only clients whose certificate this one has signed"},
       {"--batch-onnx", &batches_onnx,
        "Run requests to an ONNX model together; its samples must not affect each other"},
       {"--max-batch-size", &batching.max_batch_size, "Samples in one call of a model"},
       {"--max-wait-us", &wait, "Microseconds that a request waits for its batch to fill", true},
       {"--max-queue", &batching.max_queue, "Samples that may wait for a model"},
       {"--max-message-bytes", &listening.max_message_bytes, "The largest request or reply"},
       {"--network-threads", &threads, "Threads that read requests"}},
      [&](const auto& options) {
        listening.port = narrowed(port);
        listening.threads = narrowed(threads);
        batching.max_wait = std::chrono::microseconds(wait);
        gw::serving::Server server(listening);
        add_models(server, models, functions, batches_onnx, batching, options);
        for (auto& [name, mlp] : models.empty() ? demonstration_models(functions) : std::vector<NamedMlp>())
          add_model(server, name, std::move(mlp), batching, options);
        examples::Profiling profiling(options);
        server.run([&] {
          std::printf("listening on %s\n", server.address().c_str());
          std::fflush(stdout);
        });
        profiling.finish();
      });
}

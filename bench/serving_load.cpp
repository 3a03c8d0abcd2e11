// Puts a server under load, and checks every answer against the same weights run here.
// Usage: serving_load ADDRESS MODEL FILE. It fails if an answer is lost or wrong, and never for a time.
#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <thread>
#include <vector>

#include "gradwell_inference.grpc.pb.h"
#include "shared/saved_mlp.hpp"

namespace gw = gradwell;
namespace v1 = gradwell::v1;
using Clock = std::chrono::steady_clock;

namespace {

constexpr int samples = 100'000;
constexpr float tolerance = 1e-4F;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

class Load {
 public:
  Load(std::string address, std::string model, const examples::SavedMlp& mlp)
      : address_(std::move(address)),
        model_(std::move(model)),
        width_(mlp.widths.front()),
        outputs_(mlp.widths.back()) {
    // Small, since a trained network gives nearly the same answer to many large inputs.
    const auto inputs = gw::randn({samples, width_}) * 0.2;
    inputs_ = inputs.to_vector();
    expected_ = mlp.network(inputs).to_vector();
    int alike = 0;
    for (int sample = 1; sample < samples; ++sample)
      alike += is_answer(sample - 1, {&expected_[sample * outputs_], static_cast<std::size_t>(outputs_)});
    if (alike > samples / 100) throw gw::Error("this model's answers are too alike to show a mix-up");
  }

  [[nodiscard]] int faults() const { return lost_ + wrong_; }

  /// Each client has a thread and a connection. A batch of 0 means Predict. Gives the samples per second.
  double run(int clients, int requests, int batch, std::chrono::microseconds pause = {}) {
    const int lost = lost_;
    const int wrong = wrong_;
    std::vector<double> times(requests);
    std::vector<std::thread> threads;
    threads.reserve(clients);
    const auto start = Clock::now();
    for (int client = 0; client < clients; ++client) {
      threads.emplace_back([&, client] {
        const auto server = connect();
        for (int request = client; request < requests; request += clients) {
          std::this_thread::sleep_for(pause);
          const auto sent = Clock::now();
          batch == 0 ? predict(*server, request % samples)
                     : predict_batch(*server, request * batch % (samples - batch), batch);
          times[request] = seconds_since(sent);
        }
      });
    }
    for (std::thread& thread : threads) thread.join();
    const double rate = requests * std::max(batch, 1) / seconds_since(start);
    std::sort(times.begin(), times.end());
    std::printf("%-18s %7d %8d %9.0f %9.0f %10.0f %5d %5d\n",
                batch > 0           ? ("BatchPredict of " + std::to_string(batch)).c_str()
                : pause.count() > 0 ? "Predict, when idle"
                                    : "Predict",
                clients, requests, times[requests / 2] * 1e6,
                times[static_cast<std::size_t>(requests) / 100 * 99] * 1e6, rate, lost_ - lost, wrong_ - wrong);
    return rate;
  }

 private:
  [[nodiscard]] std::unique_ptr<v1::Inference::Stub> connect() const {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    const auto channel = grpc::CreateCustomChannel(address_, grpc::InsecureChannelCredentials(), arguments);
    channel->WaitForConnected(deadline());
    return v1::Inference::NewStub(channel);
  }

  static std::chrono::system_clock::time_point deadline() {
    return std::chrono::system_clock::now() + std::chrono::seconds(30);
  }

  void fill(int sample, google::protobuf::RepeatedField<float>& input) const {
    input.Add(&inputs_[sample * width_], &inputs_[sample * width_] + width_);
  }

  [[nodiscard]] bool is_answer(int sample, std::span<const float> output) const {
    return std::ssize(output) == outputs_ && std::equal(output.begin(), output.end(), &expected_[sample * outputs_],
                                                        [](float a, float b) { return std::abs(a - b) <= tolerance; });
  }

  void check(int sample, const google::protobuf::RepeatedField<float>& output) {
    if (!is_answer(sample, {output.data(), static_cast<std::size_t>(output.size())})) ++wrong_;
  }

  bool succeeded(const grpc::Status& status) {
    if (!status.ok() && lost_++ == 0) std::fprintf(stderr, "%s\n", status.error_message().c_str());
    return status.ok();
  }

  void predict(v1::Inference::Stub& server, int sample) {
    grpc::ClientContext context;
    context.set_deadline(deadline());
    v1::PredictRequest request;
    v1::PredictResponse response;
    request.set_model(model_);
    fill(sample, *request.mutable_input());
    if (succeeded(server.Predict(&context, request, &response))) check(sample, response.output());
  }

  void predict_batch(v1::Inference::Stub& server, int first, int count) {
    grpc::ClientContext context;
    context.set_deadline(deadline());
    google::protobuf::Arena arena;
    auto& request = *v1::BatchPredictRequest::default_instance().New(&arena);
    auto& response = *v1::BatchPredictResponse::default_instance().New(&arena);
    request.set_model(model_);
    for (int i = 0; i < count; ++i) fill(first + i, *request.add_inputs()->mutable_values());
    if (!succeeded(server.BatchPredict(&context, request, &response))) return;
    if (response.outputs_size() != count) ++wrong_;
    for (int i = 0; i < std::min(count, response.outputs_size()); ++i) check(first + i, response.outputs(i).values());
  }

  std::string address_;
  std::string model_;
  std::int64_t width_;
  std::int64_t outputs_;
  std::vector<float> inputs_;
  std::vector<float> expected_;
  std::atomic<int> lost_ = 0;
  std::atomic<int> wrong_ = 0;
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4 || *argv[1] == '\0')
    throw gw::Error("expected a running server's address, a model's name, and its file");
  // A default is safe here: with the wrong activation, every answer counts as wrong.
  Load load(argv[1], argv[2], examples::load_mlp(argv[3], {}, {{"activation", "relu"}}));
  std::printf("%-18s %7s %8s %9s %9s %10s %5s %5s\n", "", "clients", "requests", "median us", "p99 us", "samples/s",
              "lost", "wrong");
  load.run(1, 2000, 0, std::chrono::milliseconds(1));
  for (const auto& [clients, requests] : {std::pair(1, 10'000), std::pair(64, samples)}) {
    const double single = load.run(clients, requests, 0);
    const double batched = load.run(clients, requests / 2, 64);
    std::printf("  BatchPredict gives %.1f times the samples per second\n", batched / single);
  }
  return load.faults() == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}

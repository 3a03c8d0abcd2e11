// The Server class with models of a user's own. serving_test.py tests ./run serve from other languages.
#include <grpcpp/grpcpp.h>

#include <gradwell/serving.hpp>
#include <latch>

#include "gradwell_inference.grpc.pb.h"
#include "open_inference.grpc.pb.h"
#include "support/checks.hpp"

namespace {

namespace v1 = gradwell::v1;
using gw::serving::Server;
using namespace std::chrono_literals;

struct Answer {
  grpc::Status status;
  std::vector<float> output;
};

std::shared_ptr<grpc::Channel> connect(const Server& server, grpc::ChannelArguments arguments = {}) {
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return grpc::CreateCustomChannel(server.address(), grpc::InsecureChannelCredentials(), arguments);
}

Answer predict(const std::shared_ptr<grpc::Channel>& channel, const std::vector<float>& input) {
  grpc::ClientContext context;
  v1::PredictRequest request;
  v1::PredictResponse response;
  request.set_model("own");
  request.mutable_input()->Add(input.begin(), input.end());
  const grpc::Status status = v1::Inference::NewStub(channel)->Predict(&context, request, &response);
  return {status, {response.output().begin(), response.output().end()}};
}

Answer predict(const Server& server, const std::vector<float>& input) { return predict(connect(server), input); }

grpc::Status predict_many(const Server& server, grpc::ClientContext& context, int rows) {
  v1::BatchPredictRequest request;
  v1::BatchPredictResponse response;
  request.set_model("own");
  for (int row = 0; row < rows; ++row) request.add_inputs()->add_values(1);
  return v1::Inference::NewStub(connect(server))->BatchPredict(&context, request, &response);
}

v1::ModelInfo info(const Server& server) {
  grpc::ClientContext context;
  v1::GetModelInfoResponse response;
  EXPECT_TRUE(v1::Inference::NewStub(connect(server))->GetModelInfo(&context, {}, &response).ok());
  return response.models().at(0);
}

/// Within half a minute.
bool comes_true(const std::function<bool()>& condition) {
  const auto end = std::chrono::steady_clock::now() + 30s;
  for (; std::chrono::steady_clock::now() < end; std::this_thread::sleep_for(5ms)) {
    if (condition()) return true;
  }
  return false;
}

/// It holds a request that starts with 7 until it is released.
struct HeldModel {
  Tensor<float> operator()(const Tensor<float>& batch) {
    if (batch[0].item() == 7) {
      has_begun.count_down();
      may_end.wait();
    }
    return batch;
  }

  std::latch has_begun{1};
  std::latch may_end{1};
};

TEST(Server, TakesAnyCallableAndReportsItsErrors) {
  Server server({.port = 0, .threads = 2});
  const auto transpose = [](const Tensor<float>& batch) {
    if (batch.min().item() < 0) throw std::domain_error("no negative numbers" + std::string(20'000, '!'));
    return batch.transpose(1, 2);
  };
  server.add_model("own", transpose, {.input_shape = {2, 3}});
  server.start();
  EXPECT_TRUE(server.address().starts_with("127.0.0.1:"));
  const grpc::Status status = predict(server, {-1, 2, 3, 4, 5, 6}).status;
  EXPECT_EQ(status.error_code(), grpc::INTERNAL);
  EXPECT_TRUE(status.error_message().starts_with("no negative numbers"));
  EXPECT_EQ(predict(server, {1, 2, 3, 4, 5, 6}).output, (std::vector<float>{1, 4, 2, 5, 3, 6}));
}

TEST(Server, RefusesWhatItsQueueCannotHoldAndAnswersTheRestAsItStops) {
  HeldModel model;
  Server server({.port = 0});
  server.add_model("own", model, {.input_shape = {1}, .batching = {.max_batch_size = 1, .max_queue = 1}});
  std::latch listens(1);
  auto running = std::async(std::launch::async, [&] { server.run([&] { listens.count_down(); }); });
  listens.wait();
  const auto send = [&](float number) {
    return std::async(std::launch::async, [&, number] { return predict(server, {number}); });
  };
  auto held = send(7);
  model.has_begun.wait();
  std::array racing{send(1), send(1)};
  std::size_t refused = 0;
  while (racing[refused].wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) refused = 1 - refused;
  EXPECT_EQ(racing[refused].get().status.error_code(), grpc::RESOURCE_EXHAUSTED);

  auto stopping = std::async(std::launch::async, [&] { server.stop(); });
  while (predict(server, {1}).status.error_code() != grpc::UNAVAILABLE) std::this_thread::yield();
  EXPECT_EQ(stopping.wait_for(std::chrono::seconds(1)), std::future_status::timeout);
  model.may_end.count_down();
  EXPECT_EQ(held.get().output, std::vector<float>{7});
  EXPECT_EQ(racing[1 - refused].get().output, std::vector<float>{1});
  running.get();
}

/// 100,000 rows take it 78 s.
Tensor<float> slow(const Tensor<float>& batch) {
  std::this_thread::sleep_for(50ms);
  return batch;
}

TEST(Server, AnswersSmallRequestsBesideALargeOneAndDropsItWhenItIsCancelled) {
  Server server({.port = 0});
  server.add_model("own", slow, {.input_shape = {1}});
  server.start();
  grpc::ClientContext context;
  auto large = std::async(std::launch::async, [&] { return predict_many(server, context, 100'000); });
  EXPECT_TRUE(comes_true([&] { return info(server).samples() > 0; }));
  EXPECT_EQ(predict(server, {2}).output, std::vector<float>{2});
  grpc::ClientContext other;
  EXPECT_TRUE(predict_many(server, other, 200).ok());
  EXPECT_GT(info(server).waiting(), 50'000);
  context.TryCancel();
  EXPECT_EQ(large.get().error_code(), grpc::CANCELLED);
  EXPECT_TRUE(comes_true([&] { return info(server).waiting() == 0; }));
  EXPECT_LT(info(server).samples(), 50'000);
}

TEST(Server, DropsARequestWhoseDeadlinePasses) {
  Server server({.port = 0});
  server.add_model("own", slow, {.input_shape = {1}, .batching = {.max_wait = 1h}});
  server.start();
  for (const int rows : {1, 100'000}) {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + 1s);
    EXPECT_EQ(predict_many(server, context, rows).error_code(), grpc::DEADLINE_EXCEEDED);
    EXPECT_TRUE(comes_true([&] { return info(server).waiting() == 0; }));
    EXPECT_LE(info(server).samples(), rows / 2);
  }
}

TEST(Server, KeepsClientsThatPingWithAndWithoutACall) {
  HeldModel model;
  Server server({.port = 0});
  server.add_model("own", model, {.input_shape = {1}});
  server.start();
  grpc::ChannelArguments pinging;
  pinging.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 100);
  pinging.SetInt(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  pinging.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  pinging.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  const auto idle = connect(server, pinging);
  EXPECT_TRUE(predict(idle, {1}).status.ok());
  auto held = std::async(std::launch::async, [&] { return predict(connect(server, pinging), {7}); });
  model.has_begun.wait();
  // gRPC's client sends at most one ping a second, and by default its server hangs up at the fourth.
  EXPECT_FALSE(idle->WaitForStateChange(GRPC_CHANNEL_READY, std::chrono::system_clock::now() + 6s));
  model.may_end.count_down();
  const Answer answer = held.get();
  EXPECT_EQ(answer.output, std::vector<float>{7}) << answer.status.error_message();
}

TEST(Server, RunsAModuleInEvalMode) {
  nn::Sequential model{nn::BatchNorm1d(1, {.eps = 1e-12}), nn::Dropout(0.5)};
  Server server({.port = 0});
  server.add_model("own", model, {.input_shape = {1}});
  server.start();
  EXPECT_EQ(predict(server, {3}).output, std::vector<float>{3});
}

TEST(Server, ServesAFunctionWithNamedTensors) {
  nn::Embedding table(4, 64);
  const auto embed = [&](const gw::StateDict& inputs) {
    return gw::StateDict{{"rows", table(inputs.get<std::int64_t>("ids"))}};
  };
  Server server({.port = 0});
  EXPECT_FAILS("which \"ids\" lacks",
               server.add_named_model("embed", embed, {.inputs = {{"ids"}}, .outputs = {}, .is_batched = true}));
  server.add_named_model("embed", embed,
                         {.inputs = {{"ids", gw::DType::int64, gw::Shape{-1}}},
                          .outputs = {{"rows", gw::DType::float32, gw::Shape{-1, 64}}},
                          .is_batched = true});
  server.start();
  inference::ModelInferRequest request;
  request.set_model_name("embed");
  auto& ids = *request.add_inputs();
  ids.set_name("ids");
  ids.set_datatype("INT64");
  ids.add_shape(1);
  ids.mutable_contents()->add_int64_contents(2);
  grpc::ClientContext context;
  inference::ModelInferResponse response;
  const grpc::Status status =
      inference::GRPCInferenceService::NewStub(connect(server))->ModelInfer(&context, request, &response);
  ASSERT_TRUE(status.ok()) << status.error_message();
  const std::vector<float> row = table.weight[2].to_vector();
  EXPECT_EQ(response.raw_output_contents(0), std::string(reinterpret_cast<const char*>(row.data()), 4 * row.size()));
}

TEST(Server, NamesEachMisuse) {
  EXPECT_FAILS("port must be from 0 to 65535", Server({.port = 70'000}));
  Server server({.port = 0});
  EXPECT_FAILS("no model", server.start());
  EXPECT_FAILS("until it has started", server.port());
  EXPECT_FAILS("failed on an input of shape [3]", server.add_model("own", nn::Linear(2, 1), {.input_shape = {3}}));
  server.add_model("own", nn::Linear(2, 1), {.input_shape = {2}});
  EXPECT_FAILS("already a model", server.add_model("own", nn::Linear(2, 1), {.input_shape = {2}}));
  server.start();
  EXPECT_FAILS("has started", server.add_model("late", nn::Linear(2, 1), {.input_shape = {2}}));
  EXPECT_FAILS("only once", server.start());
}

}  // namespace

#include <grpc/grpc.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>

#include <future>
#include <limits>
#include <thread>
#include <vector>

#include "calls.hpp"
#include "health.hpp"
#include "listening.hpp"
#include "stop_signals.hpp"

namespace gradwell::serving {

using namespace detail::serving;
using detail::fail;

struct Server::State {
  explicit State(ServerOptions given) : options(std::move(given)) {}

  ServerOptions options;
  Models models{options.max_message_bytes};
  v1::Inference::AsyncService service;
  OpenInference open_inference{models, options.max_message_bytes};
  inference::GRPCInferenceService::AsyncService open_service;
  OpenCalls open_calls;
  std::vector<std::unique_ptr<grpc::ServerCompletionQueue>> queues;
  std::vector<std::thread> threads;
  std::mutex mutex;  // for the two below
  std::unique_ptr<grpc::Server> server;
  StopSignals* signals = nullptr;
  int port = 0;
};

Server::Server(const ServerOptions& options) : state_(std::make_unique<State>(options)) {
  const auto check = [](const char* name, std::int64_t value, std::int64_t least, std::int64_t most) {
    if (value < least || value > most)
      fail({"Server: ", name, " must be from ", least, " to ", most, ", but is ", value});
  };
  check("port", options.port, 0, 65535);
  check("threads", options.threads, 1, 1024);
  check("max_message_bytes", options.max_message_bytes, 1, std::numeric_limits<int>::max());
  check("grace, in milliseconds,", options.grace.count(), 0, std::numeric_limits<int>::max());
}

Server::~Server() { stop(); }

void Server::add(const std::string& name, const ModelFunction& model, const ModelOptions& options) {
  if (state_->port != 0) fail({"add_model: the server has started"});
  state_->models.add(name, model, options);
}

void Server::add_named_model(const std::string& name, const NamedFunction& model, const NamedModelOptions& options) {
  if (state_->port != 0) fail({"add_model: the server has started"});
  state_->models.add(name, model, options);
}

void Server::start() {
  State& state = *state_;
  const ServerOptions& options = state.options;
  const std::lock_guard lock(state.mutex);
  if (!state.queues.empty()) fail({"Server: it can start only once"});
  if (state.models.empty()) fail({"Server: it has no model: call add_model first"});
  const auto credentials = credentials_of(options);
  check_can_listen(options);

  static std::once_flag has_prepared;
  std::call_once(has_prepared, [] {
    grpc::EnableDefaultHealthCheckService(true);
    describe_health_service();
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  });
  grpc::ServerBuilder builder;
  builder.AddListeningPort(address_of(options.host, options.port), credentials, &state.port);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);  // or a second server would take half of this one's clients
  // By default gRPC hangs up on a client whose keepalive pings come more often than every five minutes.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.SetMaxReceiveMessageSize(static_cast<int>(options.max_message_bytes));
  builder.RegisterService(&state.service);
  builder.RegisterService(&state.open_service);
  for (int thread = 0; thread < options.threads; ++thread) state.queues.push_back(builder.AddCompletionQueue());
  state.server = builder.BuildAndStart();
  if (!state.server) {
    fail({"Server: cannot listen on ", address_of(options.host, options.port),
          options.tls_key.empty() ? "" : ": the TLS key may not belong to the certificate"});
  }
  for (const char* service : {v1::Inference::service_full_name(), inference::GRPCInferenceService::service_full_name()})
    state.server->GetHealthCheckService()->SetServingStatus(service, true);
  for (const auto& queue : state.queues) {
    await_requests({state.service, *queue, state.models, state.open_calls});
    await_requests({state.open_service, *queue, state.open_inference, state.open_calls});
    state.threads.emplace_back([&calls = *queue] { run_calls(calls); });
  }
}

void Server::stop() {
  State& state = *state_;
  const std::lock_guard lock(state.mutex);
  if (state.signals != nullptr) state.signals->end_wait();
  if (!state.server) return;
  state.server->GetHealthCheckService()->Shutdown();
  auto shutdown = std::async(std::launch::async,
                             [&] { state.server->Shutdown(std::chrono::system_clock::now() + state.options.grace); });
  state.models.stop_waiting();
  state.open_calls.wait_for_none();
  // Only idle connections and streams that never end, such as a health watch, are left.
  if (shutdown.wait_for(std::chrono::milliseconds(500)) == std::future_status::timeout)
    grpc_server_cancel_all_calls(state.server->c_server());
  shutdown.get();
  for (const auto& queue : state.queues) queue->Shutdown();
  for (std::thread& thread : state.threads) thread.join();
  state.server.reset();
}

void Server::run(const std::function<void()>& on_listening) {
  StopSignals signals;
  const auto point_to = [this](StopSignals* target) {
    const std::lock_guard lock(state_->mutex);
    state_->signals = target;
  };
  point_to(&signals);
  const auto forget = [&](StopSignals* /*signals*/) { point_to(nullptr); };
  const std::unique_ptr<StopSignals, decltype(forget)> scope(&signals, forget);
  start();
  if (on_listening) on_listening();
  signals.wait();
  stop();
}

int Server::port() const {
  if (state_->port == 0) fail({"Server: it has no port until it has started"});
  return state_->port;
}

std::string Server::address() const { return address_of(state_->options.host, port()); }

}  // namespace gradwell::serving

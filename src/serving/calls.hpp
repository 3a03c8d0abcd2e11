// A call's life on gRPC's completion queue. No thread waits for a model, so a batch can be larger than their number.
#pragma once

#include <google/protobuf/arena.h>
#include <grpcpp/grpcpp.h>

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>

#include "open_inference.hpp"

namespace gradwell::detail::serving {

/// Counts the calls that wait for a request, or have one. It reaches 0 only once the server shuts down.
class OpenCalls {
 public:
  void add(int count) {
    const std::lock_guard lock(mutex_);
    count_ += count;
    if (count_ == 0) none_left_.notify_all();
  }

  void wait_for_none() {
    std::unique_lock lock(mutex_);
    none_left_.wait(lock, [this] { return count_ == 0; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable none_left_;
  int count_ = 0;
};

/// A service, what answers its methods, and one of the server's queues.
template <class Service, class Handler>
struct Desk {
  Service& service;
  grpc::ServerCompletionQueue& queue;
  const Handler& handler;
  OpenCalls& open_calls;
};

/// What the completion queue hands back when an operation ends.
using Tag = std::function<void(bool succeeded)>;

/// `Accept` is the service's function that asks for the method's next request. A call owns itself, and all its tags run
/// on its queue's one thread.
template <class Desk, class Request, class Response, auto Accept>
class Call final {
 public:
  static void await_request(const Desk& desk) {
    desk.open_calls.add(1);
    auto* const call = new Call(desk);
    call->context_.AsyncNotifyWhenDone(&call->on_done_);
    (desk.service.*Accept)(&call->context_, call->request_, &call->writer_, &desk.queue, &desk.queue,
                           &call->on_request_);
  }

 private:
  explicit Call(const Desk& desk) : desk_(desk) {}

  void start() {
    tags_awaited_ += 2;  // gRPC gives the done tag only to a call that has started
    await_request(desk_);
    if (context_.deadline() <= std::chrono::system_clock::now())
      return finish({grpc::DEADLINE_EXCEEDED, "the deadline passed before the request was read"});
    try {
      cancel_ = desk_.handler.handle(*request_, *response_, [this](const grpc::Status& status) { finish(status); });
    } catch (...) {
      finish(status_of(std::current_exception()));
    }
  }

  void finish(const grpc::Status& status) { writer_.Finish(*response_, status, &on_finished_); }

  void release() {
    if (--tags_awaited_ > 0) return;
    OpenCalls& open_calls = desk_.open_calls;
    delete this;
    open_calls.add(-1);
  }

  Tag on_request_ = [this](bool succeeded) {
    if (succeeded) start();
    release();
  };
  Tag on_finished_ = [this](bool /*succeeded*/) { release(); };
  // gRPC also cancels a call whose deadline passes, or whose connection is lost.
  Tag on_done_ = [this](bool /*succeeded*/) {
    if (cancel_ && context_.IsCancelled()) cancel_();
    release();
  };

  Desk desk_;
  google::protobuf::Arena arena_;  // a batch has a message for each sample
  Request* request_ = Request::default_instance().New(&arena_);
  Response* response_ = Response::default_instance().New(&arena_);
  grpc::ServerContext context_;
  grpc::ServerAsyncResponseWriter<Response> writer_{&context_};
  Cancel cancel_;
  int tags_awaited_ = 1;
};

template <class Request, class Response, class Base>
std::pair<Request, Response>* messages_of(void (Base::*)(grpc::ServerContext*, Request*,
                                                         grpc::ServerAsyncResponseWriter<Response>*,
                                                         grpc::CompletionQueue*, grpc::ServerCompletionQueue*, void*));

/// Has `calls` wait for each of the methods that `Accept` asks for.
template <auto... Accept, class Desk>
void await_methods(const Desk& desk, int calls) {
  for (int call = 0; call < calls; ++call) {
    (Call<Desk, decltype(messages_of(Accept)->first), decltype(messages_of(Accept)->second), Accept>::await_request(
         desk),
     ...);
  }
}

/// At shutdown, gRPC drops a request that has arrived but found no call waiting for it.
inline constexpr int waiting_calls = 128;

inline void await_requests(const Desk<v1::Inference::AsyncService, Models>& desk) {
  using Service = v1::Inference::AsyncService;
  await_methods<&Service::RequestPredict, &Service::RequestBatchPredict>(desk, waiting_calls);
  await_methods<&Service::RequestGetModelInfo>(desk, 1);
}

inline void await_requests(const Desk<inference::GRPCInferenceService::AsyncService, OpenInference>& desk) {
  using Service = inference::GRPCInferenceService::AsyncService;
  await_methods<&Service::RequestModelInfer>(desk, waiting_calls);
  await_methods<&Service::RequestServerLive, &Service::RequestServerReady, &Service::RequestModelReady,
                &Service::RequestServerMetadata, &Service::RequestModelMetadata>(desk, 1);
}

/// Until the queue is shut down.
inline void run_calls(grpc::ServerCompletionQueue& queue) {
  void* next = nullptr;
  for (bool succeeded = false; queue.Next(&next, &succeeded);) {
    const Tag tag = std::move(*static_cast<Tag*>(next));  // out of its call, which it may delete
    tag(succeeded);
  }
}

}  // namespace gradwell::detail::serving

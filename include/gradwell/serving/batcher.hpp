#pragma once

#include <algorithm>
#include <concepts>
#include <exception>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <type_traits>
#include <utility>
#include <vector>

#include "gradwell/base/process.hpp"
#include "gradwell/compile/compile.hpp"
#include "gradwell/serving/request_queue.hpp"
#include "gradwell/serving/rows.hpp"

namespace gradwell {
namespace detail {

template <class Model>
using OutputOf = decltype(compiler::invoke_function(std::declval<Model&>(), std::declval<const Tensor<float>&>()));

/// Wraps a model as a function. An lvalue module or non-copyable lvalue is held by reference; anything else is owned.
template <class Input, class Output, class Model>
std::function<Output(const Input&)> hold_model(Model&& model) {
  using Plain = std::decay_t<Model>;
  if constexpr (std::is_lvalue_reference_v<Model> && (compiler::IsModule<Plain> || !std::copy_constructible<Plain>)) {
    return [&model](const Input& batch) { return compiler::invoke_function(model, batch); };
  } else {
    return [kept = std::make_shared<Plain>(std::forward<Model>(model))](const Input& batch) {
      return compiler::invoke_function(*kept, batch);
    };
  }
}

}  // namespace detail

/// Gathers requests from many threads into batches for a model. The model runs on the batcher's own thread, with grad
/// mode off and by default in eval mode. Destruction answers the waiting requests first.
/// @tparam Input   The type of tensor that the model takes.
/// @tparam Output  A tensor, or a tuple or plain struct of tensors, each with one row per sample.
template <class Input = Tensor<float>, class Output = Tensor<float>>
class Batcher {
 public:
  /// Receives a request's output, or an error and an empty output. It runs on the batcher's thread, and must not throw.
  using Callback = std::function<void(Output, const std::exception_ptr&)>;

  /// Starts the batcher's thread.
  /// @param model  A module or callable from `[batch, ...]` to `Output`. It is copied or moved, except that an lvalue
  ///   module or non-copyable lvalue is held by reference, and must outlive the batcher.
  /// @throws Error if an option is out of range.
  template <class Model>
  requires(!std::same_as<std::decay_t<Model>, Batcher>) explicit Batcher(Model&& model,
                                                                         const BatcherOptions& options = {})
      : model_(detail::hold_model<Input, Output>(std::forward<Model>(model))),
        worker_(std::make_unique<Worker>(options)) {
    worker_->thread = std::thread([this] { work(); });
  }
  Batcher(const Batcher&) = delete;
  Batcher& operator=(const Batcher&) = delete;
  ~Batcher() {
    if (process_.is_inherited()) (void)worker_.release();  // NOLINT(bugprone-unused-return-value)
    if (worker_) end_work();
  }

  /// Submits one sample and waits for its output. Neither has a batch dimension.
  /// @throws What `submit` throws, and what the model throws for this sample. Error if the batcher's own model or
  ///   callback calls it.
  Output operator()(const Input& sample) {
    check_thread();
    return submit(sample).get();
  }

  /// Queues one sample, which has no batch dimension. It is copied, so the caller may change it at once.
  /// @return A future of the output, with no batch dimension, or of the model's exception.
  /// @throws QueueFullError if the queue is full. Error if the batcher is closed.
  std::future<Output> submit(const Input& sample) { return promise(copy_of(sample).unsqueeze(0), true); }

  /// Queues a copy of several samples. A request that exceeds a batch runs in parts, alternating with other requests.
  /// @param samples  `[n, ...]`, with `n` of 1 or more.
  /// @return A future of the output, with `n` rows, or of the model's exception.
  /// @throws QueueFullError if the queue is full. Error if there are no samples, or the batcher is closed.
  std::future<Output> submit_batch(const Input& samples) { return promise(copy_of(samples), false); }
  /// Like the overload above, but passes the output or the error to `callback`, which must not be empty.
  /// @return An id for `cancel`.
  RequestId submit_batch(const Input& samples, Callback callback) {
    return push(copy_of(samples), std::move(callback));
  }

  /// Drops the request's samples that have not gone to the model. If there are any, its callback gets a
  /// `CancelledError`; otherwise it gets its answer as usual.
  void cancel(RequestId request) { queue().cancel(request); }

  /// From now on, runs requests without waiting for a batch to fill. Use it when few more will come, as at shutdown.
  void stop_waiting() {
    if (!process_.is_inherited()) worker_->queue.hurry(/*closes=*/false);
  }

  /// Refuses further requests, and returns once the waiting ones are answered.
  /// @throws Error if the batcher's own model or callback calls it.
  void close() {
    check_thread();
    (void)queue();  // throws in a forked child, which lacks the thread
    end_work();
  }

  /// A snapshot of the counters.
  [[nodiscard]] BatcherStats stats() const { return queue().stats(); }
  /// The options that it was made with.
  [[nodiscard]] const BatcherOptions& options() const { return queue().options(); }

 private:
  using Request = detail::RequestQueue::Request;

  struct Worker {
    explicit Worker(const BatcherOptions& options) : queue(options) {}

    detail::RequestQueue queue;
    std::once_flag has_closed;
    std::thread thread;
  };

  [[nodiscard]] detail::RequestQueue& queue() const {
    if (process_.is_inherited()) detail::fail({"Batcher: a child of fork lacks its thread: make a new one there"});
    return worker_->queue;
  }

  static Input copy_of(const Input& input) {
    detail::refuse_if_tracing("a request to a Batcher");
    return input.detach().clone();
  }

  static const Batcher*& owner_of_thread() {
    thread_local const Batcher* owner = nullptr;
    return owner;
  }

  void check_thread() const {
    if (owner_of_thread() == this) detail::fail({"Batcher: its own model or callback cannot wait for it"});
  }

  std::future<Output> promise(const Input& rows, bool is_one_sample) {
    const auto promised = std::make_shared<std::promise<Output>>();
    std::future<Output> future = promised->get_future();
    push(rows, [=](Output output, const std::exception_ptr& error) {
      if (error) return promised->set_exception(error);
      if (is_one_sample)
        detail::compiler::for_each_handle(output, [](AnyTensor& row) { row = detail::view_of_only_row(row); });
      promised->set_value(std::move(output));
    });
    return future;
  }

  RequestId push(const Input& rows, Callback callback) {
    if (rows.ndim() == 0 || rows.size(0) == 0)
      detail::fail({"Batcher: a batch needs 1 or more samples, but has shape ", rows.shape()});
    if (!callback) detail::fail({"Batcher: the callback is empty"});
    return queue().push({rows, [callback = std::move(callback)](void* output, const std::exception_ptr& error) {
                           callback(error ? Output{} : std::move(*static_cast<Output*>(output)), error);
                         }});
  }

  void end_work() {
    worker_->queue.hurry(/*closes=*/true);
    std::call_once(worker_->has_closed, [this] { worker_->thread.join(); });
  }

  void work() {
    owner_of_thread() = this;
    const NoGrad no_grad;
    while (true) {
      const detail::RequestQueue::Turn turn = queue().next_turn();
      if (turn.empty()) return;
      for (const Request& request : turn.cancelled)
        request.answer(nullptr, std::make_exception_ptr(CancelledError("Batcher: the request was cancelled")));
      if (turn.large != nullptr) run_part(*turn.large, turn.first, turn.count);
      if (turn.batch.size() > 1 && answer_together(turn.batch)) continue;
      // A single request runs alone. So does each request of a failed batch, so that a bad one fails no other.
      for (const Request& request : turn.batch) answer_alone(request);
    }
  }

  bool answer_together(const detail::RequestQueue::Requests& batch) {
    std::vector<Output> outputs;
    try {
      std::vector<AnyTensor> inputs;
      for (const Request& request : batch) inputs.push_back(request.rows);
      const Output whole = run(detail::join_rows(inputs));
      for (std::int64_t first = 0; const AnyTensor& rows : inputs) {
        detail::compiler::for_each_handle(outputs.emplace_back(whole), [&](AnyTensor& tensor) {
          tensor = detail::view_of_rows(tensor, first, rows.size(0)).clone();
        });
        first += rows.size(0);
      }
    } catch (...) {
      return false;
    }
    for (std::size_t next = 0; const Request& request : batch) request.answer(&outputs[next++], nullptr);
    return true;
  }

  /// Like the other paths, this copies the outputs at once, since a model may reuse its output tensor at the next call.
  void answer_alone(const Request& request) {
    Output output{};
    std::exception_ptr error;
    try {
      output = run(request.rows);
      detail::compiler::for_each_handle(output, [](AnyTensor& tensor) { tensor = tensor.clone(); });
    } catch (...) {
      error = std::current_exception();
    }
    request.answer(&output, error);
  }

  /// Runs `count` rows of a large request. Answers the request after its last part, or at its first error.
  void run_part(Request& request, std::int64_t first, std::int64_t count) {
    const bool is_last = first + count == request.rows.size(0);
    Output output{};
    std::exception_ptr error;
    try {
      output = run(detail::view_of_rows(request.rows, first, count));
      std::size_t next = 0;
      detail::compiler::for_each_handle(output, [&](AnyTensor& tensor) {
        if (next == request.parts.size()) request.parts.emplace_back();
        std::vector<AnyTensor>& parts = request.parts[next++];
        parts.push_back(tensor.clone());
        if (is_last) tensor = detail::join_rows(parts);
      });
    } catch (...) {
      error = std::current_exception();
    }
    for (const Request& ended : queue().end_part(request, is_last || error)) ended.answer(&output, error);
  }

  Output run(const AnyTensor& batch) {
    const detail::Scoped<bool> serving(detail::this_thread.is_serving, options().eval_mode);
    Output output = model_(batch.as<typename Input::value_type>());
    detail::compiler::for_each_handle(output, [&](const AnyTensor& tensor) {
      if (tensor.ndim() == 0 || tensor.size(0) != batch.size(0))
        detail::fail(
            {"Batcher: the model must give a row for each sample, but gave ", tensor.shape(), " for ", batch.shape()});
    });
    return output;
  }

  std::function<Output(const Input&)> model_;
  detail::ProcessMark process_;
  std::unique_ptr<Worker> worker_;
};

/// Deduces a batcher that takes `Tensor<float>`, and gives what the model returns for it.
template <class Model>
Batcher(Model&&, const BatcherOptions& = {}) -> Batcher<Tensor<float>, detail::OutputOf<Model>>;

}  // namespace gradwell

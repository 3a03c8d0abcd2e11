// Queues the requests for a model with named inputs. A Batcher does the waiting, the limits and the cancelling: each
// request is one sample of it, whose value is the request's address.
#pragma once

#include <map>

#include "gradwell/serving.hpp"

namespace gradwell::detail::serving {

using NamedFunction = std::function<StateDict(const StateDict&)>;
using gradwell::serving::NamedModelOptions;
using gradwell::serving::TensorInfo;

class NamedQueue {
 public:
  using Callback = std::function<void(const StateDict& outputs, const std::exception_ptr& error)>;

  NamedQueue(NamedFunction model, const NamedModelOptions& options)
      : model_(std::move(model)),
        is_batched_(options.is_batched),
        batcher_([this](const Tickets& each) { return run(each); }, limits(options)) {}

  /// The inputs are in the model's order. Returns the means to drop the request.
  std::function<void()> submit(StateDict inputs, Callback callback) {
    const auto job = std::make_shared<Job>(Job{std::move(inputs)});
    const RequestId id = batcher_.submit_batch(
        full<std::int64_t>({1}, reinterpret_cast<std::intptr_t>(job.get())),
        [job, callback = std::move(callback)](const Tickets& /*same*/, const std::exception_ptr& error) {
          callback(job->outputs, error);
        });
    return [this, id] { batcher_.cancel(id); };
  }

  void stop_waiting() { batcher_.stop_waiting(); }
  [[nodiscard]] BatcherStats stats() const { return batcher_.stats(); }

  /// For a model that is not batched, the batcher takes one request at a time.
  static BatcherOptions limits(const NamedModelOptions& options) {
    BatcherOptions limits = options.batching;
    if (!options.is_batched) limits.max_batch_size = 1;
    return limits;
  }

 private:
  using Tickets = Tensor<std::int64_t>;

  struct Job {
    StateDict inputs, outputs = {};

    [[nodiscard]] std::int64_t rows() const { return inputs.begin()->second.size(0); }
  };

  /// Requests run together if their inputs differ only in their rows, up to the batcher's size.
  Tickets run(const Tickets& tickets) {
    std::map<std::string, std::vector<Job*>> groups;
    for (const std::int64_t ticket : tickets.to_vector()) {
      auto* const job = reinterpret_cast<Job*>(ticket);  // NOLINT(performance-no-int-to-ptr)
      std::string sizes;
      for (const auto& [name, input] : job->inputs) {
        if (is_batched_) sizes += to_string(Shape(sizes_of(input).begin() + 1, sizes_of(input).end()));
      }
      std::vector<Job*>& group = groups[sizes];
      std::int64_t rows = 0;
      for (const Job* other : group) rows += other->rows();
      if (!group.empty() && rows + job->rows() > batcher_.options().max_batch_size)
        run_together(std::exchange(group, {}));
      group.push_back(job);
    }
    for (const auto& [sizes, group] : groups) run_together(group);
    return tickets;
  }

  void run_together(const std::vector<Job*>& jobs) {
    StateDict inputs = jobs[0]->inputs;
    for (const auto& [name, first] : jobs[0]->inputs) {
      std::vector<AnyTensor> parts;
      parts.reserve(jobs.size());
      for (const Job* job : jobs) parts.push_back(job->inputs.at(name));
      if (jobs.size() > 1) inputs.set(name, cat(parts));
    }
    for (const auto& [name, output] : model_(inputs)) {
      if (jobs.size() > 1 && (output.ndim() == 0 || output.size(0) != inputs.begin()->second.size(0)))
        fail({"the output \"", name, "\" has no row for each sample"});  // the batcher then runs each request alone
      for (std::int64_t first = 0; Job * job : jobs) {
        job->outputs.set(name, jobs.size() > 1 ? narrow(output, 0, first, job->rows()) : output);
        first += jobs.size() > 1 ? job->rows() : 0;
      }
    }
  }

  NamedFunction model_;
  bool is_batched_;
  Batcher<Tickets, Tickets> batcher_;
};

}  // namespace gradwell::detail::serving

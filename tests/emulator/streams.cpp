#include "emulator/streams.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "emulator/calls.hpp"
#include "emulator/memory.hpp"

namespace emulator {
namespace {

/// About a real driver's. A launch into a full queue stalls until there is room.
constexpr std::size_t queue_depth = 1024;

auto& all_streams = *new std::vector<cudaStream_t>;

void run_next(cudaStream_t stream) {
  static int last_device = 0;
  if (std::exchange(last_device, stream->device) != stream->device) close_all();
  const Step step = std::move(stream->pending.front());
  stream->pending.pop_front();
  if (step.work && !machine().runs_nothing) step.work();
  ++stream->steps_run;
}

void run_all_that_can(cudaStream_t except) {
  for (bool moved = true; moved;) {
    moved = false;
    for (CUstream_st* stream : all_streams) {
      for (; stream != except && !stream->pending.empty() && is_reached(stream->pending.front().after); moved = true) {
        run_next(stream);
      }
    }
  }
}

void advance(Mark mark) {
  while (!is_reached(mark)) {
    if (schedule() == Schedule::others_first) run_all_that_can(mark.stream);
    const Mark awaited = mark.stream->pending.front().after;
    if (is_reached(awaited)) {
      run_next(mark.stream);
    } else {
      advance(awaited);
    }
  }
}

}  // namespace

cudaStream_t make_stream(int device, bool is_blocking) {
  return all_streams.emplace_back(new CUstream_st{device, is_blocking});
}

cudaStream_t& stream_in_capture() {
  thread_local cudaStream_t stream = nullptr;
  return stream;
}

bool spoils_capture(cudaStream_t stream) {
  if (stream == nullptr || !stream->capture) stream = stream_in_capture();
  if (stream != nullptr) stream->capture->is_spoiled = true;
  return stream != nullptr;
}

void require_stream(cudaStream_t stream) {
  if (std::find(all_streams.begin(), all_streams.end(), stream) == all_streams.end()) {
    stop("work was sent to the default stream, or to one that was never made");
  }
}

Mark end_of(cudaStream_t stream) {
  require_stream(stream);
  return {stream, stream->steps_run + static_cast<std::int64_t>(stream->pending.size())};
}

bool is_reached(Mark mark) { return mark.stream == nullptr || mark.stream->steps_run >= mark.count; }

void run_until(Mark mark) {
  advance(mark);
  close_all();
}

void enqueue(cudaStream_t stream, Step step) {
  require_stream(stream);
  if (stream->capture) return stream->capture->steps.push_back(std::move(step));
  if (stream_in_capture() != nullptr) stop("work went to another stream during a capture, and the graph would lack it");
  stream->pending.push_back(std::move(step));
  if (schedule() == Schedule::eager) run_until(end_of(stream));
  if (stream->pending.size() > queue_depth) run_until({stream, stream->steps_run + 16});
}

}  // namespace emulator

// A CUDA graph's addresses are fixed, so on a GPU the program works on staging copies of arguments and results. A
// tensor that would take longer to copy than the graph saves is used in place.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "gradwell/backends/cpu/kernel.hpp"
#include "gradwell/compile/program.hpp"

namespace gradwell::detail::compiler {

GRADWELL_LAZY void stage_gpu_tensors(Program& program) {
  constexpr std::size_t bytes_per_launch = std::size_t{4} << 20;  // about what a GPU copies in the time of a launch
  const std::size_t most_bytes = bytes_per_launch * program.steps.size();
  const std::vector<Lifetime> lives = program.lifetimes();
  const std::vector<int> writes = program.write_counts();
  std::vector<Step> before;
  std::vector<Step> after;
  for (std::size_t i = 0; i < lives.size(); ++i) {
    const Buffer buffer = program.buffers[i];
    const bool is_argument = buffer.kind == Buffer::argument;
    if (buffer.backend->device().is_cpu() || lives[i].first == none || buffer.bytes() > most_bytes) continue;
    if (!is_argument && (buffer.kind != Buffer::result || !buffer.is_returned)) continue;

    if (buffer.has_gaps && writes[i] > 0) continue;

    const std::size_t own = program.add_owned(i, buffer.count);
    program.replace_buffer(i, own);
    const auto copy = [&](std::size_t to, std::size_t from) {
      Step step =
          make_step<ops::Copy>(program, {whole(program, to, Access::write), whole(program, from, Access::read)});
      step.label = to == own ? "copy in" : "copy out";
      step.is_staging = true;
      return step;
    };
    if (is_argument) before.push_back(copy(own, i));
    if (writes[i] > 0) after.push_back(copy(i, own));
  }
  program.steps.insert(program.steps.begin(), before.begin(), before.end());
  program.steps.insert(program.steps.end(), after.begin(), after.end());
}

}  // namespace gradwell::detail::compiler

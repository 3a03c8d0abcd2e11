// A workload as text, the same for gradwell and for each peer: KIND ACTIVATION SIZE...
//
//   train   batch, then layer widths: one step with cross-entropy and Adam
//   infer   batch, then layer widths: one forward pass with no gradients
//   tape    chain length, elements: chained products, forward and backward
//   matmul  rows, depth, columns
//   add     elements
#pragma once

#include <cstdint>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace bench {

struct Workload {
  std::string kind;
  std::string activation;  // relu, tanh, sigmoid or none
  std::vector<std::int64_t> sizes;

  explicit Workload(const std::string& text) {
    std::istringstream words(text);
    words >> kind >> activation;
    for (std::int64_t size = 0; words >> size;) sizes.push_back(size);
    if (sizes.empty()) throw std::invalid_argument("not a workload: " + text);
  }

  [[nodiscard]] std::vector<std::int64_t> widths() const { return {sizes.begin() + 1, sizes.end()}; }
};

}  // namespace bench

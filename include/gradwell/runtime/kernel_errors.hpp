// Error messages for bad values that only a kernel can detect, shared so that every back end reports the same text.
#pragma once

#include <cstdint>
#include <string>

#include "gradwell/base/error.hpp"

namespace gradwell::detail {

/// An asynchronous kernel's error. The next read from the device throws it, although that read is not at fault.
class GRADWELL_SHARED EarlierError : public Error {
 public:
  using Error::Error;
};

[[gnu::cold]] inline std::string bad_label_message(std::int64_t label, std::int64_t position, std::int64_t classes,
                                                   std::int64_t ignore_index) {
  return join({"cross_entropy: label ", label, " at position ", position, " is out of range for ", classes,
               " classes: expected 0 to ", classes - 1, ", or ignore_index ", ignore_index});
}

[[gnu::cold]] inline std::string bad_row_message(std::int64_t index, std::int64_t rows) {
  return join({"take_rows: index ", index, " is out of range for ", rows, " rows"});
}

template <class T>
[[gnu::cold]] std::string bad_probability_message(T value) {
  return join({"binary_cross_entropy: inputs and targets must lie from 0 to 1, but one is ", value,
               "; for logits use binary_cross_entropy_with_logits"});
}

}  // namespace gradwell::detail

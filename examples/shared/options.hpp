// The command line and the error handling that the examples share.
#pragma once

#include <cstdint>
#include <functional>
#include <gradwell/gradwell.hpp>
#include <string>
#include <variant>
#include <vector>

namespace examples {

enum class Precision : std::uint8_t { float32, bfloat16, float16, int8 };

struct TrainingOptions {
  std::int64_t epochs = 10;  ///< 0 for an example that takes none of the shared options of training
  std::int64_t batch_size = 64;
  double lr = 1e-3;
  std::uint64_t seed = 0;
  gradwell::Device device = {};
  std::string checkpoint = {};  ///< each of these four is a path, or empty
  std::string resume = {};
  std::string weights = {};
  std::string report = {};
  Precision precision = Precision::float32;
  bool compile = false;

  bool profile = false;
  std::string trace = {};
  bool times_itself = false;  ///< then there is no --compile or --profile
  bool has_report = false;    ///< it takes --report even though `epochs` is 0
  bool has_ranks = false;     ///< then there is no report, and the defaults of 0 above follow the model
};

/// An option that one example adds. A name with no dash takes the plain arguments.
struct ExtraOption {
  std::string flag;
  std::variant<std::string*, std::int64_t*, double*, bool*, std::vector<std::string>*> value;
  std::string help;
  bool may_be_zero = false;       ///< other numbers must be positive
  bool splits_at_commas = false;  ///< for a list
};

/// It also takes short names, such as bf16.
Precision parse_precision(const std::string& name, bool takes_int8);

/// Runs `action` under the Autocast of a half type, or plainly.
void in_precision(Precision precision, const std::function<void()>& action);

/// Thrown once an interrupted run has saved its checkpoint.
struct Interrupted {
  int signal;
};

/// Parses the command line, seeds the generator and calls `train`. Prints any error, and returns the exit status.
int run_example(int argc, char** argv, const std::string& description, TrainingOptions defaults,
                const std::vector<ExtraOption>& extras, const std::function<void(const TrainingOptions&)>& train);

}  // namespace examples

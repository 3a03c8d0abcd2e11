#include "options.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <filesystem>
#include <iostream>

namespace examples {
namespace {

/// Before the training, not after it.
void check_folder_of(const std::filesystem::path& output) {
  if (std::filesystem::is_directory(output)) throw gradwell::Error(output.string() + " is a folder: name a file");
  if (output.has_parent_path() && !std::filesystem::is_directory(output.parent_path()))
    throw gradwell::Error(output.string() + " cannot be written: its folder does not exist");
}

}  // namespace

Precision parse_precision(const std::string& name, bool takes_int8) {
  if (name == "float32" || name == "fp32" || name == "f32") return Precision::float32;
  if (name == "bfloat16" || name == "bf16") return Precision::bfloat16;
  if (name == "float16" || name == "fp16" || name == "f16") return Precision::float16;
  if (name == "int8" && takes_int8) return Precision::int8;
  throw gradwell::Error(std::string("--precision must be float32, bfloat16") +
                        (takes_int8 ? ", float16 or int8" : " or float16") + ", but is " + name);
}

void in_precision(Precision precision, const std::function<void()>& action) {
  if (precision == Precision::float16) {
    const gradwell::Autocast<gradwell::float16> autocast;
    return action();
  }
  const gradwell::Autocast<gradwell::bfloat16> autocast(precision == Precision::bfloat16);
  action();
}

int run_example(int argc, char** argv, const std::string& description, TrainingOptions defaults,
                const std::vector<ExtraOption>& extras, const std::function<void(const TrainingOptions&)>& train) try {
  TrainingOptions& options = defaults;
  std::string device = "best";
  std::string precision = "float32";
  int threads = 0;
  const CLI::Validator positive(
      [](const std::string& text) {
        return std::strtod(text.c_str(), nullptr) > 0 ? "" : "expected a number above 0, got " + text;
      },
      "");

  const CLI::Validator not_negative(
      [](const std::string& text) {
        return std::strtod(text.c_str(), nullptr) >= 0 ? "" : "expected 0 or more, got " + text;
      },
      "");

  const bool has_plain_arguments =
      std::ranges::any_of(extras, [](const ExtraOption& extra) { return !extra.flag.starts_with('-'); });
  CLI::App app(description);
  for (const ExtraOption& extra : extras) {
    const CLI::Validator& bound = extra.may_be_zero ? not_negative : positive;
    if (auto* const* number = std::get_if<std::int64_t*>(&extra.value)) {
      app.add_option(extra.flag, **number, extra.help)->check(bound)->capture_default_str();
    } else if (auto* const* real = std::get_if<double*>(&extra.value)) {
      app.add_option(extra.flag, **real, extra.help)->check(bound)->capture_default_str();
    } else if (auto* const* flag = std::get_if<bool*>(&extra.value)) {
      app.add_flag(extra.flag, **flag, extra.help);
    } else if (auto* const* list = std::get_if<std::vector<std::string>*>(&extra.value)) {
      CLI::Option* option = app.add_option(extra.flag, **list, extra.help);
      option->required(!extra.flag.starts_with('-'));
      // Or a flag's list would swallow the plain arguments after it.
      if (has_plain_arguments && extra.flag.starts_with('-')) option->allow_extra_args(false);
      if (extra.splits_at_commas) option->delimiter(',');
    } else {
      app.add_option(extra.flag, *std::get<std::string*>(extra.value), extra.help);
    }
  }
  const CLI::Option* resume = nullptr;
  if (options.epochs > 0) {
    app.add_option("--epochs", options.epochs, "Passes over the training set")->check(positive)->capture_default_str();
    for (CLI::Option* option : {app.add_option("--batch-size", options.batch_size, "Samples in a step"),
                                app.add_option("--lr", options.lr, "The learning rate")}) {
      option->check(positive);
      if (!options.has_ranks) option->capture_default_str();
    }
    app.add_option("--precision", precision, "Of the products: float32, bfloat16 or float16")->capture_default_str();
    app.add_option(
        "--checkpoint", options.checkpoint,
        std::string("Save the run to this file after each epoch") + (options.has_ranks ? "" : ", and on Ctrl-C"));
    resume = app.add_option("--resume", options.resume, "Go on from this checkpoint; by default --checkpoint's")
                 ->expected(0, 1);
    app.add_option("--save", options.weights, "Save the trained weights, as .safetensors or .npz");
  }
  if (options.has_report || (options.epochs > 0 && !options.has_ranks))
    app.add_option("--report", options.report, "Write an HTML page on the run");
  const CLI::Option* profile = nullptr;
  if (!options.times_itself) {
    profile =
        app.add_option("--profile", options.trace, "Print each op's time, and write a Chrome trace if a file is named")
            ->expected(0, 1);
    app.add_flag("--compile", options.compile, "Run each step through gradwell::compile");
  }
  app.add_option("--seed", options.seed, "Seed of the weights and the shuffle")->capture_default_str();
  app.add_option("--device", device, "cpu, cuda, cuda:N or best")->capture_default_str();
  app.add_option("--threads", threads, "CPU threads; by default one for each core")->check(positive);
  CLI11_PARSE(app, argc, argv);

  options.profile = profile != nullptr && profile->count() > 0;
  if (resume != nullptr && resume->count() > 0) {
    if (options.resume.empty()) options.resume = options.checkpoint;
    if (options.checkpoint.empty()) options.checkpoint = options.resume;
    if (options.resume.empty()) throw gradwell::Error("--resume needs a file: name it there, or with --checkpoint");
  }
  const std::string ending = std::filesystem::path(options.weights).extension().string();
  if (!options.weights.empty() && ending != ".safetensors" && ending != ".npz")
    throw gradwell::Error("--save needs a name that ends in .safetensors or .npz");
  for (const std::string& output : {options.checkpoint, options.weights, options.report, options.trace})
    check_folder_of(output);
  options.precision = parse_precision(precision, false);
  options.device = gradwell::Device::parse(device);
  if (threads > 0) gradwell::set_num_threads(threads);
  gradwell::manual_seed(options.seed);
  train(options);
  return 0;
} catch (const Interrupted& interrupted) {
  return 128 + interrupted.signal;
} catch (const std::exception& error) {
  std::cerr << std::string("error: ") + error.what() + '\n';  // in one piece, since ranks share the terminal
  return 1;
}

}  // namespace examples

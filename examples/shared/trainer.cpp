#include "trainer.hpp"

#include <algorithm>
#include <atomic>
#include <cctype>
#include <cinttypes>
#include <csignal>
#include <cstdio>

namespace examples {

namespace gw = gradwell;

namespace {

std::atomic<int> received_signal{0};

/// The loop saves at its next step. A second Ctrl-C ends the program at once.
void note_signal(int signal) {
  received_signal = signal;
  (void)std::signal(signal, SIG_DFL);
}

/// Adds an entry for each linear layer: the names of the stateless layers that follow it, in lower case.
void list_functions(const gw::nn::Module& module, std::vector<std::string>& functions) {
  const auto children = module.named_children();
  for (const auto& [name, child] : children) list_functions(*child, functions);
  std::string kind = module.name();
  if (kind == "Linear") functions.emplace_back();
  if (functions.empty() || !children.empty() || !module.state_dict().empty() || kind == "Dropout") return;
  for (char& letter : kind) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  functions.back() += (functions.back().empty() ? "" : " then ") + kind;
}

/// It names an activation only if all the layers have the same.
gw::Metadata functions_of(const gw::nn::Module& model) {
  std::vector<std::string> functions;
  list_functions(model, functions);
  if (functions.empty()) return {};
  std::replace(functions.begin(), functions.end(), std::string(), std::string("none"));
  gw::Metadata metadata{{"output", functions.back()}};
  functions.pop_back();
  if (!functions.empty() && std::ranges::count(functions, functions[0]) == std::ssize(functions))
    metadata["activation"] = functions[0];
  return metadata;
}

}  // namespace

gw::StateDict History::state_dict() const {
  return {{"losses", gw::tensor(losses)},
          {"scores", gw::tensor(scores)},
          {"epoch_loss", epoch_loss},
          {"epoch_samples", gw::tensor<std::int64_t>(epoch_samples)}};
}

void History::load_state_dict(const gw::StateDict& state) {
  *this = {state.get<double>("losses").to_vector(), state.get<double>("scores").to_vector(),
           state.get<float>("epoch_loss").clone().to(epoch_loss.device()),
           state.get<std::int64_t>("epoch_samples").item()};
}

Trainer::Trainer(Task task, const TrainingOptions& options)
    : task_(std::move(task)),
      options_(options),
      history_{{}, {}, gw::zeros({}, options.device)},
      checkpoint_{{"model", task_.model}, {"optimizer", task_.optimizer}, {"history", history_}, {"seed", seed_}} {
  if (task_.schedule != nullptr) checkpoint_.add({"schedule", *task_.schedule});
  if (scaler_.is_enabled()) checkpoint_.add({"scaler", scaler_});
}

void Trainer::start(const gw::Checkpoint::Part& loader) {
  checkpoint_.add(loader);
  if (!options_.resume.empty()) {
    checkpoint_.load(options_.resume);
    if (task_.data_follows_seed && seed_ != options_.seed)
      throw gw::Error("pass --seed " + std::to_string(seed_) + ", which split the data of the run in " +
                      options_.resume);
    std::printf("resumed from %s, after %zu epochs and %" PRId64 " %s, with its learning rate\n",
                options_.resume.c_str(), history_.losses.size(), history_.epoch_samples, task_.samples);
  }
  if (!options_.checkpoint.empty()) {
    for (const int signal : {SIGINT, SIGTERM}) (void)std::signal(signal, note_signal);
  }
  std::fflush(stdout);
}

void Trainer::begin_epoch() {
  task_.model.train();
  epoch_start_ = std::chrono::steady_clock::now();
  resumed_samples_ = history_.epoch_samples;
}

void Trainer::descend(const gw::Tensor<float>& loss, std::int64_t samples) {
  scaler_.scale(loss).backward();
  scaler_.step(task_.optimizer);
  scaler_.update();
  if (task_.schedule != nullptr) task_.schedule->step();
  history_.epoch_loss += loss.detach() * samples;
}

void Trainer::end_step(std::int64_t samples) {
  history_.epoch_samples += samples;
  stop_if_asked();
}

void Trainer::end_epoch() {
  if (history_.epoch_samples == 0) throw gw::Error("the training set is empty");
  const double loss = history_.epoch_loss.item() / static_cast<double>(history_.epoch_samples);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - epoch_start_;
  const double rate = static_cast<double>(history_.epoch_samples - resumed_samples_) / elapsed.count();
  const gw::NoGrad no_grad;
  task_.model.eval();
  const double score = task_.evaluate();
  history_.losses.push_back(loss);
  history_.scores.push_back(score);
  history_.epoch_loss.zero_();
  history_.epoch_samples = 0;
  if (!options_.checkpoint.empty()) checkpoint_.save(options_.checkpoint);

  std::printf("epoch %2zu  loss %.4f  ", history_.losses.size(), loss);
  task_.is_regression ? std::printf("accuracy (R²) %.4f", score) : std::printf("accuracy %.2f%%", 100 * score);
  std::printf("  %.0f %s/s\n", rate, task_.samples);
  std::fflush(stdout);
}

void Trainer::finish() {
  task_.model.eval();
  if (!options_.checkpoint.empty() && options_.checkpoint != options_.resume && !options_.resume.empty())
    checkpoint_.save(options_.checkpoint);
  if (!options_.weights.empty()) save_weights(options_.weights, task_.model);
  if (options_.checkpoint.empty()) return;
  for (const int signal : {SIGINT, SIGTERM}) (void)std::signal(signal, SIG_DFL);
  stop_if_asked();
}

void Trainer::stop_if_asked() {
  if (received_signal == 0) return;
  checkpoint_.save(options_.checkpoint);
  std::printf("\ninterrupted, and saved to %s: add --resume to go on\n", options_.checkpoint.c_str());
  throw Interrupted{received_signal};
}

void save_weights(const std::filesystem::path& path, const gw::nn::Module& model) {
  gw::save(path, model.state_dict(), {.metadata = path.extension() == ".npz" ? gw::Metadata{} : functions_of(model)});
}

void describe_data(const std::filesystem::path& folder, std::int64_t training, std::int64_t test) {
  std::printf("data: %s, %" PRId64 " training and %" PRId64 " test images\n", folder.c_str(), training, test);
}

void describe_device(gw::Device device) {
  std::printf("device: %s (CPU kernels: %s, %d threads)\n", to_string(device).c_str(), gw::cpu_isa().c_str(),
              gw::get_num_threads());
}

}  // namespace examples

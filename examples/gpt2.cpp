// Continues a prompt with GPT-2, fine-tunes it on a text file, or measures its perplexity.
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <fstream>
#include <gradwell/gpt2.hpp>
#include <iterator>
#include <numeric>
#include <string>
#include <vector>

#include "shared/hub_models.hpp"
#include "shared/memory_report.hpp"
#include "shared/profiling.hpp"

namespace gw = gradwell;
namespace gpt2 = gradwell::gpt2;
namespace fs = std::filesystem;
using examples::Precision;
using Tokens = std::vector<std::int64_t>;

namespace {

struct Request {
  std::string folder;
  std::string precision = "float32";
  std::string prompt;
  std::int64_t tokens = 64;
  std::int64_t batch = 1;
  gpt2::Sampling sampling;
  std::string logits_file;
  bool shows_ids = false;
  std::string scored_file;
  std::string training_file;
  std::string saved_folder;
  std::int64_t steps = 0;
  std::int64_t length = 128;
  double lr = 5e-5;
  double dropout = 0;
  bool recomputes = false;
};

template <class Action>
double seconds_of(const Action& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void print(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

Tokens tokens_of_file(const std::string& path, const gpt2::Tokenizer& tokenizer) {
  std::ifstream file(path, std::ios::binary);
  if (!file || fs::is_directory(path)) throw gw::Error(path + ": cannot be read as a text file");
  std::string text{std::istreambuf_iterator<char>(file), {}};
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  // GPT-2 learnt from lines that end in \n alone.
  std::size_t kept = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
  }
  text.resize(kept);
  try {
    Tokens tokens = tokenizer.encode(text);
    if (tokens.size() < 2) throw gw::Error("it has fewer than 2 tokens");
    return tokens;
  } catch (const gw::Error& error) {
    throw gw::Error(path + ": " + error.what());
  }
}

void report_speed(const std::vector<double>& seconds, std::size_t prompt_tokens, std::int64_t batch) {
  std::fprintf(stderr, "prompt: %zu tokens in %.1f ms\n", prompt_tokens, 1e3 * seconds[0]);
  if (seconds.size() < 2) return;
  const auto [fastest, slowest] = std::minmax_element(seconds.begin() + 1, seconds.end());
  const double mean =
      std::accumulate(seconds.begin() + 1, seconds.end(), 0.0) / static_cast<double>(seconds.size() - 1);
  const auto rows = static_cast<double>(batch);
  std::fprintf(stderr, "tokens per second: mean %.1f, min %.1f, max %.1f\n", rows / mean, rows / *slowest,
               rows / *fastest);
}

/// The first of the batch streams, and the others follow it.
void generate(const gpt2::Model& model, const gpt2::Tokenizer& tokenizer, const Tokens& prompt,
              const Request& request) {
  gpt2::Generator generator(model, prompt, {request.sampling, request.batch, request.tokens});
  const std::int64_t count = std::min(request.tokens, generator.room());
  std::vector<Tokens> rows(static_cast<std::size_t>(request.batch));
  std::vector<bool> has_ended(rows.size());
  std::vector<double> seconds;
  gpt2::TextStream stream;
  while (std::ssize(seconds) < count && std::count(has_ended.begin(), has_ended.end(), false) > 0) {
    Tokens next;
    seconds.push_back(seconds_of([&] { next = generator.next(); }));
    if (seconds.size() == 1) print(request.prompt);
    for (std::size_t row = 0; row < rows.size(); ++row) {
      has_ended[row] = has_ended[row] || model.config().is_eos_token(next[row]);
      if (!has_ended[row]) rows[row].push_back(next[row]);
    }
    if (!has_ended[0]) print(stream.push(tokenizer.bytes_of(next[0])));
  }
  print(stream.finish() + "\n");
  for (std::size_t row = 1; row < rows.size(); ++row) print("\n" + request.prompt + tokenizer.decode(rows[row]) + "\n");
  if (std::count(has_ended.begin(), has_ended.end(), false) == 0) {
    std::fputs("stopped: the model ended the text\n", stderr);
  } else if (count < request.tokens) {
    std::fprintf(stderr, "stopped: the context of %" PRId64 " tokens is full\n", model.config().n_positions);
  }
  report_speed(seconds, prompt.size(), request.batch);
}

void infer(gpt2::Model& model, const gpt2::Tokenizer& tokenizer, const Request& request, Precision precision) {
  if (precision == Precision::bfloat16) gw::quantize<gw::bfloat16>(model);
  if (precision == Precision::float16) gw::quantize<gw::float16>(model);
  if (precision == Precision::int8) gw::quantize(model);
  gw::empty_cache();  // of what loading left
  if (!request.scored_file.empty()) {
    const Tokens text = tokens_of_file(request.scored_file, tokenizer);
    std::printf("perplexity: %.4f over %zu tokens\n", gpt2::perplexity(model, text), text.size());
    return;
  }
  const Tokens prompt = tokenizer.encode(request.prompt);
  generate(model, tokenizer, prompt, request);
  if (request.logits_file.empty()) return;
  const gw::NoGrad no_grad;
  const auto read =
      gw::tensor<std::int64_t>(prompt.empty() ? Tokens{model.config().bos_token_id} : prompt, model.device());
  gw::save_npy(request.logits_file, model(read.unsqueeze(0))[0]);
}

/// The text is cut into windows that share their ends, and these are taken in order, again and again.
void finetune(gpt2::Model& model, const Tokens& text, const Request& request, Precision precision, bool compiles) {
  const std::int64_t length = std::min({request.length, model.config().n_positions, std::ssize(text) - 1});
  const std::int64_t windows = (std::ssize(text) - 1) / length;
  const std::int64_t steps = request.steps > 0 ? request.steps : (windows + request.batch - 1) / request.batch;
  const auto all = gw::tensor<std::int64_t>(text, model.device());
  std::printf("%zu tokens in %" PRId64 " windows of %" PRId64 ", %" PRId64 " steps\n", text.size(), windows, length,
              steps);

  model.train(request.dropout > 0);
  gw::optim::AdamW optimizer(model.parameters(), {.lr = request.lr});
  gw::amp::GradScaler scaler({.device = model.device(), .enabled = precision == Precision::float16});
  const auto learn = [&](const gw::Tensor<std::int64_t>& tokens) {
    gw::Tensor<float> loss;
    optimizer.zero_grad();
    examples::in_precision(precision, [&] { loss = model.loss(tokens, {.checkpoint = request.recomputes}); });
    scaler.scale(loss).backward();
    scaler.step(optimizer);
    scaler.update();
    return loss.detach();
  };
  const auto learn_fast = gw::compile(learn);
  for (std::int64_t step = 0; step < steps; ++step) {
    std::vector<gw::Tensor<std::int64_t>> rows;
    rows.reserve(static_cast<std::size_t>(request.batch));
    for (std::int64_t row = 0; row < request.batch; ++row)
      rows.push_back(gw::narrow(all, 0, (step * request.batch + row) % windows * length, length + 1));
    double loss = 0;
    const double seconds =
        seconds_of([&] { loss = (compiles ? learn_fast(gw::stack(rows)) : learn(gw::stack(rows))).item(); });
    if (!std::isfinite(loss)) throw gw::Error("the loss is no longer finite, so nothing is saved: lower --lr");
    std::printf("step %" PRId64 "  loss %.6f  %.0f tokens/s\n", step + 1, loss,
                static_cast<double>(request.batch * length) / seconds);
    std::fflush(stdout);
  }
  for (const auto& [name, parameter] : model.named_parameters()) {
    if (!std::isfinite(gw::sum(parameter.detach().as<float>()).item()))
      throw gw::Error(name + " is no longer finite, so nothing is saved: lower --lr");
  }
}

/// The tokenizer's files and those for generating. Another model's go, since they could outrank the copies.
void copy_text_settings(const fs::path& from, const fs::path& to) {
  if (fs::equivalent(from, to)) return;
  for (const std::string& name : examples::text_settings_files()) {
    fs::remove(to / name);
    if (!fs::exists(from / name)) continue;
    fs::copy_file(from / name, to / name);
    fs::permissions(to / name, fs::perms::owner_write, fs::perm_options::add);
  }
}

void run(const Request& request, const examples::TrainingOptions& options) {
  const bool trains = !request.training_file.empty();
  const Precision precision = examples::parse_precision(request.precision, !trains);
  if (options.compile && !trains)
    throw gw::Error("--compile is for --finetune: the cache of decoding changes its length at each step");
  if (!trains && (!request.saved_folder.empty() || request.steps > 0 || request.dropout > 0 || request.recomputes))
    throw gw::Error("--save, --steps, --dropout and --recompute are for --finetune FILE");
  if (trains && !request.scored_file.empty())
    throw gw::Error("--finetune and --perplexity are two runs: score the saved model with --model");
  const fs::path folder = examples::model_folder(request.folder, "openai-community/gpt2");
  gpt2::Config config = gpt2::load_config(folder);
  if (request.dropout > 0) config.resid_pdrop = config.embd_pdrop = config.attn_pdrop = request.dropout;
  const auto tokenizer = gpt2::Tokenizer::from_pretrained(folder);
  if (request.shows_ids) {
    for (const std::int64_t id : request.scored_file.empty() ? tokenizer.encode(request.prompt)
                                                             : tokens_of_file(request.scored_file, tokenizer))
      std::printf("%" PRId64 "\n", id);
    return;
  }
  const Tokens text = trains ? tokens_of_file(request.training_file, tokenizer) : Tokens{};
  gpt2::Model model = gpt2::from_pretrained(folder, config);
  model.to(options.device);

  examples::Profiling profiling(options);
  if (trains) {
    const fs::path saved = request.saved_folder.empty() ? "gpt2-finetuned" : request.saved_folder;
    // First, so that a folder that cannot be written costs no training.
    fs::create_directories(saved);
    if (access(saved.c_str(), W_OK) != 0) throw gw::Error(saved.string() + ": cannot be written");
    finetune(model, text, request, precision, options.compile);
    gpt2::save_pretrained(model, saved);
    copy_text_settings(folder, saved);
    std::printf("saved to %s\n", saved.c_str());
  } else {
    infer(model, tokenizer, request, precision);
  }
  profiling.finish();
  examples::report_memory(options.device);
}

}  // namespace

int main(int argc, char** argv) {
  Request request;
  return examples::run_example(
      argc, argv, "Continues a prompt with GPT-2. The text goes to standard output, and the figures to standard error.",
      {.epochs = 0},
      {{"--prompt", &request.prompt, "The text to continue; with none, a new document starts"},
       {"--tokens", &request.tokens, "The most tokens to add"},
       {"--greedy", &request.sampling.greedy, "Always take the likeliest token"},
       {"--temperature", &request.sampling.temperature, "Divides the logits; 0 is greedy", true},
       {"--top-k", &request.sampling.top_k, "Draw from this many of the likeliest tokens; 0 for all", true},
       {"--top-p", &request.sampling.top_p, "Of those, from the fewest whose chances reach this"},
       {"--batch", &request.batch, "Continuations at once, or windows in a step of --finetune"},
       {"--precision", &request.precision, "float32, bfloat16, float16 or int8; --finetune takes the first three"},
       {"--model", &request.folder,
        "A folder as transformers saves it, or a name on the Hub; by default openai-community/gpt2"},
       {"--logits", &request.logits_file, "Also save the prompt's logits, as a .npy file"},
       {"--ids", &request.shows_ids, "Only print the token ids of the prompt, or of --perplexity's file"},
       {"--perplexity", &request.scored_file, "Print the perplexity on this text file"},
       {"--finetune", &request.training_file, "Train on this text file, with AdamW"},
       {"--save", &request.saved_folder, "The folder for the fine-tuned model; by default gpt2-finetuned"},
       {"--steps", &request.steps, "Steps to train; 0 for one pass over the text", true},
       {"--length", &request.length, "Tokens in a window"},
       {"--lr", &request.lr, "The learning rate"},
       {"--dropout", &request.dropout, "The chance of each dropout while training", true},
       {"--recompute", &request.recomputes, "Train in less memory, with activation checkpointing"}},
      [&](const auto& options) { run(request, options); });
}

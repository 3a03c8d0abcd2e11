// Puts a model from the Hugging Face Hub into its cache, and prints the folder.
#include <cstdio>

#include "shared/hub_models.hpp"
#include "shared/options.hpp"

int main(int argc, char** argv) {
  std::vector<std::string> names;
  std::string revision = "main";
  return examples::run_example(
      argc, argv, "Downloads a model's settings, tokenizer and safetensors, or the files that are named.",
      {.epochs = 0, .times_itself = true},
      {{"names", &names, "OWNER/MODEL, and then any of its files"},
       {"--revision", &revision, "A branch, a tag or a commit"}},
      [&](const auto& /*options*/) {
        const std::vector<std::string> files(names.begin() + 1, names.end());
        std::puts((files.empty() ? examples::download_model(names[0], revision)
                                 : gradwell::hub::download(names[0], files, examples::hub_options(revision)))
                      .c_str());
      });
}

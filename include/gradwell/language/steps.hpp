// What the stages of tokenizer.json share. Each stage is one step, or a Sequence of them.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "gradwell/language/json_file.hpp"
#include "gradwell/language/pattern.hpp"

namespace gradwell::detail {

/// One step's settings.
struct TokenizerStep {
  const std::string& file;
  const char* stage;
  const nlohmann::json& json;
  std::string type = json.at("type");

  template <class T>
  [[nodiscard]] T get(const char* name) const {
    return setting_as<T>(file, name, json.at(name));
  }
  /// A null counts as absent.
  template <class T>
  [[nodiscard]] T get(const char* name, const T& fallback) const {
    return json.contains(name) && !json[name].is_null() ? get<T>(name) : fallback;
  }

  [[nodiscard]] bool is_literal() const { return json.at("pattern").contains("String"); }
  [[nodiscard]] std::string expression() const { return json.at("pattern").at(is_literal() ? "String" : "Regex"); }
  [[nodiscard]] Pattern pattern() const {
    return is_literal() ? Pattern::literal(expression()) : Pattern(expression());
  }

  /// Metaspace's: "always", "first" or "never".
  [[nodiscard]] std::string prepend_scheme() const {
    const auto scheme = get<std::string>("prepend_scheme", get("add_prefix_space", true) ? "always" : "never");
    if (scheme != "always" && scheme != "first" && scheme != "never") refuse("prepend_scheme", scheme);
    return scheme;
  }

  [[noreturn]] void refuse() const { refuse(stage, type); }
  [[noreturn]] void refuse(const char* setting, const std::string& value) const {
    fail({file, ": the ", setting, " ", excerpt(value), " is not supported"});
  }
};

/// The steps of a stage, in order. `list` is the key under which its Sequence keeps them.
inline std::vector<TokenizerStep> steps_of(const std::string& file, const nlohmann::json& tokenizer, const char* stage,
                                           const char* list) {
  std::vector<TokenizerStep> steps;
  if (!tokenizer.contains(stage) || tokenizer[stage].is_null()) return steps;
  for (std::vector<const nlohmann::json*> left{&tokenizer[stage]}; !left.empty();) {
    const nlohmann::json& step = *left.back();
    left.pop_back();
    if (step.at("type") != "Sequence") {
      steps.push_back({file, stage, step});
      continue;
    }
    for (auto inner = step.at(list).rbegin(); inner != step.at(list).rend(); ++inner) left.push_back(&*inner);
  }
  return steps;
}

using Normalizer = std::function<std::string(std::string_view)>;

}  // namespace gradwell::detail

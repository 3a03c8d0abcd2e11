// A comparison as one HTML page that needs no other file and runs no script.
#pragma once

#include <string>

#include "wording.hpp"

namespace examples::hardware {

inline std::string charts_of(const Comparison& comparison) {
  std::vector<double> batches;
  for (const Row& row : comparison.hardware[0].rows) batches.push_back(static_cast<double>(row.batch));
  const auto chart = [&](const char* title, double (*value)(const Row&), bool is_energy = false) {
    html::LogChart result{title, "batch", batches, {}};
    for (int color = 0; const Hardware& one : comparison.hardware) {
      html::Series series{one.label(), {}, color++, one.basis == Basis::estimated};
      for (const Row& row : one.rows) series.y.push_back(value(row));
      if (is_energy && std::ranges::any_of(one.rows, &Row::is_power_assumed)) series.name += ", assumed power";
      if (!series.y.empty()) result.series.push_back(series);
    }
    return result;
  };
  html::LogChart latency = chart("Latency of a batch at p99, in µs", [](const Row& row) { return row.p99 * 1e6; });
  latency.limit = comparison.budget * 1e6;
  latency.limit_name = "budget";
  return "<div class='charts'>" + html::log_figure(latency) +
         html::log_figure(chart("Samples a second", [](const Row& row) { return row.throughput(); })) +
         html::log_figure(chart(
             "Energy a sample, in µJ", [](const Row& row) { return row.joules_per_sample() * 1e6; }, true)) +
         "</div>\n";
}

inline std::string section_on(const Comparison& comparison, const Hardware& one) {
  std::string text = "<h2>" + one.label() + (one.basis == Basis::absent ? ": not measured" : "") + "</h2><p>" +
                     html::escaped(one.description) + "</p>\n";
  if (one.basis == Basis::absent) return text;
  text += "<div class='wide'><table>";
  for (const char* tag = "<th>"; const auto& cells : table_of(comparison, one)) {
    text += "<tr>";
    for (const std::string& cell : cells) text.append(tag).append(cell);
    tag = "<td>";
  }
  return text + "</table></div>\n";
}

inline std::string page_of(const Comparison& comparison) {
  std::vector<std::pair<std::string, std::string>> winners;
  std::string advice;
  for (std::size_t i = 0; i < goal_names.size(); ++i) {
    const auto goal = static_cast<Goal>(i);
    winners.emplace_back(std::string("For ") + goal_names[i], comparison.best_for(goal, true).hardware->label());
    advice += "<li><b>" + winners.back().first + ":</b> " + advice_for(comparison, goal);
  }
  std::string body = "<p>" + html::escaped(comparison.model) + "</p>\n" + html::headline(winners) + "<ul>" + advice;
  body += "</ul>\n<h2>Against a budget of " + quantity(comparison.budget, "s") + "</h2><ul>";
  for (const Hardware& one : comparison.hardware)
    body += "<li><b>" + one.label() + ":</b> " + verdict_on(comparison, one);
  body += "</ul>\n" + charts_of(comparison);
  for (const Hardware& one : comparison.hardware) body += section_on(comparison, one);
  body +=
      "<h2>Method</h2><p>An MLP runs in float32, and an ONNX model in its own types. It runs through "
      "gradwell::compile, one batch at a time, and each call is "
      "timed alone. A GPU's latency includes both transfers. Its parts are timed apart, with a wait after each, so "
      "they may add up to more. Speed-up is over the CPU's mean. RAPL counts whole processors and their memory, and "
      "NVML a whole board, to about 10%, with whatever else runs on them. A GPU's energy leaves out its host's. "
      "Assumed power is a setting, and was not measured. The FPGA's figures are an estimate for 16-bit fixed point, "
      "with no host and with inputs that arrive on its own links: nothing was synthesized or run.</p>\n";
  return html::page("Which hardware should run this model?", body);
}

}  // namespace examples::hardware

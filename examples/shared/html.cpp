#include "html.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>

#ifdef WITH_PNG
#include <png.h>
#endif

namespace examples::html {
namespace {

/// Round numbers that enclose some values.
struct Axis {
  double low = 0;
  double step = 1;
  int steps = 1;

  Axis(const std::vector<double>& values, double least_step) {
    double high = -HUGE_VAL;
    low = HUGE_VAL;
    for (const double value : values) {
      if (!std::isfinite(value)) continue;
      low = std::min(low, value);
      high = std::max(high, value);
    }
    if (low > high) low = high = 0;
    const double wanted =
        std::max({(high - low) / 5, least_step, std::abs(high) * 1e-3, high == low && high == 0 ? 1 : 1e-300});
    const double unit = std::pow(10, std::floor(std::log10(wanted)));
    step = unit * (wanted <= unit ? 1 : wanted <= 2 * unit ? 2 : wanted <= 5 * unit ? 5 : 10);
    low = std::floor(low / step) * step;
    steps = std::max(1, static_cast<int>(std::ceil((high - low) / step)));
  }

  [[nodiscard]] double tick(int index) const { return std::round(low / step + index) * step + 0.0; }
  [[nodiscard]] double share(double value) const { return (value - low) / (step * steps); }
};

std::string x_at(double share) { return number("%.1f", 62 + 392 * share); }
std::string y_at(double share) { return number("%.1f", 230 - 218 * share); }

std::string start_figure(const std::string& title, const std::string& x_name) {
  return "<figure><figcaption>" + escaped(title) + "</figcaption><svg viewBox='0 0 480 272' role='img' aria-label='" +
         escaped(title) + "'><text x='258' y='267' text-anchor='middle'>" + escaped(x_name) + "</text>";
}

std::string y_tick(const std::string& y, const std::string& label) {
  return "<line x1='62' x2='454' y1='" + y + "' y2='" + y + "'/><text x='55' dy='4' text-anchor='end' y='" + y + "'>" +
         label + "</text>";
}

std::string x_tick(const std::string& x, double value) {
  return "<text y='248' text-anchor='middle' x='" + x + "'>" + number("%g", value) + "</text>";
}

std::string classes_of(const Series& series) {
  return "color" + std::to_string(series.color) + (series.is_dashed ? " dashed" : "");
}

std::string legend_of(const std::vector<Series>& all) {
  std::string legend;
  for (const Series& series : all)
    legend += "<span class='key " + classes_of(series) + "'>" + escaped(series.name) + "</span> ";
  return legend;
}

constexpr std::string_view style = R"(
:root { color-scheme: light dark; --ink: #1c2430; --soft: #5d6878; --line: #d9dee6; --paper: #fff; --main: #2563c9; }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e8ee; --soft: #9aa5b4; --line: #39424f; --paper: #161b22; --main: #6ea8ff; } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h2 { margin: 2.2rem 0 .3rem; font-size: 1.2rem; } p, dt, small { color: var(--soft); } a { color: var(--main); }
dl { display: flex; flex-wrap: wrap; gap: .5rem 2.5rem; } dd { margin: 0; font-size: 1.5rem; font-weight: 600; }
figure { margin: 0; } .charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(22rem, 100%), 1fr)); gap: 1.5rem; }
.charts figcaption { font-weight: 600; } svg text { fill: var(--soft); font-size: 12px; } svg line { stroke: var(--line); }
svg polyline { fill: none; stroke: var(--main); stroke-width: 2; } svg circle { fill: var(--main); } svg .diagonal { stroke: var(--soft); }
.color1 { --main: #1f9d63; } .color2 { --main: #d9760b; } .dashed polyline, svg .limit { stroke-dasharray: 6 4; } svg .limit { stroke: var(--ink); }
.key { margin-right: 1rem; font-size: 13px; white-space: nowrap; } .key::before { content: ''; display: inline-block; width: 1.4rem; margin: 0 .4rem .25rem 0; border-top: 2px solid var(--main); } .key.dashed::before { border-top-style: dashed; }
.wide { overflow-x: auto; } table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal; }
th, td { padding: .25rem .6rem; text-align: right; border-bottom: 1px solid var(--line); }
.pictures { display: grid; grid-template-columns: repeat(auto-fill, minmax(7rem, 1fr)); gap: 1rem; font-size: 13px; }
.pictures img { width: 100%; image-rendering: pixelated; border-radius: 4px; }
)";

}  // namespace

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char letter : text) {
    const bool is_markup = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    is_markup ? safe += "&#" + std::to_string(+letter) + ";" : safe += letter;
  }
  return safe;
}

std::string number(const char* format, double value) {
  std::array<char, 400> text{};
  (void)std::snprintf(text.data(), text.size(), format, value);
  return text.data();
}

std::string data_url(std::string_view type, std::string_view bytes) {
  constexpr std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string url = "data:" + std::string(type) + ";base64,";
  for (std::size_t first = 0; first < bytes.size(); first += 3) {
    const std::string_view group = bytes.substr(first, 3);
    unsigned bits = 0;
    for (std::size_t i = 0; i < 3; ++i)
      bits = bits << 8U | (i < group.size() ? static_cast<std::uint8_t>(group[i]) : 0U);
    for (std::size_t i = 0; i < 4; ++i) url += i <= group.size() ? digits[bits >> (18 - 6 * i) & 63U] : '=';
  }
  return url;
}

std::string png_url([[maybe_unused]] const gradwell::Tensor<std::uint8_t>& image) {
#ifdef WITH_PNG
  const std::vector<std::uint8_t> pixels = image.permute({1, 2, 0}).to_vector();
  constexpr std::array<png_uint_32, 4> formats{PNG_FORMAT_GRAY, PNG_FORMAT_GA, PNG_FORMAT_RGB, PNG_FORMAT_RGBA};
  png_image header{};
  header.version = PNG_IMAGE_VERSION;
  header.format = formats.at(image.size(0) - 1);
  header.height = image.size(1);
  header.width = image.size(2);
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(header);
  std::string png(size, '\0');
  if (png_image_write_to_memory(&header, png.data(), &size, 0, pixels.data(), 0, nullptr) == 0)
    throw gradwell::Error(std::string("a picture could not be encoded: ") + header.message);
  return data_url("image/png", png.substr(0, size));
#else
  return {};
#endif
}

std::string figure(const Chart& chart) {
  std::vector<double> both = chart.x;
  both.insert(both.end(), chart.y.begin(), chart.y.end());
  const Axis across(chart.is_scatter ? both : chart.x, chart.is_scatter ? 0 : 1);
  const Axis up(chart.is_scatter ? both : chart.y, 0);
  const auto x = [&](double value) { return x_at(across.share(value)); };
  const auto y = [&](double value) { return y_at(up.share(value)); };

  std::string svg = start_figure(chart.title, chart.x_name);
  for (int i = 0; i <= up.steps; ++i) svg += y_tick(y(up.tick(i)), number("%g", up.tick(i)));
  for (int i = 0; i <= across.steps; ++i) svg += x_tick(x(across.tick(i)), across.tick(i));
  if (chart.is_scatter) svg += "<line class='diagonal' x1='62' y1='230' x2='454' y2='12'/>";
  std::string curve;
  for (std::size_t i = 0; i < std::min(chart.x.size(), chart.y.size()); ++i) {
    if (!std::isfinite(chart.x[i]) || !std::isfinite(chart.y[i])) continue;
    curve += x(chart.x[i]) + "," + y(chart.y[i]) + " ";
    svg += "<circle cx='" + x(chart.x[i]) + "' cy='" + y(chart.y[i]) +
           (chart.is_scatter ? "' r='2' opacity='.5'>" : "' r='3'>");
    svg += "<title>" + number("%g: ", chart.x[i]) + number("%g", chart.y[i]) + "</title></circle>";
  }
  return svg + (chart.is_scatter ? "" : "<polyline points='" + curve + "'/>") + "</svg></figure>\n";
}

std::string log_figure(const LogChart& chart) {
  std::vector<double> all(chart.limit > 0 ? 1 : 0, chart.limit);
  for (const Series& series : chart.series) all.insert(all.end(), series.y.begin(), series.y.end());
  const auto [least, most] = std::ranges::minmax(all);
  const double low = std::floor(std::log10(least));
  const double decades = std::max(std::ceil(std::log10(most)) - low, 1.0);
  const auto y = [&](double value) { return y_at((std::log10(value) - low) / decades); };
  const auto x = [&](double value) {
    return x_at(chart.x.size() == 1 ? 0.5
                                    : std::log(value / chart.x.front()) / std::log(chart.x.back() / chart.x.front()));
  };

  std::string svg = start_figure(chart.title, chart.x_name);
  for (int decade = 0; decade <= static_cast<int>(decades); ++decade) {
    const double value = std::pow(10, low + decade);
    svg += y_tick(y(value), value >= 1e6 ? number("%g M", value / 1e6) : number("%g", value));
  }
  for (const double value : chart.x) svg += x_tick(x(value), value);
  if (chart.limit > 0) {
    svg += "<line class='limit' x1='62' x2='454' y1='" + y(chart.limit) + "' y2='" + y(chart.limit) + "'/>";
    svg += "<text x='66' dy='-5' y='" + y(chart.limit) + "'>" + escaped(chart.limit_name) + "</text>";
  }
  for (const Series& series : chart.series) {
    std::string curve;
    svg += "<g class='" + classes_of(series) + "'>";
    for (std::size_t i = 0; i < series.y.size(); ++i) {
      curve += x(chart.x[i]) + "," + y(series.y[i]) + " ";
      svg += "<circle r='3' cx='" + x(chart.x[i]) + "' cy='" + y(series.y[i]) + "'><title>" + escaped(series.name) +
             number(": %.3g", series.y[i]) + "</title></circle>";
    }
    svg += "<polyline points='" + curve + "'/></g>";
  }
  return svg + "</svg>" + legend_of(chart.series) + "</figure>\n";
}

std::string curves_figure(const Curves& chart) {
  std::vector<double> all;
  for (const Series& series : chart.series) all.insert(all.end(), series.y.begin(), series.y.end());
  const Axis across(chart.x, 0);
  const Axis up(all, 0);
  std::string svg = start_figure(chart.title, chart.x_name);
  for (int i = 0; i <= up.steps; ++i) svg += y_tick(y_at(up.share(up.tick(i))), number("%g", up.tick(i)));
  for (int i = 0; i <= across.steps; ++i) svg += x_tick(x_at(across.share(across.tick(i))), across.tick(i));
  for (const Series& series : chart.series) {
    svg += "<g class='" + classes_of(series) + "'><polyline points='";
    for (std::size_t i = 0; i < std::min(chart.x.size(), series.y.size()); ++i) {
      if (std::isfinite(series.y[i])) svg += x_at(across.share(chart.x[i])) + "," + y_at(up.share(series.y[i])) + " ";
    }
    svg += "'/></g>";
  }
  return svg + "</svg>" + legend_of(chart.series) + "</figure>\n";
}

std::string heat_figure(const HeatMap& chart) {
  std::string svg = start_figure(chart.title, chart.x_name);
  for (const double share : {0.0, 0.25, 0.5, 0.75, 1.0}) {
    svg += x_tick(x_at(share), std::lerp(chart.x_range.first, chart.x_range.second, share));
    svg += y_tick(y_at(share), number("%g", std::lerp(chart.y_range.first, chart.y_range.second, share)));
  }
  // In this group, a cell is a unit square.
  svg += "<g shape-rendering='crispEdges' transform='translate(62 230) scale(" +
         number("%g", 392.0 / static_cast<double>(chart.columns.size())) +
         number(" %g)'>", -218.0 / static_cast<double>(chart.columns.at(0).size()));
  for (std::size_t x = 0; x < chart.columns.size(); ++x) {
    for (std::size_t y = 0; y < chart.columns[x].size(); ++y) {
      const double value = chart.columns[x][y];
      svg += "<path d='M" + std::to_string(x) + " " + std::to_string(y) + "h1v1h-1z' fill='hsl(" +
             (value < 0 ? "217" : "31") + number(",80%%,%.0f%%)'/>", 97 - 52 * std::fmin(std::abs(value), 1));
    }
  }
  return svg + "</g></svg></figure>\n";
}

std::string headline(const std::vector<std::pair<std::string, std::string>>& figures) {
  std::string text = "<dl>";
  for (const auto& [name, value] : figures)
    text.append("<div><dt>").append(name).append("</dt><dd>").append(value) += "</dd></div>";
  return text + "</dl>\n";
}

std::string page(std::string_view title, std::string_view body) {
  std::string text =
      "<!doctype html>\n<html lang='en'><head><meta charset='utf-8'>"
      "<meta name='viewport' content='width=device-width, initial-scale=1'>\n"
      "<meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; img-src data:; style-src "
      "'unsafe-inline'\">\n";
  text.append("<title>" + escaped(title) + "</title><style>").append(style);
  return text.append("</style></head><body>\n<h1>" + escaped(title) + "</h1>\n").append(body) + "</body></html>\n";
}

}  // namespace examples::html

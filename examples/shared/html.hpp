// The parts that a report is made of: escaped text, inline pictures and SVG charts.
#pragma once

#include <cstdint>
#include <gradwell/gradwell.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace examples::html {

/// Safe between tags and in quoted attributes.
std::string escaped(std::string_view text);
/// With a printf format for one double.
std::string number(const char* format, double value);
std::string data_url(std::string_view type, std::string_view bytes);
/// Of bytes [channels, height, width]. Empty in a build without libpng.
std::string png_url(const gradwell::Tensor<std::uint8_t>& image);

struct Chart {
  std::string title;
  std::string x_name;
  std::vector<double> x;
  std::vector<double> y;
  bool is_scatter = false;  ///< points around the diagonal, and not a curve over whole numbers
};

struct Series {
  std::string name;
  std::vector<double> y;
  int color = 0;  ///< 0, 1 or 2
  bool is_dashed = false;
};

/// Both axes are logarithmic, so all values are above 0.
struct LogChart {
  std::string title;
  std::string x_name;
  std::vector<double> x;
  std::vector<Series> series;
  double limit = 0;  ///< if above 0, a line across, with this name
  std::string limit_name = {};
};

/// Lines on linear axes, with no mark at each point. A series may end early, and skips values that are not finite.
struct Curves {
  std::string title;
  std::string x_name;
  std::vector<double> x;
  std::vector<Series> series;
};

/// Values from -1 to 1 on an even grid, in blue below 0 and orange above.
struct HeatMap {
  std::string title;
  std::string x_name;
  std::pair<double, double> x_range;
  std::pair<double, double> y_range;
  std::vector<std::vector<double>> columns;  ///< from left to right, each from the bottom up
};

std::string figure(const Chart& chart);
std::string log_figure(const LogChart& chart);
std::string curves_figure(const Curves& chart);
std::string heat_figure(const HeatMap& chart);
/// Large figures in a row, each under its name. Both are HTML.
std::string headline(const std::vector<std::pair<std::string, std::string>>& figures);
std::string page(std::string_view title, std::string_view body);

}  // namespace examples::html

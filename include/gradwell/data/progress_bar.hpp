#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <utility>

#include "gradwell/base/error.hpp"

#if GRADWELL_POSIX
#include <sys/ioctl.h>
#include <unistd.h>
#elif defined(_WIN32)
#include <io.h>
#endif

namespace gradwell::data {

/// Options of `ProgressBar`.
struct ProgressOptions {
  std::string description = {};  ///< text to show before the bar
  std::FILE* file = stderr;      ///< the stream to draw on
};

/// A progress bar for a terminal, which erases its line when it is closed or destroyed. It writes nothing to a pipe or
/// a log file.
class ProgressBar {
 public:
  /// Starts the clock for `total` steps. Nothing is drawn before the first `update`.
  /// @throws Error if `total` is negative.
  explicit ProgressBar(std::int64_t total, ProgressOptions options = {})
      : total_(total), options_(std::move(options)), columns_(terminal_columns(options_.file)) {
    if (total < 0) detail::fail({"ProgressBar: the total must be 0 or more, but is ", total});
  }
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { close(); }

  /// Counts `steps` more as done, and redraws the bar at most ten times a second.
  void update(std::int64_t steps = 1) {
    done_ += steps;
    if (columns_ == 0) return;
    const Clock::time_point now = Clock::now();
    if (drawn_ && now - last_draw_ < std::chrono::milliseconds(100)) return;
    last_draw_ = now;
    drawn_ = true;
    // A line that wrapped could not be redrawn.
    write("\r" + line(now).substr(0, columns_ - 1) + "\x1b[K");
  }

  /// Sets the text to show after the bar, from the next redraw on.
  void set_postfix(std::string text) { postfix_ = std::move(text); }

  /// Erases the bar. Later updates draw nothing.
  void close() {
    if (std::exchange(drawn_, false)) write("\r\x1b[K");
    columns_ = 0;
  }

 private:
  using Clock = std::chrono::steady_clock;

  /// The terminal's width, or 0 if `file` is not a terminal that can redraw a line.
  static std::size_t terminal_columns(std::FILE* file) {
    const char* kind = std::getenv("TERM");
    if (file == nullptr || (kind != nullptr && std::string_view(kind) == "dumb")) return 0;
#if GRADWELL_POSIX
    if (isatty(fileno(file)) == 0) return 0;
    winsize size{};
    return ioctl(fileno(file), TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
#elif defined(_WIN32)
    return _isatty(_fileno(file)) != 0 ? 80 : 0;
#else
    return 0;
#endif
  }

  [[nodiscard]] std::string line(Clock::time_point now) const {
    constexpr std::size_t width = 24;
    const double share =
        total_ == 0 ? 1 : std::clamp(static_cast<double>(done_) / static_cast<double>(total_), 0.0, 1.0);
    const auto filled = static_cast<std::size_t>(share * width);
    const double elapsed = std::chrono::duration<double>(now - start_).count();
    const auto seconds_left = static_cast<std::int64_t>(share > 0 ? std::min(elapsed / share - elapsed, 1e9) : 0);
    return detail::join({options_.description, options_.description.empty() ? "[" : " [", std::string(filled, '#'),
                         std::string(width - filled, '.'), "] ", done_, "/", total_, ", ", seconds_left, " s left ",
                         postfix_});
  }

  void write(std::string_view text) const {
    std::fwrite(text.data(), 1, text.size(), options_.file);
    std::fflush(options_.file);
  }

  std::int64_t total_;
  std::int64_t done_ = 0;
  ProgressOptions options_;
  std::size_t columns_;
  std::string postfix_;
  bool drawn_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_draw_;
};

}  // namespace gradwell::data

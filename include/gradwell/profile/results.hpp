// What a profiler found, as a table and as a trace.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "gradwell/profile/printable.hpp"
#include "gradwell/runtime/device.hpp"

namespace gradwell {

/// The totals of one op, in one phase, on one device.
struct OpProfile {
  std::string op;          ///< the name of the op or user kernel
  std::string phase;       ///< "forward", "backward", or "update" for an optimizer
  Device device;           ///< where it ran
  std::int64_t calls = 0;  ///< launches; a derivative counts as one, however many launches it takes
  double seconds = 0;      ///< total time of all calls
  double flops = 0;        ///< estimated total of floating-point operations (a count, not a rate)
  double bytes = 0;        ///< estimated total of bytes read and written
};

namespace detail {

/// One launch. Times are in seconds from the profiler's start.
struct ProfileSpan {
  std::size_t row;
  double begin;
  double seconds;
};

struct ProfileResults {
  struct Region {
    std::string name;
    double begin;
    double end;  ///< negative while it is open
  };

  std::vector<OpProfile> rows;
  std::vector<ProfileSpan> spans;
  std::vector<Region> regions;
  double seconds = 0;

  GRADWELL_LAZY std::size_t row_for(std::string_view op, std::string_view phase, Device device) {
    for (std::size_t row = 0; row < rows.size(); ++row) {
      if (rows[row].op == op && rows[row].phase == phase && rows[row].device == device) return row;
    }
    rows.push_back({std::string(op), std::string(phase), device});
    return rows.size() - 1;
  }

  GRADWELL_LAZY
  [[nodiscard]] std::vector<OpProfile> slowest_first() const {
    std::vector<OpProfile> sorted;
    for (const OpProfile& row : rows) {
      std::size_t place = 0;
      while (place < sorted.size() && sorted[place].seconds >= row.seconds) ++place;
      sorted.insert(sorted.begin() + place, row);
    }
    return sorted;
  }

  GRADWELL_LAZY
  [[nodiscard]] std::string table(std::size_t row_limit) const {
    double in_ops = 0;
    std::size_t name_width = 2;
    for (const OpProfile& row : rows) {
      in_ops += row.seconds;
      name_width = std::max(name_width, count_characters(printable(row.op)));
    }
    std::string text;
    const auto line = [&](std::initializer_list<std::string> cells) {
      for (std::size_t column = 0; const std::string& cell : cells) {
        const std::size_t width = column == 0 ? name_width + 2 : column < 3 ? 9 : 11;
        const std::size_t length = count_characters(cell);
        const std::string gap(std::max(width, length + 1) - length, ' ');
        text += column++ < 3 ? cell + gap : gap + cell;
      }
      text += '\n';
    };
    line({"op", "phase", "device", "calls", "ms", "share", "GFLOP/s", "MB", "GB/s"});
    for (std::size_t shown = 0; const OpProfile& row : slowest_first()) {
      if (shown++ == row_limit) break;
      const auto rate = [&](double amount) {
        return amount > 0 && row.seconds > 0 ? with_decimals(amount / row.seconds / 1e9, 1) : "-";
      };
      line({printable(row.op), row.phase, to_string(row.device), join({row.calls}), with_decimals(row.seconds * 1e3, 3),
            with_decimals(in_ops > 0 ? 100 * row.seconds / in_ops : 0, 1) + "%", rate(row.flops),
            with_decimals(row.bytes / 1e6, 2), rate(row.bytes)});
    }
    if (rows.size() > row_limit) text += join({"and ", rows.size() - row_limit, " more\n"});
    return join({text, with_decimals(in_ops * 1e3, 3), " ms in ops, of ", with_decimals(seconds * 1e3, 3), " ms\n"});
  }

  /// Each device has a track, and the regions have another.
  GRADWELL_LAZY
  [[nodiscard]] std::string chrome_trace() const {
    std::string text = R"({"displayTimeUnit":"ms","traceEvents":[)"
                       "\n"
                       R"({"ph":"M","pid":1,"name":"process_name","args":{"name":"gradwell"}})";
    std::vector<int> named;
    const auto event = [&](int track, const std::string& track_name, const std::string& name, std::string_view kind,
                           double begin, double length) {
      const std::string start = join({",\n", R"({"pid":1,"tid":)", track});
      if (std::find(named.begin(), named.end(), track) == named.end()) {
        named.push_back(track);
        text += join({start, R"(,"ph":"M","name":"thread_name","args":{"name":")", track_name, "\"}}"});
      }
      text += join({start, R"(,"ph":"X","name":)", json_quoted(name), R"(,"cat":")", kind, R"(","ts":)",
                    with_decimals(begin * 1e6, 3), R"(,"dur":)", with_decimals(length * 1e6, 3), "}"});
    };
    for (const Region& region : regions) {
      event(1, "regions", region.name, "region", region.begin, (region.end < 0 ? seconds : region.end) - region.begin);
    }
    for (const ProfileSpan& span : spans) {
      const OpProfile& row = rows[span.row];
      event(row.device.is_cpu() ? 2 : 3 + row.device.index(), to_string(row.device),
            row.phase == "backward" ? row.op + " (backward)" : row.op, row.phase, span.begin, span.seconds);
    }
    return text + "\n]}\n";
  }
};

}  // namespace detail
}  // namespace gradwell

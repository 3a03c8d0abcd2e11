// Reads a file, which may be gzipped, as UTF-8, and splits it into rows and cells, with RFC 4180's quotes.
#pragma once

#include <iconv.h>

#include "gradwell/io/csv.hpp"
#include "gradwell/io/csv/numbers.hpp"
#include "gradwell/io/input_file.hpp"

namespace gradwell::detail {

inline std::int64_t count_lines(std::string_view text) {
  return std::max(std::ranges::count(text, '\n'), std::ranges::count(text, '\r'));
}

/// Converts the file in pieces, so that the whole text is never in memory.
class CsvText : public InputFile {
 public:
  CsvText(const std::filesystem::path& path, const data::CsvOptions& options) : InputFile(path), options_(options) {
    raw_.resize(size_ = read(raw_.data(), raw_.size()));
    if (raw_ == "PK\3" || raw_ == "\xD0\xCF\x11")
      fail({name(), ": this is a workbook or an archive: save the sheet as CSV"});
    if (encoding_.empty() && (raw_.starts_with("\xFF\xFE") || raw_.starts_with("\xFE\xFF"))) encoding_ = "UTF-16";
    if (encoding_.empty() || raw_ == "\uFEFF") encoding_ = "UTF-8";
    iconv_t opened = iconv_open("UTF-8", encoding_.c_str());
    if (reinterpret_cast<std::intptr_t>(opened) == -1) fail({name(), ": no encoding is named ", excerpt(encoding_)});
    converter_.reset(opened);
  }

  /// Extends `rest`, the unread end of the text after `lines` lines, by one piece. False if it was the last.
  bool extend(std::string_view& rest, std::int64_t lines) {
    const std::size_t start = rest.size(), kept = raw_.size();
    raw_.resize(kept + (1U << 15));
    raw_.resize(kept + read(&raw_[kept], raw_.size() - kept));
    size_ += raw_.size() - kept;
    if (std::cmp_greater(std::max(stored_size(), size_), options_.max_bytes))
      fail({name(), ": it is larger than the limit, max_bytes = ", options_.max_bytes});
    const bool has_more = raw_.size() > kept;
    std::size_t unread = raw_.size(), room = 4 * unread + 16;
    text_.erase(0, text_.size() - start).resize(start + room);
    char *from = raw_.data(), *to = &text_[start];
    // With no input left, the call flushes. EINVAL is a character that goes on in the next piece.
    const std::size_t status = iconv(converter_.get(), unread > 0 ? &from : nullptr, &unread, &to, &room);
    const bool is_bad = status == static_cast<std::size_t>(-1) && (errno != EINVAL || !has_more);
    text_.resize(text_.size() - room);
    raw_.erase(0, raw_.size() - unread);
    rest = text_;
    if (const std::size_t zero = rest.find('\0', start); is_bad || zero != std::string::npos)
      fail({name(), ", line ", lines + 1 + count_lines(rest.substr(0, zero)),
            is_bad ? ": a byte is" : ": zero bytes are", " not ", encoding_,
            " text: set the option encoding to the file's, such as WINDOWS-1252 or UTF-16LE"});
    if (lines == 0) strip(rest, {"\uFEFF"});
    return has_more;
  }

 private:
  const data::CsvOptions& options_;
  std::string encoding_ = options_.encoding, text_;
  std::string raw_ = std::string(3, '\0');  ///< read and not yet converted; at first, room for a byte order mark
  std::uint64_t size_ = 0;
  std::unique_ptr<std::remove_pointer_t<iconv_t>, int (*)(iconv_t)> converter_{nullptr, &iconv_close};
};

struct CsvRow {
  std::int64_t line = 0;  ///< where it starts, counting from 1
  std::size_t used = 0;   ///< the number of cells up to the last one that is not empty
  bool follows_gap = false, starts_quoted = false, spans_lines = false;
  const char* fault = nullptr;
  std::vector<std::string> cells;
};

/// A position in the text. A copy without `source` can look ahead.
struct CsvRows {
  std::string_view rest = {};  ///< what follows the current line
  char delimiter = ',';        ///< a space stands for any run of spaces and tabs
  bool quoting = true;
  CsvText* source = nullptr;  ///< gives what follows `rest`
  std::int64_t line = 0;
  std::string_view text = {};  ///< what is left of the current line

  /// Reads on until `rest` has that many bytes. False if the file ends first.
  bool has(std::size_t bytes) {
    while (rest.size() < bytes && source != nullptr) source = source->extend(rest, line) ? source : nullptr;
    return rest.size() >= bytes;
  }

  bool next_line() {
    if (!has(1)) return false;
    const std::size_t end = std::ranges::find_if(rest, [](char x) { return x == '\n' || x == '\r'; }) - rest.begin();
    if (end + 1 >= rest.size() && source != nullptr) {  // the line, or its "\r\n", may go on in the next piece
      has(2 * rest.size());
      return next_line();
    }
    text = std::exchange(rest, rest.substr(end)).substr(0, end);
    if (!strip(rest, {"\n", "\r\n", "\r"})) strip(text, {"\x1A"}, true);  // DOS's end-of-file mark
    return ++line > 0;
  }

  /// Reads the next row into `row`, reusing its memory, and returns false at the end. It skips empty rows, but not a
  /// lone "", which is pandas' missing value.
  bool next(CsvRow& row) {
    for (bool follows_gap = false; next_line(); follows_gap = true) {
      row = {line, 0, follows_gap, text.starts_with('"'), false, nullptr, std::move(row.cells)};
      std::size_t count = 0;
      do {
        if (++count > 1U << 20) row.fault = "there are more cells than the limit of 1,048,576";
        if (read_cell(count > row.cells.size() ? row.cells.emplace_back() : row.cells[count - 1], row))
          row.used = count;
      } while (row.fault == nullptr && (skip(delimiter) || (delimiter == ' ' && skip('\t'))));
      row.cells.resize(delimiter == ' ' ? std::max<std::size_t>(row.used, 1) : count);
      row.spans_lines = line > row.line;
      if (row.used > 0 || row.fault != nullptr || (row.starts_quoted && count == 1)) return true;
    }
    return false;
  }

  bool skip(char letter) {
    const bool is_next = !text.empty() && text[0] == letter;
    text.remove_prefix(is_next ? 1 : 0);
    return is_next;
  }

  std::string_view take_until(char one, char other) {
    const std::size_t end = std::ranges::find_if(text, [=](char x) { return x == one || x == other; }) - text.begin();
    return std::exchange(text, text.substr(end)).substr(0, end);
  }

  /// Reads one cell, and returns false if it is empty.
  bool read_cell(std::string& cell, CsvRow& row) {
    cell.clear();
    while (skip(' ') || (delimiter != '\t' && skip('\t'))) continue;
    const bool is_quoted = quoting && skip('"');
    for (bool is_open = is_quoted; is_open;) {
      cell += take_until('"', '"');
      const bool ends_line = !skip('"');
      is_open = ends_line ? next_line() : skip('"');
      if (is_open) cell += ends_line ? '\n' : '"';
      if (ends_line && !is_open) row.fault = "a quote is never closed: if it is text, set the option quoting to false";
    }
    const std::string_view outside = take_until(delimiter, delimiter == ' ' ? '\t' : delimiter);
    if (is_quoted && !trimmed(outside).empty()) {  // the quotes were part of the text
      if (line > row.line) row.fault = "a quote runs into another row: if it is text, set the option quoting to false";
      cell = '"' + cell + '"';
    }
    if (const std::string_view kept = trimmed(cell += outside); kept.size() < cell.size()) cell = std::string(kept);
    return !cell.empty();
  }
};

}  // namespace gradwell::detail

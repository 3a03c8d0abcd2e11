// Reads a text file, which may be gzipped, as UTF-8. It reads in chunks, so the whole text is never in memory.
#pragma once

#include <iconv.h>

#include "gradwell/base/text.hpp"
#include "gradwell/io/csv.hpp"
#include "gradwell/io/input_file.hpp"

namespace gradwell::detail {

inline std::int64_t count_lines(std::string_view text) {
  return std::max(std::ranges::count(text, '\n'), std::ranges::count(text, '\r'));
}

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

  /// Adds the next piece to `text`, which starts on `line`. False if it was the last.
  bool append_to(std::string& text, std::int64_t line) {
    const std::size_t start = text.size(), kept = raw_.size();
    raw_.resize(kept + (1U << 15));
    raw_.resize(kept + read(&raw_[kept], raw_.size() - kept));
    size_ += raw_.size() - kept;
    if (std::cmp_greater(std::max(stored_size(), size_), options_.max_bytes))
      fail({name(), ": it is larger than the limit, max_bytes = ", options_.max_bytes});
    const bool has_more = raw_.size() > kept;
    std::size_t unread = raw_.size(), room = 4 * unread + 16;
    text.resize(start + room);
    char *from = raw_.data(), *to = &text[start];
    // With no input left, the call flushes. EINVAL is a character that goes on in the next piece.
    const std::size_t status = iconv(converter_.get(), unread > 0 ? &from : nullptr, &unread, &to, &room);
    const bool is_bad = status == static_cast<std::size_t>(-1) && (errno != EINVAL || !has_more);
    text.resize(text.size() - room);
    raw_.erase(0, raw_.size() - unread);
    if (const std::size_t zero = text.find('\0', start); is_bad || zero != std::string::npos)
      fail({name(), ", line ", line + count_lines(text.substr(0, zero)), is_bad ? ": a byte is" : ": zero bytes are",
            " not ", encoding_, " text: set the option encoding to the file's, such as WINDOWS-1252 or UTF-16LE"});
    if (line == 1 && text.starts_with("\uFEFF")) text.erase(0, 3);
    return has_more;
  }

 private:
  const data::CsvOptions& options_;
  std::string encoding_ = options_.encoding;
  std::string raw_ = std::string(3, '\0');  ///< read and not yet converted; at first, room for a byte order mark
  std::uint64_t size_ = 0;
  std::unique_ptr<std::remove_pointer_t<iconv_t>, int (*)(iconv_t)> converter_{nullptr, &iconv_close};
};

}  // namespace gradwell::detail

// Fetches files of one commit into the cache.
#pragma once

#include <charconv>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

#include "gradwell/hub/cache.hpp"
#include "gradwell/hub/http.hpp"

namespace gradwell {
namespace hub {

/// Options of `hub::download`.
struct DownloadOptions {
  std::string revision = "main";                 ///< a branch, a tag, or a commit's 40 digits
  std::vector<std::string> optional_files = {};  ///< fetched too, where the repository has them
  bool local_files_only = false;                 ///< uses only the cache, as HF_HUB_OFFLINE=1 does
  bool progress = true;                          ///< reports each file on standard error
};

}  // namespace hub

namespace detail {

class HubDownload {
 public:
  HubDownload(const std::string& repository, const hub::DownloadOptions& options)
      : repository_(repository), options_(options), cache_(repository) {
    if (options.local_files_only || is_on("HF_HUB_OFFLINE", variable_or("TRANSFORMERS_OFFLINE", "")))
      why_offline_ = "downloads are turned off";
  }

  std::filesystem::path run(const std::vector<std::string>& files) {
    commit_ = is_hex(options_.revision, 40) ? options_.revision : resolve(files.front());
    // These first: if the rest is there, an earlier run was not cut short before them.
    for (const std::string& name : options_.optional_files) (void)provide(name);
    for (const std::string& name : files) {
      if (!provide(name)) fail_missing(name);
    }
    // Last, so that an interrupted update leaves the older, whole snapshot in use offline.
    if (commit_ != options_.revision) cache_.set_commit(options_.revision, commit_);
    return cache_.snapshot(commit_);
  }

 private:
  static bool is_on(const char* variable, const std::string& fallback = "") {
    const std::string value = lower_case(variable_or(variable, fallback));
    return value == "1" || value == "true" || value == "yes" || value == "on";
  }

  static std::string token() {
    if (is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return "";
    const std::string saved = first_word_in(path_variable_or("HF_TOKEN_PATH", hub_home() / "token"));
    return without_outer_spaces(variable_or("HF_TOKEN", variable_or("HUGGING_FACE_HUB_TOKEN", saved)));
  }

  HubClient& client() {
    if (!client_) client_.emplace(variable_or("HF_ENDPOINT", "https://huggingface.co"), token());
    return *client_;
  }

  std::string path_of(const std::string& revision, const std::string& name) {
    std::string path = join({"/", repository_, "/resolve/", client().escaped(revision)});
    for (const std::filesystem::path& part : std::filesystem::path(name)) path += "/" + client().escaped(part.string());
    return path;
  }

  static std::string cause_of(const HttpResponse& response) {
    if (!response.failure.empty()) return "the hub cannot be reached: " + response.failure;
    const std::string message = response.header("x-error-message");
    return join({"the hub answers ", response.status, message.empty() ? "" : ", " + excerpt(message),
                 response.status == 401 || response.status == 403
                     ? ": check the name, and for a gated or private model, HF_TOKEN"
                 : response.status == 404 ? ": check the names of the model, the revision and the file"
                                          : ""});
  }

  [[noreturn]] void fail_file(const std::string& name, const std::string& cause) const {
    fail({repository_, " at ", excerpt(options_.revision), ": ", excerpt(name), " cannot be downloaded: ", cause});
  }

  [[noreturn]] void fail_missing(const std::string& name) const {
    const bool is_absent = why_offline_.empty() || (!commit_.empty() && cache_.is_absent(commit_, name));
    fail_file(name, is_absent ? "there is no such file"
                              : join({"it is not in ", cache_.folder().string(), ", and ", why_offline_}));
  }

  /// The revision's commit. If the hub is out of reach, the one that it had last.
  std::string resolve(const std::string& name) {
    if (why_offline_.empty()) {
      const HttpResponse response = client().head(path_of(options_.revision, name));
      if (!response.is_outage() && response.status >= 400) fail_file(name, cause_of(response));
      std::string commit = response.header("x-repo-commit");
      if (!response.is_outage() && is_hex(commit, 40)) return commit;
      why_offline_ = response.is_outage() ? cause_of(response) : "the server names no commit, as a hub would";
    }
    std::string commit = cache_.commit_of(options_.revision);
    if (commit.empty()) fail_missing(name);
    return commit;
  }

  /// False if the commit has no such file, or it cannot be asked for.
  bool provide(const std::string& name) {
    if (std::filesystem::exists(cache_.snapshot(commit_) / name)) return true;
    if (!why_offline_.empty() || cache_.is_absent(commit_, name)) return false;
    const HttpResponse response = client().head(path_of(commit_, name));
    if (const std::string code = response.header("x-error-code");
        response.status == 404 && (code.empty() || code == "EntryNotFound")) {
      if (!code.empty()) cache_.note_absent(commit_, name);  // a mirror's bare 404 may not last
      return false;
    }
    if (response.is_outage() || response.status >= 400) fail_file(name, cause_of(response));

    const auto linked_or = [&](const char* linked, const char* plain) {
      return response.header(response.headers.contains(linked) ? linked : plain);
    };
    std::string hash = linked_or("x-linked-etag", "etag");
    hash.erase(0, hash.starts_with("W/") ? 2 : 0);
    std::erase(hash, '"');
    const std::string length = linked_or("x-linked-size", "content-length");
    std::int64_t size = -1;
    std::from_chars(length.data(), length.data() + length.size(), size);
    if (size < 0 || !(is_hex(hash, 40) || is_hex(hash, 64)))
      fail_file(name, "the server gives no size and hash to check it by");

    const FileLock lock(cache_.lock_of(hash));
    if (!std::filesystem::exists(cache_.blob(hash))) fetch(name, hash, size);
    cache_.link(commit_, name, hash);
    return true;
  }

  void fetch(const std::string& name, const std::string& hash, std::int64_t size) {
    const std::filesystem::path partial = RepositoryCache::with_folder(cache_.blob(hash + ".incomplete"));
    // The bytes of an earlier run may be the wrong ones, so those get a second try.
    for (int tries = std::filesystem::exists(partial) ? 2 : 1; tries > 0; --tries) {
      receive(name, partial, size);
      if (has_hash(partial, hash)) return std::filesystem::rename(partial, cache_.blob(hash));
      std::filesystem::remove(partial);
    }
    fail_file(name, "its bytes do not have the hash that the hub gives");
  }

  /// Resumes for as long as each try brings more.
  void receive(const std::string& name, const std::filesystem::path& partial, std::int64_t size) {
    std::ofstream file(partial, std::ios::binary | std::ios::app);
    const auto check_written = [&] {
      if (!file) fail({partial.string(), ": cannot be written: ", std::generic_category().message(errno)});
    };
    check_written();
    auto done = static_cast<std::int64_t>(std::filesystem::file_size(partial));
    if (done < size) report(name, done, size, true);
    for (std::int64_t before = done; done < size; before = done) {
      bool is_first = true;
      const auto take = [&](std::string_view bytes, bool is_partial) {
        if (std::exchange(is_first, false) && !is_partial) std::filesystem::resize_file(partial, done = 0);
        if (std::ssize(bytes) > size - done) fail_file(name, "the server sends more than the size that it gave");
        file << bytes;
        check_written();
        report(name, done += std::ssize(bytes), size, false);
      };
      const HttpResponse response = client().get(path_of(commit_, name), take, done);
      file.flush();
      check_written();
      if (done <= before) fail_file(name, cause_of(response));
    }
  }

  /// A line for each file, and on a terminal a share that counts up.
  void report(const std::string& name, std::int64_t done, std::int64_t size, bool starts) {
    if (!options_.progress) return;
    const auto percent = static_cast<int>(100 * (static_cast<double>(done) / static_cast<double>(size)));
    if (starts) {
      std::fprintf(stderr, "%s %s of %s, %.1f MB\n", done > 0 ? "resuming" : "downloading", name.c_str(),
                   repository_.c_str(), static_cast<double>(size) / 1e6);
    } else if (percent != std::exchange(shown_percent_, percent) && isatty(STDERR_FILENO) != 0) {
      done < size ? std::fprintf(stderr, "%3d%%\r", percent) : std::fputs("    \r", stderr);
    }
  }

  const std::string& repository_;
  const hub::DownloadOptions& options_;
  RepositoryCache cache_;
  std::optional<HubClient> client_;
  std::string why_offline_;  // empty while the hub may be asked
  std::string commit_;
  int shown_percent_ = -1;
};

}  // namespace detail

namespace hub {

/// Whether it has the form of a model's name, such as "openai-community/gpt2".
inline bool is_repository_name(const std::string& name) {
  constexpr std::string_view allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./";
  return name.find_first_not_of(allowed) == std::string::npos && name.find('/') == name.rfind('/') &&
         name.find("--") == std::string::npos && detail::stays_inside(name);
}

/// Puts files of one commit of a model's repository into Hugging Face's cache, which it shares with Python's libraries.
/// It resumes a cut download, and checks each file's hash. If the hub cannot be reached, the cache serves alone.
/// It follows HF_HOME, HF_HUB_CACHE, HF_ENDPOINT, HF_TOKEN and HF_HUB_OFFLINE.
/// @return The folder that holds the files under their own names. They are links, and must not be written.
/// @throws Error if a name is not valid, or one of `files` cannot be had.
inline std::filesystem::path download(const std::string& repository, const std::vector<std::string>& files,
                                      const DownloadOptions& options = {}) try {
  using namespace detail;
  if (!is_repository_name(repository)) fail({"hub: ", excerpt(repository), " is no model's name, such as owner/model"});
  if (files.empty()) fail({"hub: name at least one file of ", repository});
  for (const std::vector<std::string>& names : {files, options.optional_files, {options.revision}}) {
    for (const std::string& name : names) {
      if (!stays_inside(name)) fail({"hub: ", excerpt(name), " is no name of a file or a revision in a repository"});
    }
  }
  return HubDownload(repository, options).run(files);
} catch (const std::filesystem::filesystem_error& error) {
  detail::fail({error.path1().string(), ": the cache cannot be used: ", error.code().message()});
}

}  // namespace hub
}  // namespace gradwell

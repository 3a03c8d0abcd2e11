// Requests to a hub, on libcurl. Redirects are followed here, so that each hop decides for itself about the token.
#pragma once

#include <curl/curl.h>

#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <new>
#include <string>
#include <string_view>
#include <utility>

#include "gradwell/base/error.hpp"
#include "gradwell/base/text.hpp"

namespace gradwell::detail {

struct HttpResponse {
  long status = 0;
  std::string failure;                         ///< libcurl's, if the exchange did not end well
  std::map<std::string, std::string> headers;  ///< by names in lower case

  /// Empty if it is absent.
  [[nodiscard]] std::string header(const std::string& name) const {
    return headers.contains(name) ? headers.at(name) : "";
  }
  /// The hub may well answer later.
  [[nodiscard]] bool is_outage() const { return !failure.empty() || status >= 500 || status == 429; }
};

inline std::string without_outer_spaces(std::string_view text) {
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  return first == std::string_view::npos
             ? ""
             : std::string(text.substr(first, text.find_last_not_of(" \t\r\n") + 1 - first));
}

class HubClient {
 public:
  /// Takes the next bytes of a body. With `is_partial`, the server has started at the offset that was asked for.
  using Sink = std::function<void(std::string_view bytes, bool is_partial)>;

  HubClient(std::string endpoint, std::string token) : endpoint_(std::move(endpoint)), token_(std::move(token)) {
    while (endpoint_.ends_with('/')) endpoint_.pop_back();
    if (!endpoint_.starts_with("https://") && !endpoint_.starts_with("http://"))
      fail({"hub: HF_ENDPOINT must start with https:// or http://"});
    if (token_.find_first_of("\r\n") != std::string::npos) fail({"hub: the token must be one line"});
    if (!curl_) throw std::bad_alloc();
  }

  [[nodiscard]] std::string escaped(const std::string& text) const {
    const std::unique_ptr<char, decltype(&curl_free)> result(curl_easy_escape(curl_.get(), text.c_str(), 0),
                                                             &curl_free);
    if (!result) throw std::bad_alloc();
    return result.get();
  }

  /// It stops at the redirect that describes a large file, since the store behind it knows none of the hub's headers.
  HttpResponse head(const std::string& path) { return follow(path, nullptr, 0); }
  HttpResponse get(const std::string& path, const Sink& sink, std::int64_t offset) {
    return follow(path, &sink, offset);
  }

 private:
  template <class Value>
  void set(CURLoption option, Value value) {
    (void)curl_easy_setopt(curl_.get(), option, value);
  }

  HttpResponse follow(const std::string& path, const Sink* sink, std::int64_t offset) {
    std::map<std::string, std::string> from_hub;
    std::string url = endpoint_ + path;
    for (int hop = 0; hop < 10; ++hop) {
      exchange(url, sink, offset);
      for (const char* name : {"x-repo-commit", "x-linked-etag", "x-linked-size"}) {
        if (response_.headers.contains(name)) from_hub.emplace(name, response_.headers[name]);
      }
      char* next = nullptr;
      (void)curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &next);
      if (next == nullptr || !response_.failure.empty() || (sink == nullptr && from_hub.size() == 3)) {
        for (const auto& [name, value] : from_hub) response_.headers[name] = value;
        return std::move(response_);
      }
      url = next;
      if (!url.starts_with("https://") && !url.starts_with("http://"))
        fail({"hub: a redirect leads to ", excerpt(url)});
    }
    fail({"hub: too many redirects for ", excerpt(path)});
  }

  void exchange(const std::string& url, const Sink* sink, std::int64_t offset) {
    response_ = {};
    sink_ = sink;
    curl_easy_reset(curl_.get());
    // With its slash, so that neither another port nor a longer name passes for the hub.
    const std::string origin = endpoint_.substr(0, endpoint_.find('/', 8)) + "/";
    const bool is_trusted = !token_.empty() && url.starts_with(origin);
    const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
        is_trusted ? curl_slist_append(nullptr, ("Authorization: Bearer " + token_).c_str()) : nullptr,
        &curl_slist_free_all);
    const std::string range = join({offset, "-"});
    set(CURLOPT_URL, url.c_str());
    set(CURLOPT_HTTPHEADER, headers.get());
    set(CURLOPT_USERAGENT, "gradwell");
    set(CURLOPT_ACCEPT_ENCODING, "identity");
    set(CURLOPT_NOBODY, sink == nullptr ? 1L : 0L);
    set(CURLOPT_RANGE, offset > 0 ? range.c_str() : nullptr);
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, 10L);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, 60L);
    set(CURLOPT_HEADERFUNCTION, &receive<&HubClient::take_header>);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, &receive<&HubClient::take_body>);
    set(CURLOPT_WRITEDATA, this);
    const CURLcode code = curl_easy_perform(curl_.get());
    if (thrown_) std::rethrow_exception(std::exchange(thrown_, nullptr));
    if (code != CURLE_OK) response_.failure = curl_easy_strerror(code);
  }

  /// An exception must not pass through libcurl.
  template <void (HubClient::*take)(std::string_view)>
  static std::size_t receive(char* data, std::size_t size, std::size_t count, void* context) noexcept {
    auto* const client = static_cast<HubClient*>(context);
    try {
      (client->*take)({data, size * count});
      return size * count;
    } catch (...) {
      client->thrown_ = std::current_exception();
      return 0;
    }
  }

  void take_header(std::string_view line) {
    (void)curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &response_.status);
    if (line.starts_with("HTTP/")) return response_.headers.clear();  // a proxy's own answer may come first
    if (const std::size_t colon = line.find(':'); colon != std::string_view::npos)
      response_.headers[lower_case(line.substr(0, colon))] = without_outer_spaces(line.substr(colon + 1));
  }

  void take_body(std::string_view bytes) {
    if (sink_ != nullptr && (response_.status == 200 || response_.status == 206))
      (*sink_)(bytes, response_.status == 206);
  }

  std::string endpoint_;
  std::string token_;
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl_{curl_easy_init(), &curl_easy_cleanup};
  HttpResponse response_;
  const Sink* sink_ = nullptr;
  std::exception_ptr thrown_;
};

}  // namespace gradwell::detail

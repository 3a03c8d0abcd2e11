#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

#include "gradwell/base/compiled_mode.hpp"

namespace gradwell {

/// What every failed call throws. The message names the op or the file, and the values at fault.
class GRADWELL_SHARED Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Thrown when memory runs out, even after the caching allocator has released its unused memory.
class GRADWELL_SHARED OutOfMemoryError : public Error {
 public:
  using Error::Error;
};

namespace detail {

/// One part of a message. Its type is erased, so a throw site compiles to a few stores and one call.
class MessagePart {
 public:
  MessagePart(const char* text) : value_(text), append_(&append_literal) {}
  template <class T>
  MessagePart(const T& value) : value_(&value), append_(&append_value<T>) {}

  void append_to(std::string& message) const { append_(message, value_); }

 private:
  [[gnu::cold]] static void append_literal(std::string& message, const void* text) {
    message += static_cast<const char*>(text);
  }

  template <class T>
  [[gnu::cold]] static void append_value(std::string& message, const void* erased) {
    const T& value = *static_cast<const T*>(erased);
    if constexpr (std::same_as<T, bool>) {
      message += value ? "true" : "false";
    } else if constexpr (std::is_arithmetic_v<T>) {
      std::array<char, 48> digits{};  // to_chars ignores the locale
      message.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr);
    } else if constexpr (std::convertible_to<T, std::string_view>) {
      message += value;
    } else {
      message += to_string(value);
    }
  }

  const void* value_;
  void (*append_)(std::string&, const void*);
};

[[gnu::cold]] GRADWELL_FUNCTION std::string join(std::initializer_list<MessagePart> parts) {
  std::string message;
  for (const MessagePart& part : parts) part.append_to(message);
  return message;
}

[[noreturn, gnu::cold]] GRADWELL_FUNCTION void fail(std::initializer_list<MessagePart> parts) {
  throw Error(join(parts));
}

}  // namespace detail
}  // namespace gradwell

#pragma once

#include <cstdlib>
#include <string>
#include <typeinfo>

#if __has_include(<cxxabi.h>)
#include <cxxabi.h>
#endif

#include "gradwell/base/compiled_mode.hpp"

namespace gradwell::detail {

/// A class's name for messages and summaries, without its namespaces and template arguments.
[[gnu::cold]] GRADWELL_FUNCTION std::string type_name(const std::type_info& type) {
  std::string full = type.name();
#if __has_include(<cxxabi.h>)
  if (char* readable = abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr)) {
    full = readable;
    std::free(readable);
  }
#endif
  std::string name;
  int depth = 0;
  for (const char letter : full) {
    depth += letter == '<' ? 1 : 0;
    if (depth == 0) name += letter;
    if (depth == 0 && letter == ':') name.clear();
    depth -= letter == '>' ? 1 : 0;
  }
  return name;
}

}  // namespace gradwell::detail

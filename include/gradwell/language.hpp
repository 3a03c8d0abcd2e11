// Hugging Face's tokenizers. It needs the dependencies of io.hpp, PCRE2 (-lpcre2-8) and utf8proc (-lutf8proc).
#pragma once

// <windows.h> defines min and max as macros. Undefine them while the library's headers are included.
#pragma push_macro("min")
#pragma push_macro("max")
#undef min
#undef max

#include "gradwell/io.hpp"
#include "gradwell/language/normalizers.hpp"

#pragma pop_macro("max")
#pragma pop_macro("min")

// GPT-2: the model, its Hugging Face files, its tokenizer and sampling. It needs the dependencies of io.hpp, and PCRE2
// (-lpcre2-8).
#pragma once

// <windows.h> defines min and max as macros. Undefine them while the library's headers are included.
#pragma push_macro("min")
#pragma push_macro("max")
#undef min
#undef max

#include "gradwell/gpt2/generate.hpp"
#include "gradwell/gpt2/pretrained.hpp"
#include "gradwell/gpt2/tokenizer.hpp"
#include "gradwell/io.hpp"

#pragma pop_macro("max")
#pragma pop_macro("min")

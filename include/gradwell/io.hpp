// Files and data sets. Link with zlib (-lz). Loading tensors also needs nlohmann/json's header.
#pragma once

// <windows.h> defines min and max as macros. Undefine them while the library's headers are included.
#pragma push_macro("min")
#pragma push_macro("max")
#undef min
#undef max

#include "gradwell/gradwell.hpp"
#include "gradwell/io/checkpoint.hpp"
#include "gradwell/io/cifar10.hpp"
#include "gradwell/io/csv.hpp"
#include "gradwell/io/idx.hpp"
#include "gradwell/io/mnist.hpp"
#if GRADWELL_IO_DEFINITIONS
#include "gradwell/io/csv/reader.hpp"
#endif

#pragma pop_macro("max")
#pragma pop_macro("min")

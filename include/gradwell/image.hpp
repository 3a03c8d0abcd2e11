// JPEG, PNG, WebP and BMP files, and folders of them as data sets. Link gradwell::image, or
// -ljpeg -lpng -lwebpdemux -lwebp -lexif -lz.
#pragma once

#pragma push_macro("min")
#pragma push_macro("max")
#undef min
#undef max

#include "gradwell/gradwell.hpp"
#include "gradwell/image/folder.hpp"
#include "gradwell/image/read.hpp"

#pragma pop_macro("max")
#pragma pop_macro("min")

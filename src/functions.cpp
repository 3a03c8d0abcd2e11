// The ops' bodies and the other marked functions, for gradwell::precompiled. See base/compiled_mode.hpp.
#define GRADWELL_DEFINE_FUNCTIONS
#include "gradwell/gradwell.hpp"

// Probability distributions, as in torch.distributions. Needs only the standard library.
#pragma once

#include "gradwell/gradwell.hpp"

#pragma push_macro("min")
#pragma push_macro("max")
#undef min
#undef max

#include "gradwell/distributions/kl_divergence.hpp"

#pragma pop_macro("max")
#pragma pop_macro("min")

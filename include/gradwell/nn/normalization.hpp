// Normalization layers.
#pragma once

#include "gradwell/nn/channel_norms.hpp"
#include "gradwell/nn/sample_norms.hpp"

// Vector loads and stores of complex numbers.
#pragma once

#include "gradwell/backends/cpu/vectors.hpp"
#include "gradwell/ops/complex/definitions.hpp"

#define GRADWELL_LOOPS "gradwell/ops/complex/cpu/parts_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

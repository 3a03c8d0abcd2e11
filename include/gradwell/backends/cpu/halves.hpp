// Compiles the conversions between float and the half types for each instruction set.
#pragma once

#include "gradwell/backends/cpu/isa/sixteen_bits.hpp"

#define GRADWELL_LOOPS "gradwell/backends/cpu/halves_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

// Complex tensors and cuFFT, for <gradwell/fft.hpp> on a GPU. Include this in one .cu file of a program and link
// -lcufft, or link gradwell::cuda.
#pragma once

#include "gradwell/backends/cuda/extension.cuh"
#include "gradwell/ops/complex/cuda/complex.cuh"
#include "gradwell/ops/fft/cuda/transform.cuh"

// clang-format off
GRADWELL_GPU_EXTENSION(fft,
  {&ops::Fft::def, &run_fft},
  {&ops::OverlapAdd::def, &run_overlap_add},
  {&ops::ComplexCopy::def, &run_complex_copy},
  {&ops::CopyParts::def, &run_copy_parts},
  complex_launcher<complex_formulas::Make>(),
  complex_launcher<complex_formulas::Real>(),
  complex_launcher<complex_formulas::Imag>(),
  complex_launcher<complex_formulas::Conj>(),
  complex_launcher<complex_formulas::Neg>(),
  complex_launcher<complex_formulas::Add>(),
  complex_launcher<complex_formulas::Sub>(),
  complex_launcher<complex_formulas::Mul>(),
  complex_launcher<complex_formulas::Div>(),
  complex_launcher<complex_formulas::Abs>(),
  complex_launcher<complex_formulas::Exp>())
// clang-format on

// What the op table's rows for linalg.hpp share. fixtures/make_linalg.py has the same functions.
#pragma once

#include <gradwell/linalg.hpp>

#include "ops/table.hpp"

namespace op_table {

namespace linalg = gw::linalg;

/// These ops refuse the half types, so their rows convert those, as a user would.
inline Op in_float(Op op) {
  return [op = std::move(op)](const Inputs& given) {
    Inputs x;
    for (const gw::AnyTensor& input : given)
      x.push_back(gw::detail::is_half(input.dtype()) ? gw::cast(input, gw::DType::float32) : input);
    return like(given, op(x));
  };
}

#define MATRIX_OP(...) in_float(OP(__VA_ARGS__))

inline gw::AnyTensor flipped(const gw::AnyTensor& a) { return a.transpose(-2, -1); }

/// Adds 9, 15, 21... to the diagonal, which keeps the singular values apart and far from 0.
inline gw::AnyTensor dominant(const gw::AnyTensor& a) {
  const auto diagonal = gw::eye(a.size(-2), a.size(-1), a.device()) * (gw::arange(a.size(-1), a.device()) * 6 + 9);
  return a + gw::cast(diagonal, a.dtype());
}

/// LU must exchange its rows.
inline gw::AnyTensor scrambled(const gw::AnyTensor& a) {
  return gw::cat({dominant(a).slice(-2, 1), dominant(a).slice(-2, 0, 1)}, -2);
}

inline gw::AnyTensor definite(const gw::AnyTensor& a) { return dominant(a + flipped(a)); }

}  // namespace op_table

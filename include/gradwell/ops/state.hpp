// What the `load_state_dict` of modules, optimizers and loaders share.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>

#include "gradwell/base/text.hpp"
#include "gradwell/ops/methods.hpp"
#include "gradwell/tensor/state_dict.hpp"

namespace gradwell::detail {

/// Collects every mismatch in a state dict, to report them all in one error.
class StateFaults {
 public:
  void missing(const std::string& name) { add(name, " is missing"); }
  void unexpected(const std::string& name) { add(name, " is unexpected"); }

  /// Checks the shape and the element type. Any floating type matches any other.
  void check_fit(const std::string& name, const AnyTensor& given, DType dtype, const Shape& shape) {
    if (given.shape() == shape && (given.dtype() == dtype || (given.is_floating_point() && is_floating(dtype)))) return;
    add(name, join({" is ", given.dtype(), " ", given.shape(), ", but must be ", dtype, " ", shape}));
  }

  /// Every entry of `own` must be in `given` and fit, and no other.
  void compare(const StateDict& own, const StateDict& given) {
    for (const auto& [name, tensor] : own) {
      given.contains(name) ? check_fit(name, given.at(name), tensor.dtype(), tensor.shape()) : missing(name);
    }
    for (const auto& [name, tensor] : given) {
      if (!own.contains(name)) unexpected(name);
    }
  }

  void throw_if_any(const char* what) const {
    if (!text_.empty()) fail({"load_state_dict: the state does not fit the ", what, ":", text_});
  }

 private:
  void add(const std::string& name, const std::string& fault) { text_ += join({"\n  ", json_quoted(name), fault}); }

  std::string text_;
};

/// Both types are floating, or they are the same. A template, so that only programs that load compile the casts.
GRADWELL_LAZY AnyTensor in_type(const AnyTensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  return visit(tensor.dtype(), [&]<class From>(std::type_identity<From>) {
    return visit(dtype, [&]<class To>(std::type_identity<To>) -> AnyTensor {
      if constexpr (is_floating(dtype_of<From>) && is_floating(dtype_of<To>)) return cast<To>(tensor.as<From>());
      return tensor;
    });
  });
}

/// Throws if a finite value of `saved` would become infinite in the type of the same entry of `own`.
GRADWELL_LAZY void check_no_overflow(const StateDict& own, const StateDict& saved) {
  for (const auto& [name, tensor] : saved) {
    if (!own.contains(name) || !tensor.is_floating_point()) continue;
    const DType dtype = own.at(name).dtype();
    if (!is_floating(dtype) || dtype == tensor.dtype() || dtype == DType::float64) continue;
    if (dtype == DType::float32 && is_half(tensor.dtype())) continue;
    const AnyTensor before = in_type(on_host(tensor), DType::float64);
    const AnyTensor after = in_type(in_type(on_host(tensor), dtype), DType::float64);
    for (std::int64_t i = 0, count = tensor.numel(); i < count; ++i) {
      if (const double value = view_of(before).data<double>()[i];
          std::isfinite(value) && !std::isfinite(view_of(after).data<double>()[i]))
        fail({excerpt(name), " holds ", value, ", which does not fit ", dtype, ": load it into ", tensor.dtype()});
    }
  }
}

}  // namespace gradwell::detail

// What L-BFGS remembers, and the direction that it derives from that. Vectors hold all parameters end to end.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "gradwell/optim/saved_state.hpp"

namespace gradwell::detail {

/// Its tensors are never written once they are stored, so a state dict may share them.
GRADWELL_LAZY class CurvatureHistory final : public JointState {
 public:
  /// A step, the change in the gradient that it caused, and 1 over their dot product.
  struct Pair {
    AnyTensor step, change, inverse;
  };

  std::int64_t iterations = 0;
  std::int64_t evaluations = 0;
  // The last iteration's. The tensors are undefined before the first.
  AnyTensor direction, gradient;
  double distance = 0;
  double loss = 0;

  /// Learns from the last step, which led to `present`, and sets `direction` by the two-loop recursion.
  template <class T>
  void turn(const Tensor<T>& present, std::int64_t capacity) {
    const auto here = [&](AnyTensor& tensor) { return typed<T>(tensor = tensor.to(present.device())); };
    const auto dot = [](const Tensor<T>& left, const Tensor<T>& right) { return sum(left * right); };
    if (iterations++ > 0) {
      const Tensor<T> change = present - here(gradient);
      const Tensor<T> step = here(direction) * distance;
      // A pair without positive curvature would make the estimate of the Hessian indefinite.
      if (const Tensor<T> curvature = dot(change, step); curvature.item() > 1e-10) {
        pairs_.push_back({step, change, 1 / curvature});
        scale_ = static_cast<double>((curvature / dot(change, change)).item());
      }
      if (std::ssize(pairs_) > capacity) pairs_.erase(pairs_.begin(), pairs_.end() - capacity);
    }
    const Tensor<T> result = -present;
    List<Tensor<T>> weights(pairs_.size());
    for (std::size_t i = pairs_.size(); i-- > 0;) {
      weights[i] = dot(here(pairs_[i].step), result) * here(pairs_[i].inverse);
      result.sub_(here(pairs_[i].change) * weights[i]);
    }
    result.mul_(scale_);
    for (std::size_t i = 0; i < pairs_.size(); ++i) {
      Pair& pair = pairs_[i];
      result.add_(here(pair.step) * (weights[i] - dot(here(pair.change), result) * here(pair.inverse)));
    }
    direction = result;
    gradient = present;
  }

  /// The type of the vectors: double if any parameter is, and otherwise float.
  static DType dtype_for(const ParameterGroup& group) {
    for (const AnyTensor& parameter : group.parameters()) {
      if (parameter.dtype() == DType::float64) return DType::float64;
    }
    return DType::float32;
  }

  void save(StateDict& state) const override {
    if (evaluations == 0) return;
    const auto set = [&](const std::string& name, const AnyTensor& value) { state.set("state.0." + name, value); };
    set("func_evals", tensor<Count>(evaluations));
    set("n_iter", tensor<Count>(iterations));
    if (iterations == 0) return;
    set("d", direction);
    set("t", tensor<Real>(distance));
    set("H_diag", tensor<Real>(scale_));
    set("prev_flat_grad", gradient);
    set("prev_loss", tensor<Real>(loss));
    for (std::size_t i = 0; i < pairs_.size(); ++i) {
      set(join({"old_dirs.", i}), pairs_[i].change);
      set(join({"old_stps.", i}), pairs_[i].step);
      set(join({"ro.", i}), pairs_[i].inverse);
    }
  }

  void load(const StateDict& state, const ParameterGroup& group) override {
    const NoGrad no_grad;
    StateDict own = state.under("state.");
    for (std::size_t i = 0; i < group.parameters().size(); ++i) own.erase(join({i, ".master"}));
    StateReader reader(own);
    const DType vector_type = dtype_for(group);
    Shape flat{0};
    for (const AnyTensor& parameter : group.parameters()) flat[0] += parameter.numel();
    // An entry that does not fit is left undefined, and `finish` reports it.
    const auto take = [&](const std::string& name, DType dtype, const Shape& shape) {
      const AnyTensor entry = reader.take("0." + name, dtype, shape, true);
      const bool fits = entry.defined() && entry.shape() == shape &&
                        (entry.dtype() == dtype || (entry.is_floating_point() && is_floating(dtype)));
      return fits ? in_type(entry, dtype).clone() : AnyTensor{};
    };
    const auto number = [&]<class N>(const char* name, N& value) {
      if (const AnyTensor entry = take(name, dtype_of<N>, {}); entry.defined()) value = typed<N>(entry).item();
    };

    CurvatureHistory loaded;
    if (!own.empty()) {
      number("func_evals", loaded.evaluations);
      number("n_iter", loaded.iterations);
      check_not_negative("LBFGS", "func_evals", static_cast<double>(loaded.evaluations));
      check_not_negative("LBFGS", "n_iter", static_cast<double>(loaded.iterations));
    }
    if (loaded.iterations > 0) {
      loaded.direction = take("d", vector_type, flat);
      loaded.gradient = take("prev_flat_grad", vector_type, flat);
      number("t", loaded.distance);
      number("H_diag", loaded.scale_);
      number("prev_loss", loaded.loss);
      for (std::size_t i = 0; own.contains(join({"0.ro.", i})); ++i) {
        loaded.pairs_.push_back({take(join({"old_stps.", i}), vector_type, flat),
                                 take(join({"old_dirs.", i}), vector_type, flat),
                                 take(join({"ro.", i}), vector_type, {})});
      }
    }
    reader.finish("optimizer");
    *this = std::move(loaded);
  }

 private:
  using Count = Lazy<std::int64_t, Pair>;
  using Real = Lazy<double, Pair>;

  List<Pair> pairs_;  // the oldest first
  double scale_ = 1;  // of the first estimate of the inverse Hessian, a multiple of the identity
};

}  // namespace gradwell::detail

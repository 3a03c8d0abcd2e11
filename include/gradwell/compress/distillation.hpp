// Teaching a small model a large one's answers (Hinton, Vinyals and Dean, 2015).
#pragma once

#include <cmath>
#include <cstdint>

#include "gradwell/ops/loss/cross_entropy.hpp"
#include "gradwell/ops/loss/likelihood.hpp"

namespace gradwell {

struct DistillationOptions {
  double temperature = 2;
  double alpha = 0.5;  ///< the teacher's share of the loss, where there are labels
};

/// temperature² * KL(teacher ‖ student) of the softened classes, averaged over samples. The logits are
/// [batch, classes, ...], as for cross_entropy. The teacher gets no gradient.
template <class T, class U>
Tensor<T> distillation_loss(const Tensor<T>& student, const Tensor<U>& teacher,
                            const DistillationOptions& options = {}) {
  using namespace detail;
  require_same_type<T, U>();
  const char* op = "distillation_loss";
  const double temperature = options.temperature;
  if (student.ndim() < 2 || student.shape() != teacher.shape())
    fail({op, ": the student's logits ", student.shape(), " and the teacher's ", teacher.shape(),
          " must both be [batch, classes, ...]"});
  if (!(temperature > 0) || !std::isfinite(temperature))
    fail({op, ": the temperature must be finite and above 0, but is ", temperature});
  const auto taught = softmax(widened(detach(teacher)) / temperature, 1);
  // A class that both have masked with -inf counts for nothing.
  const auto learnt = where(taught == 0, 0, log_softmax(widened(student) / temperature, 1));
  return cast<T>(mean(sum(kl_div(learnt, taught, {.reduction = Reduction::none}), 1)) * (temperature * temperature));
}

/// alpha * that + (1 - alpha) * cross_entropy(student, labels).
template <class T, class U, class Label>
Tensor<T> distillation_loss(const Tensor<T>& student, const Tensor<U>& teacher, const Tensor<Label>& labels,
                            const DistillationOptions& options = {}) {
  if (!(options.alpha >= 0 && options.alpha <= 1))
    detail::fail({"distillation_loss: alpha must be from 0 to 1, but is ", options.alpha});
  return distillation_loss(student, teacher, options) * options.alpha +
         cross_entropy(student, labels) * (1 - options.alpha);
}

}  // namespace gradwell

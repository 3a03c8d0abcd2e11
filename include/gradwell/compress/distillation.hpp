// Knowledge distillation: training a small model on a large one's outputs (Hinton, Vinyals and Dean, 2015).
#pragma once

#include <cmath>
#include <cstdint>

#include "gradwell/ops/loss/cross_entropy.hpp"
#include "gradwell/ops/loss/likelihood.hpp"

namespace gradwell {

/// Options of `distillation_loss`.
struct DistillationOptions {
  double temperature = 2;  ///< divides both models' logits; higher gives softer probabilities
  double alpha = 0.5;      ///< the weight of the teacher's term, in the overload with labels
};

/// temperature² * KL(teacher ‖ student) between the softmaxes of the logits / temperature, averaged over samples. The
/// logits are [batch, classes, ...], as for `cross_entropy`. The teacher gets no gradient.
/// @throws Error if the shapes differ or have no class dimension, or the temperature is not finite and above 0.
template <class T, class U>
Tensor<T> distillation_loss(const Tensor<T>& student, const Tensor<U>& teacher,
                            const DistillationOptions& options = {}) {
  using namespace detail;
  const char* op = "distillation_loss";
  check_floating(op, student);
  check_same_type(op, student, teacher);
  const double temperature = options.temperature;
  if (student.ndim() < 2 || student.shape() != teacher.shape())
    fail({op, ": the student's logits ", student.shape(), " and the teacher's ", teacher.shape(),
          " must both be [batch, classes, ...]"});
  if (!(temperature > 0) || !std::isfinite(temperature))
    fail({op, ": the temperature must be finite and above 0, but is ", temperature});
  const auto taught = softmax(widened(detach(teacher)) / temperature, 1);
  // A class that both models have masked with -inf must contribute 0, not NaN.
  const auto learnt = where(taught == 0, 0, log_softmax(widened(student) / temperature, 1));
  return narrowed(mean(sum(kl_div(learnt, taught, {.reduction = Reduction::none}), 1)) * (temperature * temperature),
                  student);
}

/// `alpha * distillation_loss(student, teacher) + (1 - alpha) * cross_entropy(student, labels)`.
/// @throws Error if `alpha` is not from 0 to 1.
template <class T, class U, class Label>
Tensor<T> distillation_loss(const Tensor<T>& student, const Tensor<U>& teacher, const Tensor<Label>& labels,
                            const DistillationOptions& options = {}) {
  if (!(options.alpha >= 0 && options.alpha <= 1))
    detail::fail({"distillation_loss: alpha must be from 0 to 1, but is ", options.alpha});
  return distillation_loss(student, teacher, options) * options.alpha +
         cross_entropy(student, labels) * (1 - options.alpha);
}

}  // namespace gradwell

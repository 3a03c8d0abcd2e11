// Finds the op that first makes a NaN or an infinity.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "gradwell/runtime/launch.hpp"
#include "gradwell/runtime/scratch.hpp"

namespace gradwell {
namespace detail {

/// From harmless to worst.
enum class Anomaly : std::uint8_t { none, infinity, nan };

/// Classifies an element by its bits, so that one function serves every floating and complex type.
inline Anomaly anomaly_at(const std::byte* element, DType dtype) {
  if (is_complex(dtype)) {
    const std::byte* const imaginary = element + (dtype == DType::complex64 ? 4 : 8);
    return std::max(anomaly_at(element, part_type(dtype)), anomaly_at(imaginary, part_type(dtype)));
  }
  const auto judge = [element]<class Bits>(Bits infinity) {
    Bits bits = 0;
    std::memcpy(&bits, element, sizeof(Bits));
    const Bits magnitude = static_cast<Bits>(bits << 1U) >> 1U;
    return magnitude < infinity ? Anomaly::none : magnitude == infinity ? Anomaly::infinity : Anomaly::nan;
  };
  if (dtype == DType::float32) return judge(std::uint32_t{0x7F800000});
  if (dtype == DType::float64) return judge(std::uint64_t{0x7FF} << 52U);
  return judge(dtype == DType::bfloat16 ? std::uint16_t{0x7F80} : std::uint16_t{0x7C00});
}

inline Anomaly worst_from(const View& view, const std::byte* first, int dim) {
  if (dim == view.ndim()) return anomaly_at(first, view.type().dtype);
  Anomaly worst = Anomaly::none;
  const std::int64_t step = view.strides[dim] * view.type().bytes;
  for (std::int64_t i = 0, size = view.sizes[dim]; i < size; ++i)
    worst = std::max(worst, worst_from(view, first + i * step, dim + 1));
  return worst;
}

/// The worst anomaly in a tensor. It launches no op, so no observer sees it.
inline Anomaly worst_in(const View& view) {
  if (view.numel == 0 || !has_fractions(view.type().dtype)) return Anomaly::none;
  const Device device = view.backend().device();
  if (device.is_cpu()) return worst_from(view, view.address(), 0);
  const std::int64_t bytes = extent(view) * view.type().bytes;
  const Scratch<std::byte> copy(host_backend().pool(), bytes);
  view.backend().copy(copy.get(), Device::cpu(), view.address(), device, static_cast<std::size_t>(bytes),
                      CopyOrder::in_turn);
  return worst_from(view, copy.get(), 0);
}

inline std::string to_string(Anomaly anomaly) { return anomaly == Anomaly::nan ? "a NaN" : "an infinity"; }

}  // namespace detail

/// A scope guard that finds the source of a NaN or an infinity. While it lives, the first op on this thread to produce
/// one, forward or backward, throws an Error that names the op. An infinity that an op only passes on, as from a mask,
/// is allowed. It reads every operand, so it is slow, and compiled functions run eagerly under it.
class DetectAnomaly final : private detail::Observer {
  [[nodiscard]] bool needs_each_op() const override { return true; }

  void around(const detail::Launch& launch) override {
    using namespace detail;
    // Check only a derivative's final results, since it may mask out non-finite intermediate values.
    if (this_thread.derivative_of != nullptr && *this_thread.derivative_of != '\0') return proceed(launch);
    if (launch.is_transfer()) return proceed(launch);  // it computes nothing, and may still be in flight
    // The type of scalar operands. It is float32 for a formula on a half type.
    DType dtype = part_type(launch.output().type().dtype);
    if (is_half(dtype) && launch.op->kind == OpKind::formula) dtype = DType::float32;
    Anomaly given = Anomaly::none;
    Anomaly asked_for = Anomaly::none;
    std::string inputs;
    for (const Operand& operand : launch.operands) {
      if (operand.access == Access::immediate && is_floating(dtype))
        asked_for = std::max(asked_for, anomaly_at(operand.value.data(), dtype));
      // A user's kernel may be given outputs that are not set yet.
      if (operand.access != Access::read && (operand.access != Access::update || launch.op->kind == OpKind::user_code))
        continue;
      given = std::max(given, worst_in(*operand.view));
      if (inputs.size() < 200) inputs += join({inputs.empty() ? " from " : ", ", operand.view->sizes});
    }
    proceed(launch);
    ++launches_;
    for (const Operand& operand : launch.operands) {
      const Anomaly made = operand.access >= Access::write ? worst_in(*operand.view) : Anomaly::none;
      if (made <= asked_for || (made == Anomaly::infinity && given != Anomaly::none)) continue;
      fail({"DetectAnomaly: ", launch.name(), " gave ", made, " in a tensor of shape ", operand.view->sizes, inputs,
            "; it is op ", launches_, " of this scope, and its inputs ",
            given == Anomaly::none ? std::string("were finite") : "already held " + to_string(given)});
    }
  }

  void after_derivative(const char* op, std::size_t input, const detail::View& gradient) override {
    using namespace detail;
    if (const Anomaly made = worst_in(gradient); made != Anomaly::none) {
      fail({"DetectAnomaly: the derivative of ", op, " gave ", made, " in the gradient of its input ", input,
            ", of shape ", gradient.sizes});
    }
  }

  std::int64_t launches_ = 0;
};

}  // namespace gradwell

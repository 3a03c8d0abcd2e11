// The methods of Tensor and AnyTensor.
#pragma once

#include <cstdint>
#include <mutex>
#include <vector>

#include "gradwell/autograd/backward.hpp"
#include "gradwell/ops/element_type.hpp"
#include "gradwell/ops/index.hpp"
#include "gradwell/ops/joining.hpp"
#include "gradwell/ops/matmul.hpp"
#include "gradwell/ops/ordering.hpp"
#include "gradwell/ops/random.hpp"
#include "gradwell/ops/rearranging.hpp"
#include "gradwell/ops/softmax.hpp"
#include "gradwell/ops/statistics.hpp"

namespace gradwell {

inline AnyTensor AnyTensor::requires_grad_(bool requires_grad) const {
  detail::TensorCore& self = core();
  if (requires_grad != self.requires_grad()) {
    if (!is_floating_point())
      detail::fail({"requires_grad_: only floating tensors have gradients, not ", dtype(), " ones"});
    if (!is_leaf()) detail::fail({"requires_grad_: this tensor is the result of an op, not a leaf: use detach()"});
    self.set_trainable(requires_grad);
  }
  if (self.is_frozen == requires_grad) self.is_frozen = !requires_grad;
  return *this;
}

inline AnyTensor AnyTensor::grad() const { return detail::grad_of(core()); }

inline void AnyTensor::set_grad(const AnyTensor& gradient) const {
  using namespace detail;
  Ref<TensorCore> replacement;
  if (gradient.defined()) {
    check_gradient_fits("set_grad", gradient, *this);
    if (gradient.is_same(*this)) fail({"set_grad: a tensor cannot be its own gradient"});
    // Backward adds into it, which an expanded tensor cannot take.
    replacement = Ref<TensorCore>::share(core_of(overlaps_itself(view_of(gradient)) ? gradient.clone() : gradient));
  }
  note_grad_access(core(), true);
  const std::lock_guard lock(core().lock);
  core().note_grad_change();
  std::swap(core().grad, replacement);
}

inline AnyTensor AnyTensor::detach() const { return detail::alias(data_view()); }
inline AnyTensor AnyTensor::clone() const { return detail::clone_of(*this); }
inline AnyTensor AnyTensor::to(Device device) const { return detail::transfer(*this, detail::backend_of(device)); }

template <class T>
Tensor<T> AnyTensor::cast() const {
  return detail::visit(dtype(),
                       [this]<class From>(std::type_identity<From>) { return gradwell::cast<T>(this->as<From>()); });
}

template <class T>
T Tensor<T>::item() const {
  if (numel() != 1) detail::fail({"item: the tensor has shape ", shape(), ", not one element"});
  return *detail::view_of(detail::on_host(*this)).template data<T>();
}

template <class T>
std::vector<T> Tensor<T>::to_vector() const {
  const auto host = detail::typed<T>(detail::on_host(*this));
  return std::vector<T>(host.data(), host.data() + host.numel());
}

template <class T>
template <class U>
Tensor<T> Tensor<T>::copy_(const Tensor<U>& source) const& {
  detail::require_same_type<T, U>();
  detail::assign(*this, source);
  return *this;
}

template <class T>
template <detail::Scalar Number>
Tensor<T> Tensor<T>::fill_(Number value) const& {
  detail::fill_with(*this, detail::immediate(detail::fill_value<T>("fill_", value)));
  return *this;
}

template <class T>
void Tensor<T>::backward(const BackwardOptions& options) const {
  detail::run_backward(*this, {}, options);
}

template <class T>
template <class U>
void Tensor<T>::backward(const Tensor<U>& gradient, const BackwardOptions& options) const {
  detail::require_same_type<T, U>();
  if (!gradient.defined()) detail::fail_undefined();
  detail::run_backward(*this, gradient, options);
}

template <class T>
template <class Function>
HookHandle Tensor<T>::register_hook(Function hook) const {
  using namespace detail;
  if (!requires_grad()) fail({"register_hook: the tensor of shape ", shape(), " does not require grad"});
  const Edge edge = edge_of(core_of(*this));
  auto checked = [hook = std::move(hook)](const AnyTensor& /*context*/, const AnyTensor& gradient) mutable {
    const Tensor own = typed<T>(gradient.clone());  // other nodes may hold the same tensor
    set_nominal_row_major(view_of(own));
    AnyTensor result = result_or(own, hook, own);
    check_gradient_fits("register_hook", result, gradient);
    return result;
  };
  if (edge.leaf && present_recording() == 0) ++edge.leaf->hooks_added;
  return add_hook(edge.leaf ? edge.leaf->hooks : edge.node()->hooks, edge.output_index, std::move(checked));
}

#define GRADWELL_UNARY_METHOD(name) \
  template <class T>                \
  auto Tensor<T>::name() const {    \
    return gradwell::name(*this);   \
  }
GRADWELL_FOR_UNARY_METHODS(GRADWELL_UNARY_METHOD)
#undef GRADWELL_UNARY_METHOD

#define GRADWELL_BINARY_METHOD(name)               \
  template <class T>                               \
  template <class Other>                           \
  auto Tensor<T>::name(const Other& other) const { \
    return gradwell::name(*this, other);           \
  }
GRADWELL_FOR_BINARY_METHODS(GRADWELL_BINARY_METHOD)
#undef GRADWELL_BINARY_METHOD

// The rest only forward, and read best as a table.
// clang-format off
template <class T> Tensor<T> Tensor<T>::requires_grad_(bool requires_grad) const { return detail::typed<T>(AnyTensor::requires_grad_(requires_grad)); }
template <class T> Tensor<T> Tensor<T>::grad() const { return detail::typed<T>(AnyTensor::grad()); }
template <class T> Tensor<T> Tensor<T>::to(Device device) const { return detail::typed<T>(AnyTensor::to(device)); }
template <class T> Tensor<T> Tensor<T>::detach() const { return gradwell::detach(*this); }
template <class T> Tensor<T> Tensor<T>::clone() const { return gradwell::clone(*this); }
template <class T> Tensor<T> Tensor<T>::contiguous() const { return gradwell::contiguous(*this); }
template <class T> template <class U> Tensor<U> Tensor<T>::cast() const { return gradwell::cast<U>(*this); }

template <class T> Tensor<T> Tensor<T>::reshape(const Shape& shape) const { return gradwell::reshape(*this, shape); }
template <class T> Tensor<T> Tensor<T>::view(const Shape& shape) const { return detail::typed<T>(detail::viewed(*this, shape)); }
template <class T> Tensor<T> Tensor<T>::flatten(std::int64_t start_dim, std::int64_t end_dim) const { return gradwell::flatten(*this, start_dim, end_dim); }
template <class T> Tensor<T> Tensor<T>::squeeze() const { return gradwell::squeeze(*this); }
template <class T> Tensor<T> Tensor<T>::squeeze(const Dims& dims) const { return gradwell::squeeze(*this, dims); }
template <class T> Tensor<T> Tensor<T>::unsqueeze(std::int64_t dim) const { return gradwell::unsqueeze(*this, dim); }
template <class T> Tensor<T> Tensor<T>::transpose(std::int64_t dim0, std::int64_t dim1) const { return gradwell::transpose(*this, dim0, dim1); }
template <class T> Tensor<T> Tensor<T>::t() const { return gradwell::t(*this); }
template <class T> Tensor<T> Tensor<T>::permute(const Dims& dims) const { return gradwell::permute(*this, dims); }
template <class T> Tensor<T> Tensor<T>::expand(const Shape& shape) const { return gradwell::expand(*this, shape); }
template <class T> Tensor<T> Tensor<T>::narrow(std::int64_t dim, std::int64_t start, std::int64_t length) const { return gradwell::narrow(*this, dim, start, length); }
template <class T> Tensor<T> Tensor<T>::slice(std::int64_t dim, std::int64_t start, std::int64_t end, std::int64_t step) const { return gradwell::slice(*this, dim, start, end, step); }
template <class T> Tensor<T> Tensor<T>::select(std::int64_t dim, std::int64_t index) const { return gradwell::select(*this, dim, index); }

template <class T> Tensor<T> Tensor<T>::neg() const { return gradwell::neg(*this); }
template <class T> Tensor<T> Tensor<T>::abs() const { return gradwell::abs(*this); }
template <class T> Tensor<T> Tensor<T>::relu() const { return gradwell::relu(*this); }
template <class T> Tensor<detail::Fractional<T>> Tensor<T>::exp() const { return gradwell::exp(*this); }
template <class T> Tensor<detail::Fractional<T>> Tensor<T>::log() const { return gradwell::log(*this); }
template <class T> Tensor<detail::Fractional<T>> Tensor<T>::sqrt() const { return gradwell::sqrt(*this); }
template <class T> Tensor<detail::Fractional<T>> Tensor<T>::sigmoid() const { return gradwell::sigmoid(*this); }
template <class T> Tensor<detail::Fractional<T>> Tensor<T>::tanh() const { return gradwell::tanh(*this); }
template <class T> template <detail::Scalar Number> Tensor<detail::Promoted<T, Number>> Tensor<T>::pow(Number exponent) const { return gradwell::pow(*this, exponent); }
template <class T> Tensor<T> Tensor<T>::softmax(std::int64_t dim) const { return gradwell::softmax(*this, dim); }
template <class T> Tensor<T> Tensor<T>::log_softmax(std::int64_t dim) const { return gradwell::log_softmax(*this, dim); }
template <class T> Tensor<T> Tensor<T>::matmul(const Tensor& other) const { return gradwell::matmul(*this, other); }

template <class T> Tensor<detail::Summed<T>> Tensor<T>::sum(const Dims& dims, bool keepdim) const { return gradwell::sum(*this, dims, keepdim); }
template <class T> Tensor<T> Tensor<T>::mean(const Dims& dims, bool keepdim) const { return gradwell::mean(*this, dims, keepdim); }
template <class T> Tensor<T> Tensor<T>::amax(const Dims& dims, bool keepdim) const { return gradwell::amax(*this, dims, keepdim); }
template <class T> Tensor<T> Tensor<T>::amin(const Dims& dims, bool keepdim) const { return gradwell::amin(*this, dims, keepdim); }
template <class T> Tensor<std::int64_t> Tensor<T>::argmax() const { return gradwell::argmax(*this); }
template <class T> Tensor<std::int64_t> Tensor<T>::argmax(std::int64_t dim, bool keepdim) const { return gradwell::argmax(*this, dim, keepdim); }
template <class T> Tensor<std::int64_t> Tensor<T>::argmin() const { return gradwell::argmin(*this); }
template <class T> Tensor<std::int64_t> Tensor<T>::argmin(std::int64_t dim, bool keepdim) const { return gradwell::argmin(*this, dim, keepdim); }
template <class T> Tensor<T> Tensor<T>::var(const Dims& dims, const VarOptions& options) const { return gradwell::var(*this, dims, options); }
template <class T> Tensor<T> Tensor<T>::var(const Dims& dims, bool keepdim, const VarOptions& options) const { return gradwell::var(*this, dims, keepdim, options); }
template <class T> Tensor<T> Tensor<T>::std(const Dims& dims, const VarOptions& options) const { return gradwell::std(*this, dims, options); }
template <class T> Tensor<T> Tensor<T>::std(const Dims& dims, bool keepdim, const VarOptions& options) const { return gradwell::std(*this, dims, keepdim, options); }
template <class T> Tensor<T> Tensor<T>::norm(const Dims& dims, const NormOptions& options) const { return gradwell::norm(*this, dims, options); }
template <class T> Tensor<T> Tensor<T>::norm(const Dims& dims, detail::KeepDim keepdim, const NormOptions& options) const { return gradwell::norm(*this, dims, keepdim, options); }
template <class T> auto Tensor<T>::prod(const Dims& dims, bool keepdim) const { return gradwell::prod(*this, dims, keepdim); }
template <class T> auto Tensor<T>::all(const Dims& dims, bool keepdim) const { return gradwell::all(*this, dims, keepdim); }
template <class T> auto Tensor<T>::any(const Dims& dims, bool keepdim) const { return gradwell::any(*this, dims, keepdim); }
template <class T> auto Tensor<T>::logsumexp(const Dims& dims, bool keepdim) const { return gradwell::logsumexp(*this, dims, keepdim); }
template <class T> auto Tensor<T>::cumsum(std::int64_t dim) const { return gradwell::cumsum(*this, dim); }
template <class T> auto Tensor<T>::max() const { return gradwell::max(*this); }
template <class T> auto Tensor<T>::min() const { return gradwell::min(*this); }
template <class T> template <detail::Integer Dim> auto Tensor<T>::max(Dim dim, bool keepdim) const { return gradwell::max(*this, dim, keepdim); }
template <class T> template <detail::Integer Dim> auto Tensor<T>::min(Dim dim, bool keepdim) const { return gradwell::min(*this, dim, keepdim); }
template <class T> auto Tensor<T>::sort(std::int64_t dim, const SortOptions& options) const { return gradwell::sort(*this, dim, options); }
template <class T> auto Tensor<T>::argsort(std::int64_t dim, const SortOptions& options) const { return gradwell::argsort(*this, dim, options); }
template <class T> auto Tensor<T>::topk(std::int64_t k, std::int64_t dim, const TopkOptions& options) const { return gradwell::topk(*this, k, dim, options); }
template <class T> bool Tensor<T>::allclose(const Tensor& other, const IsCloseOptions& options) const { return gradwell::allclose(*this, other, options); }
template <class T> auto Tensor<T>::split(std::int64_t length, std::int64_t dim) const { return gradwell::split(*this, length, dim); }
template <class T> auto Tensor<T>::split(std::initializer_list<std::int64_t> lengths, std::int64_t dim) const { return gradwell::split(*this, lengths, dim); }
template <class T> auto Tensor<T>::split(const std::vector<std::int64_t>& lengths, std::int64_t dim) const { return gradwell::split(*this, lengths, dim); }
template <class T> auto Tensor<T>::chunk(std::int64_t chunks, std::int64_t dim) const { return gradwell::chunk(*this, chunks, dim); }
template <class T> auto Tensor<T>::unbind(std::int64_t dim) const { return gradwell::unbind(*this, dim); }
template <class T> auto Tensor<T>::repeat(const Shape& repeats) const { return gradwell::repeat(*this, repeats); }
template <class T> auto Tensor<T>::flip(const Dims& dims) const { return gradwell::flip(*this, dims); }
template <class T> auto Tensor<T>::tril(std::int64_t diagonal) const { return gradwell::tril(*this, diagonal); }
template <class T> auto Tensor<T>::triu(std::int64_t diagonal) const { return gradwell::triu(*this, diagonal); }
template <class T> template <class Index> auto Tensor<T>::gather(std::int64_t dim, const Tensor<Index>& places) const { return gradwell::gather(*this, dim, places); }
template <class T> template <class Index> auto Tensor<T>::index_select(std::int64_t dim, const Tensor<Index>& places) const { return gradwell::index_select(*this, dim, places); }
template <class T> template <class Index, class Source> auto Tensor<T>::scatter(std::int64_t dim, const Tensor<Index>& places, const Source& source) const { return gradwell::scatter(*this, dim, places, source); }
template <class T> template <class Index> auto Tensor<T>::scatter_add(std::int64_t dim, const Tensor<Index>& places, const Tensor& source) const { return gradwell::scatter_add(*this, dim, places, source); }
template <class T> template <class Value> auto Tensor<T>::masked_fill(const Tensor<bool>& mask, const Value& value) const { return gradwell::masked_fill(*this, mask, value); }
template <class T> Tensor<T> Tensor<T>::index(const TensorList& indices, detail::Subscript&& subscript) const { return gradwell::index(*this, indices, std::move(subscript)); }
template <class T> template <class Low, class High> auto Tensor<T>::clamp(const Low& low, const High& high) const { return gradwell::clamp(*this, low, high); }
template <class T> auto Tensor<T>::pow(const Tensor& exponent) const { return gradwell::pow(*this, exponent); }
template <class T> Tensor<T> Tensor<T>::operator[](detail::Subscript&& places) const { return detail::indexed(*this, places); }

template <class T> template <class Values> Tensor<T> Tensor<T>::index_put_(const TensorList& indices, const Values& values, const IndexPutOptions& options) const { return gradwell::index_put_(*this, indices, values, options); }
template <class T> template <class Value> Tensor<T> Tensor<T>::masked_fill_(const Tensor<bool>& mask, const Value& value) const { return detail::masked_fill_in_place(*this, mask, value); }
template <class T> template <class Index, class Source> Tensor<T> Tensor<T>::scatter_(std::int64_t dim, const Tensor<Index>& places, const Source& source) const { return copy_(scatter(dim, places, source)); }
template <class T> template <class Index> Tensor<T> Tensor<T>::scatter_add_(std::int64_t dim, const Tensor<Index>& places, const Tensor& source) const { return copy_(scatter_add(dim, places, source)); }
template <class T> template <class Low, class High> Tensor<T> Tensor<T>::clamp_(const Low& low, const High& high) const { return copy_((is_grad_enabled() ? clone() : *this).clamp(low, high)); }
// clang-format on

}  // namespace gradwell

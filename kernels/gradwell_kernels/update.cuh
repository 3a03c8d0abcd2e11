// One launch updates a whole list of tensors. The list travels as the kernel's argument, so nothing is uploaded.
#pragma once

#include <cstdint>
#include <limits>

#include "gradwell/ops/update/update_factors.hpp"
#include "gradwell_kernels/fault.cuh"
#include "gradwell_kernels/pack.cuh"
#include "gradwell_kernels/reduce.cuh"

namespace gradwell::detail::cuda {

/// The elements that a block updates at a time: one `Pack` per thread.
template <class T>
inline constexpr std::int64_t update_chunk = std::int64_t{block_threads} * full_width<T>;

template <class T>
struct UpdateTensor {
  std::int64_t first_chunk;
  std::int64_t count;
  T* parameter;
  const T* gradient;
  T* states[3];  ///< momentum; mean square; AMSGrad's maximum or RMSprop's mean. Null where unused.
  std::int64_t* steps_taken;
  const UpdateSettings* settings;
};

template <class T, int capacity>
struct UpdateList {
  int size;
  std::int64_t chunks;
  const bool* skip;  ///< may be null
  UpdateTensor<T> tensors[capacity];

  /// The index of the tensor that contains `chunk`: the last one that starts at or before it, which
  /// skips empty tensors.
  __device__ int owner_of(std::int64_t chunk) const {
    int low = 0;
    for (int high = size; high - low > 1;) {
      const int middle = (low + high) / 2;
      (tensors[middle].first_chunk <= chunk ? low : high) = middle;
    }
    return low;
  }
};

template <class T>
inline constexpr T smallest_normal = std::numeric_limits<T>::min();

/// Sets `state` to decay * state + gain * value, and returns that. Subnormal results are flushed, as on the CPU.
template <class T>
__device__ T blend_into(T& state, T decay, T gain, T value) {
  const T blended = std::fma(state, decay, value * gain);
  return state = absolute(blended) < smallest_normal<T> ? T{0} : blended;
}

template <UpdateRule rule, class T>
__device__ T updated(const UpdateFactors<T>& u, const UpdateTensor<T>& tensor, T parameter, T gradient, T& momentum,
                     T& mean_square, T& extra) {
  gradient *= u.sign;
  if (u.weight_decay != 0) gradient = std::fma(parameter, u.weight_decay, gradient);
  T direction = gradient;
  if constexpr (rule == UpdateRule::sgd) {
    if (tensor.states[0] != nullptr) {
      direction = blend_into(momentum, u.momentum, u.momentum_gain, gradient);
      if (u.nesterov) direction = std::fma(direction, u.momentum, gradient);
    }
  } else if constexpr (rule == UpdateRule::adam) {
    T square = blend_into(mean_square, u.square_decay, u.square_gain, gradient * gradient);
    if (tensor.states[2] != nullptr) square = extra = Reducer<Reduce::amax, T>::combine(extra, square);
    direction = blend_into(momentum, u.momentum, u.momentum_gain, gradient) /
                std::fma(square_root(square), u.root_scale, u.eps);
  } else if constexpr (rule == UpdateRule::adagrad) {
    const T sum = blend_into(mean_square, T{1}, T{1}, gradient * gradient + u.initial_square);
    direction = gradient / (square_root(sum) + u.eps);
  } else {
    T square = blend_into(mean_square, u.square_decay, u.square_gain, gradient * gradient);
    if (tensor.states[2] != nullptr) {
      const T mean = blend_into(extra, u.square_decay, u.square_gain, gradient);
      square = at_least(square - mean * mean, 0);  // rounding or flushing could make it negative
    }
    direction = gradient / (square_root(square) + u.eps);
    if (tensor.states[0] != nullptr) direction = blend_into(momentum, u.momentum, T{1}, direction);
  }
  return std::fma(direction, -u.step_size, parameter * u.shrink);
}

template <UpdateRule rule, class T>
__device__ void update_pack(const UpdateFactors<T>& factors, const UpdateTensor<T>& tensor, std::int64_t at) {
  const std::int64_t left = tensor.count - at;
  Pack<T> parameter = load_some<T>(tensor.parameter + at, left);
  const Pack<T> gradient = load_some(tensor.gradient + at, left);
  Pack<T> states[3] = {};
  for (int i = 0; i < 3; ++i) {
    if (tensor.states[i] != nullptr) states[i] = load_some<T>(tensor.states[i] + at, left);
  }
  for (int lane = 0; lane < full_width<T>; ++lane) {
    parameter.lanes[lane] = updated<rule>(factors, tensor, parameter.lanes[lane], gradient.lanes[lane],
                                          states[0].lanes[lane], states[1].lanes[lane], states[2].lanes[lane]);
  }
  store_some(tensor.parameter + at, left, parameter);
  for (int i = 0; i < 3; ++i) {
    if (tensor.states[i] != nullptr) store_some(tensor.states[i] + at, left, states[i]);
  }
}

template <UpdateRule rule, class T, int capacity>
__global__ void __launch_bounds__(block_threads)
    update_kernel(const __grid_constant__ UpdateList<T, capacity> list, LastBlockCounter finish, FaultSink faults) {
  // Skip the step if an earlier kernel reported a fault. The CPU would already have thrown; here the host has not seen
  // the error yet, and the weights must not be corrupted meanwhile.
  if (*faults.raised != 0) return;
  if (list.skip != nullptr && *list.skip) return;

  __shared__ UpdateFactors<T> factors;  // computed by one thread, since double-precision pow is slow
  // Each block takes consecutive chunks, so that its tensor and factors seldom change.
  const std::int64_t share = ceil_div(list.chunks, gridDim.x);
  const std::int64_t end = smaller(list.chunks, share * (blockIdx.x + 1));
  for (std::int64_t chunk = share * blockIdx.x; chunk < end;) {
    const UpdateTensor<T>& tensor = list.tensors[list.owner_of(chunk)];
    if (threadIdx.x == 0) {
      factors = update_factors<rule, T>(*tensor.settings, tensor.steps_taken != nullptr ? *tensor.steps_taken + 1 : 1);
    }
    __syncthreads();  // the factors are ready
    const std::int64_t stop = smaller(end, tensor.first_chunk + ceil_div(tensor.count, update_chunk<T>));
    for (; chunk < stop; ++chunk) {
      const std::int64_t at =
          (chunk - tensor.first_chunk) * update_chunk<T> + std::int64_t{threadIdx.x} * full_width<T>;
      if (at < tensor.count) update_pack<rule>(factors, tensor, at);
    }
    __syncthreads();  // before the next tensor's factors replace them
  }

  if (!finish.is_last_block()) return;
  for (int i = static_cast<int>(threadIdx.x); i < list.size; i += block_threads) {
    if (list.tensors[i].steps_taken != nullptr) ++*list.tensors[i].steps_taken;
  }
}

}  // namespace gradwell::detail::cuda

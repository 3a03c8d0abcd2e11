// The stand-in for cuFFT: batches of contiguous lines, by the definition of the transform. As the manual allows,
// the work area and an inverse real transform's input are overwritten.
#include <cufft.h>

#include <complex>
#include <cstdint>
#include <cstring>
#include <map>
#include <numbers>
#include <vector>

#include "emulator/calls.hpp"
#include "emulator/memory.hpp"
#include "emulator/streams.hpp"

using namespace emulator;

#define CUFFT_CALL() EMULATED_CALL(CUFFT_INTERNAL_ERROR)

namespace {

struct FftPlan {
  int device;
  bool allocates = true;
  void* tables = nullptr;
  cufftType type = CUFFT_C2C;
  std::int64_t n = 0;
  std::int64_t batch = 0;
  cudaStream_t stream = nullptr;
  void* work = nullptr;

  [[nodiscard]] std::size_t work_bytes() const { return static_cast<std::size_t>(16 * n * batch); }
};

std::map<cufftHandle, FftPlan>& fft_plans() {
  static auto* const plans = new std::map<cufftHandle, FftPlan>;
  return *plans;
}

FftPlan& fft_plan(cufftHandle handle) {
  const auto found = fft_plans().find(handle);
  if (found == fft_plans().end()) stop("a cuFFT plan was used that does not exist");
  return found->second;
}

using Line = std::vector<std::complex<double>>;

/// Splits off the smallest factor, so that a long line does not take quadratic time.
Line transformed(const Line& line, int sign) {
  const std::size_t n = line.size();
  if (n == 1) return line;
  std::size_t factor = 2;
  while (n % factor != 0) ++factor;
  Line result(n);
  for (std::size_t first = 0; first < factor; ++first) {
    Line part;
    for (std::size_t j = first; j < n; j += factor) part.push_back(line[j]);
    part = transformed(part, sign);
    for (std::size_t k = 0; k < n; ++k) {
      const double turns = static_cast<double>(first * k % n) / static_cast<double>(n);
      result[k] += part[k % part.size()] * std::polar(1.0, sign * 2 * std::numbers::pi * turns);
    }
  }
  return result;
}

/// `from_parts` and `to_parts` are 1 on a real side, and 2 on a complex one.
template <class T>
void transform_line(const T* from, T* to, std::size_t n, int from_parts, int to_parts, int sign) {
  Line line(n);
  for (std::size_t j = 0; j < n; ++j) {
    const bool is_mirrored = to_parts == 1 && 2 * j > n;
    const T* const element = from + (is_mirrored ? n - j : j) * from_parts;
    line[j] = {element[0], from_parts == 1 ? 0 : is_mirrored ? -element[1] : element[1]};
    if (to_parts == 1 && (j == 0 || 2 * j == n) && element[1] != 0)
      stop("cuFFT was given a spectrum that is not Hermitian");
  }
  line = transformed(line, sign);
  for (std::size_t k = 0; k < (from_parts == 1 ? n / 2 + 1 : n); ++k) {
    to[k * to_parts] = static_cast<T>(line[k].real());
    if (to_parts == 2) to[2 * k + 1] = static_cast<T>(line[k].imag());
  }
}

template <class T>
cufftResult queue_fft(cufftHandle handle, cufftType type, void* input, void* output, int sign) {
  const FftPlan plan = fft_plan(handle);
  if (plan.type != type) return CUFFT_INVALID_PLAN;
  if ((reinterpret_cast<std::uintptr_t>(input) | reinterpret_cast<std::uintptr_t>(output)) % (2 * sizeof(T)) != 0)
    return CUFFT_INVALID_VALUE;
  require_stream(plan.stream);
  if (plan.device != current_device() || plan.device != plan.stream->device)
    stop("a cuFFT plan was used with another device");
  if (input == output) stop("transforms in place are not modelled");
  const int from_parts = type == CUFFT_R2C || type == CUFFT_D2Z ? 1 : 2;
  const int to_parts = type == CUFFT_C2R || type == CUFFT_Z2D ? 1 : 2;
  const std::int64_t from_numbers = to_parts == 1 ? 2 * (plan.n / 2 + 1) : plan.n * from_parts;
  const std::int64_t to_numbers = from_parts == 1 ? 2 * (plan.n / 2 + 1) : plan.n * to_parts;
  enqueue(plan.stream, {[=] {
            if (!fft_plans().contains(handle)) stop("a cuFFT plan was destroyed before its work had run");
            open_range(plan.device, input, from_numbers * plan.batch * sizeof(T), "cuFFT's input");
            open_range(plan.device, output, to_numbers * plan.batch * sizeof(T), "cuFFT's output");
            open_range(plan.device, plan.work, plan.work_bytes(), "cuFFT's work area");
            std::memset(plan.work, 0xFF, plan.work_bytes());
            for (std::int64_t line = 0; line < plan.batch; ++line) {
              transform_line(static_cast<const T*>(input) + line * from_numbers,
                             static_cast<T*>(output) + line * to_numbers, plan.n, from_parts, to_parts, sign);
            }
            if (to_parts == 1) std::memset(input, 0xFF, from_numbers * plan.batch * sizeof(T));
          }});
  return CUFFT_SUCCESS;
}

}  // namespace

cufftResult cufftCreate(cufftHandle* handle) {
  CUFFT_CALL();
  static cufftHandle last = 0;
  fft_plans().emplace(*handle = ++last, FftPlan{current_device()});
  return CUFFT_SUCCESS;
}

cufftResult cufftDestroy(cufftHandle handle) {
  CUFFT_CALL();
  if (void* const tables = fft_plan(handle).tables) free_device(tables);
  fft_plans().erase(handle);
  return CUFFT_SUCCESS;
}

cufftResult cufftSetAutoAllocation(cufftHandle handle, int allocates) {
  CUFFT_CALL();
  fft_plan(handle).allocates = allocates != 0;
  return CUFFT_SUCCESS;
}

/// As the real one, it takes some device memory.
cufftResult cufftMakePlanMany64(cufftHandle handle, int rank, long long* n, long long* inembed, long long /*istride*/,
                                long long /*idist*/, long long* onembed, long long /*ostride*/, long long /*odist*/,
                                cufftType type, long long batch, std::size_t* work_bytes) {
  CUFFT_CALL();
  FftPlan& plan = fft_plan(handle);
  if (rank != 1 || inembed != nullptr || onembed != nullptr) stop("only batches of contiguous lines are modelled");
  if (plan.allocates) stop("cuFFT was left to allocate its own work area");
  if (spoils_capture()) return CUFFT_INTERNAL_ERROR;
  if (*n < 1 || batch < 1) return CUFFT_INVALID_SIZE;
  plan.tables = allocate_device(plan.device, 4096);
  if (plan.tables == nullptr) return CUFFT_ALLOC_FAILED;
  plan.type = type;
  plan.n = *n;
  plan.batch = batch;
  *work_bytes = plan.work_bytes();
  return CUFFT_SUCCESS;
}

cufftResult cufftSetStream(cufftHandle handle, cudaStream_t stream) {
  CUFFT_CALL();
  fft_plan(handle).stream = stream;
  return CUFFT_SUCCESS;
}

cufftResult cufftSetWorkArea(cufftHandle handle, void* work) {
  CUFFT_CALL();
  fft_plan(handle).work = work;
  return CUFFT_SUCCESS;
}

cufftResult cufftExecC2C(cufftHandle handle, cufftComplex* input, cufftComplex* output, int direction) {
  CUFFT_CALL();
  return queue_fft<float>(handle, CUFFT_C2C, input, output, direction);
}

cufftResult cufftExecR2C(cufftHandle handle, cufftReal* input, cufftComplex* output) {
  CUFFT_CALL();
  return queue_fft<float>(handle, CUFFT_R2C, input, output, CUFFT_FORWARD);
}

cufftResult cufftExecC2R(cufftHandle handle, cufftComplex* input, cufftReal* output) {
  CUFFT_CALL();
  return queue_fft<float>(handle, CUFFT_C2R, input, output, CUFFT_INVERSE);
}

cufftResult cufftExecZ2Z(cufftHandle handle, cufftDoubleComplex* input, cufftDoubleComplex* output, int direction) {
  CUFFT_CALL();
  return queue_fft<double>(handle, CUFFT_Z2Z, input, output, direction);
}

cufftResult cufftExecD2Z(cufftHandle handle, cufftDoubleReal* input, cufftDoubleComplex* output) {
  CUFFT_CALL();
  return queue_fft<double>(handle, CUFFT_D2Z, input, output, CUFFT_FORWARD);
}

cufftResult cufftExecZ2D(cufftHandle handle, cufftDoubleComplex* input, cufftDoubleReal* output) {
  CUFFT_CALL();
  return queue_fft<double>(handle, CUFFT_Z2D, input, output, CUFFT_INVERSE);
}

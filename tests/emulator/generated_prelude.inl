// What NVRTC gives a program with no header, for the host's compiler. It includes nothing, so that a build is quick.
#define __device__
#define __global__
#define __launch_bounds__(...)

struct Index3 {
  unsigned x, y, z;
};
extern Index3 threadIdx, blockIdx, blockDim, gridDim;

inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
// In place of PTX's conversions. The emulator defines them with NVIDIA's own.
extern "C" unsigned short round_to_float16(float x);
extern "C" float widen_float16(unsigned short bits);

#define OVERLOADS(name)                                       \
  extern "C" float name##_of_float(float) __asm__(#name "f"); \
  extern "C" double name##_of_double(double) __asm__(#name);  \
  inline float name(float x) { return name##_of_float(x); }   \
  inline double name(double x) { return name##_of_double(x); }

#define BINARY_OVERLOADS(name)                                              \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
  inline double name(double x, double y) { return __builtin_##name(x, y); }

// clang-format off
OVERLOADS(fabs) OVERLOADS(sqrt) OVERLOADS(exp) OVERLOADS(log) OVERLOADS(log1p) OVERLOADS(tanh) OVERLOADS(expm1)
OVERLOADS(sin) OVERLOADS(cos) OVERLOADS(erf) OVERLOADS(rint) OVERLOADS(trunc) OVERLOADS(log2) OVERLOADS(log10)
OVERLOADS(exp2) OVERLOADS(tan) OVERLOADS(sinh) OVERLOADS(cosh) OVERLOADS(erfc) OVERLOADS(lgamma)
BINARY_OVERLOADS(pow) BINARY_OVERLOADS(copysign) BINARY_OVERLOADS(hypot) BINARY_OVERLOADS(atan2) BINARY_OVERLOADS(fmod)
    // clang-format on

    template <class... Parameters>
    int list_sizes(void (*)(Parameters...), unsigned long* sizes) {
  ((*sizes++ = sizeof(Parameters)), ...);
  return sizeof...(Parameters);
}

/// Each argument lies at the start of a word.
template <class... Parameters>
void call_with_words(void (*kernel)(Parameters...), const unsigned long* words) {
  struct InOrder {
    InOrder(void (*function)(Parameters...), Parameters... arguments) { function(arguments...); }
  };
  InOrder{kernel, *reinterpret_cast<const Parameters*>(words++)...};
}

#define EXPORT_KERNEL(kernel)                                                                 \
  extern "C" int parameter_sizes(unsigned long* sizes) { return list_sizes(&kernel, sizes); } \
  extern "C" void run_thread(const unsigned long* words) { call_with_words(&kernel, words); }

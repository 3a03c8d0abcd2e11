// A program loads cuSOLVER if it includes linalg.hpp, and cuFFT if it includes fft.hpp, although it names nothing
// there. Otherwise it loads no more than the back end needs.
#include <link.h>

#include <cstddef>
#include <string_view>

#if defined(WITH_LINALG)
#include <gradwell/linalg.hpp>
constexpr bool wants_solvers = true;
#else
constexpr bool wants_solvers = false;
#endif
#if defined(WITH_FFT)
#include <gradwell/fft.hpp>
constexpr bool wants_transforms = true;
#else
constexpr bool wants_transforms = false;
#endif

namespace {

bool is_loaded(std::string_view library) {
  const auto matches = [](dl_phdr_info* loaded, std::size_t /*bytes*/, void* wanted) -> int {
    return std::string_view(loaded->dlpi_name).find(*static_cast<std::string_view*>(wanted)) != std::string_view::npos;
  };
  return dl_iterate_phdr(matches, &library) != 0;
}

}  // namespace

int main() { return is_loaded("libcusolver") == wants_solvers && is_loaded("libcufft") == wants_transforms ? 0 : 1; }

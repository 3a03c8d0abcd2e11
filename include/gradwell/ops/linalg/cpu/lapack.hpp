// The few LAPACK routines that we call, and how OpenBLAS's threads are kept from competing with ours.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <mutex>

#include "gradwell/base/config.hpp"

// They have names of our own and LAPACK's symbols, so that they cannot clash with the prototypes in a user's
// <lapack.h>. Fortran passes the length of each string after the other arguments.
#define GRADWELL_TEXT_OF(prefix) #prefix
#define GRADWELL_C_SYMBOL(prefix, name) __asm__(GRADWELL_TEXT_OF(prefix) name)
#define GRADWELL_LAPACK(name) GRADWELL_C_SYMBOL(__USER_LABEL_PREFIX__, name "_")
#define GRADWELL_DECLARE_LAPACK(T, letter)                                                                            \
  void geqrf(const int& m, const int& n, T* a, const int& lda, T* tau, T* work, const int& lwork, int& info)          \
      GRADWELL_LAPACK(letter "geqrf");                                                                                \
  void orgqr(const int& m, const int& n, const int& k, T* a, const int& lda, const T* tau, T* work, const int& lwork, \
             int& info) GRADWELL_LAPACK(letter "orgqr");                                                              \
  void gesdd(const char& job, const int& m, const int& n, T* a, const int& lda, T* s, T* u, const int& ldu, T* vt,    \
             const int& ldvt, T* work, const int& lwork, int* iwork, int& info, std::size_t = 1)                      \
      GRADWELL_LAPACK(letter "gesdd");                                                                                \
  void syevd(const char& job, const char& uplo, const int& n, T* a, const int& lda, T* w, T* work, const int& lwork,  \
             int* iwork, const int& liwork, int& info, std::size_t = 1, std::size_t = 1)                              \
      GRADWELL_LAPACK(letter "syevd");                                                                                \
  void gelsy(const int& m, const int& n, const int& nrhs, T* a, const int& lda, T* b, const int& ldb, int* jpvt,      \
             const T& rcond, int& rank, T* work, const int& lwork, int& info) GRADWELL_LAPACK(letter "gelsy");        \
  void gelsd(const int& m, const int& n, const int& nrhs, T* a, const int& lda, T* b, const int& ldb, T* s,           \
             const T& rcond, int& rank, T* work, const int& lwork, int* iwork, int& info)                             \
      GRADWELL_LAPACK(letter "gelsd")

namespace gradwell::detail::cpu::lapack {

// NOLINTBEGIN(bugprone-macro-parentheses)
GRADWELL_DECLARE_LAPACK(float, "s");
GRADWELL_DECLARE_LAPACK(double, "d");
// NOLINTEND(bugprone-macro-parentheses)

#if defined(__ELF__)
// Null with another LAPACK.
[[gnu::weak]] GRADWELL_SHARED int openblas_threads() __asm__("openblas_get_num_threads");
[[gnu::weak]] GRADWELL_SHARED void set_openblas_threads(int count) __asm__("openblas_set_num_threads");
#else
inline constexpr int (*openblas_threads)() = nullptr;
inline constexpr void (*set_openblas_threads)(int) = nullptr;
#endif

/// Sets the number of OpenBLAS's threads for a scope. It is one setting for the process, and the results' last bits
/// depend on it, so scopes that want different numbers take turns.
class ThreadCount {
 public:
  explicit ThreadCount(int count) {
    if (!is_openblas()) return;
    std::unique_lock lock(state().mutex);
    state().is_free.wait(lock, [count] { return state().scopes == 0 || state().count == count; });
    if (state().scopes++ > 0) return;
    state().count = count;
    state().users_count = openblas_threads();
    set_openblas_threads(count);
  }
  ThreadCount(const ThreadCount&) = delete;
  ThreadCount& operator=(const ThreadCount&) = delete;
  ~ThreadCount() {
    if (!is_openblas()) return;
    const std::lock_guard lock(state().mutex);
    if (--state().scopes > 0) return;
    set_openblas_threads(state().users_count);
    state().is_free.notify_all();
  }

  static bool is_openblas() { return openblas_threads != nullptr && set_openblas_threads != nullptr; }

 private:
  struct State {
    std::mutex mutex;
    std::condition_variable is_free;
    int scopes = 0;
    int count = 0;
    int users_count = 0;
  };

  GRADWELL_SHARED static State& state() {
    static auto* const shared = new State;
    return *shared;
  }
};

}  // namespace gradwell::detail::cpu::lapack

#undef GRADWELL_DECLARE_LAPACK
#undef GRADWELL_LAPACK
#undef GRADWELL_C_SYMBOL
#undef GRADWELL_TEXT_OF

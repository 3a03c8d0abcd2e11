// Compiled inference under real-time rules, and from several threads.
#include <csignal>
#include <thread>

#include "support/call_counts.hpp"
#include "support/checks.hpp"

#if defined(__linux__) && !defined(GRADWELL_SANITIZED)
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

namespace {

enum Verdict : int { clean, allocated, locked_a_mutex, has_no_filter, called_the_system };

/// Warms `work` up in a child, and runs it there with every system call but exit fatal. The pool's locks are held, so
/// taking one ends in a wait, which is such a call.
Verdict run_in_real_time(const std::function<void()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    gw::set_num_threads(1);
    for (int i = 0; i < 5; ++i) work();
    std::array<sock_filter, 4> filter{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
                                       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                                       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP)}};
    const sock_fprog program{filter.size(), filter.data()};
    (void)std::signal(SIGSYS, [](int /*signal*/) { _exit(called_the_system); });
    gw::detail::host_backend().pool().lock();
    const long allocations = heap_allocations;
    const long locks = mutex_locks;
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
      _exit(has_no_filter);
    for (int i = 0; i < 50; ++i) work();
    _exit(heap_allocations != allocations ? allocated : mutex_locks != locks ? locked_a_mutex : clean);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? static_cast<Verdict>(WEXITSTATUS(status)) : called_the_system;
}

TEST(RealTime, CompiledInferenceTakesNoLockAndMakesNoCallOrAllocation) {
  if (!gw::detail::caching_enabled()) GTEST_SKIP() << "caching is off";
  if (run_in_real_time([] {}) == has_no_filter) GTEST_SKIP() << "this system has no seccomp filters";
  const gw::NoGrad no_grad;
  nn::MLP<> dense({16, 64, 32, 2});
  nn::Sequential images{nn::Conv2d(3, 16, 3, {.padding = 1}),
                        nn::BatchNorm2d(16),
                        nn::GELU(),
                        nn::MaxPool2d(2),
                        nn::Conv2d(16, 32, 3),
                        nn::GroupNorm(4, 32),
                        nn::AdaptiveAvgPool2d(1),
                        nn::Flatten(),
                        nn::Linear(32, 10)};
  images.eval();
  const auto classify =
      gw::compile([&](const Tensor<float>& x) { return gw::softmax(x.ndim() == 2 ? dense(x) : images(x), 1).max(1); },
                  {.assume_static = true});
  for (const Tensor<float>& x : {gw::randn({1, 16}), gw::randn({512, 16}), gw::randn({2, 3, 32, 32})}) {
    gw::ValuesAndIndices<float> last;
    EXPECT_EQ(run_in_real_time([&] { last = classify(x); }), clean) << x.shape();
  }

  // Each kind of fault is seen.
  const Tensor<float> x = gw::randn({1, 16});
  std::mutex mutex;
  std::shared_ptr<int> kept;
  EXPECT_EQ(run_in_real_time([&] { (void)dense(x); }), called_the_system);
  EXPECT_EQ(run_in_real_time([&] { kept = std::make_shared<int>(); }), allocated);
  EXPECT_EQ(run_in_real_time([&] { const std::lock_guard lock(mutex); }), locked_a_mutex);
  EXPECT_EQ(run_in_real_time([] { (void)getppid(); }), called_the_system);
}

}  // namespace
#endif

TEST(Compiled, SeveralThreadsMayCallOneFunction) {
  nn::MLP<> model({8, 32, 4}, {.activation = nn::Activation::tanh});
  const std::array both{gw::compile(model), gw::compile(model, {.assume_static = true})};
  std::vector<std::thread> threads;
  threads.reserve(4);
  for (int id = 0; id < 4; ++id) {
    threads.emplace_back([&, id] {
      const gw::NoGrad no_grad;
      for (int i = 0; i < 200; ++i) {
        const Tensor<float> x = gw::full({1 + i % 3, 8}, id + 0.01 * i);
        ASSERT_TRUE(all_close(values_of(both[i / 100](x)), values_of(model(x)), 0, 1e-5));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

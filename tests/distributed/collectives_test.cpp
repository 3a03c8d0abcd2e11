#include "distributed/ranks.hpp"

namespace {

template <class T>
Tensor<T> on_device(const std::vector<double>& values) {
  return gw::cast<T>(gw::tensor(values)).to(test_device());
}

template <class T>
std::vector<double> reduced(const std::vector<double>& values, dist::ReduceOp op) {
  const auto tensor = on_device<T>(values);
  dist::all_reduce(tensor, {.op = op});
  return values_of(gw::cast<double>(tensor));
}

template <class T>
void check_reductions() {
  using Values = std::vector<double>;
  const double n = ranks();
  const Values own{rank() + 1.0, 2};
  EXPECT_EQ(reduced<T>(own, dist::ReduceOp::sum), (Values{n * (n + 1) / 2, 2 * n}));
  EXPECT_EQ(reduced<T>(own, dist::ReduceOp::product), (Values{std::round(std::tgamma(n + 1)), std::exp2(n)}));
  EXPECT_EQ(reduced<T>(own, dist::ReduceOp::min), (Values{1, 2}));
  EXPECT_EQ(reduced<T>(own, dist::ReduceOp::max), (Values{n, 2}));
}

TEST(Collectives, ReduceEachTypeInEachWay) {
  check_reductions<float>();
  check_reductions<double>();
  check_reductions<gw::bfloat16>();
  check_reductions<std::int64_t>();
  check_reductions<std::int32_t>();
  check_reductions<std::uint8_t>();
  EXPECT_EQ(reduced<float>({2.0 * rank()}, dist::ReduceOp::avg)[0], last_rank());
  const std::vector<double> flags{0, rank() == 0 ? 1.0 : 0.0, 1};
  EXPECT_EQ(reduced<bool>(flags, dist::ReduceOp::sum), (std::vector<double>{0, 1, 1}));
  EXPECT_EQ(reduced<bool>(flags, dist::ReduceOp::product), (std::vector<double>{0, ranks() == 1 ? 1.0 : 0.0, 1}));
}

TEST(Collectives, WriteOnlyTheElementsOfAView) {
  const auto matrix = gw::full({2, 3}, rank() + 1.0, test_device());
  dist::all_reduce(matrix.select(1, 0), {.op = dist::ReduceOp::min});
  dist::broadcast(matrix.select(1, 2), last_rank());
  EXPECT_HOLDS(matrix, {1, rank() + 1.0, 1.0 * ranks(), 1, rank() + 1.0, 1.0 * ranks()});
}

TEST(Collectives, TakeEmptyAndLargeTensors) {
  dist::all_reduce(gw::zeros({0, 3}, test_device()));
  dist::broadcast(gw::zeros({0}, test_device()), 0);
  const auto steps = gw::cast<float>(gw::arange(300'001)).to(test_device());
  const auto large = steps * (rank() + 1);
  dist::all_reduce(large);
  EXPECT_TRUE(gw::equal(large, steps * (ranks() * (ranks() + 1) / 2.0)));
  dist::barrier();
}

TEST(Collectives, GatherRowsOfDifferentNumbers) {
  const auto parts = dist::all_gather(gw::full({rank() * 70, 3}, 1.0 * rank(), test_device()));
  ASSERT_EQ(std::ssize(parts), ranks());
  for (int other = 0; other < ranks(); ++other)
    EXPECT_TRUE(gw::equal(parts[other], gw::full({other * 70, 3}, 1.0 * other, test_device())));
  EXPECT_EQ(dist::across_ranks(rank(), {.op = dist::ReduceOp::max}), last_rank());
}

TEST(Collectives, RefuseWhatWouldHangOrMixUpData) {
  const auto own_size = gw::ones({rank() == 0 ? 2 : 3}, test_device());
  EXPECT_FAILS("rank 0 is at all_reduce(sum) of float32 [2]", dist::all_reduce(own_size));
  EXPECT_FAILS("but rank 1 is at barrier", rank() == 0 ? dist::broadcast(own_size, 0) : dist::barrier());
  EXPECT_FAILS("there is no rank 9", dist::broadcast(own_size, 9));
  EXPECT_FAILS("avg needs a floating type", reduced<std::int64_t>({1}, dist::ReduceOp::avg));
  EXPECT_FAILS("no derivative", dist::all_reduce(leaf({1}) * 2));
  EXPECT_FAILS("an exchange between ranks",
               gw::compile([](const Tensor<float>& x) { dist::all_reduce(x); }, {.assume_static = true})(own_size));
  EXPECT_FAILS("called already", dist::init_process_group());
  EXPECT_EQ(dist::across_ranks(1), ranks());
}

TEST(Collectives, GoOnInANewGroup) {
  dist::destroy_process_group();
  EXPECT_FAILS("call distributed::init_process_group() first", dist::barrier());
  dist::init_process_group({.timeout = std::chrono::seconds(60)});
  EXPECT_EQ(reduced<float>({1}, dist::ReduceOp::sum)[0], ranks());
}

TEST(Cores, AreSharedAmongTheRanksThatMayRunOnThem) {
  using gw::detail::ranks::share_of_cores;
  const std::vector<gw::detail::ranks::ProcessorSet> sets{0xFF, 0xFF, 0xFF, 0xF00};
  EXPECT_EQ(share_of_cores(sets, 0, 8, 0), 2);
  EXPECT_EQ(share_of_cores(sets, 3, 4, 0), 4);
  EXPECT_EQ(share_of_cores(sets, 3, 4, 8), 2);
  EXPECT_EQ(share_of_cores(sets, 1, 2, 0), 1);
  EXPECT_LE(dist::across_ranks(gw::get_num_threads()), std::max(ranks(), gw::detail::cpu::usable_cores()));
}

TEST(Collectives, MayComeFromAnyOneThread) {
  std::thread([] { EXPECT_EQ(dist::across_ranks(1), ranks()); }).join();
}

}  // namespace

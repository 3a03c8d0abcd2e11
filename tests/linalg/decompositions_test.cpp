// The ops of linalg.hpp that a GPU runs on the CPU: their options, edge cases and errors.
#include <gradwell/linalg.hpp>
#include <thread>

#include "support/checks.hpp"
#include "support/fixtures.hpp"

// Null with another LAPACK.
extern "C" __attribute__((weak)) int openblas_get_num_threads();

namespace {

namespace linalg = gw::linalg;
using Matrices = Tensor<double>;

testing::AssertionResult is_near(const Matrices& actual, const Matrices& expected) {
  if (actual.shape() != expected.shape()) return testing::AssertionFailure() << "the shape is " << actual.shape();
  return all_close(values_of(actual), values_of(expected), 1e-11, 1e-11);
}

testing::AssertionResult is_orthonormal(const Matrices& q) {
  const Matrices gram = gw::matmul(q.transpose(-2, -1), q);
  return is_near(gram, gw::eye<double>(q.size(-1), q.device()).expand(gram.shape()));
}

TEST(Decompositions, MultiplyBack) {
  const Threads threads(3);
  for (const Shape& shape : {Shape{5, 14, 9}, Shape{2, 4, 7}, Shape{2, 3, 0}, Shape{2, 0, 3}, Shape{0, 3, 2}}) {
    SCOPED_TRACE(to_string(shape));
    const auto a = patterned<double>(shape);
    const std::int64_t k = std::min(shape[1], shape[2]);
    const auto [q, r] = linalg::qr(a, {.mode = "complete"});
    EXPECT_TRUE(is_near(gw::matmul(q, r), a));
    EXPECT_TRUE(is_orthonormal(q));
    EXPECT_TRUE(is_near(linalg::qr(a, {.mode = "r"}).R, r.slice(1, 0, k).triu()));
    const auto [u, s, vh] = linalg::svd(a);
    EXPECT_EQ(u.shape(), q.shape());
    EXPECT_TRUE(is_near(gw::matmul(u.slice(2, 0, k) * s.unsqueeze(1), vh.slice(1, 0, k)), a));
    EXPECT_TRUE(is_orthonormal(u) && is_orthonormal(vh));
    EXPECT_TRUE(is_near(linalg::svdvals(a), s));
    const auto gram = gw::matmul(a.transpose(1, 2), a);
    const auto [values, vectors] = linalg::eigh(gram.triu(), {.UPLO = "U"});
    EXPECT_TRUE(is_near(gw::matmul(gram, vectors), vectors * values.unsqueeze(1)));
    EXPECT_TRUE(is_near(linalg::eigvalsh(gram.tril()), values));
    const auto b = patterned<double>({1, shape[1], 2}, 3);
    EXPECT_TRUE(is_near(linalg::lstsq(a, b).solution, gw::matmul(linalg::pinv(a), b)));
  }
}

TEST(Decompositions, LeastSquaresFindTheRankAndTheLeastNorm) {
  const auto a = gw::tensor<double>({{1, 2}, {2, 4}, {3, 6}}, test_device());
  const auto b = gw::tensor<double>({5, 10, 15}, test_device());
  for (const char* driver : {"gelsy", "gelsd", "gelss"}) {
    const auto fit = linalg::lstsq(a, b, {.driver = driver});
    EXPECT_HOLDS(fit.solution, {1, 2});
    EXPECT_EQ(fit.rank.item(), 1);
    EXPECT_EQ(fit.residuals.shape(), Shape{0});
  }
  EXPECT_HOLDS(gw::matmul(linalg::pinv(a), b), {1, 2});
  EXPECT_FAILS("lstsq: the matrix has rank 1",
               linalg::lstsq(a * gw::tensor<double>({1, 0}, test_device()), b, {.driver = "gels"}));

  const auto scales = gw::tensor<double>({{4, 0}, {0, 1}, {0, 0}}, test_device());
  const auto fit = linalg::lstsq(scales, b, {.driver = "gelsd"});
  EXPECT_HOLDS(fit.singular_values, {4, 1});
  EXPECT_HOLDS(fit.residuals, {225});
  EXPECT_HOLDS(linalg::lstsq(scales, b, {.rcond = 0.5}).solution, {1.25, 0});
  EXPECT_HOLDS(linalg::pinv(scales, {.atol = 2}), {0.25, 0, 0, 0, 0, 0});
  EXPECT_HOLDS(linalg::pinv(scales, {.rtol = 0.5}), {0.25, 0, 0, 0, 0, 0});
}

TEST(Decompositions, ExponentialIsAccurateAtEveryScale) {
  for (const double angle : {0.0, 1e-9, 1.2, 1.3, 40.0}) {
    const auto turn = gw::tensor<double>({{0, -angle}, {angle, 0}}, test_device());
    const std::vector<double> rotation{std::cos(angle), -std::sin(angle), std::sin(angle), std::cos(angle)};
    EXPECT_TRUE(all_close(values_of(linalg::matrix_exp(turn)), rotation, 0, 1e-15 * (1 + angle)));
    EXPECT_TRUE(all_close(values_of(linalg::matrix_exp(gw::cast<float>(turn))), rotation, 0, 3e-7 * (1 + angle)));
  }
  const auto a = patterned<double>({37, 37}) / 8;
  EXPECT_TRUE(is_near(gw::matmul(linalg::matrix_exp(a), linalg::matrix_exp(-a)), gw::eye<double>(37, test_device())));
  EXPECT_TRUE(linalg::matrix_exp(gw::full({2, 2}, inf, test_device())).isnan().all().item());
}

TEST(Decompositions, RefuseBadValuesAndOptions) {
  const auto a = patterned<float>({3, 2, 2});
  const auto spoiled = a.clone();
  spoiled[1][1][0].fill_(not_a_number);
  const std::string why = ": matrix [1] of the batch [3] holds a NaN or an infinity";
  EXPECT_FAILS("svd" + why, linalg::svd(spoiled));
  EXPECT_FAILS("eigvalsh" + why, linalg::eigvalsh(spoiled));
  EXPECT_FAILS("pinv" + why, linalg::pinv(spoiled));
  EXPECT_FAILS("lstsq" + why, linalg::lstsq(spoiled, a));
  EXPECT_TRUE(gw::equal(linalg::eigvalsh(spoiled, {.UPLO = "U"}), linalg::eigvalsh(a, {.UPLO = "U"})));

  EXPECT_FAILS("\"full\" is not a mode", linalg::qr(a, {.mode = "full"}));
  EXPECT_FAILS("UPLO must be", linalg::eigh(a, {.UPLO = "X"}));
  EXPECT_FAILS("is not a driver", linalg::lstsq(a, a, {.driver = "qr"}));
  EXPECT_FAILS("matrix_norm: 0 is not an order", linalg::matrix_norm(a, 0));
  EXPECT_FAILS("matrix_norm: expected two dimensions", linalg::matrix_norm(a, "fro", {1}));
  EXPECT_FAILS("vector_norm: order inf has no value", linalg::vector_norm(a.slice(0, 0, 0), inf));
  const auto tall = patterned<float>({3, 2}).requires_grad_();
  EXPECT_FAILS("needs Q", linalg::qr(tall, {.mode = "r"}).R.sum().backward());
  EXPECT_FAILS("has no derivative", linalg::qr(tall, {.mode = "complete"}).R.sum().backward());
}

TEST(Decompositions, GradientsReachTheirDevice) {
  const auto a = patterned<double>({3, 3}).requires_grad_();
  linalg::svdvals(a).square().sum().backward();
  EXPECT_EQ(a.grad().device(), test_device());
  EXPECT_TRUE(is_near(a.grad(), 2 * a.detach()));
}

TEST(Decompositions, RunFromSeveralThreadsAndRestoreOpenBlas) {
  if (openblas_get_num_threads == nullptr) GTEST_SKIP() << "the LAPACK is not OpenBLAS";
  const int before = openblas_get_num_threads();
  const auto a = patterned<double>({20, 8, 8}).to(gw::Device::cpu());
  const auto expected = linalg::svdvals(a);
  const auto repeat = [&] {
    for (int i = 0; i < 10; ++i) EXPECT_TRUE(gw::equal(linalg::svdvals(a), expected));
  };
  std::thread other(repeat);
  repeat();
  other.join();
  EXPECT_EQ(openblas_get_num_threads(), before);
}

}  // namespace

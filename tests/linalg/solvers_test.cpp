// Cholesky and the solvers past the op table's small sizes, and their errors.
#include <gradwell/linalg.hpp>

#include "support/checks.hpp"
#include "support/fixtures.hpp"

namespace {

namespace linalg = gw::linalg;

template <class T>
Tensor<T> identity(std::int64_t size) {
  return gw::eye<T>(size, test_device());
}

/// A stable solver's residual is a few roundings of the terms of A X, however A is conditioned.
template <class T>
testing::AssertionResult multiply_to(const Tensor<T>& left, const Tensor<T>& right, const Tensor<T>& product) {
  const auto wide = [](const Tensor<T>& x) { return gw::cast<double>(x.to(gw::Device::cpu())); };
  const auto terms = gw::matmul(wide(left).abs(), wide(right).abs()).amax({-2, -1}, true);
  const double error = ((gw::matmul(wide(left), wide(right)) - wide(product)).abs() / terms).max().item();
  if (error <= 32 * std::numeric_limits<T>::epsilon()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the residual is " << error << " of the terms";
}

template <class T>
void check_system(std::int64_t count, std::int64_t size, std::int64_t columns) {
  SCOPED_TRACE(testing::Message() << count << " of size " << size << ", with " << columns << " columns");
  const auto a = patterned<T>({count, size, size}, 1);
  const auto b = patterned<T>({count, size, columns}, 2);
  EXPECT_TRUE(multiply_to(a, linalg::solve(a, b), b));
  const auto rows = b.transpose(1, 2);
  EXPECT_TRUE(multiply_to(linalg::solve(a, rows, {.left = false}), a, rows));

  const auto definite = a + a.transpose(1, 2) + identity<T>(size) * (4 * size);
  const auto lower = linalg::cholesky(definite);
  EXPECT_TRUE(gw::equal(lower, lower.tril()));
  EXPECT_TRUE(multiply_to(lower, lower.transpose(1, 2), definite));
  EXPECT_TRUE(multiply_to(definite, gw::cholesky_solve(b, lower), b));
  EXPECT_TRUE(multiply_to(definite, gw::cholesky_solve(b, lower.contiguous()), b));
}

// On each side of the sizes at which a kernel changes its method.
TEST(Solvers, LeaveSmallResiduals) {
  const Threads threads(3);
  std::vector<std::array<std::int64_t, 3>> systems{{1, 1, 1}, {19, 6, 1}, {2, 13, 1}, {2, 65, 2}};
  if (test_device().is_cpu()) {
    systems.insert(systems.end(), {{301, 3, 2},
                                   {9, 16, 17},
                                   {9, 17, 50},
                                   {2, 12, 5},
                                   {1, 32, 64},
                                   {1, 33, 1},
                                   {4, 97, 3},
                                   {1, 211, 1},
                                   {1, 259, 131}});
  }
  for (const auto& [count, size, columns] : systems) {
    check_system<float>(count, size, columns);
    check_system<double>(count, size, columns);
  }
}

TEST(Solvers, DeterminantsAgreeAcrossMethods) {
  // A batch goes through other code than one matrix does.
  const auto small = patterned<double>({21, 5, 5});
  const auto each = gw::stack({linalg::det(small[0]), linalg::det(small[17]), linalg::det(small[20])});
  const auto all = linalg::det(small);
  EXPECT_TRUE(gw::allclose(gw::stack({all[0], all[17], all[20]}), each, {.rtol = 1e-12}));
  // Reversing 42 rows takes 21 exchanges.
  const auto [sign, logabsdet] =
      linalg::slogdet((identity<float>(42) * 1e3 + patterned<float>({42, 42}).triu(1)).flip({0}));
  EXPECT_HOLDS(sign, {-1});
  EXPECT_HOLDS(logabsdet, {42 * std::log(1e3)});
}

TEST(Solvers, ReadOnlyTheirTriangle) {
  const auto above = gw::ones<bool>({3, 3}, test_device()).triu(1);
  const auto a = patterned<double>({3, 3}) + 9 * identity<double>(3);
  const auto spoiled = a.masked_fill(above, not_a_number);
  const auto b = patterned<double>({3, 2});
  EXPECT_TRUE(gw::equal(linalg::cholesky(spoiled), linalg::cholesky(a)));
  EXPECT_TRUE(gw::equal(linalg::cholesky(spoiled.t(), {.upper = true}), linalg::cholesky(a).t()));
  EXPECT_TRUE(gw::equal(gw::cholesky_solve(b, spoiled), gw::cholesky_solve(b, a)));
}

TEST(Solvers, NameTheFirstBadMatrix) {
  const Threads threads(3);
  for (const std::int64_t size : {3, 35}) {
    const std::int64_t length = size == 3 && test_device().is_cpu() ? 400 : 2;
    const auto a = identity<float>(size).expand({2, length, size, size}).contiguous();
    a[1][0][size - 1][size - 1].fill_(0);
    a[1][length - 1][0][0].fill_(0);
    const std::string place = "matrix [1, 0] of the batch [2, " + std::to_string(length) + "] is ";
    const auto b = gw::ones({size, 1}, test_device());
    EXPECT_FAILS("cholesky: " + place + "not positive definite: its leading minor of order " + std::to_string(size),
                 linalg::cholesky(a));
    EXPECT_FAILS("solve: " + place + "singular: pivot " + std::to_string(size - 1) + " is 0", linalg::solve(a, b));
    EXPECT_FAILS("inv: " + place + "singular", linalg::inv(a));
    EXPECT_FAILS("solve_triangular: " + place + "singular", linalg::solve_triangular(a, b, {.upper = true}));
    EXPECT_FAILS("cholesky_solve: " + place + "singular", gw::cholesky_solve(b, a));
  }
  EXPECT_FAILS("cholesky: the matrix is not positive definite", linalg::cholesky(leaf({{1, 2}, {2, 1}})));
  EXPECT_FAILS("matrix [0] of the batch [9]", linalg::cholesky(gw::full({9, 1, 1}, not_a_number, test_device())));
}

TEST(Solvers, FailWhenCompiledToo) {
  const auto good = identity<float>(2).expand({3, 2, 2}).contiguous();
  const auto bad = good.clone();
  bad[2].fill_(1);
  for (const bool is_static : {false, true}) {
    const auto factor =
        gw::compile([](const Tensor<float>& a) { return linalg::cholesky(a * 4); }, {.assume_static = is_static});
    for (int call = 0; call < 4; ++call) EXPECT_TRUE(gw::equal(factor(good), good * 2));
    EXPECT_FAILS(
        test_device().is_cpu() ? "matrix [2] of the batch [3] is not positive definite" : "is not positive definite",
        factor(bad).to_vector());
    EXPECT_TRUE(gw::equal(factor(good), good * 2));
  }
}

TEST(Solvers, SingularMatricesHaveADeterminantAndItsGradient) {
  const auto a = leaf({{{1, 2}, {2, 4}}, {{0, 3}, {0, 0}}});
  const auto det = linalg::det(a);
  EXPECT_HOLDS(det, {0, 0});
  const auto cofactors = gw::grad(det.sum(), {a}, {.create_graph = true})[0];
  EXPECT_TRUE(all_close(values_of(cofactors), {4, -2, -2, 1, 0, 0, -3, 0}, 0, 1e-5));
  EXPECT_FAILS("det: matrix [0] of the batch [2] is singular", cofactors.sum().backward());
  const auto [sign, logabsdet] = linalg::slogdet(a);
  EXPECT_HOLDS(sign, {0, 0});
  EXPECT_HOLDS(logabsdet, {-inf, -inf});
}

TEST(Solvers, TakeEmptyMatricesAndBatches) {
  for (const Shape& shape : {Shape{2, 0, 0}, Shape{0, 3, 3}}) {
    const auto a = gw::zeros(shape, test_device()).requires_grad_();
    for (const auto& result : {linalg::cholesky(a), linalg::inv(a), linalg::solve(a, a), gw::cholesky_solve(a, a)}) {
      EXPECT_EQ(result.shape(), shape);
      EXPECT_EQ(gw::grad(result.sum(), {a})[0].shape(), shape);
    }
    EXPECT_HOLDS(linalg::det(a), std::vector<double>(shape[0], 1));
    EXPECT_HOLDS(linalg::slogdet(a).logabsdet, std::vector<double>(shape[0], 0));
    EXPECT_EQ(gw::grad(linalg::det(a).sum(), {a})[0].shape(), shape);
  }
}

TEST(Solvers, RefuseOtherTypesAndAMissingTriangle) {
  const auto a = identity<float>(2);
  EXPECT_FAILS("inv: it needs float32 or float64, but the tensor holds bfloat16",
               linalg::inv(gw::cast(a, gw::DType::bfloat16)));
  EXPECT_FAILS("say which triangle", linalg::solve_triangular(a, a, {}));
}

TEST(Solvers, SayHowToAddAMissingGpuExtension) {
  using namespace gw::detail;
  if (test_device().is_cpu()) GTEST_SKIP() << "the CPU needs none";
  // QR stands in for an op whose extension is not linked.
  EXPECT_FAILS("include <gradwell/linalg.cuh> in one .cu file and link -lcusolver",
               require_gpu_extension("qr", ops::Qr::def, gw::DType::float32, view_of(identity<float>(2)),
                                     {"linalg.cuh", "cusolver"}));
}

TEST(Solvers, KeepTheirPrecisionUnderAutocast) {
  const auto a = patterned<float>({4, 4}).requires_grad_();
  const auto exact = gw::grad(linalg::inv(a).sum(), {a})[0];
  const gw::Autocast<gw::bfloat16> autocast;
  EXPECT_TRUE(gw::equal(gw::grad(linalg::inv(a).sum(), {a})[0], exact));
}

}  // namespace

// What the op table does not reach: every element type, odd addresses, random streams and huge sizes.
#include <algorithm>
#include <random>

#include "cuda/compare.hpp"

namespace {

using gw::AnyTensor;
using gw::Device;

/// Seeded integers from -9 to 9, which every product and sum holds exactly.
template <class T = float>
Tensor<T> small_integers(const Shape& shape, Device device) {
  return gw::randint<T>(-9, 10, shape, device);
}

// An op that had none would run on the CPU, and docs/cuda.md would have to list it.
TEST(Kernels, ExistForEveryOpAndType) {
  const gw::detail::Backend& gpu = gw::detail::backend_of(test_device());
  gw::detail::for_each_op([&]<class Op>(Op /*op*/) {
    for (int number = 0; number <= static_cast<int>(gw::DType::int64); ++number) {
      const auto dtype = static_cast<gw::DType>(number);
      EXPECT_TRUE(Op::def.is_optional || !Op::def.types.contains(dtype) || gpu.supports(Op::def, dtype))
          << Op::def.name << " for " << dtype;
    }
  });
}

TEST(Kernels, CastsBetweenAllTypes) {
  std::vector<double> edges{0,    -0.0,  1,      -1,    0.5,  -2.75, 127,   128,   255.9,
                            256,  -129,  65504,  65520, 1e-7, 3e-40, 1e300, 3e9,   -3e9,
                            1e19, -1e19, 0x1p63, inf,   -inf, 257,   2049,  1.004, not_a_number};
  const auto for_each_type = [](const auto& action) {
    for (int type = 0; type <= static_cast<int>(gw::DType::int64); ++type) {
      gw::detail::visit(static_cast<gw::DType>(type), action);
    }
  };
  std::vector<AnyTensor> sources;
  for (const std::size_t count : {edges.size(), std::size_t{32}}) {  // element by element, and in packs
    edges.resize(count, 7);
    for_each_type([&]<class T>(std::type_identity<T>) { sources.push_back(gw::cast<T>(gw::tensor(edges))); });
  }
  for (const AnyTensor& source : sources) {
    for_each_type([&]<class T>(std::type_identity<T>) {
      EXPECT_TRUE(agrees_with_cpu(ON_EACH(source.to(device).cast<T>()))) << source.dtype() << " to " << gw::dtype_of<T>;
    });
  }
}

template <class T>
void check_ordered_type() {
  for (const std::int64_t length : {5, 64}) {
    const auto pair = [&](Device device) {
      const Tensor<T> x = gw::cast<T>(gw::randint(-300, 300, {3, length}) * 17).to(device);
      return std::pair(x, gw::cast<T>(gw::randint(-1, 2, {length})).to(device));
    };
    const auto expect = [&](const auto& op) {
      EXPECT_TRUE(agrees_with_cpu(ON_EACH(std::apply(op, pair(device))))) << gw::dtype_of<T>;
    };
    expect([](const auto& x, const auto& y) { return gw::where(x < y, x, y) == gw::where(x >= y, y, x); });
    expect([](const auto& x, const auto& y) { return gw::where(x > y, x != y, x <= y); });
    expect([](const auto& x, const auto& y) { return gw::where(x.amax(0) > y, x.amin(0), y); });
    expect([](const auto& x, const auto& y) { return x.argmax(1) * 100 + x.argmin(1) + y.sum(); });
    if constexpr (!std::same_as<T, bool>) {
      expect([](const auto& x, const auto& y) { return (x * x - y).abs() + (-x).relu() + y.pow(5); });
      expect([](const auto& x, const auto& y) { return gw::linear(x, x, y.slice(0, 0, 3)); });
    }
  }
}

TEST(Kernels, EveryIntegerType) {
  check_ordered_type<bool>();
  check_ordered_type<std::uint8_t>();
  check_ordered_type<std::int8_t>();
  check_ordered_type<std::int16_t>();
  check_ordered_type<std::int32_t>();
  check_ordered_type<std::int64_t>();
}

TEST(Kernels, ViewsAtEveryOffsetLeaveTheirNeighboursAlone) {
  for (const std::int64_t length : {8, 13, 40'003}) {
    for (std::int64_t offset = 0; offset < 5; ++offset) {
      EXPECT_TRUE(agrees_with_cpu([&](Device device) {
        const auto whole = small_integers({length + 8}, device);
        const auto part = whole.slice(0, offset, offset + length);
        part += small_integers({length + 1}, device).slice(0, offset % 2, offset % 2 + length);
        return whole + gw::dropout(part, 0.5).sum();
      }));
      EXPECT_TRUE(agrees_with_cpu([&](Device device) {
        auto whole = gw::zeros({length + 8}, device);
        whole.slice(0, offset, offset + length).uniform_();
        return whole;
      }));
    }
  }
}

/// A tensor of this shape whose dimensions lie in any order, some with gaps, some repeated.
Tensor<float> oddly_laid_out(const Shape& shape, Device device, std::mt19937& engine, bool may_repeat) {
  gw::Dims order;
  for (int dim = 0; dim < shape.ndim(); ++dim) order.push_back(dim);
  if (engine() % 2 == 0) std::shuffle(order.begin(), order.end(), engine);
  Shape padded;
  gw::Dims back = order;
  for (int place = 0; place < shape.ndim(); ++place) {
    padded.push_back(shape[order[place]] + (engine() % 3 == 0 ? engine() % 5 : 0));
    back[order[place]] = place;
  }
  Tensor<float> result = small_integers(padded, device).permute(back);
  for (int dim = 0; dim < shape.ndim(); ++dim) {
    result = result.slice(dim, may_repeat && engine() % 6 == 0 ? -1 : -shape[dim]);
  }
  return may_repeat ? result.expand(shape) : result;
}

Shape some_shape(std::mt19937& engine, unsigned most_dims) {
  Shape shape;
  for (auto dims = engine() % (most_dims + 1); dims > 0; --dims)
    shape.push_back(std::array{1, 2, 3, 4, 8}[engine() % 5]);
  return shape;
}

TEST(Kernels, ElementwiseAndReductionsInEveryLayout) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    EXPECT_TRUE(agrees_with_cpu([&](Device device) {
      std::mt19937 engine(seed);
      const Shape shape = some_shape(engine, 5);
      const auto target = oddly_laid_out(shape, device, engine, false);
      const auto a = oddly_laid_out(shape, device, engine, true);
      target -= gw::where(a > 0, a, oddly_laid_out(shape, device, engine, true));
      const auto dim = static_cast<std::int64_t>(engine() % std::max(shape.ndim(), 1));
      return target + target.sum(dim, true) * target.amax(dim, true);
    })) << "seed "
        << seed;
  }
  EXPECT_TRUE(agrees_with_cpu([](Device device) {
    const auto x = small_integers(Shape(std::vector(12, 2)), device);
    return x + x.permute({11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0});
  }));
}

TEST(Kernels, ProductsInEveryLayout) {
  for (unsigned seed = 0; seed < 400; ++seed) {
    EXPECT_TRUE(agrees_with_cpu([&](Device device) {
      std::mt19937 engine(seed);
      const auto size = [&] { return std::array<std::int64_t, 4>{1, 2, 7, 16}[engine() % 4]; };
      const std::array n{size(), size(), size()};
      const auto operand = [&](Shape shape, std::int64_t rows, std::int64_t columns) {
        shape.push_back(rows);
        shape.push_back(columns);
        return oddly_laid_out(shape, device, engine, true);
      };
      const Shape batch = seed % 2 == 0 ? some_shape(engine, 2) : Shape{};
      const auto left = operand(batch, n[0], n[1]);
      if (seed % 2 == 0) return gw::matmul(left, operand(batch, n[1], n[2]));
      const auto weight = operand({}, n[2], n[1]);
      return gw::linear(left, weight, oddly_laid_out({n[2]}, device, engine, false));
    })) << "seed "
        << seed;
  }
}

TEST(Kernels, Tf32IsOnlyUsedWhenAllowed) {
  const auto x = gw::full({128, 128}, 1 + 0x1p-12, test_device());
  const auto identity = gw::eye(128, test_device());
  const auto bias = gw::zeros({128}, test_device());
  const auto largest_error = [&] {
    return (gw::matmul(x, identity) + gw::linear(x, identity, bias) - 2 * x).abs().amax();
  };
  EXPECT_FALSE(gw::cuda::allow_tf32());
  EXPECT_EQ(largest_error().item(), 0);
  gw::cuda::set_allow_tf32(true);
  const float error = largest_error().item();
  gw::cuda::set_allow_tf32(false);
  EXPECT_LE(error, 0x1p-11);  // allowed is not the same as used: older GPUs have no TF32
  EXPECT_EQ(largest_error().item(), 0);
}

TEST(Kernels, LongLinesAndManyLines) {
  for (const Shape& shape : {Shape{1, 1'100'000}, Shape{70'001, 3}, Shape{300, 9000}}) {
    for (const int dim : {0, 1}) {
      EXPECT_TRUE(agrees_with_cpu(ON_EACH(small_integers(shape, device).sum(dim))));
      EXPECT_TRUE(agrees_with_cpu(ON_EACH(gw::rand(shape, device).argmax(dim))));
    }
  }
  EXPECT_TRUE(agrees_with_cpu(ON_EACH(gw::rand({2, 300'000}, device).softmax(1)), 1e-5));
  EXPECT_TRUE(agrees_with_cpu(
      [](Device device) {
        const auto logits = gw::rand({40'000, 37}, device).requires_grad_();
        const auto loss = gw::cross_entropy(logits, gw::randint(37, {40'000}, device));
        return gw::grad(loss, logits) * loss.detach();
      },
      1e-5));
}

TEST(Kernels, EqualLogitsGetEqualProbabilities) {
  gw::manual_seed(1);
  for (const std::int64_t length : {10, 128, 2000}) {
    const auto logits = gw::randn({100, length}, test_device());
    logits.slice(1, length - 1).copy_(logits.slice(1, 0, 1));
    const auto probabilities = logits.softmax(1);
    EXPECT_EQ((probabilities.select(1, 0) != probabilities.select(1, -1)).sum().item(), 0);
  }
}

TEST(Kernels, RandomStreamsAreTheCpus) {
  for (const std::int64_t count : {0, 1, 2, 7, 1000, 70'001}) {
    // Twice each, since the second draw shows how far the counter moved.
    const auto twice = [](const auto& draw) {
      return [=](Device device) {
        const auto first = draw(device);
        return first + 2 * draw(device);
      };
    };
    EXPECT_TRUE(agrees_with_cpu(twice(ON_EACH(gw::rand({count}, device)))));
    EXPECT_TRUE(agrees_with_cpu(twice(ON_EACH(gw::empty<double>({count}, device).uniform_(-3, 5))), 0, 1e-14));
    EXPECT_TRUE(agrees_with_cpu(twice(ON_EACH(gw::randn({count}, device))), 0, 1e-5));
    EXPECT_TRUE(agrees_with_cpu(twice(ON_EACH(gw::empty<double>({count}, device).normal_(2, 3))), 0, 1e-13));
    EXPECT_TRUE(agrees_with_cpu(twice(ON_EACH(gw::randint(-(1LL << 62), (1LL << 62) + 12345, {count}, device)))));
    EXPECT_TRUE(agrees_with_cpu(twice(ON_EACH(gw::randperm(count, device)))));
    EXPECT_TRUE(agrees_with_cpu(twice(ON_EACH(gw::dropout(gw::ones<double>({count}, device), 0.3)))));
  }
}

TEST(Kernels, Sequences) {
  EXPECT_TRUE(agrees_with_cpu(ON_EACH(gw::arange<double>(0.1, 977, 0.3, device))));
  EXPECT_TRUE(agrees_with_cpu(ON_EACH(gw::linspace(-1, 0.7, 1001, device))));
  EXPECT_TRUE(agrees_with_cpu(ON_EACH(gw::arange<std::int8_t>(100, -100, -7, device))));
  EXPECT_TRUE(agrees_with_cpu(ON_EACH(gw::eye<gw::float16>(5, device))));
}

TEST(Kernels, RowsOfEveryWidthAreTaken) {
  const std::vector<std::int64_t> rows{4, 0, 4, 2};
  for (const std::int64_t width : {1, 3, 4, 16, 48}) {
    for (const std::int64_t skipped : {0, 1, 16}) {
      EXPECT_TRUE(agrees_with_cpu([&](Device device) {
        const auto source = small_integers<std::int8_t>({5, skipped + width}, device).slice(1, skipped);
        return gw::detail::take_rows(source, rows).as<std::int8_t>();
      }));
    }
  }
}

TEST(Kernels, OptimizersWithManyTensors) {
  for (const int count : {48, 49, 500}) {
    EXPECT_TRUE(agrees_with_cpu(
        [&](Device device) {
          auto all = gw::rand({count, 2100}, device);
          std::vector<AnyTensor> weights;
          for (int i = 0; i < count; ++i) {
            const auto weight = all[i].slice(0, i % 3, i % 7 == 0 ? 2100 : i % 40).detach().requires_grad_();
            weight.set_grad(gw::rand(weight.shape(), device) + 0.5);
            weights.push_back(weight);
          }
          gw::optim::AdamW optimizer(weights, {.lr = 0.1});
          for (int step = 0; step < 3; ++step) optimizer.step();
          return all;
        },
        0, 1e-6));
  }
}

constexpr std::int64_t two_to_the_31 = std::int64_t{1} << 31;

TEST(Kernels, OffsetsPassTwoToThe31) {
  const auto ends =
      gw::empty<std::uint8_t>({two_to_the_31 + 64}, test_device()).slice(0, 0, two_to_the_31 + 64, two_to_the_31 + 5);
  ends.copy_(gw::tensor<std::uint8_t>({3, 4}));
  EXPECT_HOLDS(ends * ends, {9, 16});
  EXPECT_HOLDS(gw::detail::take_rows(ends, std::vector<std::int64_t>{1, 0}).as<std::uint8_t>(), {4, 3});
}

TEST(Kernels, BroadcastPassesTwoToThe31) {
  const auto rows = gw::empty<std::uint8_t>({3, two_to_the_31 / 3 / 16 * 16 + 32}, test_device());
  rows.copy_(gw::tensor<std::uint8_t>({{1}, {2}, {3}}));
  EXPECT_HOLDS(rows.slice(1, 0, 1), {1, 2, 3});
  EXPECT_HOLDS(rows.slice(1, -1), {1, 2, 3});
}

/// For this weight's gradient cuDNN would choose Winograd's method, which is 0.2% off. A batch of 32 runs in parts.
TEST(Kernels, ConvolutionSumsWholeNumbersExactly) {
  for (const std::int64_t batch : {37, 32}) {
    EXPECT_TRUE(agrees_with_cpu([&](Device device) {
      const auto weight = small_integers({16, 1, 5, 5}, device).requires_grad_();
      const auto y = gw::conv2d(small_integers({batch, 1, 28, 28}, device), weight, {}, {.padding = 2});
      return gw::grad(y, weight, {.grad_outputs = {small_integers(y.shape(), device)}});
    })) << batch;
  }
}

TEST(Kernels, ConvolutionTakesAViewAtAnyOffset) {
  for (const int offset : {0, 1}) {
    const auto convolve = [&](gw::Device device) {
      const auto images = gw::randn({201}, device).slice(0, offset, 200 + offset).reshape({2, 4, 5, 5});
      return gw::conv2d(images, gw::randn({4, 4, 3, 3}, device));
    };
    EXPECT_TRUE(agrees_with_cpu(convolve, 0, 1e-4));
  }
}

}  // namespace

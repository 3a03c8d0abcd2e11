// Runs each row of the op table in both precisions and several memory layouts: its values against the reference
// and PyTorch, its first and second derivatives against finite differences, the half types and integers against double,
// and compiled against eager; and that it refuses bad inputs. ctest repeats this for each instruction set, the CUDA
// emulator and a GPU.
#include "ops/table.hpp"

#include <gtest/gtest-spi.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <optional>
#include <random>
#include <set>

#include "ops/tolerance.hpp"
#include "support/checks.hpp"

namespace op_table {

void PrintTo(const Row& row, std::ostream* stream) { *stream << row.name; }

std::string name_of(const testing::TestParamInfo<Row>& info) { return info.param.name; }

namespace {

/// The rows of every family that is linked.
std::map<std::string, std::vector<Row>>& families() {
  static std::map<std::string, std::vector<Row>> rows;
  return rows;
}

}  // namespace

std::vector<Row> register_family(const std::string& family, const std::string& file, std::vector<Row> rows) {
  for (Row& row : rows) row.fixtures = file;
  return families()[family] = std::move(rows);
}

namespace {

/// Ends the program with ctest's code for a skip, if this processor lacks the instructions that were asked for.
class RequireIsa : public testing::Environment {
  void SetUp() override {
    if (fails_with([] { (void)gw::cpu_isa(); }, "does not support")) std::exit(77);
    const auto [has_bf16, has_vnni] = gw::detail::cpu::active_extensions();
    if (std::getenv("GRADWELL_TEST_EXTENSIONS") != nullptr && !has_bf16 && !has_vnni) std::exit(77);
  }
};
const auto* const require_isa = testing::AddGlobalTestEnvironment(new RequireIsa);

enum class Layout { row_major, reversed, gapped, repeated, channels_last };

/// The values are exact in float.
Array random_array(const Index& shape, Domain domain, std::mt19937& engine) {
  return reference::generate(shape, [&](const Index&) {
    const float unit = static_cast<float>(engine() >> 9) * 0x1p-23F;
    if (domain == Domain::probability) return 0.05F + 0.9F * unit;
    return (0.2F + 1.8F * unit) * (domain == Domain::mixed && engine() % 2 == 0 ? -1.0F : 1.0F);
  });
}

/// Gaps hold NaN, so that a kernel that reads one gives itself away.
template <class T>
Tensor<T> lay_out(const Array& array, Layout layout) {
  Tensor<T> plain = gw::tensor<T>(array.values, array.shape, test_device());
  if (plain.ndim() == 0 || plain.numel() == 0 || layout == Layout::row_major) return plain;
  if (layout == Layout::repeated) return plain.slice(0, 0, 1).expand(array.shape).detach();
  if (layout == Layout::channels_last) {
    if (plain.ndim() == 5) return plain.permute({0, 2, 3, 4, 1}).contiguous().permute({0, 4, 1, 2, 3}).detach();
    return plain.ndim() != 4 ? plain : plain.permute({0, 2, 3, 1}).contiguous().permute({0, 3, 1, 2}).detach();
  }
  if (layout == Layout::reversed) {
    gw::Dims order;
    for (std::int64_t dim = plain.ndim(); dim-- > 0;) order.push_back(dim);
    return plain.permute(order).contiguous().permute(order).detach();
  }
  Shape padded = array.shape;
  padded[-1] = 2 * padded[-1] + 3;
  return gw::full<T>(padded, not_a_number, test_device()).slice(-1, 1, -2, 2).copy_(plain).detach();
}

template <class T>
Array array_of(const Tensor<T>& tensor) {
  const Shape shape = tensor.shape();
  return {{shape.begin(), shape.end()}, values_of(tensor)};
}

double dot(const Values& a, const Values& b) {
  return static_cast<double>(std::inner_product(a.begin(), a.end(), b.begin(), 0.0L));
}

/// First and second derivatives against finite differences. The CPU checks whole Jacobians. Those take thousands of
/// launches, and the derivatives' host code is the same for every device, so a GPU checks one direction for each input.
void check_derivatives(const Row& row, const Typed<double>& inputs) {
  const auto check = [](const auto& function, const Typed<double>& at) {
    const gw::GradcheckOptions tight{.atol = 1e-7, .rtol = 1e-6};
    EXPECT_TRUE(gw::gradcheck(function, at, tight));
    EXPECT_TRUE(gw::gradgradcheck(function, at, tight));
  };
  // An empty input has no direction to move in.
  if (test_device().is_cpu() || inputs[0].numel() == 0)
    return check([&](const Typed<double>& x) { return result_of(row, x); }, inputs);

  std::mt19937 engine(5);
  const auto random_like = [&](const Tensor<double>& x) {
    return lay_out<double>(random_array(array_of(x).shape, Domain::mixed, engine), Layout::row_major);
  };
  Typed<double> directions;
  for (const Tensor<double>& input : inputs) directions.push_back(random_like(input));
  const Tensor<double> weights = random_like(result_of(row, inputs));
  const auto projected = [&](const Typed<double>& steps) {
    Typed<double> moved;
    for (std::size_t i = 0; i < inputs.size(); ++i) moved.push_back(inputs[i].detach() + steps[0][i] * directions[i]);
    return (result_of(row, moved) * weights).sum();
  };
  check(projected, {gw::zeros<double>({inputs.size()}, test_device()).requires_grad_()});
}

/// For repeated runs under a sanitizer or the emulator, where a launch takes many times as long.
bool is_brief() { return std::getenv("GRADWELL_BRIEF_TABLE") != nullptr; }

std::vector<Layout> layouts_for(const Row& row) {
  std::vector layouts{Layout::row_major, row.takes_images ? Layout::channels_last : Layout::reversed, Layout::gapped,
                      Layout::repeated};
  if (is_brief()) layouts = {row.takes_images ? Layout::channels_last : Layout::row_major, Layout::gapped};
  return layouts;
}

/// Replays of the op, with its gradients, on other values than the recorded ones. Then the same with no gradients, and
/// the later inputs captured as weights are.
template <class T>
void check_compiled(const Row& row, const Typed<T>& recorded, const Typed<T>& replayed, bool is_static) {
  const auto with_gradients = [&](const Typed<T>& x) {
    const Tensor<T> output = result_of(row, x);
    Typed<T> all;
    if (output.requires_grad())
      all = gw::grad(output, x, {.grad_outputs = {gw::cos(output.detach())}, .allow_unused = true});
    all.insert(all.begin(), output.detach());
    return all;
  };
  const auto agree = [](const Typed<T>& compiled, const Typed<T>& eager, const TermSizes& sizes) {
    ASSERT_EQ(compiled.size(), eager.size());
    for (std::size_t i = 0; i < eager.size(); ++i) {
      ASSERT_EQ(compiled[i].defined(), eager[i].defined());
      if (!eager[i].defined()) continue;
      EXPECT_TRUE(matches(compiled[i], array_of(eager[i]), sizeof(T) == 4 ? 5e-6 : 1e-13, sizes[i]))
          << "compiled, result " << i;
    }
  };
  const auto fast = gw::compile(with_gradients, {.assume_static = is_static});
  if (is_static && row.reads_values) {
    EXPECT_FAILS("reading a tensor's values on the host cannot be replayed", fast(recorded));
    return;
  }
  (void)fast(recorded);
  if (!test_device().is_cpu()) (void)fast(recorded);  // so that the next call is a graph's
  const Typed<T> eager = with_gradients(replayed);
  Arrays arrays;
  for (const Tensor<T>& input : replayed) arrays.push_back(array_of(input));
  const TermSizes sizes(row, arrays, array_of(gw::cos(eager[0])));
  agree(fast(replayed), eager, sizes);
  if (row.reads_values) return;
  if (row.runs_on_cpu && !test_device().is_cpu()) {
    EXPECT_NE(fast.explain().find("runs on the CPU"), std::string::npos) << fast.explain();
  } else {
    EXPECT_TRUE(has_replayed(fast.explain()));
  }
  if (recorded.size() < 2 || !test_device().is_cpu()) return;

  const gw::NoGrad no_grad;
  Typed<T> captured;
  for (const Tensor<T>& input : recorded) captured.push_back(input.clone());
  const auto with_weights = [&](const Tensor<T>& first) {
    Typed<T> x = captured;
    x[0] = first;
    return Typed<T>{result_of(row, x)};
  };
  const auto frozen = gw::compile(with_weights, {.assume_static = is_static});
  for (int call = 0; call < 2; ++call) (void)frozen(recorded[0]);
  for (std::size_t i = 1; i < captured.size(); ++i) captured[i].copy_(replayed[i]);
  agree(frozen(replayed[0]), with_weights(replayed[0]), sizes);
  EXPECT_TRUE(has_replayed(frozen.explain()));
}

/// In both types on the CPU, double with `assume_static`. On a GPU each new chain is compiled, so there it takes one
/// sample in float.
void check_compiled(const Row& row, const Sample& sample, Layout layout) {
  std::mt19937 engine(7);
  const auto check_in = [&]<class T>(std::type_identity<T>) {
    std::array<Typed<T>, 2> inputs;
    for (Typed<T>& each : inputs) {
      for (const Index& shape : sample)
        each.push_back(lay_out<T>(random_array(shape, row.domain, engine), layout).requires_grad_(row.differentiable));
    }
    check_compiled(row, inputs[0], inputs[1], std::same_as<T, double>);
  };
  check_in(std::type_identity<float>{});
  if (test_device().is_cpu()) check_in(std::type_identity<double>{});
}

/// One sample of a row, in one layout.
class Case {
 public:
  Case(const Row& row, const Sample& sample, Layout layout) : row_(row) {
    for (const Index& shape : sample) {
      const Array array = random_array(shape, row.domain, engine_);
      floats_.push_back(lay_out<float>(array, layout).requires_grad_(row.differentiable));
      doubles_.push_back(lay_out<double>(array, layout).requires_grad_(row.differentiable));
      arrays_.push_back({shape, values_of(doubles_.back())});
    }
    expected_ = row.reference(arrays_);
    seed_ = random_array(expected_.shape, Domain::mixed, engine_);
    sizes_ = TermSizes(row, arrays_, array_of(lay_out<double>(seed_, layout)));
  }

  void check_values() const {
    EXPECT_TRUE(matches(result_of(row_, floats_), expected_, 5e-6, sizes_[0]));
    EXPECT_TRUE(matches(result_of(row_, doubles_), expected_, 1e-13, sizes_[0]));
    for (std::size_t i = 0; i < arrays_.size(); ++i)
      EXPECT_HOLDS(floats_[i], arrays_[i].values, 0) << "an input changed";
  }

  /// At any size: the reference's slope along a random direction, for each input.
  void check_gradients(Layout layout) {
    result_of(row_, floats_).backward(lay_out<float>(seed_, layout));
    result_of(row_, doubles_).backward(lay_out<double>(seed_, layout));
    const Values weights = values_of(lay_out<double>(seed_, layout));
    const auto with_graph = gw::grad(result_of(row_, doubles_), doubles_,
                                     {.grad_outputs = {lay_out<double>(seed_, layout)}, .create_graph = true});
    for (std::size_t i = 0; i < arrays_.size(); ++i) {
      const Array gradient{arrays_[i].shape, values_of(doubles_[i].grad())};
      EXPECT_TRUE(matches(floats_[i].grad(), gradient, 2e-5, sizes_[i + 1])) << "float against double, input " << i;
      EXPECT_TRUE(matches(with_graph[i], gradient, 1e-12, sizes_[i + 1])) << "plain against fused, input " << i;
      // Repeated rows tie, and a maximum has no slope at a tie.
      if (gradient.values.empty() || layout == Layout::repeated) continue;
      const Values direction = random_array(arrays_[i].shape, Domain::mixed, engine_).values;
      const auto moved = [&](double step) {
        Arrays arrays = arrays_;
        for (std::size_t k = 0; k < direction.size(); ++k) arrays[i].values[k] += step * direction[k];
        return row_.reference(arrays).values;
      };
      constexpr double step = 3e-8;
      Values change = moved(step);
      std::transform(change.begin(), change.end(), moved(-step).begin(), change.begin(), std::minus<>());
      const double scale = std::sqrt(dot(gradient.values, gradient.values) + dot(expected_.values, expected_.values));
      EXPECT_NEAR(dot(gradient.values, direction), dot(change, weights) / (2 * step), 1e-6 * scale + 1e-7)
          << "input " << i;
    }
  }

  /// For small samples only.
  void check_jacobians() const {
    const auto is_small = [](const Array& array) { return array.values.size() <= 40; };
    if (!is_small(expected_) || !std::all_of(arrays_.begin(), arrays_.end(), is_small)) return;
    check_derivatives(row_, doubles_);
  }

 private:
  const Row& row_;
  std::mt19937 engine_{20260101};
  Typed<float> floats_;
  Typed<double> doubles_;
  Arrays arrays_;
  Array expected_;
  Array seed_;       // the output's gradient
  TermSizes sizes_;  // of the terms in the output, and in each gradient
};

/// The records are the inputs' shapes, the output, and the inputs' gradients if there are any.
template <class T>
void check_against_pytorch(const Row& row, const fixtures::Case& expected, Layout layout) {
  Typed<T> inputs;
  auto record = expected.records.begin();
  bool is_small = true;
  for (; record->key != "output"; ++record) {
    const Array array{record->shape, fixtures::pattern(record->shape, std::ssize(inputs), record->key)};
    inputs.push_back(lay_out<T>(array, layout).requires_grad_());
    is_small = is_small && array.values.size() <= 40;
  }
  std::optional<gw::DetectAnomaly> no_false_alarm;
  if (layout == Layout::row_major && test_device().is_cpu() && row.name != "special_values") no_false_alarm.emplace();
  const Tensor<T> output = result_of(row, inputs);
  ASSERT_TRUE(agrees(output, *record));
  ASSERT_EQ(output.requires_grad(), record + 1 != expected.records.end());
  if (!output.requires_grad()) return;
  output.backward(lay_out<T>({record->shape, fixtures::pattern(record->shape, 9)}, layout));
  for (const Tensor<T>& input : inputs) EXPECT_TRUE(agrees(input.grad(), *++record));
  if constexpr (std::same_as<T, double>) {
    if (is_small && row.samples.empty() && layout == Layout::row_major && !is_brief()) check_derivatives(row, inputs);
  }
}

TEST_P(Table, AgreesWithItsReference) {
  const Row& row = GetParam();
  const Threads threads(3);  // an odd count cuts work unevenly
  const std::size_t step = is_brief() ? row.samples.size() / 3 + 1 : 1;
  for (std::size_t i = (row.samples.size() - 1) % step; i < row.samples.size(); i += step) {
    const Sample& sample = row.samples[i];
    for (const Layout layout : layouts_for(row)) {
      SCOPED_TRACE("shapes " + testing::PrintToString(sample) + ", layout " + std::to_string(static_cast<int>(layout)));
      Case one(row, sample, layout);
      one.check_values();
      if (!row.differentiable) continue;
      one.check_gradients(layout);
      const bool is_dense = layout != Layout::gapped && layout != Layout::repeated;
      if (!is_brief() && (test_device().is_cpu() ? is_dense : layout == Layout::row_major)) one.check_jacobians();
    }
  }

  int from_pytorch = 0;
  for (const fixtures::Case& expected : fixtures::cases_in(row.fixtures)) {
    if (expected.name != row.name) continue;
    for (const Layout layout : layouts_for(row)) {
      if (layout == Layout::repeated) continue;
      SCOPED_TRACE("PyTorch's case " + std::to_string(from_pytorch) + ", layout " +
                   std::to_string(static_cast<int>(layout)));
      check_against_pytorch<float>(row, expected, layout);
      check_against_pytorch<double>(row, expected, layout);
    }
    ++from_pytorch;
  }
  EXPECT_TRUE(from_pytorch > 0 || !row.samples.empty()) << "nothing checks this row";
}

/// The row with the samples of its fixtures too.
Row with_all_samples(Row row) {
  for (const fixtures::Case& expected : fixtures::cases_in(row.fixtures)) {
    if (expected.name != row.name) continue;
    row.samples.emplace_back();
    for (auto record = expected.records.begin(); record->key != "output"; ++record) {
      row.samples.back().push_back(record->shape);
      if (record->key != "mixed") row.domain = Domain::probability;
    }
  }
  return row;
}

const Sample& middling_sample(const Row& row) {
  const auto distance = [](const Sample& sample) {
    return std::abs((sample.empty() ? 0 : gw::detail::count_elements("", Shape(sample[0]))) - 300);
  };
  return *std::min_element(row.samples.begin(), row.samples.end(),
                           [&](const Sample& a, const Sample& b) { return distance(a) < distance(b); });
}

/// Against double on the same inputs. A row gets 8 roundings to H, and its gradients 16.
template <class H>
void check_in_half(const Row& row, const Sample& sample, Layout layout) {
  constexpr double rounding = std::same_as<H, gw::bfloat16> ? 0x1p-9 : 0x1p-12;
  std::mt19937 engine(11);
  Typed<H> halves;
  Typed<double> doubles;
  Arrays arrays;
  for (const Index& shape : sample) {
    halves.push_back(lay_out<H>(random_array(shape, row.domain, engine), layout).requires_grad_(row.differentiable));
    doubles.push_back(gw::cast<double>(halves.back().detach()).requires_grad_(row.differentiable));
    arrays.push_back(array_of(halves.back()));
  }
  const Tensor<H> output = result_of(row, halves);
  const Tensor<double> expected = result_of(row, doubles);
  Array weights = random_array(array_of(expected).shape, Domain::mixed, engine);
  const TermSizes sizes(row, arrays, weights);
  EXPECT_TRUE(matches(output, array_of(expected), 8 * rounding, sizes[0]));
  ASSERT_EQ(output.requires_grad(), expected.requires_grad());
  if (!expected.requires_grad()) return;
  // Where rounding moved a value across a ReLU's corner, the two sides are right to have different slopes.
  const Values rounded = values_of(output);
  const Values exact = values_of(expected);
  for (std::size_t i = 0; row.name.starts_with("conv") && i < exact.size(); ++i) {
    if ((rounded[i] == 0) != (exact[i] == 0)) weights.values[i] = 0;
  }
  const auto seed = lay_out<H>(weights, layout);
  output.backward(seed);
  expected.backward(gw::cast<double>(seed));
  for (std::size_t i = 0; i < halves.size(); ++i)
    EXPECT_TRUE(matches(halves[i].grad(), array_of(doubles[i].grad()), 16 * rounding, sizes[i + 1]))
        << "the gradient of input " << i;
}

/// Where a launch is slow, a row runs one sample in two layouts.
template <class Check>
void for_each_case(const Row& row, const Check& check) {
  const bool is_slow = !test_device().is_cpu() || is_brief();
  std::vector<Layout> layouts = layouts_for(row);
  if (is_slow) layouts.resize(2);
  for (const Sample& sample : is_slow ? std::vector<Sample>{middling_sample(row)} : row.samples) {
    for (const Layout layout : layouts) {
      SCOPED_TRACE("shapes " + testing::PrintToString(sample) + ", layout " + std::to_string(static_cast<int>(layout)));
      check(sample, layout);
    }
  }
}

TEST_P(Table, RoundsToHalfTypes) {
  if (GetParam().name.starts_with("chain"))
    GTEST_SKIP() << "a chain sums rounded terms that cancel, so no share bounds its error";
  const Row row = with_all_samples(GetParam());
  const Threads threads(3);
  for_each_case(row, [&](const Sample& sample, Layout layout) {
    if (layout != Layout::repeated) check_in_half<gw::bfloat16>(row, sample, layout);
  });
  // The two types share all but their conversions, so one sample serves.
  SCOPED_TRACE("float16");
  check_in_half<gw::float16>(row, middling_sample(row), Layout::gapped);
}

/// Whole numbers from 1 to 6, or with either sign.
Inputs whole_inputs(const Sample& sample, Domain domain, gw::DType dtype) {
  std::mt19937 engine(13);
  Inputs inputs;
  for (const Index& shape : sample) {
    const Array array = reference::generate(shape, [&](const Index&) {
      return static_cast<double>(1 + engine() % 6) * (domain == Domain::mixed && engine() % 2 == 0 ? -1 : 1);
    });
    inputs.push_back(gw::cast(lay_out<double>(array, Layout::reversed), dtype));
  }
  return inputs;
}

TEST_P(Table, TakesIntegersOrRefusesThem) {
  const Row row = with_all_samples(GetParam());
  const Sample& sample = middling_sample(row);
  for (const gw::DType dtype : {gw::DType::int32, gw::DType::int64}) {
    SCOPED_TRACE(to_string(dtype));
    gw::AnyTensor result;
    try {
      result = row.op(whole_inputs(sample, row.domain, dtype));
    } catch (const gw::Error& error) {
      ASSERT_FALSE(row.takes_integers) << error.what();
      const std::string message = error.what();
      ASSERT_TRUE(message.find(to_string(dtype)) != message.npos || message.find("integer tensor") != message.npos)
          << message;
      continue;
    }
    // A row that casts its result to the inputs' type drops the fraction.
    const gw::AnyTensor expected =
        gw::cast(row.op(whole_inputs(sample, row.domain, gw::DType::float64)), result.dtype());
    EXPECT_TRUE(matches(result.cast<double>(), array_of(expected.cast<double>()), result.is_floating_point() ? 5e-6 : 0,
                        [] { return 0.0; }));
  }
}

TEST_P(Table, RefusesBadInputs) {
  const Row row = with_all_samples(GetParam());
  for (const BadInput& bad : row.bad_inputs) {
    EXPECT_FAILS(bad.message, (row.op(whole_inputs(bad.shapes, row.domain, gw::DType::float32)), gw::synchronize()));
  }
  // An AnyTensor's type is checked at run time.
  const Sample& sample = middling_sample(row);
  if (row.mixes_types) return;
  for (std::size_t odd_one = 1; odd_one < sample.size(); ++odd_one) {
    Inputs inputs = whole_inputs(sample, row.domain, gw::DType::float32);
    inputs[odd_one] = inputs[odd_one].cast<double>();
    EXPECT_FAILS("float64", row.op(inputs)) << "input " << odd_one;
  }
}

TEST_P(Table, CompilesToTheSame) {
  const Row row = with_all_samples(GetParam());
  const Threads threads(3);
  for_each_case(row, [&](const Sample& sample, Layout layout) { check_compiled(row, sample, layout); });
}

/// A mean over 181 × 183 values has gradients of about 1e-4.
TEST(Tolerance, CatchesASmallGradientThatIsLost) {
  const std::vector<Row>& rows = families().at("Losses");
  Row row = *std::find_if(rows.begin(), rows.end(), [](const Row& each) { return each.name == "mse_loss_mean"; });
  const Sample sample{{181, 183}, {181, 183}};
  check_in_half<gw::bfloat16>(row, sample, Layout::row_major);
  row.op = [](const Inputs& x) {
    return gw::mse_loss(x[0].dtype() == gw::DType::bfloat16 ? x[0].detach() + x[0] * 0 : x[0], x[1]);
  };
  EXPECT_NONFATAL_FAILURE(check_in_half<gw::bfloat16>(row, sample, Layout::row_major), "the gradient of input 0");
}

TEST(Fixtures, EachHasItsRow) {
  std::map<std::string, std::set<std::string>> names;
  for (const auto& [family, rows] : families()) {
    for (const Row& row : rows)
      EXPECT_TRUE(names[row.fixtures].insert(row.name).second) << row.name << " is there twice";
  }
  for (const auto& [file, rows] : names) {
    for (const fixtures::Case& each : fixtures::cases_in(file)) EXPECT_TRUE(rows.contains(each.name)) << each.name;
  }
}

}  // namespace
}  // namespace op_table

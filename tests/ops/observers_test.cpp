// The profiler, anomaly detection and the graph's text, on each device.
#include <algorithm>
#include <thread>

#include "support/checks.hpp"

namespace {

gw::OpProfile totals_of(gw::Profiler& profiler, const std::string& op, const std::string& phase) {
  for (const gw::OpProfile& row : profiler.ops()) {
    if (row.op == op && row.phase == phase && row.device == test_device()) return row;
  }
  return {};
}

TEST(Profiler, CountsEachOpInEachPhase) {
  const auto x = gw::ones({4, 3}, test_device());
  const auto w = gw::ones({5, 3}, test_device()).requires_grad_();
  const auto image = gw::ones({2, 4, 5, 5}, test_device()).requires_grad_();
  const auto filter = gw::ones({6, 2, 3, 3}, test_device()).requires_grad_();
  gw::optim::SGD optimizer({w});
  gw::Profiler profiler;
  for (int i = 0; i < 2; ++i) {
    const gw::ProfileRegion region(profiler, "say \"hi\"\n\xFF");
    gw::linear(x, w, {}).sum().backward();
  }
  gw::conv2d(image, filter, {}, {.groups = 2}).sum().backward();
  optimizer.step();
  (void)x.index_select(0, gw::zeros<std::int64_t>({1}, test_device()));
  std::thread([&] { (void)gw::matmul(x, x.t()); }).join();
  profiler.stop();
  (void)gw::linear(x, w, {});

  const gw::OpProfile forward = totals_of(profiler, "matmul", "forward");
  EXPECT_EQ(forward.calls, 2);
  EXPECT_EQ(forward.flops, 2 * 2 * 4 * 3 * 5);
  EXPECT_EQ(forward.bytes, 2 * 4 * (12 + 15 + 20));
  EXPECT_GT(forward.seconds, 0);
  EXPECT_EQ(totals_of(profiler, "matmul", "backward").calls, 2);
  EXPECT_EQ(totals_of(profiler, "convolution", "forward").flops, 2 * (2 * 6 * 3 * 3) * (2 * 3 * 3));
  EXPECT_EQ(totals_of(profiler, "convolution", "backward").flops, 2 * 2 * (2 * 6 * 3 * 3) * (2 * 3 * 3));
  EXPECT_EQ(totals_of(profiler, "convolution", "backward").calls, 1);
  EXPECT_EQ(totals_of(profiler, "sgd", "update").calls, 1);
  EXPECT_EQ(totals_of(profiler, "gather", "forward").bytes, 2 * 3 * 4 + 8);
  EXPECT_NE(profiler.table().find("GFLOP/s"), std::string::npos);
  EXPECT_NE(profiler.chrome_trace().find(R"("name":"say \"hi\"\u000a)"
                                         "\xEF\xBF\xBD\""),
            std::string::npos);
}

TEST(Profiler, ALongRunKeepsItsTotalsAndBoundsItsTrace) {
  const auto x = gw::ones({1}, test_device());
  gw::Profiler outer;
  gw::Profiler inner({.max_trace_events = 10});
  for (int i = 0; i < 2500; ++i) x += 1;
  outer.stop();
  x += 1;
  EXPECT_EQ(totals_of(outer, "add", "forward").calls, 2500);
  EXPECT_EQ(totals_of(inner, "add", "forward").calls, 2501);
  EXPECT_LT(inner.chrome_trace().size(), 2000U);
}

TEST(DetectAnomaly, NamesTheFirstOp) {
  const auto x = leaf({1, 0, -1});
  const auto spoiled = x.log();
  {
    const gw::DetectAnomaly detect;
    EXPECT_FAILS(
        "sqrt gave a NaN in a tensor of shape [3] from [3]; it is op 2 of this scope, and its inputs were finite",
        (x + 0).sqrt().sum());
    EXPECT_FAILS("exp gave an infinity", (gw::cast<double>(x) * 1000).exp());
    EXPECT_FAILS("cast gave an infinity", gw::cast<gw::float16>(x * 1e6));
    EXPECT_FAILS("already held a NaN", spoiled * 2);
    EXPECT_FAILS("the derivative of sqrt gave an infinity", x.slice(0, 0, 2).sqrt().sum().backward());
    EXPECT_FALSE(x.grad().defined());
    x.masked_fill(x < 0, -inf).softmax(0)[0].backward();
    (void)gw::multinomial(leaf({0, 1}), 1);
    EXPECT_HOLDS(gw::cast<gw::bfloat16>(x).masked_fill(x < 0, -inf), {1, 0, -inf}, 0);
    EXPECT_HOLDS(gw::full<gw::float16>({1}, inf, test_device()), {inf}, 0);
    (void)(spoiled.slice(0, 0, 1) + gw::kl_div(x, leaf({0, 1, 0}).detach()));
  }
  EXPECT_HOLDS(x.sqrt(), {1, 0, not_a_number});
}

TEST(Graphviz, ShowsEachNodeOnce) {
  const auto w = leaf({1, 2});
  const auto y = w.exp();
  EXPECT_EQ(gw::to_dot(y * y, {{"a\"b", w}}), R"(digraph autograd {
  node [shape=box, fontname="sans-serif"];
  out0 [label="output"+"\n[2]", style=filled, fillcolor=palegreen];
  n0 -> out0;
  n0 [label="mul"+"\n[2]"];
  n1 -> n0;
  n1 -> n0;
  n1 [label="exp"+"\n[2]"];
  n2 -> n1;
  n2 [label="a\"b"+"\n[2]", style=filled, fillcolor=lightblue];
}
)");
  EXPECT_FAILS("does not require grad", gw::to_dot(y.detach()));
}

TEST(Graphviz, KeepsANameAsText) {
  const auto w = leaf({1});
  const std::string text = gw::to_dot(w * 2, {{"a\tb\n\\N &lt; é\x1B\xFF\\", w}});
  EXPECT_NE(text.find("label=\"a\tb\\n\\\\N &amp;lt; é\u241B\uFFFD\\\\\"+"), std::string::npos) << text;
}

TEST(Profiler, KeepsANameOnItsRowOfTheTable) {
  const gw::detail::ProfileResults results{{{"é\n\x1B[2J", "forward", {}}}, {}, {}};
  const std::string table = results.table(30);
  EXPECT_TRUE(table.starts_with("op      phase")) << table;
  EXPECT_NE(table.find("\né\u240A\u241B[2J  forward"), std::string::npos) << table;
}

}  // namespace

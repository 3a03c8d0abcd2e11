// The figures are scikit-learn's.
#include "support/checks.hpp"

namespace {

namespace metrics = gw::metrics;

Tensor<float> class_chances() {
  return gw::tensor(
      {{.6, .3, .1}, {.2, .5, .3}, {.2, .3, .5}, {.5, .1, .4}, {.1, .7, .2}, {.6, .3, .1}, {.3, .45, .25}});
}
Tensor<std::int64_t> true_classes() { return gw::tensor<std::int64_t>({0, 1, 2, 2, 0, 1, 1}); }

TEST(Accuracy, TakesScoresOrLabels) {
  const auto targets = gw::tensor<std::int64_t>({1, 1, 0, 0});
  EXPECT_EQ(metrics::accuracy(gw::tensor({{0, 1}, {2, 1}, {5, 1}, {0, -1}}), targets), 0.75);
  EXPECT_EQ(metrics::accuracy(gw::zeros_like(targets), targets), 0.5);
  EXPECT_FAILS("2 classes or more", metrics::accuracy(gw::ones({4, 1}), targets));
  EXPECT_FAILS("label 2 at position 0", metrics::accuracy(gw::ones({4, 2}), targets + 1));
  EXPECT_FAILS("[4, 2] do not fit targets [4, 1]", metrics::accuracy(gw::ones({4, 2}), targets.unsqueeze(1)));
}

TEST(Metrics, AddUpOverUnevenBatches) {
  metrics::Accuracy accuracy;
  metrics::TopKAccuracy top_two(2);
  metrics::ConfusionMatrix matrix(3);
  metrics::RocAuc area;
  for (const auto& [first, last] : {std::pair{0, 2}, {2, 2}, {2, 7}}) {
    const auto update = [&, first = first, last = last](auto&... all) {
      (all.update(class_chances().slice(0, first, last), true_classes().slice(0, first, last)), ...);
    };
    update(accuracy, top_two, matrix, area);
  }
  EXPECT_HOLDS(matrix.compute(), {1, 1, 0, 1, 2, 0, 1, 0, 1});
  EXPECT_TRUE(all_close(
      {accuracy.compute(), top_two.compute(), matrix.precision(), matrix.recall(), matrix.f1(), matrix.f1({"weighted"}),
       matrix.precision({"micro"}), area.compute()},
      {0.5714285714, 0.8571428571, 0.6666666667, 0.5555555556, 0.5777777778, 0.5904761905, 0.5714285714, 0.7055555556},
      1e-9));
  accuracy.reset();
  EXPECT_FAILS("there are no targets", accuracy.compute());
  EXPECT_FAILS("are not of 3 classes", matrix.update(gw::ones({7, 4}), true_classes()));
  EXPECT_FAILS("not probabilities: pass softmax", area.update(class_chances().log(), true_classes()));
  EXPECT_FAILS("binary for 2 classes", matrix.f1({"binary"}));
}

TEST(Metrics, OfTwoClassesWithTies) {
  const auto scores = gw::tensor({.1, .4, .4, .8, .8, .3});
  const auto labels = gw::tensor<std::int64_t>({0, 0, 1, 1, 0, 0});
  const auto guesses = gw::cast<std::int64_t>(scores > .35);
  EXPECT_TRUE(all_close({metrics::roc_auc(scores, labels), metrics::precision(guesses, labels, {"binary"}),
                         metrics::recall(guesses, labels, {"binary"}), metrics::f1(guesses * 3, labels * 3)},
                        {0.75, 0.5, 1, 0.6666666667}, 1e-9));
  EXPECT_FAILS("no target is of class 1", metrics::roc_auc(scores, labels * 0));
  EXPECT_FAILS("NaN", metrics::roc_auc(scores * not_a_number, labels));
}

TEST(Metrics, OfRegressionKeepTheirDigitsFarFromZero) {
  const auto targets = gw::tensor<double>({{3, 1}, {-0.5, 1}, {2, 5}, {7, 2}}) + 1e9;
  const auto guesses = gw::tensor<double>({{2.5, 1}, {0, 2}, {2, 4}, {8, 2}}) + 1e9;
  metrics::RegressionErrors errors;
  errors.update(guesses.slice(0, 0, 1), targets.slice(0, 0, 1));
  errors.update(guesses.slice(0, 1), targets.slice(0, 1));
  EXPECT_TRUE(all_close({errors.mae(), errors.rmse(), errors.r2()}, {0.5, 0.6614378278, 0.8812808127}, 1e-7));
  EXPECT_EQ(metrics::r2(gw::ones({3, 1}), gw::ones({3})), 1);
  EXPECT_EQ(metrics::r2(gw::zeros({3}), gw::ones({3})), 0);
  EXPECT_FAILS("do not fit targets [2]", metrics::mae(gw::ones({2, 2}), gw::ones({2})));
}

TEST(Metrics, ClassNamesStayTextInCsv) {
  metrics::ConfusionMatrix matrix(2);
  EXPECT_EQ(matrix.to_csv({"=1+1", "a,\"b\""}),
            "true \\ predicted,\"'=1+1\",\"a,\"\"b\"\"\"\r\n\"'=1+1\",0,0\r\n\"a,\"\"b\"\"\",0,0\r\n");
}

}  // namespace

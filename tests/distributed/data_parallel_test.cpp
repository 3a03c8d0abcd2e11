// Each expected value is that of one process, which takes all ranks' data at once.
#include "distributed/ranks.hpp"

static int reductions_started = 0;

/// Through MPI's profiling interface.
int MPI_Iallreduce(const void* from, void* to, int count, MPI_Datatype type, MPI_Op op, MPI_Comm world,
                   MPI_Request* request) {
  ++reductions_started;
  return PMPI_Iallreduce(from, to, count, type, op, world, request);
}

namespace {

using Labels = Tensor<std::int64_t>;

/// Rank r has r + 2 of the rows.
struct UnevenBatch {
  static std::int64_t first_row(int rank) { return std::int64_t{rank} * (rank + 3) / 2; }

  gw::data::TensorDataset<float, std::int64_t> all = samples(first_row(ranks()));
  Tensor<float> inputs = all.inputs.narrow(0, first_row(rank()), rank() + 2);
  Labels labels = all.targets.narrow(0, first_row(rank()), rank() + 2);
};

void follow_one_process(std::int64_t items, double bucket_cap_mb, bool compiles) {
  nn::MLP<> alone = network(1);
  dist::DistributedDataParallel model(network(1 + rank()), {.bucket_cap_mb = bucket_cap_mb});
  gw::optim::SGD own_optimizer(alone.parameters(), {.lr = 0.1, .momentum = 0.9});
  gw::optim::SGD optimizer(model.parameters(), {.lr = 0.1, .momentum = 0.9});
  const auto data = samples(items);
  gw::data::DataLoader whole(data, {.batch_size = std::int64_t{8} * ranks(), .shuffle = true, .seed = 5});
  gw::data::DataLoader part(data, {.batch_size = 8, .shuffle = true, .seed = 5 + rank(), .shard = dist::shard()});
  const auto find_own_gradients = gw::compile([&](const Tensor<float>& inputs, const Labels& labels) {
    const auto local = model.no_sync();
    optimizer.zero_grad();
    gw::cross_entropy(model(inputs), labels).backward();
  });
  for (int steps = 0; steps < 20;) {
    auto reference = whole.begin();
    for (const auto& [inputs, labels] : part) {
      const auto& [all_inputs, all_labels] = *reference;
      own_optimizer.zero_grad();
      gw::cross_entropy(alone(all_inputs), all_labels).backward();
      own_optimizer.step();
      if (compiles) {
        find_own_gradients(inputs, labels);
        model.average_gradients(inputs.size(0));
      } else {
        optimizer.zero_grad();
        gw::cross_entropy(model(inputs), labels).backward();
      }
      optimizer.step();
      EXPECT_TRUE(all_close(values_of(model.parameters()), values_of(alone.parameters()), 0, 1e-5)) << "step " << steps;
      ++reference;
      ++steps;
    }
  }
  EXPECT_FALSE(all_close(values_of(alone.parameters()), values_of(network(1).parameters()), 0, 0.1));
  EXPECT_TRUE(is_same_on_all_ranks(values_of(model.parameters())));
}

TEST(DataParallel, FollowsOneProcessForTwentySteps) { follow_one_process(std::int64_t{160} * ranks(), 25, false); }
TEST(DataParallel, FollowsItWithUnevenLastBatchesAndManyBuckets) { follow_one_process(55, 0.0005, false); }
TEST(DataParallel, FollowsItCompiled) { follow_one_process(55, 25, true); }

TEST(DataParallel, AccumulatesWithAndWithoutNoSync) {
  const UnevenBatch batch;
  nn::MLP<> alone = network(1);
  for (const double scale : {1.0, -2.0, 0.5})
    gw::cross_entropy(alone(batch.all.inputs * scale), batch.all.targets).backward();
  for (const bool is_first_local : {true, false}) {
    dist::DistributedDataParallel model(network(1));
    const auto pass = [&](double scale, bool is_local) {
      const auto loss = gw::cross_entropy(model(batch.inputs * scale), batch.labels);
      if (!is_local) return loss.backward();
      const auto local = model.no_sync();
      loss.backward();
    };
    pass(1, is_first_local);
    EXPECT_EQ(is_same_on_all_ranks(gradients_of(model)), !is_first_local);
    pass(-2, is_first_local);
    pass(0.5, false);
    EXPECT_TRUE(all_close(gradients_of(model), gradients_of(alone), 1e-5, 1e-6));
  }
}

/// Rank 0 takes the first `rows` of 3 for each rank, and the others share the rest.
struct Split {
  explicit Split(std::int64_t rows) {
    const auto part = gw::detail::cpu::share_of(all.size() - rows, std::max(rank() - 1, 0), ranks() - 1);
    first = rank() == 0 ? 0 : rows + part.begin;
    count = rank() == 0 ? rows : part.size();
  }

  template <class Model>
  Tensor<float> own_loss(Model& model, double scale) const {
    return gw::cross_entropy(model(all.inputs.narrow(0, first, count) * scale), all.targets.narrow(0, first, count));
  }
  [[nodiscard]] Tensor<float> whole_loss(const nn::MLP<>& model, double scale) const {
    return gw::cross_entropy(model(all.inputs * scale), all.targets);
  }

  gw::data::TensorDataset<float, std::int64_t> all = samples(std::int64_t{3} * ranks());
  std::int64_t first = 0;
  std::int64_t count = 0;
};

class Weights : public testing::Test {
 protected:
  /// Both models take it.
  void pass(std::int64_t rows, double scale, bool is_local) {
    const Split split(rows);
    split.whole_loss(alone, scale).backward();
    if (!is_local) return split.own_loss(model, scale).backward();
    const auto local = model.no_sync();
    split.own_loss(model, scale).backward();
  }

  testing::AssertionResult agree() { return all_close(gradients_of(model), gradients_of(alone), 1e-5, 1e-6); }

  nn::MLP<> alone = network(1);
  dist::DistributedDataParallel<nn::MLP<>> model{network(1)};
};

TEST_F(Weights, FollowEachPassUnderNoSync) {
  pass(1, 1, true);
  pass(4, -2, true);
  pass(0, 3, true);
  pass(3, 0.5, false);
  EXPECT_TRUE(agree());
  pass(3, 2, true);
  pass(1, -1, true);
  model.average_gradients();
  EXPECT_TRUE(agree());
}

TEST_F(Weights, BelongToTheForwardPassThatIsDifferentiated) {
  const Split first(1);
  const Split second(4);
  const std::array<Tensor<float>, 2> losses{first.own_loss(model, 1), second.own_loss(model, -2)};
  if (rank() == 0) model(samples(50).inputs);
  for (const auto& loss : losses) loss.backward();
  Split(3).own_loss(model.module(), 3).backward();
  for (const double scale : {1, -2, 3}) first.whole_loss(alone, scale).backward();
  EXPECT_TRUE(agree());
}

TEST_F(Weights, ThatAreSetHoldForOnePass) {
  model.set_weight(rank() == 0 ? 5 : 0);
  Split(3).own_loss(model, 1).backward();
  const auto all = Split(3).all;
  gw::cross_entropy(alone(all.inputs.narrow(0, 0, 3)), all.targets.narrow(0, 0, 3)).backward();
  pass(1, 2, false);
  EXPECT_TRUE(agree());
}

TEST_F(Weights, CountWhatARankHeldWhenItRanOutOfData) {
  for (const bool joins : {true, false}) {
    pass(1, 1, joins || rank() > 0);  // otherwise rank 0 is ready to average one pass early
    const Split rest(0);
    rest.whole_loss(alone, 2).backward();
    if (rank() > 0) rest.own_loss(model, 2).backward();
    if (joins) model.join([] {});
    EXPECT_TRUE(agree());
  }
}

struct Branches : nn::Module {
  Tensor<float> always = leaf({1});
  Tensor<float> on_last_rank = leaf({1});
  Tensor<float> never = leaf({1});
  Tensor<float> frozen = gw::ones({1}, test_device()).requires_grad_(false);

  [[nodiscard]] Tensor<float> forward(const Tensor<float>& x) const {
    return (rank() == last_rank() ? x * on_last_rank : x) * always * always * frozen;
  }
  [[nodiscard]] Tensor<float> forward(const std::vector<float>& numbers) const { return always * numbers[0]; }
  void members(nn::Members& list) override {
    list.parameter("always", always);
    list.parameter("on_last_rank", on_last_rank);
    list.parameter("never", never);
    list.parameter("frozen", frozen);
  }
};

TEST(DataParallel, CountsAMissingGradientAsZeroUnlessAllRanksLackIt) {
  Branches net;
  dist::DistributedDataParallel model(net, {.bucket_cap_mb = 1e-6});
  const auto input = gw::full({1}, rank() + 1.0, test_device()).requires_grad_();
  model(input).sum().backward();
  EXPECT_HOLDS(net.always.grad(), {ranks() + 1.0});
  EXPECT_HOLDS(net.on_last_rank.grad(), {1});
  EXPECT_FALSE(net.never.grad().defined());
  EXPECT_FALSE(net.frozen.grad().defined());
  EXPECT_HOLDS(input.grad(), {1});

  net.frozen.requires_grad_();
  model(input).sum().backward();
  EXPECT_HOLDS(net.frozen.grad(), {(ranks() + 1.0) / 2});
}

TEST(DataParallel, GivesAnEmptyBatchNoShare) {
  const auto data = samples(3);
  nn::MLP<> alone = network(1);
  gw::cross_entropy(alone(data.inputs), data.targets).backward();
  dist::DistributedDataParallel model(network(1));
  const std::int64_t rows = rank() == last_rank() ? 3 : 0;
  gw::cross_entropy(model(data.inputs.narrow(0, 0, rows)), data.targets.narrow(0, 0, rows)).backward();
  EXPECT_TRUE(all_close(gradients_of(model), gradients_of(alone), 1e-5, 1e-6));
}

TEST(DataParallel, AveragesTwoModelsInOnePassAndThroughACheckpoint) {
  const UnevenBatch batch;
  const auto head = [] {
    gw::manual_seed(2);
    nn::Linear layer(4, 4);
    layer.to(test_device());
    return layer;
  };
  nn::MLP<> body_alone = network(1);
  nn::Linear head_alone = head();
  gw::cross_entropy(head_alone(body_alone(batch.all.inputs)), batch.all.targets).backward();
  for (const bool recomputes : {false, true}) {
    dist::DistributedDataParallel first(network(1));
    dist::DistributedDataParallel second(head());
    const auto features = recomputes ? gw::checkpoint([&](const Tensor<float>& x) { return first(x); }, batch.inputs)
                                     : first(batch.inputs);
    gw::cross_entropy(second(features), batch.labels).backward();
    EXPECT_TRUE(all_close(gradients_of(first), gradients_of(body_alone), 1e-5, 1e-6));
    EXPECT_TRUE(all_close(gradients_of(second), gradients_of(head_alone), 1e-5, 1e-6));
  }
}

TEST(DataParallel, LetsRanksRunOutOfDataAtDifferentSteps) {
  Branches net;
  dist::DistributedDataParallel model(net);
  gw::optim::SGD optimizer(net.parameters(), {.lr = 0.01});
  for (int step = 0; step <= rank(); ++step) {
    optimizer.zero_grad();
    model(gw::ones({1}, test_device()));
    (net.always * (rank() + 1)).sum().backward();
    optimizer.step();
  }
  model.join([&] { optimizer.step(); });
  double expected = 1;
  for (int step = 0; step < ranks(); ++step) expected -= 0.01 * (step + 1 + ranks()) / 2;
  EXPECT_HOLDS(net.always, {expected});
}

TEST(DataParallel, GivesAllRanksTheFirstOnesRunningStatistics) {
  const UnevenBatch batch;
  const auto make = [] {
    nn::Sequential model{nn::BatchNorm1d(12), network(1)};
    model.to(test_device());
    return model;
  };
  nn::Sequential first_rank = make();
  dist::DistributedDataParallel model(make());
  for (int step = 0; step < 2; ++step) {
    first_rank(batch.all.inputs.narrow(0, 0, 2));
    gw::cross_entropy(model(batch.inputs), batch.labels).backward();
  }
  EXPECT_EQ(values_of(model.buffers()), values_of(first_rank.buffers()));

  dist::DistributedDataParallel apart(make(), {.broadcast_buffers = false});
  gw::cross_entropy(apart(batch.inputs), batch.labels).backward();
  EXPECT_FALSE(is_same_on_all_ranks(values_of(apart.buffers())));
}

TEST(DataParallel, DrawsEachRanksOwnMasksAndLeavesOtherDrawsAlike) {
  nn::Sequential net{network(1), nn::Dropout(0.5)};
  dist::DistributedDataParallel model(net);
  const auto inputs = samples(32).inputs;
  const auto pass = [&](const Tensor<float>& x, bool recomputes) {
    const auto local = model.no_sync();
    net.zero_grad();
    const auto output = recomputes ? gw::checkpoint([&](const Tensor<float>& y) { return model(y); }, x) : model(x);
    output.sum().backward();
    return output.detach();
  };
  const auto compiled = gw::compile(pass);
  const auto three_passes = [&](const auto& step, bool recomputes) {
    gw::manual_seed(7);
    std::vector<double> results;
    for (int turn = 0; turn < 3; ++turn) {
      const auto masks = dist::all_gather(gw::cast<float>(step(inputs, recomputes) == 0));
      for (std::size_t other = 1; other < masks.size(); ++other)
        EXPECT_FALSE(gw::equal(masks[other], masks[other - 1]));
      for (const double value : gradients_of(net)) results.push_back(value);
    }
    EXPECT_FAILS("does not fit", model(inputs.narrow(1, 0, 5)));
    EXPECT_TRUE(is_same_on_all_ranks(values_of(gw::rand({4}, test_device()))));
    return results;
  };
  const std::vector<double> recomputed = three_passes(pass, true);
  const std::vector<double> eager = three_passes(pass, false);
  EXPECT_TRUE(all_close(recomputed, eager, 1e-5, 1e-5));
  EXPECT_TRUE(all_close(three_passes(compiled, false), eager, 1e-5, 1e-5));
  EXPECT_NE(compiled.explain().find("replayed 2 times"), std::string::npos) << compiled.explain();
  EXPECT_TRUE(all_close(three_passes(gw::compile(pass, {.assume_static = true}), false), eager, 1e-5, 1e-5));
}

/// Its attention only marks it as a model of sequences.
struct Sequences : nn::Module {
  explicit Sequences(bool batch_first) : attention(2, 1, {.batch_first = batch_first, .device = test_device()}) {}

  [[nodiscard]] Tensor<float> forward(const Tensor<float>& x) const { return (x * scale).mean(); }
  void members(nn::Members& list) override {
    list.parameter("scale", scale);
    list.module("attention", attention);
  }

  Tensor<float> scale = leaf({1});
  nn::MultiheadAttention<> attention;
};

TEST(DataParallel, AsksForTheBatchDimensionWhereItIsUnclearAndMatters) {
  const auto gradient = [](bool batch_first, const dist::DistributedDataParallelOptions& options, const Shape& shape) {
    dist::DistributedDataParallel model(Sequences(batch_first), options);
    model(gw::full(shape, rank() == 0 ? 1.0 : 0.0, test_device())).backward();
    return model.module().scale.grad();
  };
  const std::int64_t uneven = rank() == 0 ? 3 : 1;
  const double first_share = 3.0 / (ranks() + 2);
  EXPECT_FAILS("sizes [3, 4] and [1, 4]", gradient(false, {}, {uneven, 4}));
  EXPECT_FAILS("{.dim = 1}", gradient(false, {}, {4, uneven}));
  EXPECT_HOLDS(gradient(false, {}, {4, 5}), {1.0 / ranks()});
  EXPECT_HOLDS(gradient(false, {.dim = 1}, {4, uneven}), {first_share});
  EXPECT_HOLDS(gradient(false, {.dim = 0}, {uneven, 4}), {first_share});
  EXPECT_HOLDS(gradient(true, {}, {uneven, 4}), {first_share});
  EXPECT_TRUE(gw::detail::ranks::has_sequence_first_layer(nn::LSTM(1, 1)));
  EXPECT_FALSE(gw::detail::ranks::has_sequence_first_layer(nn::GRU(1, 1, {.batch_first = true})));
}

TEST(DataParallel, SendsBucketsWhileBackwardStillRuns) {
  if (test_device().is_cuda()) GTEST_SKIP() << "it counts MPI's transfers";
  dist::DistributedDataParallel model(network(1), {.bucket_cap_mb = 1e-6});
  Tensor<float> input = samples(2).inputs.requires_grad_() * 1;
  const int before = reductions_started;
  int at_last_node = 0;
  input.register_hook([&](const Tensor<float>& /*gradient*/) { at_last_node = reductions_started - before; });
  // These let the other ranks arrive, without any assumption about their speed.
  for (int node = 0; node < 20; ++node) {
    input = input * 1;
    input.register_hook([](const Tensor<float>& /*gradient*/) { MPI_Barrier(MPI_COMM_WORLD); });
  }
  model(input).sum().backward();
  EXPECT_GE(at_last_node, std::ssize(model.parameters()));
}

TEST(DataParallel, NamesTheDifferenceBetweenTheRanksModels) {
  const bool is_odd = rank() == last_rank();
  EXPECT_FAILS("rank 0 has the parameter weight, float32 [3, 2]",
               dist::DistributedDataParallel(nn::Linear(2, is_odd ? 4 : 3)));
  EXPECT_FAILS("has nothing more", dist::DistributedDataParallel(nn::Linear(2, 3, {.bias = !is_odd})));
  EXPECT_FAILS("Tanh", dist::DistributedDataParallel(
                           nn::MLP<>({2, 3, 4}, {.activation = is_odd ? nn::Activation::tanh : nn::Activation::relu})));
}

TEST(DataParallel, AveragesInsideACompiledFunction) {
  nn::MLP<> net = network(1);
  dist::DistributedDataParallel model(net);
  const auto pass = [&](const Tensor<float>& x) {
    net.zero_grad();
    model(x * (rank() + 1)).sum().backward();
  };
  const auto inputs = samples(2).inputs;
  pass(inputs);
  const std::vector<double> eager = gradients_of(net);
  const auto compiled = gw::compile(pass);
  for (int call = 0; call < 3; ++call) {
    compiled(inputs);
    EXPECT_TRUE(all_close(gradients_of(net), eager, 1e-5, 1e-5));
  }
}

TEST(DataParallel, RefusesWhatItCannotAverage) {
  nn::MLP<> net = network(1);
  dist::DistributedDataParallel model(net);
  const auto inputs = samples(2).inputs;
  EXPECT_FAILS("another one has the same parameter", dist::DistributedDataParallel(net));
  EXPECT_FAILS("create_graph", model(inputs).sum().backward({.create_graph = true}));
  EXPECT_FAILS("no_sync()", gw::compile([&](const Tensor<float>& x) { model(x).sum().backward(); },
                                        {.assume_static = true})(inputs));
  EXPECT_FAILS("must be finite", model.set_weight(-1));
  net.push_back(nn::Linear(4, 4));
  EXPECT_FAILS("parameters were added", model(inputs));
  dist::DistributedDataParallel branches{Branches()};
  EXPECT_FAILS("the batch size is not known", branches(std::vector<float>{1}).sum().backward());
}

}  // namespace

#include <filesystem>
#include <gradwell/io.hpp>

#include "distributed/ranks.hpp"
#include "support/scratch_folder.hpp"

namespace {

TEST(Metrics, AcrossRanksAreThoseOfAllItems) {
  const auto data = samples(41);
  const auto scores = gw::softmax(data.inputs.narrow(1, 0, 4), 1);
  const auto truths = data.inputs.narrow(1, 4, 4) + 10;
  gw::metrics::Accuracy accuracy;
  gw::metrics::ConfusionMatrix matrix(4);
  gw::metrics::RocAuc area;
  gw::metrics::RegressionErrors errors;
  const auto own = [](const auto& tensor) { return tensor.slice(0, rank() - 1, 41, ranks() - 1); };
  if (rank() > 0) {  // and the first has none
    accuracy.update(own(scores), own(data.targets));
    matrix.update(own(scores), own(data.targets));
    area.update(own(scores), own(data.targets));
    errors.update(own(scores), own(truths));
  }
  EXPECT_EQ(dist::across_ranks(accuracy).compute(), gw::metrics::accuracy(scores, data.targets));
  EXPECT_TRUE(
      gw::equal(dist::across_ranks(matrix).compute(), gw::metrics::confusion_matrix(scores, data.targets).compute()));
  EXPECT_NEAR(dist::across_ranks(area).compute(), gw::metrics::roc_auc(scores, data.targets), 1e-12);
  EXPECT_NEAR(dist::across_ranks(errors).r2(), gw::metrics::r2(scores, truths), 1e-9);
  EXPECT_NEAR(dist::across_ranks(errors).mae(), gw::metrics::mae(scores, truths), 1e-9);
}

TEST(Loaders, MustAgreeOnTheirData) {
  EXPECT_FAILS("making a DataLoader of 10 items", gw::data::DataLoader(samples(10 + rank()), {.shard = dist::shard()}));
}

class Checkpoints : public InScratchFolder {
 protected:
  std::filesystem::path shared =
      gw::detail::ranks::gather_text(gw::detail::ranks::group_for("test"), folder, "folder")[0];

  void TearDown() override { dist::barrier(); }
};

/// Each rank has dropout masks of its own.
struct Training {
  Training() {
    net.to(test_device());
    gw::manual_seed(rank());
  }

  void train(int steps) {
    while (steps > 0) {
      for (const auto& [inputs, labels] : loader) {
        optimizer.zero_grad();
        gw::cross_entropy(model(inputs), labels).backward();
        optimizer.step();
        if (--steps == 0) return dist::save(checkpoint, path);
      }
    }
  }

  std::filesystem::path path;
  nn::Sequential<> net{nn::Dropout(0.5), network(1)};
  dist::DistributedDataParallel<nn::Sequential<>> model{net};
  gw::optim::Adam optimizer{net.parameters()};
  gw::data::DataLoader<gw::data::TensorDataset<float, std::int64_t>> loader{
      samples(50), {.batch_size = 4, .shuffle = true, .shard = dist::shard()}};
  gw::Checkpoint checkpoint{{"model", net}, {"optimizer", optimizer}, {"loader", loader}};
};

TEST_F(Checkpoints, LetAllRanksResumeExactly) {
  Training whole;
  whole.path = shared / "run";
  whole.train(11);
  Training first_part;
  first_part.path = whole.path;
  first_part.train(3);
  EXPECT_EQ(std::filesystem::is_empty(folder), rank() != 0);
  Training resumed;
  resumed.path = whole.path;
  dist::load(resumed.checkpoint, resumed.path);
  resumed.train(8);
  EXPECT_EQ(values_of(resumed.net.parameters()), values_of(whole.net.parameters()));
}

TEST_F(Checkpoints, RefuseGradientsThatDifferByRank) {
  auto w = leaf({1});
  (w * rank()).sum().backward();
  EXPECT_FAILS("hold different gradients", dist::save(gw::Checkpoint{{"w", w}}, shared / "run"));
}

TEST_F(Checkpoints, FailOnAllRanksOrOnNone) {
  double value = rank();
  const gw::Checkpoint checkpoint{{"value", value}};
  EXPECT_FAILS("saving a checkpoint failed on rank 0", dist::save(checkpoint, shared / "absent" / "run"));
  dist::save(checkpoint, folder / "run");
  EXPECT_FAILS("loading a checkpoint failed on rank 1", dist::load(checkpoint, folder / "run"));
  checkpoint.save(folder / "run");
  EXPECT_FAILS("see different files", dist::load(checkpoint, folder / "run"));
  gw::manual_seed(100 + rank());
  dist::load(checkpoint, shared / "run");  // one process saved it
  EXPECT_FALSE(is_same_on_all_ranks(values_of(gw::rand({2}))));
  EXPECT_EQ(value, 0);
}

}  // namespace

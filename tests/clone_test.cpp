// nn::clone and skip_init.
#include "gradwell/gpt2/model.hpp"
#include "support/checks.hpp"

namespace {
namespace cloning {

std::vector<std::int64_t> generator_state() { return gw::get_rng_state().cast<std::int64_t>().to_vector(); }

/// The copy prints alike, has equal tensors of its own, and gives the same output.
template <class M, class Run>
void check_clone(const M& model, const Run& run) {
  SCOPED_TRACE(model.name());
  const auto state = generator_state();
  const M copy = nn::clone(model);
  EXPECT_EQ(generator_state(), state);
  EXPECT_EQ(to_string(copy), to_string(model));
  EXPECT_EQ(copy.parameters().size(), model.parameters().size());
  const gw::StateDict tensors = copy.state_dict();
  ASSERT_EQ(tensors.size(), model.state_dict().size());
  for (const auto& [name, tensor] : model.state_dict()) {
    EXPECT_TRUE(gw::equal(tensors.at(name), tensor)) << name;
    EXPECT_FALSE(gw::detail::may_share_memory(gw::detail::view_of(tensors.at(name)), gw::detail::view_of(tensor)));
  }
  gw::manual_seed(1);
  const gw::AnyTensor expected = run(model);
  gw::manual_seed(1);
  EXPECT_TRUE(gw::equal(run(copy), expected));
}

template <class M>
void check_layer(const M& layer, const Shape& input) {
  check_clone(layer, [x = gw::randn(input)](const M& each) { return each(x); });
}

struct Net : nn::Callable<Net> {
  explicit Net(int features) : width(features) {}
  [[nodiscard]] Net clone_structure() const { return Net(width); }
  [[nodiscard]] Tensor<float> forward(const Tensor<float>& x) const {
    return head(body(x) + teacher(x)) * scale + shift;
  }
  void members(nn::Members& list) override {
    list.module("body", body);
    list.module("head", head);
    list.parameter("scale", scale);
    list.buffer("shift", shift, {.persistent = false});
    list.exclude(teacher);
  }

  const int width;
  nn::Sequential<> body{nn::Linear(width, width), nn::Dropout(0.5)};
  nn::AnyModule<> head = nn::Linear(width, 1);
  nn::Linear<> teacher{width, width};
  Tensor<float> scale = gw::randn({1});
  Tensor<float> shift = gw::randn({1});
};

TEST(Clone, CopiesTheBuiltInLayers) {
  static_assert(!std::is_copy_constructible_v<nn::Sequential<>> && !std::is_copy_constructible_v<nn::ReLU>);
  check_layer(nn::Sequential{nn::Identity(), nn::Sigmoid(), nn::SiLU(), nn::Tanh(), nn::GELU({.approximate = "tanh"}),
                             nn::ELU({.alpha = 2}), nn::Softplus({.beta = 3}), nn::LeakyReLU(0.3), nn::Softmax(0),
                             nn::LogSoftmax(1), nn::Flatten(0, 1), nn::LayerNorm(4, {.eps = 0.5}), nn::RMSNorm(4),
                             nn::BatchNorm1d(4, {.momentum = 0.5}), [k = 3](const auto& x) { return x * k; }},
              {2, 3, 4});
  check_layer(nn::Sequential{nn::ConvTranspose2d(2, 4, 2, {.stride = 2}), nn::GroupNorm(2, 4), nn::Dropout2d(0.2),
                             nn::Upsample({.scale_factor = 2}), nn::ReflectionPad2d(1), nn::AvgPool2d(2),
                             nn::Flatten(2), nn::Conv1d(4, 1, 3, {.bias = false})},
              {1, 2, 2, 2});
  check_layer(nn::MLP({3, 4, 2}, {.dropout = 0.25}), {2, 3});
  check_layer(nn::CNN({1, 4, 4}, {2, 3}, 2), {2, 1, 4, 4});
  auto resnet = nn::utils::skip_init([] { return nn::ResNet(nn::ResNetBlock::basic, {1, 1, 1, 1}); });
  resnet.layer2 = nn::Sequential{nn::ResidualBlock(nn::ResNetBlock::bottleneck, 64, 1, 2)};
  resnet.layer3 = nn::Sequential<>();
  resnet.layer4 = nn::Sequential<>();
  resnet.fc = nn::Linear(4, 2);
  for (const gw::AnyTensor& weight : resnet.parameters()) nn::init::normal_(weight);
  check_layer(resnet, {2, 3, 9, 9});

  const auto x = gw::randn({3, 2, 4});
  const auto first = [&](const auto& layer) { return layer(x).first; };
  check_clone(nn::RNN(4, 2, {.nonlinearity = "relu", .bidirectional = true}), first);
  check_clone(nn::LSTM(4, 3, {.num_layers = 2, .dropout = 0.5, .proj_size = 2}), first);
  check_clone(nn::GRU(4, 2, {.bias = false}), first);
  check_clone(nn::LSTMCell(4, 2), [&](const auto& cell) { return cell(x[0]).second; });
  check_layer(nn::GRUCell(4, 2, {.bias = false}), {4});
  check_layer(nn::RNNCell(4, 2, {.nonlinearity = "relu"}), {4});
  check_clone(nn::MultiheadAttention(4, 2, {.dropout = 0.5, .kdim = 1}),
              [&](const auto& layer) { return layer(x, x.slice(2, 3), x).first; });
  check_clone(nn::Transformer(4, 2, {1, 2, 3, 0.5, "gelu"}), [&](const auto& model) { return model(x, x); });
  check_clone(nn::CrossEntropyLoss({.weight = gw::rand({4}), .reduction = "sum"}), [&](const auto& loss) {
    return loss(x[0], gw::tensor<std::int64_t>({1, 3}));
  });
  check_layer(nn::utils::weight_norm(nn::Linear(3, 2), {.dim = 1}), {3});
  check_layer(nn::utils::spectral_norm(nn::Linear(3, 2)), {3});
  check_clone(nn::ModuleDict<>{{"a", nn::Linear(4, 1)}}, [&](const auto& layers) { return layers["a"](x); });
  gw::optim::AveragedModel average(nn::MLP({4, 2}), {.decay = 0.5});
  check_clone(average, [&](const auto& each) { return each.module(x); });
  check_clone(nn::ParameterList<>{x.clone()}, [](const auto& list) { return list[0]; });
}

/// Every option differs from its default, so that one which a clone lost would show.
std::vector<std::pair<nn::Sequential<>, Shape>> image_layers() {
  std::vector<std::pair<nn::Sequential<>, Shape>> models;
  const nn::BatchNormLayerOptions untracked{0.5, 0.3, false, false};
  const nn::InstanceNormLayerOptions tracked{0.5, 0.3, true, true};
  models.emplace_back(
      nn::Sequential{nn::Conv1d(2, 4, 2, {1, "same", 2, 2, false, "reflect"}), nn::BatchNorm1d(4, untracked),
                     nn::ConvTranspose1d(4, 2, 2, {2, 1, 1, 2, false, 2}), nn::InstanceNorm1d(2, tracked),
                     nn::ZeroPad1d(1), nn::ReflectionPad1d({1, 0}), nn::ReplicationPad1d(1), nn::CircularPad1d(1),
                     nn::ConstantPad1d(1, 3), nn::MaxPool1d(2, {1, 1, 2, true}), nn::AvgPool1d(3, {2, 1, true, false}),
                     nn::AdaptiveMaxPool1d(5), nn::AdaptiveAvgPool1d(3), nn::Dropout1d(0.1)},
      Shape{2, 2, 3});
  models.emplace_back(
      nn::Sequential{nn::Conv2d(2, 4, {1, 2}, {2, 1, 2, 2, false, "circular"}), nn::BatchNorm2d(4, {.eps = 0.5}),
                     nn::ConvTranspose2d(4, 2, 2, {2, 1, 1, 2, false, 2}), nn::InstanceNorm2d(2, tracked),
                     nn::ZeroPad2d(1), nn::ReplicationPad2d({1, 0, 0, 1}), nn::CircularPad2d(1),
                     nn::ConstantPad2d(1, 3), nn::MaxPool2d(2, {1, 1, 2, true}), nn::AvgPool2d(3, {2, 1, true, false}),
                     nn::AdaptiveMaxPool2d({5, 4}), nn::AdaptiveAvgPool2d(3),
                     nn::Upsample({.size = 2, .mode = "bicubic", .antialias = true})},
      Shape{2, 2, 2, 3});
  models.emplace_back(
      nn::Sequential{nn::Conv3d(2, 4, {1, 2, 1}, {2, 1, 2, 2, true, "replicate"}), nn::BatchNorm3d(4, {.eps = 0.5}),
                     nn::ConvTranspose3d(4, 2, 2, {2, 1, 1, 2, false, 2}), nn::InstanceNorm3d(2, tracked),
                     nn::MaxPool3d(2, {2, 1, 2, true}), nn::ZeroPad3d(1), nn::ReflectionPad3d(1),
                     nn::AvgPool3d(3, {2, 1, true, false}), nn::ReplicationPad3d(1), nn::CircularPad3d(1),
                     nn::AdaptiveMaxPool3d({3, 2, 4}), nn::ConstantPad3d(1, 3), nn::AdaptiveAvgPool3d(2),
                     nn::Dropout3d(0.1)},
      Shape{2, 2, 1, 2, 2});
  return models;
}

TEST(Clone, CopiesTheImageLayersWhichMaySkipTheirDraws) {
  auto models = image_layers();
  const auto state = generator_state();
  auto blanks = nn::utils::skip_init(image_layers);
  EXPECT_EQ(generator_state(), state);
  for (std::size_t i = 0; i < models.size(); ++i) {
    auto& [model, shape] = models[i];
    check_layer(model, shape);
    model.eval();
    check_layer(model, shape);

    nn::Sequential<>& blank = blanks[i].first;
    const auto x = gw::randn(shape);
    blank.eval();
    EXPECT_FAILS("has no values", blank(x));
    blank.load_state_dict(model.state_dict());
    EXPECT_TRUE(gw::equal(blank(x), model(x)));
  }
}

TEST(Clone, KeepsTiesAndQuantizedWeights) {
  gw::gpt2::Model model({.vocab_size = 5, .n_positions = 3, .n_embd = 4, .n_layer = 2, .n_head = 2});
  const auto run = [](const auto& each) { return each(gw::tensor<std::int64_t>({{1, 4}})); };
  check_clone(model, run);
  const auto copy = nn::clone(model);
  EXPECT_TRUE(copy.lm_head.weight.is_same(copy.wte.weight));
  gw::quantize(model);
  check_clone(model, run);
  EXPECT_EQ(nn::clone(model).buffers().size(), model.buffers().size());

  const auto whole = gw::arange(4);
  const auto views = nn::clone(nn::ParameterList<>{whole.slice(0, 1).detach(), whole.slice(0, 0, 2).detach()});
  nn::init::constant_(views[0], 7);
  EXPECT_HOLDS(views[1], {0, 7});
  EXPECT_HOLDS(whole, {0, 1, 2, 3});
}

TEST(Clone, KeepsWhatChangedAfterConstruction) {
  Net net(3);
  net.body[1].as<nn::Dropout>().p = 0.25;
  net.body.push_back(nn::Tanh());
  net.head = nn::Sequential{nn::Linear(3, 1), nn::Dropout(0.9)};
  net.head.eval();
  net.body[0].freeze();
  auto hook = net.body.register_forward_hook([](const auto& /*input*/, const auto& output) { return output * 2; });
  check_layer(net, {2, 3});

  net(gw::ones({3})).backward();
  const Net copy = nn::clone(net);
  EXPECT_TRUE(copy.is_training() && copy.body[1].is_training() && !copy.head.is_training());
  for (const auto& [name, weight] : copy.named_parameters()) {
    EXPECT_EQ(weight.requires_grad(), !name.starts_with("body.0")) << name;
    EXPECT_FALSE(weight.grad().defined());
  }
  EXPECT_FALSE(copy.teacher.weight.is_same(net.teacher.weight));
  hook.remove();
  EXPECT_LE(copy.body(gw::full({3}, 1e3)).abs().amax().item(), 1);
}

TEST(Clone, SaysHowToOptInAndNeverSlices) {
  struct Plain : nn::Callable<Plain> {
    [[nodiscard]] Tensor<float> forward(const Tensor<float>& x) const { return is_doubled ? x * 2 : x; }
    bool is_doubled = false;
  };
  struct Derived : Net {
    using Net::Net;
  };
  struct Twice : nn::Linear<> {
    using Linear::Linear;
    [[nodiscard]] Tensor<float> forward(const Tensor<float>& x) const override { return Linear::forward(x) * 2; }
  };
  struct Stateless : nn::Module {
    [[nodiscard]] static Tensor<float> forward(const Tensor<float>& x) { return -x; }
  };
  EXPECT_FAILS("`Plain clone_structure() const { return Plain(", nn::clone(Plain()));
  EXPECT_FAILS("Plain has not opted in", nn::clone(nn::Sequential{nn::ReLU(), Plain()}));
  EXPECT_FAILS("Derived has not opted in", nn::clone(Derived(2)));
  EXPECT_FAILS("Derived has not opted in", nn::clone<Net>(Derived(2)));
  EXPECT_FAILS("Twice has not opted in", nn::clone(nn::Sequential{Twice(1, 1)}));
  EXPECT_FAILS("has lost that layer's own forward", nn::clone(nn::Linear<>(Twice(1, 1))));
  check_layer(nn::Sequential{Stateless()}, {2});
}

TEST(Clone, RefusesAStructureThatItCannotFill) {
  struct Bag : nn::Module {
    [[nodiscard]] Bag clone_structure() const {
      Bag made;
      made.tensors.resize(tensors.size());
      if (shares) made.layer = layer;
      return made;
    }
    void members(nn::Members& list) override {
      for (const Tensor<float>& tensor : tensors) list.buffer("tensor", Tensor<float>(tensor));
      if (layer) list.module("layer", *layer);
    }
    std::vector<Tensor<float>> tensors;
    std::shared_ptr<nn::Linear<>> layer;
    bool shares = false;
  } bag;
  bag.layer = std::make_shared<nn::Linear<>>(1, 1);
  EXPECT_FAILS("lists \"layer\" where the result of its clone_structure() lists nothing more", nn::clone(bag));
  bag.shares = true;
  EXPECT_FAILS("shares the layer \"layer\"", nn::clone(bag));
  bag.tensors.push_back(gw::ones({1}));
  EXPECT_FAILS("not a copy of it", nn::clone(bag));
  EXPECT_NO_THROW((*bag.layer)(gw::ones({1})));
}

TEST(SkipInit, DrawsNothingAndThrowsUntilAWeightIsFilled) {
  const auto build = [] { return nn::Sequential{nn::Linear(3, 2), nn::LayerNorm(2), nn::Linear(2, 2)}; };
  const auto trained = build();
  const auto x = gw::randn({4, 3});
  const auto state = generator_state();
  auto model = nn::utils::skip_init(build);
  const auto table = nn::utils::skip_init<nn::Embedding<>>(3, 2, nn::EmbeddingLayerOptions{.padding_idx = 1});
  const auto whole = nn::utils::skip_init([] { return nn::Transformer(4, 2, {1, 1, 3}); });
  EXPECT_EQ(generator_state(), state);
  EXPECT_FAILS("the tensor of shape [2, 3] has no values", model(x));
  EXPECT_FAILS("has no values", gw::compile(model)(x));
  EXPECT_FAILS("has no values", nn::clone(model)(x));
  EXPECT_FAILS("has no values", table.weight.to_vector());
  EXPECT_FAILS("has no values", whole.encoder.layers[0].linear1.bias.sum());
  EXPECT_FAILS("has no values", build().load_state_dict(model.state_dict()));

  gw::StateDict partial = trained.state_dict();
  partial.erase("2.bias");
  model.load_state_dict(partial, {.strict = false});
  const Tensor<float> bias = model[2].as<nn::Linear<>>().bias.detach();
  EXPECT_FAILS("has no values", bias.mul_(2));
  EXPECT_FAILS("fill all of it at once", bias[0].zero_());
  EXPECT_FAILS("the tensor of shape [2] has no values", model(x));
  bias.copy_(trained.state_dict().get<float>("2.bias"));
  EXPECT_TRUE(gw::equal(model(x), trained(x)));
  EXPECT_HOLDS(nn::init::eye_(table.weight), {1, 0, 0, 1, 0, 0});
}

}  // namespace cloning
}  // namespace

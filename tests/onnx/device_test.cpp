// An ONNX model on each device: the CPU, the emulator and a GPU.
#include "onnx/model_files.hpp"

namespace {

using OnnxOnDevice = WithSmallOnnxModel;

TEST_F(OnnxOnDevice, TrainsAsPyTorchDoesAndIsSaved) {
  EXPECT_EQ(model(x).device(), test_device());
  EXPECT_TRUE(near(model(x), logits));
  gw::optim::SGD optimizer(model.parameters(), {.lr = 0.1});
  expect_pytorchs_training([&] { return train_step(model, optimizer, x, labels); });
  gw::onnx::save(folder / "tuned.onnx", model);
  EXPECT_TRUE(near(gw::onnx::load(folder / "tuned.onnx")(pytorch.at("x")), pytorch.get<float>("tuned_logits"), 1e-4));
}

// y = reshape(x * w + 0.5, [numel]), where the shape is computed on the host and 0.5 is a constant.
TEST_F(OnnxOnDevice, KeepsNoPlanOrConstantFromAnotherDevice) {
  using namespace proto;
  gw::onnx::Model scaled =
      load_graph(input("x", {-1, 2}) + output("y") + floats("w", {2}, {2, 3}) + floats("half", {}, {0.5}) +
                 node("Mul", {"x", "w"}, {"a"}) + node("Add", {"a", "half"}, {"b"}) + node("Shape", {"x"}, {"sizes"}) +
                 node("ReduceProd", {"sizes"}, {"count"}) + node("Reshape", {"b", "count"}, {"y"}));
  const gw::NoGrad no_grad;
  for (const gw::Device device : {gw::Device::cpu(), test_device(), gw::Device::cpu(), test_device()}) {
    scaled.to(device);
    for (const float w : {2.F, 4.F, 5.F, 6.F, 7.F}) {
      scaled.parameters()[0].fill_(w);
      EXPECT_HOLDS(scaled(gw::full({2, 2}, w, device)).as<float>(), std::vector<double>(4, w * w + 0.5));
    }
    EXPECT_NE(scaled.explain().find("replayed"), std::string::npos);
  }
  if (!test_device().is_cpu()) {
    EXPECT_FAILS("the input \"x\" is on cpu, but the model is on cuda", scaled(gw::ones({2, 2})));
  }
}

}  // namespace

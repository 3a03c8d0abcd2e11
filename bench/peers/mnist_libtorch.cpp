// tests/api/mnist.cpp as a libtorch user would write it, for comparing the cost of building the two.
#include <torch/torch.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  namespace nn = torch::nn;
  using torch::data::datasets::MNIST;
  torch::manual_seed(0);
  const MNIST test(argv[1], MNIST::Mode::kTest);
  const auto loader = torch::data::make_data_loader(MNIST(argv[1]).map(torch::data::transforms::Stack<>()), 64);

  nn::Sequential model(nn::Flatten(), nn::Linear(784, 128), nn::ReLU(), nn::Linear(128, 64), nn::ReLU(),
                       nn::Linear(64, 10));
  torch::optim::Adam optimizer(model->parameters(), 1e-3);
  for (int epoch = 0; epoch < 10; ++epoch) {
    for (const auto& batch : *loader) {
      optimizer.zero_grad();
      torch::cross_entropy_loss(model->forward(batch.data), batch.target).backward();
      optimizer.step();
    }
  }

  const torch::NoGradGuard no_grad;
  const auto correct = model->forward(test.images()).argmax(1) == test.targets();
  std::cout << "accuracy " << correct.to(torch::kDouble).mean().item<double>() << '\n';
}

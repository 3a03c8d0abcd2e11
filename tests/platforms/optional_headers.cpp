// Uses the headers outside gradwell.hpp, so that their templates are instantiated. It is compiled for macOS, and not
// run.
#include <cstdint>
#include <gradwell/batcher.hpp>
#include <gradwell/dlpack.hpp>
#include <gradwell/fft.hpp>
#include <gradwell/gpt2.hpp>
#include <gradwell/image.hpp>
#include <gradwell/io.hpp>
#include <gradwell/serving.hpp>
#include <iostream>
#include <limits>

namespace gw = gradwell;
namespace nn = gradwell::nn;

// The compiler works these out in the target's arithmetic, where long double may be no wider than double.
static_assert(gw::detail::fits<std::int64_t>(std::numeric_limits<std::int64_t>::max()));
static_assert(gw::detail::fits<std::int64_t>(std::numeric_limits<std::int64_t>::min()));
static_assert(!gw::detail::fits<std::int64_t>(std::uint64_t{1} << 63));
static_assert(gw::detail::fits<std::int64_t>(-0x1p63) && !gw::detail::fits<std::int64_t>(0x1p63));
static_assert(gw::detail::fits<std::int32_t>(-0x1p31F) && !gw::detail::fits<std::int32_t>(0x1p31F));
static_assert(gw::detail::fits<std::int8_t>(-128.9) && !gw::detail::fits<std::int8_t>(-129.0));
static_assert(gw::detail::fits<std::uint8_t>(255.9) && !gw::detail::fits<std::uint8_t>(-1));

namespace {

template <class T>
void exchange() {
  const gw::Tensor<T> tensor = gw::zeros<T>({2, 3});
  gw::StateDict state;
  state.set("tensor", tensor);
  gw::save("state.safetensors", state);
  std::cout << gw::load("state.safetensors").get<T>("tensor") << gw::from_dlpack(gw::to_dlpack(tensor)).shape();
}

void read_data() {
  std::cout << gw::data::read_csv("table.csv").inputs << gw::data::read_image("photo.jpg");
  const gw::data::ImageFolder photos("photos");
  for (const auto& [images, labels] : gw::data::DataLoader(photos, {.batch_size = 2})) std::cout << images << labels;
}

void transform() { std::cout << gw::istft(gw::stft(gw::zeros({64}), 16).exp(), 16); }

void generate_text() {
  gw::gpt2::Model model = gw::gpt2::from_pretrained("gpt2");
  gw::quantize(model);
  const auto tokenizer = gw::gpt2::Tokenizer::from_pretrained("gpt2");
  gw::gpt2::Generator generator(model, tokenizer.encode("Once"), {.sampling = {.temperature = 0.8}});
  std::cout << gw::gpt2::TextStream().push(tokenizer.bytes_of(generator.next()[0]));
}

void serve() {
  nn::Linear network(2, 3);
  gw::Batcher evaluate(network, {.max_batch_size = 32});
  std::cout << evaluate(gw::zeros({2})) << evaluate.submit_batch(gw::zeros({4, 2})).get();
  gw::serving::Server server;
  server.add_model("linear", network, {.input_shape = {2}});
}

}  // namespace

int main() try {
  exchange<float>();
  exchange<gw::bfloat16>();
  exchange<std::int64_t>();
  read_data();
  transform();
  generate_text();
  serve();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

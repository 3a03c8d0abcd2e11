// Lets the Python tests call the library. Each function returns null, or the message of what was thrown.
#include <gradwell/dlpack.hpp>
#include <gradwell/image.hpp>
#include <gradwell/io.hpp>

namespace gw = gradwell;

namespace {

template <class Action>
const char* attempt(const Action& action) try {
  action();
  return nullptr;
} catch (const gw::Error& error) {
  static std::string message;
  return (message = error.what()).c_str();
}

}  // namespace

extern "C" {

const char* convert(const char* from, const char* to) {
  return attempt([&] {
    std::string_view(to).ends_with(".npy") ? gw::save_npy(to, gw::load_npy(from)) : gw::save(to, gw::load(from));
  });
}

/// The values as doubles, so that a misread type cannot come back right by being written as it was read.
const char* widen(const char* from, const char* to) {
  return attempt([&] {
    gw::StateDict wide;
    for (const auto& [name, tensor] : gw::load(from)) wide.set(name, tensor.cast<double>());
    gw::save(to, wide);
  });
}

/// A side of 0 keeps the size.
const char* decode(const char* from, const char* to, int side, const char* interpolation) {
  return attempt([&] {
    const auto image = gw::data::read_image(from);
    gw::save_npy(to, side == 0 ? image : gw::data::Resize(side, {interpolation})(image));
  });
}

/// Fills `shape`, and `values` if they fit in `room`. No channels stand for the stored samples.
const char* read_image(const char* from, int channels, int is_turned, int allows_loss, std::int64_t* shape,
                       std::int64_t* values, int room) {
  return attempt([&] {
    const gw::data::ImageOptions options{
        .channels = channels, .apply_exif_orientation = is_turned != 0, .allow_loss = allows_loss != 0};
    const auto image = channels == 0 ? gw::data::read_image_as_stored(from, {is_turned != 0})
                                     : gw::data::read_image(from, options).cast<std::int64_t>();
    for (int dim = 0; dim < 3; ++dim) shape[dim] = image.size(dim);
    if (image.numel() <= room) std::ranges::copy(image.to_vector(), values);
  });
}

/// For the kinds of JPEG that Pillow reads but does not write. The sampling factors are the first component's.
const char* write_jpeg(const char* to, unsigned char* pixels, int width, int height, int channels, int across, int down,
                       int is_progressive, int is_arithmetic) {
  std::FILE* const file = std::fopen(to, "wb");
  if (file == nullptr) return "the file cannot be written";
  jpeg_error_mgr errors{};
  jpeg_compress_struct jpeg{};
  jpeg.err = jpeg_std_error(&errors);
  jpeg_create_compress(&jpeg);
  jpeg_stdio_dest(&jpeg, file);
  jpeg.image_width = width;
  jpeg.image_height = height;
  jpeg.input_components = channels;
  jpeg.in_color_space = channels == 4 ? JCS_CMYK : JCS_RGB;
  jpeg_set_defaults(&jpeg);
  jpeg_set_colorspace(&jpeg, channels == 4 ? JCS_YCCK : JCS_YCbCr);
  jpeg.comp_info[0].h_samp_factor = across;
  jpeg.comp_info[0].v_samp_factor = down;
  jpeg.arith_code = is_arithmetic;
  if (is_progressive != 0) jpeg_simple_progression(&jpeg);
  jpeg_start_compress(&jpeg, TRUE);
  for (int y = 0; y < height; ++y, pixels += std::ptrdiff_t{width} * channels) jpeg_write_scanlines(&jpeg, &pixels, 1);
  jpeg_finish_compress(&jpeg);
  jpeg_destroy_compress(&jpeg);
  return std::fclose(file) == 0 ? nullptr : "the file cannot be written";
}

/// Saves the weights after a few steps, with some inputs and the outputs for them.
const char* train_resnet(const char* to) {
  return attempt([&] {
    auto model = gw::nn::resnet18({.num_classes = 3});
    gw::optim::SGD optimizer(model.parameters());
    const auto inputs = gw::randn({3, 3, 64, 64});
    for (int step = 0; step < 3; ++step) {
      optimizer.zero_grad();
      gw::cross_entropy(model(inputs), gw::arange<std::int64_t>(3)).backward();
      optimizer.step();
    }
    model.eval();
    gw::StateDict state = model.state_dict();
    state.set("inputs", inputs);
    state.set("outputs", model(inputs));
    gw::save(to, state);
  });
}

const char* transpose_shared(DLManagedTensor* given, DLManagedTensor** result) {
  return attempt([&] { *result = gw::to_dlpack(gw::detail::transposed(gw::from_dlpack(given), 0, -1)); });
}
}

// Saving a model whose weights do not fit in its own file. A low limit stands in for the format's 2 GiB.
#include "gradwell/onnx/writer.hpp"

#include <set>

#include "gradwell/onnx/reader.hpp"
#include "onnx/model_files.hpp"

namespace {

using namespace proto;

class OnnxWriter : public WithOnnxFiles {
 protected:
  static constexpr std::int64_t weight_bytes = 2 * 1200 + 4;

  /// y = (x * a + b) * c, where each element of a is `scale`.
  void write(float scale, std::int64_t most_inside) const {
    namespace detail = gw::detail;
    const std::string bytes =
        model(input("x", {}) + output("y") + floats("a", {300}, std::vector<float>(300, scale)) +
              floats("b", {300}, std::vector<float>(300, 1)) + floats("c", {}, {2}) + node("Mul", {"x", "a"}, {"h"}) +
              node("Add", {"h", "b"}, {"g"}) + node("Mul", {"g", "c"}, {"y"}));
    const detail::FileBytes file(file_with(bytes), 1 << 20);
    const detail::onnx::ModelProto read = detail::onnx::Reader(file, 1 << 20).read();
    std::filesystem::create_directories(path.parent_path());
    detail::onnx::Writer(path, most_inside).write(read, read.graph.initializers);
    EXPECT_HOLDS(gw::onnx::load(path)(gw::ones({})).as<float>(), std::vector<double>(300, (scale + 1) * 2));
  }

  [[nodiscard]] std::set<std::string> files() const {
    std::set<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(path.parent_path()))
      names.insert(entry.path().filename().string());
    return names;
  }

  std::filesystem::path path = folder / "saved" / "m.onnx";
};

TEST_F(OnnxWriter, PutsLargeWeightsInASecondFileFromTheLimitOn) {
  write(2, weight_bytes + 1);
  EXPECT_EQ(files(), std::set<std::string>{"m.onnx"});
  write(3, weight_bytes);
  EXPECT_EQ(files(), (std::set<std::string>{"m.onnx", "m.onnx.data"}));
  EXPECT_LT(content_of(path).size(), 1200U);
  // Each starts on a page, and the scalar stays in the model.
  EXPECT_EQ(content_of(folder / "saved/m.onnx.data").substr(4096), raw(std::vector<float>(300, 1)));

  std::filesystem::rename(folder / "saved", folder / "moved");
  EXPECT_EQ(gw::onnx::load(folder / "moved/m.onnx")(gw::ones({})).as<float>()[0].item(), 8);
}

TEST_F(OnnxWriter, LeavesNoOldWeightsBehindWhenItSavesAgain) {
  const std::filesystem::path other = file_with("another model's", "saved/m.onnx.old.data");
  for (const float scale : {2.F, 3.F, 4.F, 5.F}) {
    write(scale, 0);
    EXPECT_EQ(files().size(), 3U);
  }
  EXPECT_EQ(content_of(other), "another model's");
}

}  // namespace

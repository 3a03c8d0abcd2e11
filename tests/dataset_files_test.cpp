// The readers of IDX, MNIST and CIFAR-10 files.
#include <sys/stat.h>
#include <zlib.h>

#include <filesystem>
#include <fstream>
#include <gradwell/io.hpp>
#include <gradwell/io/csv/numbers.hpp>
#include <thread>

#include "support/checks.hpp"
#include "support/scratch_folder.hpp"

namespace {

namespace data = gw::data;
namespace fs = std::filesystem;
using namespace std::string_literals;

class Idx : public InScratchFolder {
 protected:
  fs::path write(const std::string& name, const std::string& bytes) const { return file_with(bytes, name); }

  std::string gzipped(const std::string& bytes) const {
    const fs::path path = write("scratch", "");
    gzFile file = gzopen(path.c_str(), "wb");
    gzwrite(file, bytes.data(), static_cast<unsigned>(bytes.size()));
    gzclose(file);
    return content_of(path);
  }

  const std::string images = "\0\0\x08\x03\0\0\0\x02\0\0\0\x01\0\0\0\x02\0\x80\xff\x33"s;
  const std::string labels = "\0\0\x08\x01\0\0\0\x02\x07\x09"s;
};

TEST_F(Idx, ComesThroughAPipe) {
  fs::create_directories(folder);
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  std::thread writer([this] { std::ofstream(folder / "pipe") << labels; });
  EXPECT_HOLDS(data::read_idx(folder / "pipe").as<std::uint8_t>(), {7, 9});
  writer.join();
}

TEST_F(Idx, MnistIsFoundAsPeopleKeepIt) {
  const std::vector<std::array<std::string, 4>> ways{
      {"train-images-idx3-ubyte", images, "train-labels-idx1-ubyte", labels},
      {"train-images.idx3-ubyte", images, "train-labels.idx1-ubyte.gz", gzipped(labels)},
      {"train-images-idx3-ubyte.gz", images, "train-labels-idx1-ubyte", gzipped(labels)},  // misnamed by a browser
      {"train-images-idx3-ubyte/train-images.idx3-ubyte", images, "MNIST/raw/train-labels-idx1-ubyte", labels}};
  for (const auto& [images_name, images_bytes, labels_name, labels_bytes] : ways) {
    fs::remove_all(folder);
    write(images_name, images_bytes);
    write(labels_name, labels_bytes);
    const auto set = data::mnist(folder, data::Split::train);
    EXPECT_EQ(set.inputs.shape(), (Shape{2, 1, 1, 2}));
    EXPECT_HOLDS(set.inputs, {0, 0.5019608, 1, 0.2});
    EXPECT_HOLDS(set.targets, {7, 9});
  }
  EXPECT_FAILS("has no t10k-images-idx3-ubyte", data::mnist(folder, data::Split::test));
}

TEST_F(Idx, WiderTypesAreBigEndian) {
  EXPECT_HOLDS(data::read_idx(write("a", "\0\0\x0b\x01\0\0\0\x02\x01\x02\xff\xfe"s)).as<std::int16_t>(), {258, -2});
  EXPECT_HOLDS(data::read_idx(write("b", "\0\0\x0d\0\x3f\xc0\0\0"s)).as<float>(), {1.5});
  EXPECT_EQ(data::read_idx(write("c", "\0\0\x0e\x01\0\0\0\0"s)).shape(), Shape{0});
}

TEST_F(Idx, EveryCutIsAnErrorThatNamesTheFile) {
  for (const std::string& whole : {images, gzipped(images)}) {
    for (std::size_t length = 0; length < whole.size(); ++length) {
      EXPECT_FAILS("cut.idx: the file is ", data::read_idx(write("cut.idx", whole.substr(0, length)))) << length;
    }
  }
}

TEST_F(Idx, ForeignAndDamagedFilesAreRefused) {
  std::string damaged = gzipped(images);
  damaged[damaged.size() - 6] ^= 1;
  EXPECT_FAILS("corrupt", data::read_idx(write("a", damaged)));
  EXPECT_FAILS("not an IDX file", data::read_idx(write("a", "<!DOCTYPE html>")));
  EXPECT_FAILS("more data than", data::read_idx(write("a", images + "x")));
  EXPECT_FAILS("cut short", data::read_idx(write("a", gzipped("\0\0\x08\x02\x7f\0\0\0\0\x10\0\0"s))));
  EXPECT_FAILS("overflows", data::read_idx(write("a", "\0\0\x08\x03"s + std::string(12, '\xff'))));
  EXPECT_FAILS("cannot be read", data::read_idx(folder / "absent"));

  write("train-images-idx3-ubyte", labels);
  write("train-labels-idx1-ubyte", "\0\0\x08\x01\0\0\0\x01\x07"s);
  EXPECT_FAILS("but images are uint8 with 3 dimensions", data::mnist(folder));
  write("train-images-idx3-ubyte", images);
  EXPECT_FAILS("has 2 images", data::mnist(folder));
}

class Cifar : public InScratchFolder {
 protected:
  Cifar() {
    for (int batch = 1; batch <= 5; ++batch) write("data_batch_" + std::to_string(batch), record(batch) + record(0));
  }

  /// Its red plane is 128, and the rest 255.
  static std::string record(int label) {
    return static_cast<char>(label) + std::string(1024, '\x80') + std::string(2048, '\xFF');
  }
  void write(const std::string& stem, const std::string& bytes) const {
    (void)file_with(bytes, "cifar-10-batches-bin/" + stem + ".bin");
  }

  fs::path inside = folder / "cifar-10-batches-bin";
};

TEST_F(Cifar, ReadsTheStandardBatches) {
  const auto train = data::cifar10(folder);
  EXPECT_EQ(train.inputs.shape(), (Shape{10, 3, 32, 32}));
  EXPECT_HOLDS(train.inputs.mean({0, 2, 3}), {0.5019608, 1, 1});
  EXPECT_HOLDS(train.targets, {1, 0, 2, 0, 3, 0, 4, 0, 5, 0});
  write("test_batch", record(9));
  EXPECT_HOLDS(data::cifar10<std::uint8_t>(inside, data::Split::test).inputs.amin({0, 2, 3}), {128, 255, 255});
}

TEST_F(Cifar, NamesWhatIsWrongWithAFile) {
  EXPECT_FAILS("has no test_batch.bin", data::cifar10(folder, data::Split::test));
  for (const auto& [bytes, fault] :
       {std::pair{record(1) + "ab", "data_batch_3.bin: the file is cut short: image 1 has 2 of its 3073 bytes"},
        {"", "image 0 has 0 of its"},
        {record(1), "it has 1 images, but data_batch_1 has 2"},
        {record(10), "has the label 10"}}) {
    write("data_batch_3", bytes);
    EXPECT_FAILS(fault, data::cifar10(folder));
  }
}

// Here, since this file is also built with libc++, for which the numbers take another path.
TEST(Numbers, AreReadExactlyOrRefused) {
  using gw::detail::plain_number;
  EXPECT_EQ(plain_number("0.1"), 0.1);
  EXPECT_EQ(plain_number("12.625E+2"), 1262.5);
  EXPECT_EQ(plain_number(".5e-310"), 0.5e-310);
  EXPECT_EQ(plain_number("9007199254740993."), 9007199254740992.0);
  EXPECT_EQ(plain_number("0.00e9"), 0.0);
  for (const char* text : {"", ".", "1e", "1e+-2", "1.2.3", "1,5", "0x10", "1e2.5", "1e400", "1e-400"})
    EXPECT_FALSE(plain_number(text)) << text;
}

}  // namespace

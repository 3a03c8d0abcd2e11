// The tensor formats, against bytes that are written out from their specifications. tests/interop has the real
// packages.
#include <sys/resource.h>

#include <csignal>
#include <gradwell/io.hpp>

#include "support/checks.hpp"
#include "support/scratch_folder.hpp"

namespace {

using Formats = InScratchFolder;
using namespace std::string_literals;
using gw::detail::little_endian;

const std::filesystem::path faults = GRADWELL_FIXTURES "/faults";
const std::string two_floats = "\0\0\xC0\x3F\0\0\x20\x40"s;  // 1.5 and 2.5

std::string safetensors_bytes(const std::string& header, const std::string& data = two_floats) {
  return little_endian(header.size(), 8) + header + data;
}

std::string npy_bytes(const std::string& header, const std::string& data = two_floats) {
  return "\x93NUMPY\1\0"s + little_endian(header.size(), 2) + header + data;
}

TEST_F(Formats, EveryTypeAndLayoutComesBackInOrder) {
  gw::StateDict state{{"z/é \"\\\n\t", gw::tensor(7)},
                      {"", gw::zeros({0, 3})},
                      {"expanded", gw::tensor({1, 2}).expand({2, 2})},
                      {"__MACOSX/a", gw::tensor(1)},
                      {"data.pkl", gw::tensor(2)},
                      {"b.npy", gw::tensor(3)},
                      {"c/", gw::tensor(4)}};
  for (const auto& type : gw::detail::stored_types) {
    if (gw::detail::is_complex(type.dtype)) continue;  // see complex_test.cpp
    gw::detail::visit(type.dtype, [&]<class T>(std::type_identity<T>) {
      state.set(to_string(type.dtype), gw::cast<T>(gw::arange(15).reshape({3, 5})).t());
    });
  }
  for (const char* name : {"a.safetensors", "a.NPZ"}) {
    gw::save(folder / name, state);
    gw::save(folder / name, gw::load(folder / name));
    const gw::StateDict loaded = gw::load(folder / name);
    ASSERT_EQ(loaded.size(), state.size());
    for (auto expected = state.begin(); const auto& [key, tensor] : loaded) {
      EXPECT_EQ(key, expected->first);
      EXPECT_EQ(tensor.dtype(), expected->second.dtype());
      EXPECT_EQ(tensor.shape(), expected->second.shape());
      EXPECT_HOLDS(tensor.cast<float>(), values_of((expected++)->second.cast<float>()), 0);
    }
    gw::save(folder / name, {});
    EXPECT_TRUE(gw::load(folder / name).empty());
  }
}

TEST_F(Formats, ACompiledFunctionReadsNoFile) {
  gw::save_npy(folder / "ones.npy", gw::ones({2}));
  EXPECT_FAILS("reading a file cannot be replayed",
               gw::compile([&] { return gw::load_npy(folder / "ones.npy"); }, {.assume_static = true})());
}

TEST_F(Formats, SafetensorsNeedNotBeAligned) {
  const auto path = file_with(safetensors_bytes(
      R"({"f":{"shape":[2],"data_offsets":[1,9],"dtype":"F32","new":[{"a":-1.5}]},"e":{"dtype":"F32","shape":[0],"data_offsets":[1,1]},)"
      R"("b":{"dtype":"BOOL","shape":[],"data_offsets":[0,1]},"__metadata__":{"k":"v"}})",
      "\7" + two_floats));
  const gw::StateDict state = gw::load(path);
  EXPECT_HOLDS(state.get<float>("f"), {1.5, 2.5});
  EXPECT_HOLDS(state.get<bool>("b").sum(), {1});
  EXPECT_EQ(state.at("e").shape(), Shape{0});
  EXPECT_EQ(gw::load_metadata(path), (gw::Metadata{{"k", "v"}}));
  // Its length starts like a pickle.
  EXPECT_TRUE(gw::load(file_with(safetensors_bytes("{}" + std::string(0x280 - 2, ' '), ""))).empty());
}

TEST_F(Formats, LoadedTensorsOutliveTheirFile) {
  const auto path = folder / "large.safetensors";
  gw::save(path, {{"w", gw::ones({5 << 20})}});
  const Tensor<float> w = gw::load(path).get<float>("w");
  std::fstream(path, std::ios::in | std::ios::out | std::ios::binary) << std::string(1 << 20, '\0');
  EXPECT_EQ(w.sum().item(), 5 << 20);
  std::filesystem::resize_file(path, 0);
  EXPECT_EQ(w.sum().item(), 5 << 20);
}

TEST_F(Formats, ALargeFileIsMappedOnRequestAndStaysAsItIs) {
  const auto path = folder / "large.safetensors";
  gw::save(path, {{"x", gw::ones({5 << 20})}});
  const std::int64_t before = gw::memory_stats().allocated;
  const Tensor<float> x = gw::load(path, {.mmap = true}).get<float>("x");
  EXPECT_EQ(gw::memory_stats().allocated, before);
  x.mul_(2);
  EXPECT_EQ(gw::load(path).get<float>("x").sum().item(), 5 << 20);
  gw::save(path, {{"x", x.slice(0, 0, 1)}});
  EXPECT_EQ(x.sum().item(), 10 << 20);
}

TEST_F(Formats, NpyHeadersVary) {
  EXPECT_HOLDS(gw::load_npy(file_with(npy_bytes("{\"shape\":(2L,),'fortran_order':False,'descr':'<f4'}"))).as<float>(),
               {1.5, 2.5});
  const auto columns =
      file_with(npy_bytes("{'descr': '>i2', 'fortran_order': True, 'shape': (2, 2), } \n", "\0\1\0\2\1\0\xFF\xFF"s));
  EXPECT_HOLDS(gw::load(columns).get<std::int16_t>("arr_0"), {1, 256, 2, -1});
}

TEST_F(Formats, ALargeFortranArrayIsReadInPieces) {
  const auto columns = gw::cast<std::uint8_t>(gw::randint(0, 256, {1, 3, 700'001}));
  const std::string header = "{'descr':'|u1','fortran_order':True,'shape':(700001,3,1)}";
  const auto loaded = gw::load_npy(file_with(npy_bytes(header, std::string(gw::detail::bytes_of(columns)))));
  EXPECT_TRUE(gw::equal(loaded.as<std::uint8_t>(), columns.permute({2, 1, 0})));
}

TEST_F(Formats, UnsignedIntegersAreWidened) {
  EXPECT_HOLDS(gw::load_npy(faults / "uint16.npy").as<std::int32_t>(), {0, 1, 2, 3, 4, 5});
  const auto array = [&](const std::string& type, const std::string& shape, const std::string& data) {
    return file_with(npy_bytes("{'descr':'" + type + "','fortran_order':True,'shape':" + shape + "}", data));
  };
  const std::string bytes = "\xFF\xFF\xFF\xFE\0\1\x80\0"s;
  EXPECT_HOLDS(gw::load_npy(array(">u2", "(2,2)", bytes)).as<std::int32_t>(), {65535, 1, 65534, 32768}, 0);
  EXPECT_HOLDS(gw::load_npy(array("<u4", "(2,)", bytes)).as<std::int64_t>(), {0xFEFFFFFF, 0x00800100}, 0);
  EXPECT_EQ(gw::load_npy(array("<u8", "()", bytes)).as<std::int64_t>().item(), 0x00800100FEFFFFFF);
  EXPECT_FAILS("2^63 or more", gw::load_npy(array(">u8", "()", bytes)));
  EXPECT_FAILS("unpacked, it is larger", gw::load(array("<u2", "(500,)", std::string(1000, 'x')), {.max_bytes = 1999}));
}

TEST_F(Formats, EightBitFloatsAreWidened) {
  EXPECT_HOLDS(gw::load(faults / "fp8.safetensors").get<float>("w"), {0, 1, 2, 3, 4, 5}, 0);
  const auto values = [&](const std::string& type) {
    const std::string header = R"({"x":{"dtype":")" + type + R"(","shape":[6],"data_offsets":[0,6]}})";
    return gw::load(file_with(safetensors_bytes(header, "\x01\xC1\x7C\x7E\x80\xFF"))).get<float>("x");
  };
  // From PyTorch.
  EXPECT_HOLDS(values("F8_E4M3"), {0x1p-9, -2.25, 384, 448, 0, not_a_number}, 0);
  EXPECT_HOLDS(values("F8_E5M2"), {0x1p-16, -2.5, inf, not_a_number, 0, not_a_number}, 0);
  EXPECT_HOLDS(values("F8_E4M3FNUZ"), {0x1p-10, -1.125, 192, 224, not_a_number, -240}, 0);
  EXPECT_HOLDS(values("F8_E5M2FNUZ"), {0x1p-17, -1.25, 32768, 49152, not_a_number, -57344}, 0);
  EXPECT_HOLDS(values("F8_E8M0"), {0x1p-126, 0x1p66, 0.125, 0.5, 2, not_a_number}, 0);
}

TEST_F(Formats, WhatNoTensorHoldsIsLeftOutAndListed) {
  const gw::StateDict state = gw::load(faults / "with_class_names.npz");
  EXPECT_HOLDS(state.get<float>("x"), {0, 1, 2, 3, 4, 5});
  EXPECT_HOLDS(state.get<std::int64_t>("y"), {0, 1, 2});
  ASSERT_EQ(state.left_out().size(), 1U);
  EXPECT_EQ(state.left_out().begin()->first, "classes");
  EXPECT_FAILS("array \"classes\": its type, \"<U3\" (strings)", state.at("classes"));

  std::string damaged = content_of(faults / "with_class_names.npz");
  damaged[damaged.find("<f4") + 1] = 'U';
  EXPECT_FAILS("checksum is wrong", gw::load(file_with(damaged)));

  const gw::StateDict mixed = gw::load(file_with(safetensors_bytes(
      R"({"a.z":{"dtype":"C32","shape":[1],"data_offsets":[0,8]},"a.x":{"dtype":"F32","shape":[2],"data_offsets":[8,16]}})",
      two_floats + two_floats)));
  EXPECT_HOLDS(mixed.get<float>("a.x"), {1.5, 2.5});
  EXPECT_FAILS("the type \"C32\"", mixed.under("a.").at("z"));
}

TEST_F(Formats, ShardsLoadFromTheirFolderOrTheirIndex) {
  for (const auto& path : {faults / "sharded", faults / "sharded/model.safetensors.index.json"}) {
    const gw::StateDict state = gw::load(path);
    EXPECT_EQ(state.size(), 7U);
    nn::Sequential model{nn::Linear(2, 3), nn::BatchNorm1d(3)};
    model.load_state_dict(state);
    EXPECT_HOLDS(state.get<float>("1.running_var"), {1, 1, 1});
  }

  gw::save(folder / "one.safetensors", {{"a", gw::ones({100})}}, {.metadata = {{"k", "v"}}});
  gw::save(folder / "two.safetensors", {{"b", gw::ones({100})}});
  gw::save(folder / "both.safetensors", {{"a", gw::ones({1})}, {"b", gw::ones({1})}});
  const auto index = [&](const std::string& shard_of_b) {
    return file_with(R"({"weight_map": {"a": "one.safetensors", "b": ")" + shard_of_b + "\"}}",
                     "m.safetensors.index.json");
  };
  EXPECT_EQ(gw::load(index("./two.safetensors").parent_path()).size(), 2U);
  EXPECT_EQ(gw::load_metadata(folder).at("k"), "v");
  EXPECT_FAILS("max_bytes = 799", gw::load(folder, {.max_bytes = 799}));
  EXPECT_FAILS("absent: cannot be read", gw::load(index("absent")));
  EXPECT_FAILS("\"a\" is also in", gw::load(index("both.safetensors")));
  EXPECT_FAILS("\"b\" is not in", gw::load(index("one.safetensors")));
  EXPECT_FAILS("not a safetensors file", gw::load(index("m.safetensors.index.json")));
  for (const auto& outside : {folder / "two.safetensors", ".." / folder.filename() / "two.safetensors"})
    EXPECT_FAILS("must be a file in the index's folder", gw::load(index(outside.string())));
}

TEST_F(Formats, ABadFileIsNamedWithItsCause) {
  const auto entry = [](const std::string& fields) { return safetensors_bytes(R"({"x":{)" + fields + "}}"); };
  const auto array = [](const std::string& type, const std::string& shape) {
    return npy_bytes("{'descr':" + type + ",'fortran_order':False,'shape':" + shape + "}");
  };
  const std::string whole = R"({"dtype":"F32","shape":[2],"data_offsets":[0,8]})";
  const std::vector<std::pair<std::string, const char*>> cases{
      {"", "it is empty"},
      {"version https://git-lfs", "Git LFS pointer"},
      {little_endian(1ULL << 40, 8) + "{}", "the limit is 100 MB"},
      {little_endian(100, 8) + "{}", "cut short"},
      {safetensors_bytes("{\"x\":"), "not JSON"},
      {safetensors_bytes("{\"x\":" + std::string(100000, '[')), "wrong kind of value"},
      {safetensors_bytes("{\"x\":" + whole + ",\"x\":" + whole + "}"), "twice"},
      {safetensors_bytes("{\"x\":" + whole + ",\"y\":" + whole + "}"), "overlap"},
      {entry(R"("dtype":"F32","shape":[1],"data_offsets":[4,8])"), "belong to none"},
      {entry(R"("dtype":"F32","shape":[3],"data_offsets":[0,8])"), "needs 12 bytes"},
      {entry(R"("dtype":"U8","shape":[1000000000000],"data_offsets":[0,1000000000000])"), "cut short"},
      {entry(R"("dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[0,0])"), "too many elements"},
      {entry(R"("dtype":"F32","shape":[-2],"data_offsets":[0,8])"), "wrong kind of value in \"shape\""},
      {entry(R"("dtype":"F32","data_offsets":[0,8])"), "needs a dtype, a shape"},
      {entry(R"("dtype":"C32","shape":[1],"data_offsets":[0,8])"), "the type \"C32\""},
      {entry(R"("dtype":"C32","shape":[1],"data_offsets":[8,0])"), "its offsets are [8, 0]"},
      {R"({"model_type": "gpt2"})", "no index of shards"},
      {R"({"weight_map": {)", "cut short"},
      {array("'<f4'", "(1000000000000,)"), "cut short"},
      {array("'<f4'", "(1,)"), "more than one array"},
      {array("'<f4'", "(-2,)"), "negative size"},
      {array("'|O'", "(1,)"), "pickled objects"},
      {array("[('a','<f4')]", "(2,)"), "named fields"},
      {array("'<f4'", "(1,1,1,1,1,1,1,1,1,1,1,1,2)"), "more than the 12 dimensions"},
  };
  for (const auto& [bytes, cause] : cases) {
    const auto path = file_with(bytes);
    EXPECT_FAILS(cause, gw::load(path));
    EXPECT_FAILS(path.string(), gw::load(path));
  }
  EXPECT_FAILS("No such file", gw::load(folder / "absent"));
  EXPECT_FAILS("Is a directory", gw::load(folder));
  EXPECT_FAILS("max_bytes = 9", gw::load(folder / "file", {.max_bytes = 9}));
  EXPECT_FAILS("must end in .safetensors or .npz", gw::save(folder / "model.pt", {}));
  EXPECT_FAILS("not UTF-8", gw::save(folder / "a.npz", {{"\xFF", gw::ones({1})}}));
}

TEST_F(Formats, EveryCutIsAnErrorAndNoFlippedBitOfAnNpzChangesAValue) {
  for (const char* name : {"a.safetensors", "a.npz"}) {
    gw::save(folder / name, {{"x", gw::tensor({1, 2})}});
    const std::string whole = content_of(folder / name);
    for (std::size_t size = 0; size < whole.size(); ++size)
      EXPECT_THROW((void)gw::load(file_with(whole.substr(0, size))), gw::Error) << size;
  }
  const std::string archive = content_of(folder / "a.npz");
  for (std::size_t at = 0; at < archive.size(); ++at) {
    std::string flipped = archive;
    flipped[at] ^= 1;
    gw::StateDict state;
    if (!fails_with([&] { state = gw::load(file_with(flipped)); }, "")) {
      EXPECT_HOLDS(state.get<float>("x"), {1, 2});
    }
  }
}

/// A limit on file sizes stops a write part-way. By default the kernel then kills the process.
void save_with_no_room(const std::filesystem::path& path, bool is_killed) {
  const rlimit no_core{0, 0};
  const rlimit room{10000, 10000};
  setrlimit(RLIMIT_CORE, &no_core);
  setrlimit(RLIMIT_FSIZE, &room);
  (void)std::signal(SIGXFSZ, is_killed ? SIG_DFL : SIG_IGN);
  Tensor<float> large = gw::zeros({5000});
  std::_Exit(fails_with([&] { gw::Checkpoint{{"x", large}}.save(path); }, "cannot be written") ? 0 : 1);
}

TEST_F(Formats, AKillOrAFullDiskLeavesThePreviousFileWhole) {
  const auto path = file_with("previous");
  EXPECT_EXIT(save_with_no_room(path, false), testing::ExitedWithCode(0), "");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder), {}), 1);
  EXPECT_EXIT(save_with_no_room(path, true), testing::KilledBySignal(SIGXFSZ), "");
  EXPECT_EQ(content_of(path), "previous");
}

TEST_F(Formats, SavingKeepsLinksAndPermissions) {
  namespace fs = std::filesystem;
  fs::permissions(file_with("old"), fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("file", folder / "link");
  gw::save_text(folder / "link", "new");
  EXPECT_EQ(content_of(folder / "file"), "new");
  EXPECT_EQ(fs::status(folder / "file").permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_FAILS("absent/file: cannot be written: No such file", gw::save_text(folder / "absent/file", ""));
}

}  // namespace

// PyTorch's files: those of fixtures/make_pytorch_files.py, and pickles that are written out from the opcodes in
// Python's pickletools. tests/interop has every type and protocol.
#include <gradwell/io.hpp>

#include "support/checks.hpp"
#include "support/scratch_folder.hpp"

namespace {

using PyTorchFiles = InScratchFolder;
using namespace std::string_literals;

const std::filesystem::path saved_by_pytorch = GRADWELL_FIXTURES "/pytorch";

/// The old format around `contents`, with one storage "k" of the floats 1.5 and 2.5.
std::string old_format(const std::string& contents) {
  return "\x80\2\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19.M\xE9\3.}." + contents + ".]U\1ka." +
         gw::detail::little_endian(2, 8) + "\0\0\xC0\x3F\0\0\x20\x40"s;
}

/// `layout` has the offset, the sizes and the strides.
std::string pickled_tensor(const std::string& layout = "K\0K\2\x85K\1\x85"s) {
  return "ctorch._utils\n_rebuild_tensor_v2\n((U\7storagectorch\nFloatStorage\nU\1kU\6cuda:1K\2NtQ" + layout +
         "\x89}tR";
}

TEST_F(PyTorchFiles, ACheckpointsTensorsAreNamedByTheirPaths) {
  for (const char* name : {"archive.pt", "old_format.pt"}) {
    SCOPED_TRACE(name);
    const gw::StateDict state = gw::load(saved_by_pytorch / name);
    std::string names;
    for (const auto& [key, tensor] : state) names += key + " ";
    EXPECT_EQ(names,
              "model.weight optimizer.state.0.momentum_buffer views.0 views.1 views.2 parameter marked wide empty ");
    gw::nn::Linear layer(2, 1, {.bias = false});
    layer.load_state_dict(state.under("model."));
    EXPECT_HOLDS(layer.weight, {3.5, 3});
    EXPECT_HOLDS(state.get<float>("optimizer.state.0.momentum_buffer"), {1, 2});
    EXPECT_EQ(state.get<double>("parameter").item(), 7);
    EXPECT_HOLDS(gw::cast<float>(state.get<gw::bfloat16>("marked")), {1.5, -2});
    EXPECT_HOLDS(state.get<std::int32_t>("wide"), {65535, 1});
    EXPECT_EQ(state.get<bool>("empty").shape(), (gw::Shape{0, 3}));
    EXPECT_FAILS("resolve_neg()", state.at("negated"));
    EXPECT_FAILS("a bare storage", state.at("storage"));

    EXPECT_HOLDS(state.get<float>("views.1"), {5, 9, 7, 11});
    state.get<float>("views.0").mul_(2);
    EXPECT_HOLDS(state.get<float>("views.2"), {22, 22});
  }
}

TEST_F(PyTorchFiles, AFolderLoadsItsPickleOrItsShards) {
  const std::string named_a = old_format("}U\1a" + pickled_tensor() + "s");
  EXPECT_HOLDS(gw::load(file_with(named_a, "one/pytorch_model.bin").parent_path()).get<float>("a"), {1.5, 2.5});
  EXPECT_FAILS("it is a PyTorch pickle", gw::load_metadata(folder / "one"));

  (void)file_with(named_a, "a.bin");
  (void)file_with(named_a, "again.bin");
  (void)file_with(content_of(saved_by_pytorch / "archive.pt"), "b.bin");
  const auto load_with = [&](const std::string& entries) {
    (void)file_with(R"({"weight_map": {"a": "a.bin", )" + entries + "}}", "pytorch_model.bin.index.json");
    return gw::load(folder);
  };
  const gw::StateDict state = load_with(R"("negated": "b.bin", "wide": "b.bin")");
  EXPECT_HOLDS(state.get<float>("a"), {1.5, 2.5});
  EXPECT_HOLDS(state.get<std::int32_t>("wide"), {65535, 1});
  EXPECT_FAILS("resolve_neg()", state.at("negated"));
  EXPECT_FAILS("\"wide\" is not in", load_with(R"("wide": "a.bin")"));
  EXPECT_FAILS("\"a\" is in another shard too", load_with(R"("b": "again.bin")"));
}

TEST_F(PyTorchFiles, ABadFileIsNamedWithItsCause) {
  const std::string tensor = pickled_tensor();
  const std::vector<std::pair<std::string, const char*>> cases{
      {content_of(saved_by_pytorch / "module.pt"), "\"torch.nn.modules.linear.Linear\", which is never run"},
      {old_format("cbuiltins\nprint\n)R"), "\"builtins.print\", which is never run"},
      {old_format("\x8C\4math\x8C\4sqrt\x93"), "\"math.sqrt\", which is never run"},
      {old_format("ctorch\nTensor\nK\2\x85R"), "\"torch.Tensor\", which is never run"},
      {old_format("(imath\nsqrt\n"), "the opcode 105"},
      {"\x80\2}q\0U\1aK\1s."s, "not one of torch.save"},
      {"././@PaxHeader", "as PyTorch 0.1 wrote"},
      {old_format("h\7"), "its pickle is malformed"},
      {old_format("]q\1h\1a"), "hold themselves"},
      {old_format("\x8D" + gw::detail::little_endian(1ULL << 62, 8)), "cut short"},
      {old_format("}N" + tensor + "s"), "neither a string nor an integer"},
      {old_format("}(K\1" + tensor + "U\0011" + tensor + "u"), "two of that name"},
      {old_format(pickled_tensor("K\1K\2\x85K\1\x85")), "reaches past its storage"},
      {old_format(pickled_tensor("J\xFF\xFF\xFF\xFFK\2\x85K\1\x85")), "reaches past its storage"},
      {old_format(pickled_tensor("K\1K\2\x85J\xFF\xFF\xFF\xFF\x85")), "stride is negative"},
      {old_format(pickled_tensor("K\0K\2K\1"s)), "a tensor is malformed"},
      {old_format(pickled_tensor("K\0\x8A\6\0\0\0\0\0\1\x85K\0\x85"s)), "max_bytes"},
  };
  for (const auto& [bytes, cause] : cases) {
    const auto path = file_with(bytes);
    EXPECT_FAILS(cause, gw::load(path));
    EXPECT_FAILS(path.string(), gw::load(path));
  }

  std::string archive = content_of(saved_by_pytorch / "archive.pt");
  archive.at(archive.find("\0\0\x60\x40\0\0\x40\x40"s)) ^= 1;  // the weights, 3.5 and 3
  EXPECT_FAILS("\"model.weight\": the data is corrupt", gw::load(file_with(archive)));
  const std::string whole = old_format(tensor);
  EXPECT_HOLDS(gw::load(file_with(whole)).get<float>("arr_0"), {1.5, 2.5});
  for (std::size_t size = 0; size < whole.size(); ++size)
    EXPECT_THROW((void)gw::load(file_with(whole.substr(0, size))), gw::Error) << size;
}

}  // namespace

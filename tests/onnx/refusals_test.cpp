// Files and inputs that an ONNX model refuses, and what the errors say.
#include "onnx/model_files.hpp"

namespace {

using namespace proto;

class OnnxRefuses : public WithOnnxFiles {
 protected:
  const std::string x_to_y = input("x", {2}) + output("y");
  const std::string adds_w = x_to_y + node("Add", {"x", "w"}, {"y"});
  const std::string small = content_of(GRADWELL_FIXTURES "/onnx/small.onnx");
};

TEST_F(OnnxRefuses, AFileOfAnotherKind) {
  EXPECT_FAILS("absent.onnx", gw::onnx::load(folder / "absent.onnx"));
  EXPECT_FAILS("ONNX model", load_bytes(""));
  EXPECT_FAILS("ONNX model", gw::onnx::load(GRADWELL_FIXTURES "/onnx/small.npz"));
  EXPECT_FAILS("ONNX model", load_bytes("<!DOCTYPE html><html>Not found</html>"));
}

TEST_F(OnnxRefuses, AFileThatIsCutAnywhere) {
  const std::string whole = model(adds_w + floats("w", {2}, {1, 2}));
  EXPECT_HOLDS(load_bytes(whole)(gw::ones({2})).as<float>(), {2, 3});
  for (std::size_t size = 4; size < whole.size(); ++size)
    EXPECT_FAILS("cut short", load_bytes(whole.substr(0, size))) << size;
  EXPECT_FAILS("cut short", load_bytes(small.substr(0, small.size() / 2)));
}

// Anything but a result or a gradwell::Error fails the test.
TEST_F(OnnxRefuses, OrRunsAFileWithAnyOneByteChanged) {
  const std::string whole = model(input("x", {1, 2}) + output("y") + floats("w", {2, 2}, {1, 2, 3, 4}) +
                                  node("Gemm", {"x", "w"}, {"h"}, attribute("transB", 1)) +
                                  node("Softmax", {"h"}, {"y"}, attribute("axis", 1)));
  int ran = 0;
  int refused = 0;
  for (std::size_t at = 0; at < whole.size(); ++at) {
    for (const int bit : {1, 8, 128}) {
      std::string changed = whole;
      changed[at] = static_cast<char>(changed[at] ^ bit);
      try {
        (void)load_bytes(changed)(gw::ones({1, 2}));
        ++ran;
      } catch (const gw::Error&) {
        ++refused;
      }
    }
  }
  EXPECT_GE(ran, 3 * 16);  // the weight's bytes may be anything
  EXPECT_GT(refused, ran);
}

TEST_F(OnnxRefuses, AGraphThatIsNotWellFormed) {
  EXPECT_FAILS("nothing gives the value \"w\"", load_graph(adds_w));
  EXPECT_FAILS("two values are named \"y\"",
               load_graph(x_to_y + node("Relu", {"x"}, {"y"}) + node("Neg", {"x"}, {"y"})));
  EXPECT_FAILS("takes 8 bytes, but it has 4", load_graph(adds_w + floats("w", {2}, {1})));
  EXPECT_FAILS("tensor \"w\"", load_graph(adds_w + floats("w", {-1, -2}, {1, 2})));
}

TEST_F(OnnxRefuses, ACycle) {
  EXPECT_FAILS("cycle", load_graph(adds_w + node("Relu", {"y"}, {"w"})));
  EXPECT_FAILS("cycle", load_graph(x_to_y + node("Relu", {"y"}, {"y"})));
  const std::string reads_y = node("Neg", {"y"}, {"z"}) + output("z");
  EXPECT_FAILS("cycle", load_graph(input("c", {}, boolean) + output("y") +
                                   node("If", {"c"}, {"y"},
                                        subgraph("then_branch", reads_y) + subgraph("else_branch", reads_y))));
  // Nodes that are only out of order are no cycle.
  EXPECT_HOLDS(load_graph(adds_w + node("Exp", {"x"}, {"w"}))(gw::zeros({2})).as<float>(), {1, 1});
}

TEST_F(OnnxRefuses, DeepNesting) {
  const auto nested = [&](int depth) {
    const std::string leaf = node("Neg", {"x"}, {"y"}) + output("y");
    std::string graph = leaf;
    for (int i = 0; i < depth; ++i)
      graph = node("If", {"c"}, {"y"}, subgraph("then_branch", graph) + subgraph("else_branch", leaf)) + output("y");
    return input("x", {2}) + integers("c", {}, {1}, boolean) + graph;
  };
  EXPECT_HOLDS(load_graph(nested(32))(gw::ones({2})).as<float>(), {-1, -1});
  EXPECT_FAILS("nest deeper than the limit of 32", load_graph(nested(33)));
  EXPECT_FAILS("nest deeper than the limit of 32", load_graph(nested(1000)));
}

TEST_F(OnnxRefuses, FunctionsThatCallThemselves) {
  const auto calls = [](const std::string& callee, unsigned number = 7) {
    return node(callee, {"x"}, {"y"}, domain("local"), number);
  };
  const auto with = [&](const std::string& functions) { return load_bytes(model(x_to_y + calls("F", 1), functions)); };
  EXPECT_FAILS("a function calls itself", with(function("F", calls("F"))));
  EXPECT_FAILS("a function calls itself", with(function("F", calls("G")) + function("G", calls("F"))));
  EXPECT_HOLDS(
      with(function("F", calls("G")) + function("G", node("Neg", {"x"}, {"y"}, "", 7)))(gw::ones({2})).as<float>(),
      {-1, -1});
}

TEST_F(OnnxRefuses, FunctionsThatInlineToBillionsOfNodes) {
  const auto name = [](int level) { return std::to_string(level); };
  std::string functions = function(name(0), node("Identity", {"x"}, {"y"}, "", 7));
  for (int level = 1; level <= 31; ++level) {
    functions += function(name(level), node(name(level - 1), {"x"}, {"h"}, domain("local"), 7) +
                                           node(name(level - 1), {"h"}, {"y"}, domain("local"), 7));
  }
  EXPECT_FAILS("more than the limit of 1000000 nodes",
               load_bytes(model(x_to_y + node(name(31), {"x"}, {"y"}, domain("local")), functions)));
}

TEST_F(OnnxRefuses, AHugeDeclaredSize) {
  const std::int64_t huge = std::int64_t{1} << 40;
  EXPECT_FAILS("[1099511627776] takes 4398046511104 bytes", load_graph(adds_w + floats("w", {huge}, {1, 2})));
  // The product is 0 modulo 2^64, which the empty data would match.
  EXPECT_FAILS("tensor \"w\"", load_graph(adds_w + initializer("w", {huge, huge}, text(9, ""))));
  (void)file_with(raw({1, 2}), "w.bin");
  EXPECT_FAILS("\"w.bin\" is cut short", load_graph(adds_w + initializer("w", {huge}, external("w.bin"))));
  EXPECT_FAILS("max_bytes", load_graph(adds_w + floats("w", {2}, {1, 2}), {.max_bytes = 7}));
  EXPECT_EQ(load_graph(adds_w + floats("w", {2}, {1, 2}), {.max_bytes = 8}).parameters().size(), 1U);
}

TEST_F(OnnxRefuses, AnExternalFileOutsideTheModelsFolder) {
  const auto load = [&](const std::string& location, const std::string& offset = "4") {
    return gw::onnx::load(file_with(model(adds_w + initializer("w", {2}, external(location, offset))), "in/m.onnx"));
  };
  const std::filesystem::path outside = file_with(raw({0, 1, 2}), "outside.bin");
  (void)file_with(raw({0, 1, 2}), "inner/w.bin");  // its folder's name starts like the model's
  std::filesystem::create_symlink(file_with(raw({0, 1, 2}), "in/deeper/w.bin"), folder / "in/good");
  std::filesystem::create_symlink(outside, folder / "in/link");
  std::filesystem::create_directory_symlink(folder / "inner", folder / "in/door");

  for (const char* location : {"deeper/w.bin", "./deeper/../deeper/w.bin", "good"})
    EXPECT_HOLDS(load(location)(gw::ones({2})).as<float>(), {2, 3});
  for (const std::string& location :
       Names{"../outside.bin", "deeper/../../outside.bin", outside.string(), "link", "door/w.bin", "deeper", ""})
    EXPECT_FAILS("must be a file in the model's folder", load(location)) << location;
  EXPECT_FAILS("\"absent.bin\" cannot be read", load("absent.bin"));
  EXPECT_FAILS("is cut short", load("good", "8"));
  EXPECT_FAILS("offset is \"-4\"", load("good", "-4"));
}

TEST_F(OnnxRefuses, AllThatIsMissingAtOnce) {
  const std::string branch = node("InBranch", {"x"}, {"z"}) + output("z");
  const std::string file =
      model(x_to_y + node("NoSuchOp", {"x"}, {"a"}) + node("Fused", {"a"}, {"b"}, domain("com.example")) +
                node("Relu", {"b"}, {"c"}, attribute("slope", 2)) + node("F", {"c"}, {"d"}, domain("local")) +
                node("If", {"d"}, {"y"}, subgraph("then_branch", branch) + subgraph("else_branch", branch)) +
                initializer("words", {1}, text(6, "hello"), string),
            function("F", node("InFunction", {"x"}, {"y"}, "", 7)), 1000);
  EXPECT_FAILS("lacks: InBranch, InFunction, NoSuchOp, Relu with the attribute slope, com.example.Fused, opset 1000",
               load_bytes(file));
  EXPECT_FAILS("the element type string", load_bytes(file));
}

TEST_F(OnnxRefuses, WrongInputs) {
  const gw::onnx::Model sum = load_graph(input("x", {-1, 2}) + input("w", {-1, 2}) + output("y") +
                                         node("Add", {"x", "w"}, {"y"}, text(3, "join")));
  const Tensor<float> good = gw::ones({3, 2});
  const auto run = [&](const Names& names) {
    gw::StateDict inputs;
    for (const std::string& name : names) inputs.set(name, good * (name == "x" ? 1 : 2));
    return sum.run(inputs);
  };
  EXPECT_HOLDS(run({"w", "x"}).get<float>("y")[0], {3, 3});
  EXPECT_FAILS(R"(takes 2 inputs ("x": float32 [n, 2], "w": float32 [n, 2]), but got "x")", run({"x"}));
  EXPECT_FAILS(R"(but got "x", "W")", run({"x", "W"}));
  EXPECT_FAILS(R"(but got "x", "w", "z")", run({"x", "w", "z"}));
  EXPECT_FAILS("but got 1", sum(good));
  EXPECT_FAILS(R"("w" must be float32 [n, 2], but is float64 [3, 2])", sum(good, gw::cast<double>(good)));
  EXPECT_FAILS("but is float32 [3, 1]", sum(good, gw::ones({3, 1})));
  EXPECT_FAILS("but is float32 [2]", sum(gw::ones({2}), good));
  EXPECT_FAILS(R"(the input "w" is undefined)", sum(good, Tensor<float>()));
  for (int call = 0; call < 3; ++call) EXPECT_FAILS("Add node join", sum(good, gw::ones({4, 2})));
  EXPECT_HOLDS(sum(good, good).as<float>()[0], {2, 2});
}

}  // namespace

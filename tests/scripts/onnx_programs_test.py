"""./run onnx, and ./run classify with an ONNX file."""

import json
import math
import re
import struct
import unittest
import zipfile

from sandbox import ROOT, Sandbox, save_tensors
from tiny_onnx import save_onnx

SMALL = ROOT / "tests/fixtures/onnx/small.onnx"


def floats_in(npy):
    start = 10 + struct.unpack_from("<H", npy, 8)[0]
    return [value for (value,) in struct.iter_unpack("<f", npy[start:])]


class Program(Sandbox):
    def succeed(self, *arguments):
        result = self.example(*arguments)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result

    def assert_fails(self, words, *arguments):
        result = self.example(*arguments)
        self.assertEqual(result.returncode, 1, result.stdout)
        self.assertIn(words, result.stderr)

    def assert_close(self, actual, expected, delta):
        for ours, theirs in zip(actual, expected, strict=True):
            self.assertAlmostEqual(ours, theirs, delta=delta)


class Onnx(Program):
    def setUp(self):
        super().setUp()
        inputs, outputs = {"a": ["rows"], "b": ["rows"]}, {"gap": ["rows"], "sum": ["rows"]}
        self.pair = save_onnx(self.folder / "pair.onnx", inputs, outputs, ["gap Sub a b", "sum Add a b"])

    def test_it_describes_and_times_a_model(self):
        output = self.succeed("onnx", "--size", "batch=3", SMALL, "--device", "cpu").stdout
        for words in ("x: float32 [batch, 2, 6, 6]", "logits: float32 [batch, 5]", "MatMul 2", "parameters: 173,"):
            self.assertIn(words, output)
        self.assertGreater(float(re.search(r"on cpu, for x \[3, 2, 6, 6\]: (\S+) ms", output)[1]), 0)

    def test_it_gives_pytorchs_logits(self):
        with zipfile.ZipFile(SMALL.with_suffix(".npz")) as arrays:
            given, expected = arrays.extract("x.npy", self.folder), floats_in(arrays.read("logits.npy"))
        self.succeed("onnx", SMALL, "--input", given, "--output", self.folder / "y.npy", "--device", "cpu")
        self.assert_close(floats_in((self.folder / "y.npy").read_bytes()), expected, 1e-5)

    def test_arrays_go_by_name_or_by_place(self):
        for first, second in (("a", "b"), ("arr_0", "arr_1")):
            given = save_tensors(self.folder / "x.safetensors", {second: ([2], [1, 2]), first: ([2], [10, 20])})
            self.succeed("onnx", self.pair, "--input", given, "--output", self.folder / "y.npz")
            with zipfile.ZipFile(self.folder / "y.npz") as arrays:
                outputs = {name: floats_in(arrays.read(name)) for name in arrays.namelist()}
            self.assertEqual(outputs, {"gap.npy": [9, 18], "sum.npy": [11, 22]})

    def test_mistakes_are_named(self):
        given = save_tensors(self.folder / "x.safetensors", {"x": ([2], [1, 2])})
        nodes, weights = ["y MatMul x w"], {"w": ([2], [1, 1])}
        needs_two = save_onnx(self.folder / "two.onnx", {"x": [3, "width"]}, {"y": [3]}, nodes, weights)
        for arguments, words in (
            ([SMALL, SMALL], "name one ONNX file"),
            ([given], "not an ONNX model"),
            ([SMALL, "--output", self.folder / "y.npz"], "--output needs --input"),
            ([SMALL, "--input", given], "must be float32 [batch, 2, 6, 6], but is float32 [2]"),
            ([SMALL, "--input", given, "--size", "batch=2"], "--size is for made-up inputs"),
            ([SMALL, "--input", given, "--output", self.folder / "y.txt"], "ends in .npz"),
            ([self.pair, "--input", given, "--output", self.folder / "y.npy"], "several outputs"),
            ([self.pair, "--input", given], 'but got "x"'),
            ([SMALL, "--size", "batch=0"], "--size takes NAME=NUMBER"),
            ([SMALL, "--size", "length=2"], 'named length: the model is "x": float32 [batch, 2'),
            ([needs_two], "made up, as x [3, 1]: give --size"),
        ):
            self.assert_fails(words, "onnx", *arguments)


class Classify(Program):
    """The model's logits are the mean of each channel, and the picture has one colour."""

    RGB = (1, 0.2, 0.6)

    def setUp(self):
        super().setUp()
        self.photo = self.folder / "photo.bmp"
        pixels = bytes(round(255 * share) for share in reversed(self.RGB)) * 16
        header = struct.pack("<2sI4xIIiiHH24x", b"BM", 54 + len(pixels), 54, 40, 4, 4, 1, 24)
        self.photo.write_bytes(header + pixels)

    def model(self, shape=("batch", 3, 8, 8), last="Identity logits", weights=None):
        nodes = ["means GlobalAveragePool x", "logits Flatten means", f"y {last}"]
        return save_onnx(self.folder / "model/m.onnx", {"x": shape}, {"y": ["batch", "classes"]}, nodes, weights)

    def assert_classifies(self, model, mean=(0.485, 0.456, 0.406), deviation=(0.229, 0.224, 0.225)):
        result = self.succeed("classify", self.photo, "--model", model)
        powers = [math.exp((x - m) / d) for x, m, d in zip(self.RGB, mean, deviation, strict=True)]
        chances = {int(label): float(chance) for chance, label in re.findall(r"(\S+)% +(\d+)", result.stdout)}
        self.assert_close([chances[label] for label in range(3)], [100 * x / sum(powers) for x in powers], 0.02)
        return result

    def test_any_batch_any_side_and_a_softmax_of_its_own(self):
        for shape in (["batch", 3, 8, 8], [4, 3, 8, 8], ["batch", "channels", "height", "width"]):
            self.assertIn("ImageNet's usual mean", self.assert_classifies(self.model(shape)).stderr)
        self.assert_classifies(self.model(last="Softmax logits"))

    def test_the_files_beside_the_model_say_how_to_prepare_a_picture(self):
        model, mean, deviation = self.model(), [0.1, 0.2, 0.3], [2, 1, 0.5]
        config = {"id2label": {"0": "red", "1": "green", "2": "blue"}}
        (model.parent / "config.json").write_text(json.dumps(config))
        preprocessor = {"image_mean": mean, "image_std": deviation, "size": {"shortest_edge": 8}}
        (model.parent / "preprocessor_config.json").write_text(json.dumps(preprocessor))
        result = self.assert_classifies(model, mean, deviation)
        self.assertRegex(result.stdout, r"(?s)2  blue.*0  red.*1  green")
        self.assertEqual(result.stderr, "")
        (model.parent / "config.json").write_text(json.dumps({"pretrained_cfg": {"mean": [0] * 3, "std": [1] * 3}}))
        self.assert_classifies(model, [0] * 3, [1] * 3)

    def test_mistakes_are_named(self):
        self.assert_fails("name a model with --model", "classify", self.model(), self.photo)
        self.assert_fails("[batch, 3, side, side], but this is", "classify", self.photo, "--model", SMALL)
        one_logit = self.model(last="MatMul logits w", weights={"w": ([3, 1], [1, 1, 1])})
        self.assert_fails("2 or more classes, but this gives [1, 1]", "classify", self.photo, "--model", one_logit)


if __name__ == "__main__":
    unittest.main()

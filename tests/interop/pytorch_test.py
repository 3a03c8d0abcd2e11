"""Models, pickles and tensors, both ways, with the real PyTorch and timm. `./run interop --torch` installs them."""

import json
import os
import re
import struct
import subprocess
import unittest
from pathlib import Path
from unittest import mock

import numpy as np
from bridge import BUILD, GradwellError, InFolder, Transposed, call
from PIL import Image

try:
    import safetensors.torch
    import sklearn.datasets
    import timm
    import torch
except ImportError:
    raise unittest.SkipTest("PyTorch is not installed") from None

MODEL = Path(os.environ["GRADWELL_CACHE"], "resnet18")


def example(name, *arguments):
    return subprocess.check_output([BUILD / "examples" / name, *arguments], text=True)


class PyTorch(InFolder):
    def test_classify_gives_timms_logits(self):
        model = timm.create_model("resnet18.a1_in1k").eval()
        model.load_state_dict(safetensors.torch.load_file(MODEL / "model.safetensors"))
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        for name, turn in (("china.jpg", 0), ("flower.jpg", 90)):
            photo = Image.fromarray(sklearn.datasets.load_sample_image(name)).rotate(turn, expand=True)
            photo.save(self.folder / "photo.png")
            printed = example("classify", self.folder / "photo.png", "--logits", self.folder / "logits.npy")
            expected = model(prepare(photo)[None]).detach()
            gap = np.abs(np.load(self.folder / "logits.npy") - expected.numpy()).max()
            print(f"{name}: the logits differ by at most {gap:.2g}")
            self.assertLess(gap, 1e-4)
            top_five = [int(line.split()[1]) for line in printed.splitlines()[1:]]
            self.assertEqual(top_five, expected[0].topk(5).indices.tolist())

    def test_a_model_trained_here_gives_the_same_outputs_in_pytorch(self):
        random = np.random.default_rng(0)
        pixels, labels = random.integers(0, 256, (256, 784), "u1"), random.integers(0, 10, 256, "u1")
        for split in ("train", "t10k"):
            header = struct.pack(">4I", 0x803, 256, 28, 28)
            (self.folder / f"{split}-images-idx3-ubyte").write_bytes(header + pixels.tobytes())
            (self.folder / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 256) + labels.tobytes())
        example("mnist", "--data", self.folder, "--save", self.folder / "mlp.safetensors")
        nn = torch.nn
        mlp = nn.Sequential(
            nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 10)
        )
        mlp.load_state_dict(safetensors.torch.load_file(self.folder / "mlp.safetensors"))
        self.assertGreater((mlp(torch.tensor(pixels) / 255).argmax(1) == torch.tensor(labels)).float().mean(), 0.3)

        call("train_resnet", self.folder / "resnet.safetensors")
        saved = safetensors.torch.load_file(self.folder / "resnet.safetensors")
        inputs, outputs = saved.pop("inputs"), saved.pop("outputs")
        resnet = timm.create_model("resnet18", num_classes=3).eval()
        resnet.load_state_dict(saved)
        torch.testing.assert_close(resnet(inputs), outputs, rtol=0, atol=5e-5 * outputs.abs().max().item())

    def converted(self, path):
        """What the suggested line makes of a pickle, after a trip through gradwell."""
        with self.assertRaisesRegex(GradwellError, "PyTorch pickle") as refusal:
            call("convert", path, self.folder / "out.safetensors")
        advice, line = str(refusal.exception).splitlines()
        exec(line.strip())
        written = path if path.is_dir() else path.parent / json.loads(re.search(r'weights to (".*"):', advice)[1])
        call("convert", written, self.folder / "out.safetensors")
        return safetensors.torch.load_file(self.folder / "out.safetensors")

    def test_the_line_that_converts_a_pickle_works(self):
        tied = torch.arange(6.0).reshape(2, 3).bfloat16()
        state = {"a": tied, "b": tied, "c": tied.t(), "d": torch.nn.Parameter(torch.ones(2))}
        optimizer = torch.optim.Adam([state["d"]]).state_dict()
        pickle = self.folder / 'it\'s "é" \\n {x}.pt'
        for saved, expected in (
            (state, state),
            ({"epoch": 3, "model": state}, state),
            ({"model": "resnet", "state_dict": state, "loss": torch.ones(())}, state),
            ({"model_state_dict": state, "optimizer_state_dict": optimizer}, state),
            ({"generator": {"a": tied}, "noise": [tied, None], "epoch": 1}, {"generator.a": tied, "noise.0": tied}),
            (tied, {"arr_0": tied}),
        ):
            for is_zip in (True, False):
                torch.save(saved, pickle, _use_new_zipfile_serialization=is_zip)
                torch.testing.assert_close(self.converted(pickle), expected)
        with mock.patch("torch.serialization.location_tag", return_value="cuda:7"):
            torch.save(state, pickle)
        self.assertIn(b"cuda:7", pickle.read_bytes())
        torch.testing.assert_close(self.converted(pickle), state)
        pickle.write_bytes((Path(__file__).parents[1] / "fixtures/faults/checkpoint.pt").read_bytes())
        torch.testing.assert_close(self.converted(pickle), dict(torch.load(pickle)["model"]))

    def test_the_line_joins_pickled_shards(self):
        state = {"a": torch.ones(2), "b": torch.zeros(3)}
        for name, tensor in state.items():
            torch.save({name: tensor}, self.folder / f"{name}.bin")
        index = {"weight_map": {name: f"{name}.bin" for name in state}}
        (self.folder / "pytorch_model.bin.index.json").write_text(json.dumps(index))
        torch.testing.assert_close(self.converted(self.folder), state)

    def test_every_eight_bit_float(self):
        codes = torch.arange(256).to(torch.uint8)
        kinds = "e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"
        state = {kind: codes.clone().view(getattr(torch, f"float8_{kind}")) for kind in kinds}
        safetensors.torch.save_file(state, self.folder / "in")
        call("convert", self.folder / "in", self.folder / "out.safetensors")
        expected = {kind: tensor.float() for kind, tensor in state.items()}
        loaded = safetensors.torch.load_file(self.folder / "out.safetensors")
        torch.testing.assert_close(loaded, expected, rtol=0, atol=0, equal_nan=True)

    def test_dlpack(self):
        for dtype in (torch.bfloat16, torch.bool, torch.float32):
            tensor = torch.arange(6).reshape(2, 3).to(dtype)
            shared = torch.from_dlpack(Transposed(tensor))
            self.assertEqual(shared.data_ptr(), tensor.data_ptr())
            torch.testing.assert_close(shared, tensor.t())

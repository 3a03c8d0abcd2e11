"""Models, pickles and tensors, both ways, with the real PyTorch and timm. `./run interop --torch` installs them."""

import argparse
import collections
import os
import struct
import subprocess
import unittest
import warnings
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
from bridge import BUILD, GradwellError, InFolder, Transposed, call
from PIL import Image

try:
    import huggingface_hub
    import safetensors.torch
    import sklearn.datasets
    import timm
    import torch
    import transformers
except ImportError:
    raise unittest.SkipTest("PyTorch is not installed") from None

MODEL = Path(os.environ["RESNET18_FOLDER"])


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


def by_path(value, path=()):
    if isinstance(value, torch.Tensor):
        return {".".join(path) or "arr_0": value.detach()}
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list | tuple) else ()
    return {name: tensor for key, item in items for name, tensor in by_path(item, (*path, str(key))).items()}


class TorchSave(InFolder):
    def setUp(self):
        super().setUp()
        self.enterContext(warnings.catch_warnings(action="ignore"))
        self.path = self.folder / 'it\'s "é".pt'

    def loaded(self, path, function="convert"):
        call(function, path, self.folder / "out.safetensors")
        return {
            name: each.clone() for name, each in safetensors.torch.load_file(self.folder / "out.safetensors").items()
        }

    def in_every_format(self, value):
        for is_zip in (True, False):
            for protocol in range(2, 6):
                torch.save(value, self.path, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
                yield self.path

    def check(self, value):
        for path in self.in_every_format(value):
            torch.testing.assert_close(self.loaded(path), by_path(value), rtol=0, atol=0)

    def test_every_type(self):
        own = ["float32", "float64", "float16", "bfloat16", "bool", "uint8", "int8", "int16", "int32", "int64"]
        floats = [f"float8_{kind}" for kind in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu")]
        values = torch.arange(-12, 12).reshape(4, 6) * 5.25
        state = {name: values.to(getattr(torch, name))[1:, ::2].t() for name in own + floats}
        state |= {
            f"uint{bits}": (values.abs() * 1000).to(getattr(torch, f"uint{bits}"))[1:].t() for bits in (16, 32, 64)
        }
        self.check({name: state[name] for name in own})
        expected = {name: tensor.double() for name, tensor in state.items()}
        for path in self.in_every_format(state):
            torch.testing.assert_close(self.loaded(path, "widen"), expected, rtol=0, atol=0, equal_nan=True)

    def test_views(self):
        base, nothing = torch.randn(2, 3, 4, 5), torch.zeros(0)
        self.check(
            [
                *(base, base, base[1], base[1, 2, 3, 4], base[:, 1:2, ::3], base.permute(3, 1, 0, 2), base[2:]),
                *(base[0, 0, :, :1].expand(3, 4, 70000), base.flatten().unfold(0, 7, 3), base.diagonal(1, 2, 3)),
                *(base.as_strided((1, 3, 1), (10**12, 2, 0), 7), base.to(memory_format=torch.channels_last)),
                *(nothing, nothing.view(torch.int32), torch.zeros(3, 0, 2), torch.randn(5_000_000)[-3:]),
            ]
        )
        self.check(base.mT)

    def test_a_training_checkpoint(self):
        nn = torch.nn
        model = nn.Sequential(nn.Embedding(5, 3), nn.BatchNorm1d(3), nn.Linear(3, 5))
        model[2].weight = model[0].weight
        model[2].bias.note = "an attribute"
        optimizer = torch.optim.AdamW(model.parameters())
        schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 4])
        model(torch.arange(4)).square().sum().backward()
        optimizer.step()
        plain = [None, True, -(2**70), 0.5, 1j, "é" * 300, b"", b"\xff", bytearray(2), {1}, frozenset([2])]
        checkpoint = {
            "model": model.state_dict(),
            "optimizer": optimizer.state_dict(),
            "schedule": schedule.state_dict(),
            "parameters": dict(model.named_parameters()),
            "buffer": nn.Buffer(torch.ones(2)),
            "random": torch.get_rng_state(),
            "plain": [*plain, torch.Size([2]), torch.bfloat16, torch.device("cuda:1"), {(1, 2): 3, 0.5: 1}],
            "many": {key: torch.tensor(key) for key in (*range(-5, 1500), 2**40)},
        }
        self.check(checkpoint)
        with mock.patch("torch.serialization.location_tag", return_value="cuda:7"):
            self.check(model.state_dict())
        self.assertIn(b"cuda:7", self.path.read_bytes())

    def test_an_archive_with_no_checksums_or_packed_again(self):
        state = {"a": torch.randn(100)}
        with torch.utils.serialization.config.patch({"save.compute_crc32": False}):
            self.check(state)
        torch.save(state, self.path)
        with zipfile.ZipFile(self.path) as old, zipfile.ZipFile(self.folder / "new", "w", zipfile.ZIP_DEFLATED) as new:
            for name in old.namelist():
                new.writestr(name, old.read(name))
        torch.testing.assert_close(self.loaded(self.folder / "new"), state, rtol=0, atol=0)

    def test_a_models_folder(self):
        config = transformers.GPT2Config(
            n_layer=1, n_embd=8, n_head=2, vocab_size=16, n_positions=4, bos_token_id=0, eos_token_id=0
        )
        state = transformers.GPT2LMHeadModel(config).state_dict()
        for name, size in (("whole", "1GB"), ("shards", "1KB")):
            (self.folder / name).mkdir()
            huggingface_hub.save_torch_state_dict(
                {key: tensor.clone() for key, tensor in state.items()},
                self.folder / name,
                max_shard_size=size,
                safe_serialization=False,
            )
            torch.testing.assert_close(self.loaded(self.folder / name), dict(state), rtol=0, atol=0)
        self.assertTrue((self.folder / "shards/pytorch_model.bin.index.json").exists())

    def test_the_rest_is_refused_by_name(self):
        marker = self.folder / "ran"

        class MakesAFolder:
            def __reduce__(self):
                return os.mkdir, (str(marker),)

        ones = torch.ones(2, 2)
        for value, cause in (
            (MakesAFolder(), "posix.mkdir"),
            (torch.nn.Linear(2, 2), "torch.nn.modules.linear.Linear"),
            ({"a": ones, "arguments": argparse.Namespace(rate=1)}, "argparse.Namespace"),
            ({"a": ones, "best": np.float64(1)}, "multiarray.scalar"),
            (collections.defaultdict(list), "collections.defaultdict"),
            (ones.to_sparse(), "_rebuild_sparse_tensor"),
            (ones.to_sparse_csr(), "_rebuild_sparse_tensor"),
            (torch.quantize_per_tensor(ones, 0.5, 1, torch.qint8), "_rebuild_qtensor"),
            (ones.to("meta"), "_rebuild_meta_tensor_no_storage"),
            (torch.nested.nested_tensor([ones]), "_rebuild_nested_tensor"),
            (ones.to(torch.complex32), "torch.complex32"),
            (ones.cfloat().conj(), "resolve_conj"),
            (ones.cfloat().conj().imag, "resolve_neg"),
            (torch.tensor([2**63], dtype=torch.uint64), "2\\^63 or more"),
            ([ones.view(torch.uint16), ones.view(torch.uint32)], "with a tensor of another type"),
            (torch.ones([1] * 13), "more than 12 dimensions"),
        ):
            for path in self.in_every_format(value):
                with self.assertRaisesRegex(GradwellError, cause):
                    self.loaded(path)
        self.assertFalse(marker.exists())
        # PyTorch no longer writes TorchScript, whose archives have this member.
        torch.save(ones, self.path)
        with zipfile.ZipFile(self.path, "a") as archive:
            archive.writestr("archive/constants.pkl", b"")
        with self.assertRaisesRegex(GradwellError, "TorchScript"):
            self.loaded(self.path)

    def test_every_cut_is_an_error(self):
        for path in self.in_every_format({"a": torch.ones(2)}):
            for size in reversed(range(path.stat().st_size)):
                os.truncate(path, size)
                with self.assertRaisesRegex(GradwellError, "cut short|it is empty"):
                    self.loaded(path)

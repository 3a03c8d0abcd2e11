"""Models from PyTorch's exporters, against PyTorch's outputs, gradients and running statistics.

For gradients the reference is PyTorch in float64. An error is a share of the reference's largest value. Gradients
through many batch norms are ill-conditioned, so four times the error of PyTorch's own float32 is the limit if larger.
"""

import copy
import itertools
import logging
import os
import sys
import unittest
import warnings
from pathlib import Path

import huggingface_hub
import numpy as np
import onnx
import timm
import torch
import transformers
from driver import Driver, Failed, onnx_runtime, under
from torch import nn
from torch.nn import functional as F

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "bench/peers"))
import export_models

EXPORTS = Path(os.environ["GRADWELL_CACHE"]) / "onnx-exports"
TOLERANCE = 1e-4
driver = Driver()


def setUpModule():
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    unittest.addModuleCleanup(driver.close)


def arrays(tensors):
    return {name: each.detach().numpy() for name, each in tensors.items()}


def error_of(ours, expected, floor=0.0):
    assert ours.shape == expected.shape, f"{ours.shape} for {expected.shape}"
    return np.abs(ours - expected).max() / max(np.abs(expected).max(), floor, 1e-30)


def seed_like(output):
    return np.random.default_rng(0).standard_normal(output.shape, np.float32)


class SameRelus(torch.overrides.TorchFunctionMode):
    """Gives each ReLU our result for it, which must agree, so that both sides take the same side of every kink.

    Of millions of inputs a few lie within rounding of 0, and one that flips moves a U-Net's gradient by 18%.
    """

    def __init__(self, results):
        super().__init__()
        self.results = list(results)

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function is not F.relu or not self.results:
            return function(*arguments, **(options or {}))
        x = arguments[0]
        ours = torch.from_numpy(self.results.pop(0)).to(x.dtype)
        assert error_of(ours.numpy(), x.detach().relu().numpy()) < TOLERANCE
        return ours + (x - x.detach()) * (ours > 0)


def differentiated(model, inputs, dtype, relus=()):
    """What the driver's `grad` and `train` give, from PyTorch."""
    model = copy.deepcopy(model).to(dtype)
    given = {
        name: x.to(dtype, copy=True).requires_grad_() if x.is_floating_point() else x for name, x in inputs.items()
    }
    with SameRelus(relus):
        output = model(*given.values())
    output.backward(torch.from_numpy(seed_like(output)).to(dtype))
    parameters = model.named_parameters(remove_duplicate=False)
    return arrays(
        {"output": output}
        | {f"grad/{name}": each.grad for name, each in parameters if each.grad is not None}
        | {f"input/{name}": each.grad for name, each in given.items() if each.grad is not None}
        | {f"buffer/{name}": each for name, each in model.named_buffers() if "running_" in name}
    )


def export(model, inputs, **options):
    path = driver.folder / "export.onnx"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        given = tuple(inputs.values())
        torch.onnx.export(model, given, path, input_names=list(inputs), output_names=["y"], verbose=False, **options)
    return path


def aliases_of(model):
    """For each parameter, the keys of its gradient: a tied one has several, and the file has one of them."""
    groups = {}
    for name, each in model.named_parameters(remove_duplicate=False):
        groups.setdefault(id(each), set()).add(f"grad/{name}")
    return {name: group for group in groups.values() for name in group}


class Case(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)

    def check_outputs(self, path, model, inputs):
        with torch.no_grad():
            expected = model(*inputs.values()).numpy()
        for run, ours in driver("run", path, arrays(inputs)).items():
            self.assertLess(error_of(ours, expected), TOLERANCE, run)

    def check_saved(self, path, inputs):
        ours = driver("tune", path, arrays(inputs))
        for name, expected in onnx_runtime(driver.saved, arrays(inputs)).items():
            self.assertLess(error_of(ours[f"1/{name}"], expected), TOLERANCE)

    def check_gradients(self, path, model, inputs):
        """In the mode that `model` is in."""
        file, command = onnx.load(path), "train" if model.training else "grad"
        kinks = [node.output[0] for node in file.graph.node if node.op_type == "Relu"]
        file.graph.output.extend(onnx.helper.make_tensor_value_info(name, 1, None) for name in kinks)
        with torch.no_grad():
            seed = seed_like(copy.deepcopy(model)(*inputs.values()))
        ours = driver(command, file, arrays(inputs) | {"seed": seed})
        relus = [ours[f"value/{name}"] for name in kinks]
        exact = differentiated(model, inputs, torch.float64, relus)
        aliases = aliases_of(model)
        self.assertEqual({name for name in ours if name.startswith("grad/")} - set(aliases), set())
        self.assertEqual([name for name in exact if len(aliases.get(name, {name}) & set(ours)) != 1], [])
        # Some gradients are 0 but for rounding, such as that of a bias before a batch norm.
        floor = 1e-2 * np.median([np.abs(each).max() for each in under("grad/", exact).values()])

        def worst(results):
            names = set(exact) & set(ours)
            return max((error_of(results[name], exact[name], floor * name.startswith("grad/")), name) for name in names)

        (error, name), limit = worst(ours), TOLERANCE
        if not error < limit:
            limit = max(limit, 4 * worst(differentiated(model, inputs, torch.float32, relus))[0])
        print(f"{self.id().rpartition('.')[2]}, {command}: {error:.1e} in {name}, limit {limit:.1e}", flush=True)
        self.assertTrue(all(np.isfinite(ours[name]).all() for name in set(exact) & set(ours)))
        self.assertLess(error, limit, name)


def add_tests(case, check, names):
    for name in names:
        setattr(case, f"test_{name.replace('-', '_')}", lambda self, name=name: check(self, name))


class RealModels(Case):
    def check(self, name):
        export_models.export(EXPORTS, name)
        model, inputs = export_models.make(name)
        for path in (EXPORTS / f"{name}.onnx", EXPORTS / f"{name}.whole.onnx"):
            self.check_outputs(path, model, inputs)
            self.check_saved(path, inputs)
        self.check_gradients(path, model, inputs)
        if any(isinstance(each, nn.BatchNorm2d) for each in model.modules()):
            self.check_gradients(path, model.train(), {"x": torch.randn(2, *inputs["x"].shape[1:])})

    def test_older_minilm(self):
        path = Path(huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
        model, inputs = export_models.make("minilm")
        inputs = {name: torch.cat([each, each.flip(1)])[:, :24] for name, each in inputs.items()}
        inputs["token_type_ids"] = torch.randint(2, (2, 24))
        model.names.append("token_type_ids")
        self.check_outputs(path, model, inputs)
        self.check_saved(path, inputs)
        # That exporter transposes and renames the matrices of linear layers. The other parameters keep their names.
        exact = under("grad/model.", differentiated(model, inputs, torch.float64))
        ours = under("grad/", driver("grad", path, arrays(inputs) | {"seed": seed_like(torch.empty(2, 24, 384))}))
        self.assertEqual(len(ours), len(exact))
        for name in (name for name in exact if "LayerNorm" in name or "embeddings" in name):
            self.assertLess(error_of(ours[name], exact[name]), TOLERANCE, name)


add_tests(RealModels, RealModels.check, export_models.MODELS)


class Wrapped(nn.Module):
    """`function(self, x)`, with the given members."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, x):
        return self.function(self, x)


def language_model(config):
    config.use_cache = False
    model = transformers.AutoModelForCausalLM.from_config(config)
    return Wrapped(lambda m, x: m.model(x).logits, model=model), torch.randint(50, (2, 7))


def decode(m, x):
    x = F.interpolate(F.silu(m.group(m.first(x))), scale_factor=2.0)
    x = F.interpolate(F.leaky_relu(m.instance(m.second(x)), 0.2), size=(15, 9), mode="bilinear")
    return F.avg_pool2d(m.slope(F.pixel_shuffle(m.last(x), 2)), 3, 2, 1, ceil_mode=True)


def convolutional():
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4, momentum=0.3), nn.ReLU6(), nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 5), nn.BatchNorm1d(5)), torch.randn(6, 3, 6, 6)


def recurrent(layer):
    return Wrapped(lambda m, x: m.layer(x)[0], layer=layer), torch.randn(5, 2, 4)


def transformer():
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", batch_first=True)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=False), torch.randn(2, 5, 8)


SMALL = {
    "gpt2": lambda: language_model(transformers.GPT2Config(vocab_size=50, n_embd=16, n_layer=1, n_head=2)),
    "llama": lambda: language_model(
        transformers.LlamaConfig(
            vocab_size=50,
            hidden_size=16,
            intermediate_size=24,
            num_hidden_layers=1,
            num_attention_heads=4,
            num_key_value_heads=2,
        )
    ),
    "swin": lambda: (
        timm.models.SwinTransformer(16, 2, num_classes=3, embed_dim=8, depths=(2, 1), num_heads=(2, 2), window_size=4),
        torch.randn(2, 3, 16, 16),
    ),
    "gru": lambda: recurrent(nn.GRU(4, 3, 2, bidirectional=True)),
    "lstm": lambda: recurrent(nn.LSTM(4, 3)),
    "transformer": transformer,
    "convolutional": convolutional,
    "decoder": lambda: (
        Wrapped(
            decode,
            first=nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"),
            group=nn.GroupNorm(2, 8),
            second=nn.ConvTranspose2d(8, 4, 3, 2, 1, 1),
            instance=nn.InstanceNorm2d(4, affine=True),
            last=nn.Conv2d(4, 8, 2, padding="same"),
            slope=nn.PReLU(2),
        ),
        torch.randn(2, 3, 4, 5),
    ),
}


def small(name):
    torch.manual_seed(0)
    model, x = SMALL[name]()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    return model.eval(), {"x": x}


class SmallModels(Case):
    def check(self, name):
        model, inputs = small(name)
        for options in ({"optimize": False}, {}, {"dynamo": False, "opset_version": 14}):
            with self.subTest(**options):
                if "dynamo" in options and name in ("gpt2", "llama"):
                    continue  # the older exporter lacks aten::diff
                path = export(model, inputs, **options)
                self.check_outputs(path, model, inputs)
                self.check_saved(path, inputs)
                if "optimize" in options:
                    self.check_gradients(path, model, inputs)


add_tests(SmallModels, SmallModels.check, SMALL)

# The older exporter keeps batch norm and the weights' names only with constant folding off.
WHOLE = ({"optimize": False}, {"dynamo": False, "do_constant_folding": False})


def keeping_mode(options):
    return options | ({"training": torch.onnx.TrainingMode.PRESERVE} if "dynamo" in options else {})


class Modes(Case):
    def test_batch_norm_follows_the_module(self):
        for options in WHOLE:
            for exported_training in (False, True):
                with self.subTest(exported_training=exported_training, **options):
                    model, inputs = small("convolutional")  # anew, since tracing moves the statistics
                    path = export(model.train(exported_training), inputs, **keeping_mode(options))
                    self.check_gradients(path, model.train(), inputs)
                    self.check_gradients(path, model.eval(), inputs)
                    self.check_saved(path, inputs)

    def test_batch_norm_without_running_statistics(self):
        model = nn.Sequential(nn.Conv2d(3, 3, 1, bias=False), nn.BatchNorm2d(3, track_running_stats=False)).eval()
        inputs = {"x": torch.randn(4, 3, 5, 5)}
        self.check_gradients(export(model, inputs, optimize=False), model, inputs)

    def test_instance_norm_with_running_statistics(self):
        model = nn.Sequential(nn.Conv2d(3, 3, 1), nn.InstanceNorm2d(3, track_running_stats=True)).eval()
        inputs = {"x": torch.randn(4, 3, 5, 5)}
        path = export(model, inputs, optimize=False)
        self.check_gradients(path, model, inputs)
        with self.assertRaisesRegex(Failed, "instance norm"):
            self.check_gradients(path, model.train(), inputs)

    def check_dropout(self, layer, options):
        """Exported in training mode: in eval mode the exporters leave no trace of dropout."""
        model = Wrapped(lambda m, x: m.layer(x * m.weight), layer=layer, weight=nn.Parameter(torch.ones(4)))
        inputs = {"x": torch.rand(10_000, 2, 2, 4) + 1}
        path = export(model.train(), inputs, **keeping_mode(options))
        self.check_outputs(path, model.eval(), inputs)
        self.check_saved(path, inputs)
        results = driver("train", path, arrays(inputs) | {"seed": np.ones(inputs["x"].shape, np.float32)})
        kept = results["output"] != 0
        self.assertAlmostEqual(kept.mean(), 0.75, delta=0.03)  # 7 standard deviations for 10,000 draws
        np.testing.assert_allclose(results["output"], kept * inputs["x"].numpy() / 0.75, 1e-6)
        np.testing.assert_allclose(results["input/x"], kept / 0.75, 1e-6)

    def test_dropout_follows_the_module(self):
        for options in (*WHOLE, {}):
            with self.subTest(**options):
                self.check_dropout(nn.Dropout(0.25), options)
        for layer, options in itertools.product((nn.Dropout2d(0.25), timm.layers.DropPath(0.25)), (WHOLE[0], {})):
            with self.subTest(layer=layer, **options):
                self.check_dropout(layer, options)


class Spellings(Case):
    """Ops whose gradient differs from that of the operators that spell them."""

    def check(self, function, settings=({"optimize": False}, {})):
        x = torch.randn(2, 3, 4).relu()
        x[0, 0], x[1, 0], x[1, 1] = 0, 1, torch.tensor([-200, 200, -30, 1])
        model = Wrapped(
            lambda m, x: function(x * m.weight, m.weight), weight=nn.Parameter(torch.tensor([1, 2, 1, 0.5]))
        )
        for options in settings:
            with self.subTest(**options):
                path = export(model.eval(), {"x": x}, **options)
                self.check_gradients(path, model, {"x": x})
                self.check_outputs(path, model, {"x": x})
                self.check_outputs("", model, {"x": x + 1})

    def test_detach(self):
        self.check(lambda x, w: x + (x.round() - x).detach() + x.sin().detach() * x / (x.cos() + 2).detach())
        self.check(lambda x, w: torch.cat([x.detach(), x, x * w.detach()]), [{"optimize": False}])

    def test_detach_before_a_layer(self):
        self.check(lambda x, w: x * x.detach().cos() + (x / 50).detach().softmax(1) * x)
        self.check(lambda x, w: x + F.linear(x.detach(), x[0, :1]) + x[..., :3] @ x.sin().detach())
        self.check(lambda x, w: x + F.conv1d(x.detach(), x[:1, :, :1]))

    def test_ties(self):
        self.check(lambda x, w: x.max(2)[0] + x.min(-1)[0])
        self.check(lambda x, w: torch.cat([x.clamp(0, 1), x.clamp(min=0), x.clamp_min(1), x.clamp_max(1)]))

    def test_roots_of_zero(self):
        self.check(lambda x, w: x.std(2) + x.norm(p=3, dim=2))

    def test_large_logits(self):
        self.check(lambda x, w: F.logsigmoid(x) + torch.logaddexp(x, x.flip(1)))


class SharedWeights(Case):
    def step(self, path, model, inputs, shared_weights=""):
        """After a step of SGD, which must change the outputs, they agree with PyTorch's."""
        model = copy.deepcopy(model)
        output = model(*inputs.values())
        seed = 0.01 * seed_like(output)
        output.backward(torch.from_numpy(seed))
        torch.optim.SGD(model.parameters(), 1).step()
        driver("step", path, arrays(inputs) | {"seed": seed}, shared_weights)
        self.assertGreater(error_of(*arrays({0: output, 1: model(*inputs.values())}).values()), 100 * TOLERANCE)
        self.check_outputs("", model, inputs)

    def check_needs_choice(self, file, model, inputs, shared_weights):
        with self.assertRaisesRegex(Failed, "optimize=False"):
            self.step(file, model, inputs)
        self.step(file, model, inputs, shared_weights)

    def without_records(self, path):
        """As if another tool had rewritten the file."""
        file = onnx.load(path)
        for each in (file.graph, *file.graph.node, *file.graph.value_info, *file.graph.initializer):
            each.ClearField("metadata_props")
        file.producer_name = ""
        return file

    def test_merged_weights_of_a_new_vit(self):
        torch.manual_seed(0)
        model = timm.models.VisionTransformer(8, 4, num_classes=3, embed_dim=8, depth=2, num_heads=2).eval()
        inputs = {"x": torch.randn(1, 3, 8, 8)}
        path = export(model, inputs)
        self.check_outputs(path, model, inputs)
        with self.assertRaisesRegex(Failed, "optimize=False"):
            self.step(self.without_records(path), model, inputs)
        # The exporter's records tell the layer norms apart. The head's bias is gone from the file, since it is 0.
        model.head.bias.requires_grad_(False)
        self.step(path, model, inputs)
        # With a fixed batch of 2, the file has two class tokens.
        inputs = {"x": torch.randn(2, 3, 8, 8)}
        with self.assertRaisesRegex(Failed, "optimize=False"):
            self.step(export(model, inputs), model, inputs)

    def test_merged_or_tied_layer_norms(self):
        for shared_weights in ("separate", "tied"):
            first = nn.LayerNorm(6)
            model = nn.Sequential(first, nn.Tanh(), first if shared_weights == "tied" else nn.LayerNorm(6)).eval()
            inputs = {"x": torch.randn(9, 6)}
            for options in ({}, {"optimize": False}):
                with self.subTest(shared_weights, **options):
                    self.step(export(model, inputs, **options), model, inputs)
            self.check_needs_choice(self.without_records(export(model, inputs)), model, inputs, shared_weights)

    def test_older_exporter_marks_merges(self):
        model, inputs = nn.Sequential(nn.LayerNorm(6), nn.Tanh(), nn.LayerNorm(6)).eval(), {"x": torch.randn(9, 6)}
        self.step(export(model, inputs, dynamo=False), model, inputs)

    def test_embedding_tied_to_the_head(self):
        """The optimizer folds the head's Transpose, which leaves a second copy of the table in the file."""
        torch.manual_seed(0)
        model = nn.Sequential(nn.Embedding(11, 6), nn.Tanh(), nn.Linear(6, 11, bias=False)).eval()
        model[2].weight = model[0].weight
        inputs = {"x": torch.randint(11, (3, 5))}
        for options in ({}, {"optimize": False}):
            with self.subTest(**options):
                self.step(export(model, inputs, **options), model, inputs)
                self.check_saved("", inputs)
        self.check_needs_choice(export(model, inputs, dynamo=False), model, inputs, "tied")

    def test_weight_that_is_also_folded(self):
        model = Wrapped(lambda m, x: m.layer(x) * m.layer.bias.exp(), layer=nn.Linear(6, 6)).eval()
        inputs = {"x": torch.randn(9, 6)}
        with self.assertRaisesRegex(Failed, "optimize=False"):
            self.step(export(model, inputs), model, inputs)
        self.step(export(model, inputs, optimize=False), model, inputs)

    def test_layer_used_twice(self):
        torch.manual_seed(0)
        layer, inputs = nn.Linear(6, 6), {"x": torch.randn(2, 3, 6)}
        for model in (nn.Sequential(layer, nn.Tanh(), layer), nn.Sequential(layer, nn.Tanh(), copy.deepcopy(layer))):
            for options in ({}, {"optimize": False}):
                with self.subTest(is_tied=model[2] is layer, **options):
                    self.step(export(model.eval(), inputs, **options), model, inputs)
            choice = "tied" if model[2] is layer else "separate"
            self.check_needs_choice(export(model, inputs, dynamo=False), model, inputs, choice)


if __name__ == "__main__":
    unittest.main()

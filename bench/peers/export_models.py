"""Exports real architectures with torch.onnx.export, for ./run test-onnx-models and ./run peers onnx.

For each NAME it writes NAME.onnx as the exporter leaves it by default, NAME.whole.onnx with optimize=False, and
NAME.inputs.npz. A model that is there already is left alone. It prints the names.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy
import timm
import torch
import transformers
from torch import nn

Inputs = dict[str, torch.Tensor]


class FirstOutput(nn.Module):  # type: ignore[misc]
    def __init__(self, model: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


class Tagger(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(5000, 128)
        self.lstm = nn.LSTM(128, 256, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(512, 17)

    def forward(self, tokens: torch.Tensor) -> Any:
        return self.head(self.lstm(self.embedding(tokens))[0])


def double_convolution(inputs: int, outputs: int) -> nn.Module:
    layers = []
    for width in (inputs, outputs):
        layers += [nn.Conv2d(width, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


class UNet(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        widths = (32, 64, 128)
        self.stem, self.head = double_convolution(3, 32), nn.Conv2d(32, 2, 1)
        self.downs = nn.ModuleList(double_convolution(width, 2 * width) for width in widths)
        self.lifts = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[::-1])
        self.ups = nn.ModuleList(double_convolution(2 * width, width) for width in widths[::-1])

    def forward(self, x: torch.Tensor) -> Any:
        x, skips = self.stem(x), []
        for down in self.downs:
            skips.append(x)
            x = down(nn.functional.max_pool2d(x, 2))
        for lift, up in zip(self.lifts, self.ups, strict=True):
            x = up(torch.cat([skips.pop(), lift(x)], 1))
        return self.head(x)


def used(model: nn.Module, x: torch.Tensor) -> tuple[nn.Module, Inputs]:
    """Moves the weights and statistics off their first values, many of which are equal, as training would."""
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter.add_(0.1 * torch.randn_like(parameter))
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = 1.0
        model.train()(torch.cat([x, x.flip(-1), x.roll(3, -1)]))
    return model, {"x": x}


def classifier(name: str) -> Callable[[], tuple[nn.Module, Inputs]]:
    return lambda: used(timm.create_model(name), torch.randn(1, 3, 224, 224))


def minilm() -> tuple[nn.Module, Inputs]:
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", add_pooling_layer=False)
    inputs = {
        "input_ids": torch.randint(1000, 20000, (1, 128)),
        "attention_mask": (torch.arange(128) < 120).long()[None],
    }
    return FirstOutput(model, list(inputs)), inputs


def whisper() -> tuple[nn.Module, Inputs]:
    encoder = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    return FirstOutput(encoder, ["input_features"]), {"input_features": torch.randn(1, 80, 3000) / 2}


MODELS: dict[str, Callable[[], tuple[nn.Module, Inputs]]] = {
    "resnet18": classifier("resnet18"),
    "mobilenetv3-small": classifier("mobilenetv3_small_100"),
    "efficientnet-b0": classifier("efficientnet_b0"),
    "convnext-atto": classifier("convnext_atto"),
    "vit-tiny": classifier("vit_tiny_patch16_224"),
    "minilm": minilm,
    "whisper-encoder": whisper,
    "bilstm": lambda: used(Tagger(), torch.randint(5000, (1, 64))),
    "unet": lambda: used(UNet(), torch.randn(1, 3, 128, 128)),
}


def make(name: str) -> tuple[nn.Module, Inputs]:
    """The same model and inputs at every call, in eval mode."""
    torch.manual_seed(0)
    model, inputs = MODELS[name]()
    return model.eval(), inputs


def export(folder: Path, name: str) -> None:
    if (folder / f"{name}.inputs.npz").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    model, inputs = make(name)
    pairs = tuple(torch.cat([each, each]) for each in inputs.values())  # the exporter fixes a size of 1
    batch = [{0: "batch"}] * len(inputs)
    program = torch.onnx.export(
        model,
        pairs,
        input_names=list(inputs),
        output_names=["y"],
        dynamic_shapes=(tuple(batch),) if isinstance(model, FirstOutput) else tuple(batch),
        optimize=False,
        verbose=False,
    )
    program.save(folder / f"{name}.whole.onnx")
    program.optimize()
    program.save(folder / f"{name}.onnx")
    numpy.savez(folder / f"{name}.inputs.npz", **{key: each.numpy() for key, each in inputs.items()})


if __name__ == "__main__":
    for each in sys.argv[2:] or MODELS:
        export(Path(sys.argv[1]), each)
        print(each)

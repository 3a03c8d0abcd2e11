"""Prints the seconds that PyTorch takes for each workload (see workload.hpp)."""

import argparse
import functools
import itertools
from collections.abc import Callable

import large_models
import torch
import training_steps
from timer import Iteration, median_seconds
from torch import nn

Function = Callable[..., torch.Tensor]
Prepare = Callable[[Function], Function]  # torch.compile, or nothing


def make_model(activation: str, widths: list[int]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths):
        others = {"tanh": nn.Tanh(), "sigmoid": nn.Sigmoid()}
        layers += [nn.Linear(inputs, outputs), others.get(activation, nn.ReLU(inplace=True))]
    return nn.Sequential(*layers[:-1])


def make_conv(inputs: int, layer: list[int], bias: bool) -> nn.Conv2d:
    outputs, kernel, stride, groups, _ = layer
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=bias)


def make_cnn(x: torch.Tensor, numbers: list[int]) -> nn.Sequential:
    model, inputs = nn.Sequential(), x.shape[1]
    for first in range(0, len(numbers), 5):
        layer = numbers[first : first + 5]
        model.extend([make_conv(inputs, layer, False), nn.BatchNorm2d(layer[0]), nn.ReLU(inplace=True)])
        if layer[4] > 1:
            model.append(nn.MaxPool2d(layer[4]))
        inputs = layer[0]
    model.append(nn.Flatten())
    return model.append(nn.Linear(model(x[:2]).shape[1], 10))


def make_resnet18(channels: int, layout: torch.memory_format) -> Function:
    """The ops of timm's and torchvision's, which this environment does not have."""

    def unit(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
        layers = nn.Sequential(make_conv(inputs, [outputs, kernel, stride, 1, 1], False), nn.BatchNorm2d(outputs))
        return layers.to(memory_format=layout).eval()

    stem, head = unit(channels, 64, 7, 2), nn.Linear(512, 1000)
    blocks = [
        (unit(a, b, 3, b // a), unit(b, b, 3, 1), nn.Identity() if a == b else unit(a, b, 1, 2))
        for a, b in itertools.pairwise([64, 64, 64, 128, 128, 256, 256, 512, 512])
    ]

    def forward(x: torch.Tensor) -> torch.Tensor:
        x = nn.functional.max_pool2d(stem(x).relu_(), 3, 2, 1)
        for first, second, shortcut in blocks:
            x = second(first(x).relu_()).add_(shortcut(x)).relu_()
        return head(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))

    return forward


def make_image_iteration(kind: str, sizes: list[int], prepare: Prepare) -> Iteration:
    """The input is converted to the faster layout beforehand, so that is not timed."""
    x = torch.randn(*sizes[:3], sizes[2])
    layout = torch.contiguous_format if x.is_cuda else torch.channels_last
    x = x.contiguous(memory_format=layout)
    if kind == "cnn":
        return make_training_step(make_cnn(x, sizes[3:]).to(memory_format=layout), x, 10, prepare)
    if kind == "resnet18":
        model = prepare(make_resnet18(sizes[1], layout))
        return lambda: model(x)
    conv = prepare(make_conv(sizes[1], sizes[3:], True).to(memory_format=layout))
    return lambda: conv(x)


def make_training_step(model: nn.Module, x: torch.Tensor, classes: int, prepare: Prepare) -> Iteration:
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    y = torch.randint(classes, x.shape[:1])
    loss = prepare(lambda inputs, labels: nn.functional.cross_entropy(model(inputs), labels))

    def step() -> None:
        optimizer.zero_grad()
        loss(x, y).backward()
        optimizer.step()

    return step


def make_tape(length: int, elements: int) -> Iteration:
    x, w = torch.randn(elements, requires_grad=True), torch.ones(elements, requires_grad=True)

    def chain() -> None:
        y = x
        for _ in range(length):
            y = y * w
        y.sum().backward()

    return chain


def make_matrix(shape: list[int], is_transposed: bool) -> torch.Tensor:
    return torch.randn(shape[::-1]).t() if is_transposed else torch.randn(shape)


def make_iteration(kind: str, activation: str, sizes: list[int], prepare: Prepare) -> Iteration:
    if kind == "train":
        return make_training_step(make_model(activation, sizes[1:]), torch.randn(sizes[:2]), sizes[-1], prepare)
    if kind in ("conv", "cnn", "resnet18"):
        return make_image_iteration(kind, sizes, prepare)
    if kind in large_models.KINDS:
        return large_models.make_step(kind, activation, sizes[0], sizes[1], prepare)
    if kind in training_steps.TASKS:
        return training_steps.make_step(kind, activation, sizes, prepare)
    if kind == "tape":
        return make_tape(*sizes)
    if kind == "infer":
        model, x = prepare(make_model(activation, sizes[1:])), torch.randn(sizes[:2])
        return lambda: model(x)
    if kind == "matmul":
        a, b = make_matrix(sizes[:2], activation == "tn"), make_matrix(sizes[1:], activation == "nt")
        product = prepare(torch.matmul)
        return lambda: product(a, b)
    if kind in ("reduce", "softmax"):
        along, x = prepare(getattr(torch, activation if kind == "reduce" else kind)), torch.randn(sizes[1:])
        return lambda: along(x, sizes[0])
    if kind == "permute":
        x, order = torch.randn(sizes[: len(sizes) // 2]), sizes[len(sizes) // 2 :]
        return lambda: x.permute(order).contiguous()
    if kind == "chain":
        chain = prepare(lambda x, y: (x * 2).add_(y).relu_().mul_(x).sub_(0.5).tanh_().mul_(y).sigmoid_())
        a, b = torch.randn(sizes), torch.randn(sizes)
        return lambda: chain(a, b)
    if kind == "stft":
        x, window = torch.randn(sizes[0]), torch.hann_window(sizes[1])
        return lambda: torch.stft(x, sizes[1], sizes[2], window=window, return_complex=True)
    if kind == "add":
        add, a, b = prepare(torch.add), torch.randn(sizes), torch.randn(sizes)
        return lambda: add(a, b)
    raise ValueError(f"unknown workload kind: {kind}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--compile", action="store_true", help="through torch.compile")
    parser.add_argument("workloads", nargs="+")
    arguments = parser.parse_args()
    torch.set_flush_denormal(True)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False  # true float on both sides
    least_repeats, finish = (100, torch.cuda.synchronize) if arguments.device == "cuda" else (1, lambda: None)
    for workload in arguments.workloads:
        kind, activation, *sizes = workload.removeprefix("compiled ").removeprefix("static ").split()
        infers = kind not in ("train", "tape", "cnn", *large_models.KINDS, *training_steps.TASKS)
        prepare: Prepare = lambda function: function  # noqa: E731
        if arguments.compile:  # freezing lets it fold and pack the weights
            prepare = functools.partial(torch.compile, options={"freezing": infers})
        with torch.inference_mode(infers):
            with torch.device(arguments.device):  # only while making tensors, since this mode slows every call
                iteration = make_iteration(kind, activation, [int(size) for size in sizes], prepare)
            print(median_seconds(iteration, 1 if kind in large_models.KINDS else least_repeats, finish), flush=True)


if __name__ == "__main__":
    main()

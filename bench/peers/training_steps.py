"""A training step of each of seven common kinds of model, as in training_steps.hpp."""

import itertools
import math
from collections.abc import Callable

import torch
from timer import Iteration
from torch import nn
from torch.nn import functional

Function = Callable[..., torch.Tensor]
Task = tuple[nn.Module, torch.Tensor, Function]  # a model, a batch for it, and its loss on that batch

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "silu": nn.SiLU,
    "gelu": nn.GELU,
    "tanh": nn.Tanh,
    "relu": lambda: nn.ReLU(inplace=True),
}


def transformer(activation: str, sizes: list[int]) -> Task:
    batch, length, width, heads, depth, words = sizes
    embed, positions = nn.Embedding(words, width), nn.Embedding(length, width)
    layers = [
        nn.TransformerEncoderLayer(width, heads, 4 * width, activation=activation, batch_first=True, norm_first=True)
        for _ in range(depth)
    ]
    head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, words))
    mask, targets = nn.Transformer.generate_square_subsequent_mask(length), torch.randint(words, (batch * length,))

    def loss(tokens: torch.Tensor) -> torch.Tensor:
        x = embed(tokens) + positions.weight
        for layer in layers:
            x = layer(x, mask, is_causal=True)
        return functional.cross_entropy(head(x).flatten(0, 1), targets)

    return nn.ModuleList([embed, positions, *layers, head]), torch.randint(words, (batch, length)), loss


def recurrent(layer: type[nn.LSTM | nn.GRU], sizes: list[int]) -> Task:
    batch, length, width, hidden, depth, words = sizes
    embed, layers = nn.Embedding(words, width), layer(width, hidden, depth, batch_first=True)
    head, targets = nn.Linear(hidden, words), torch.randint(words, (batch * length,))

    def loss(tokens: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(head(layers(embed(tokens))[0]).flatten(0, 1), targets)

    return nn.ModuleList([embed, layers, head]), torch.randint(words, (batch, length)), loss


def images(*shape: int) -> torch.Tensor:
    return torch.randn(shape).contiguous(memory_format=torch.channels_last)


def mobile(activation: str, sizes: list[int]) -> Task:
    def unit(inputs: int, outputs: int, kernel: int, stride: int, groups: int) -> list[nn.Module]:
        conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
        return [conv, nn.BatchNorm2d(outputs), ACTIVATIONS[activation]()]

    batch, side, width, *rest = sizes
    blocks = [(nn.Sequential(*unit(3, width, 3, 2, 1)), False)]  # and whether each is residual
    for outputs, stride in zip(rest[::2], rest[1::2], strict=True):
        wide = 4 * width
        layers = [*unit(width, wide, 1, 1, 1), *unit(wide, wide, 3, stride, wide), *unit(wide, outputs, 1, 1, 1)[:2]]
        blocks.append((nn.Sequential(*layers), outputs == width and stride == 1))
        width = outputs
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10))
    targets = torch.randint(10, (batch,))

    def loss(x: torch.Tensor) -> torch.Tensor:
        for block, is_residual in blocks:
            x = x + block(x) if is_residual else block(x)
        return functional.cross_entropy(head(x), targets)

    model = nn.ModuleList([*(block for block, _ in blocks), head])
    return model.to(memory_format=torch.channels_last), images(batch, 3, side, side), loss


def regression(model: nn.Module, x: torch.Tensor) -> Task:
    targets = torch.randn_like(model(x))
    return model, x, lambda inputs: functional.mse_loss(model(inputs), targets)


def decoder(activation: str, sizes: list[int]) -> Task:
    batch, side, *widths = sizes
    model = nn.Sequential()
    for inputs, outputs in itertools.pairwise(widths):
        if len(model) > 0:
            model.extend([nn.GroupNorm(8, inputs), ACTIVATIONS[activation]()])
        model.append(nn.ConvTranspose2d(inputs, outputs, 4, 2, 1))
    return regression(model.to(memory_format=torch.channels_last), images(batch, widths[0], side, side))


def unet(norm: str, sizes: list[int]) -> Task:
    def block(inputs: int, outputs: int) -> nn.Module:
        layers = nn.Sequential()
        for width in (inputs, outputs):
            layers.append(nn.Conv3d(width, outputs, 3, padding=1, bias=False))
            layers.append(nn.InstanceNorm3d(outputs, affine=True) if norm == "instance" else nn.BatchNorm3d(outputs))
            layers.append(nn.ReLU(inplace=True))
        return layers

    batch, side, *widths = sizes
    stem, head = block(1, widths[0]), nn.Conv3d(widths[0], 2, 1)
    levels = [
        (block(narrow, wide), nn.ConvTranspose3d(wide, narrow, 2, 2), block(2 * narrow, narrow))
        for narrow, wide in itertools.pairwise(widths)
    ]
    targets = torch.randint(2, (batch, side, side, side))

    def loss(volumes: torch.Tensor) -> torch.Tensor:
        x, skips = stem(volumes), []
        for down, _, _ in levels:
            skips.append(x)
            x = down(functional.max_pool3d(x, 2))
        for _, enlarge, up in reversed(levels):
            x = up(torch.cat([skips.pop(), enlarge(x)], 1))
        return functional.cross_entropy(head(x), targets)

    model = nn.ModuleList([stem, *itertools.chain.from_iterable(levels), head])
    layout = torch.channels_last_3d
    return model.to(memory_format=layout), torch.randn(batch, 1, side, side, side).to(memory_format=layout), loss


def audio(activation: str, sizes: list[int]) -> Task:
    batch, samples, channels, depth = sizes
    model = nn.Sequential(nn.Conv1d(1, channels, 1))
    for i in range(depth):
        model.extend([nn.Conv1d(channels, channels, 3, padding=2**i, dilation=2**i), ACTIVATIONS[activation]()])
    return regression(model.append(nn.Conv1d(channels, 1, 1)), torch.randn(batch, 1, samples))


def pinn(activation: str, sizes: list[int]) -> Task:
    layers = [
        layer for pair in itertools.pairwise(sizes[1:]) for layer in (nn.Linear(*pair), ACTIVATIONS[activation]())
    ]
    model = nn.Sequential(*layers[:-1])

    def loss(given: torch.Tensor) -> torch.Tensor:
        points = given.detach().requires_grad_()  # columns: place and time
        u = model(points).squeeze(1)
        first = torch.autograd.grad(u.sum(), points, create_graph=True)[0]
        u_x = first[:, 0]
        second = torch.autograd.grad(u_x.sum(), points, create_graph=True)[0]
        residual = first[:, 1] + u * u_x - 0.01 / math.pi * second[:, 0]
        return (residual * residual).mean()

    return model, torch.rand(sizes[0], 2), loss


TASKS: dict[str, Callable[[str, list[int]], Task]] = {
    "transformer": transformer,
    "lstm": lambda _, sizes: recurrent(nn.LSTM, sizes),
    "gru": lambda _, sizes: recurrent(nn.GRU, sizes),
    "mobile": mobile,
    "decoder": decoder,
    "unet": unet,
    "audio": audio,
    "pinn": pinn,
}


def make_step(kind: str, activation: str, sizes: list[int], prepare: Callable[[Function], Function]) -> Iteration:
    model, batch, plain_loss = TASKS[kind](activation, sizes)
    optimizer, loss = torch.optim.AdamW(model.parameters(), fused=True), prepare(plain_loss)

    def step() -> None:
        optimizer.zero_grad()
        loss(batch).backward()
        optimizer.step()

    return step

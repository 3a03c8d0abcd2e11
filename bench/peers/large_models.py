"""PyTorch's side of ../large_models.hpp. The models are written out, so that only torch is needed."""

from collections.abc import Callable

import fast_recipe
import torch
from timer import Iteration
from torch import nn
from torch.nn import functional

Function = Callable[..., torch.Tensor]
KINDS = ("gpt2", "resnet50", "gpt2-decode", "recipe")
WORDS, CONTEXT, WIDTH, HEADS, LAYERS = 50257, 1024, 768, 12, 12


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.out = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU("tanh"), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        query, key, value = (part.unflatten(2, (HEADS, -1)).transpose(1, 2) for part in self.qkv(x).chunk(3, 2))
        heads = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.out(heads.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Gpt2(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Parameter(0.02 * torch.randn(WORDS, WIDTH))
        self.places = nn.Parameter(0.02 * torch.randn(CONTEXT, WIDTH))
        self.body = nn.Sequential(*(Block() for _ in range(LAYERS)), nn.LayerNorm(WIDTH))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = functional.embedding(tokens, self.words) + self.places[: tokens.shape[1]]
        return functional.linear(self.body(x), self.words).flatten(0, 1)


def make_decoding_step(in_bfloat16: bool, batch: int, past: int, prepare: Callable[[Function], Function]) -> Iteration:
    """The weights and the cache are in the half type, which is faster than autocast. The length stays at `past`."""
    dtype = torch.bfloat16 if in_bfloat16 else torch.float32
    model = Gpt2().to(dtype).requires_grad_(False)
    cache = torch.zeros(LAYERS, 2, batch, HEADS, past + 1, WIDTH // HEADS, dtype=dtype)
    layers = [(block, keys.clone(), values.clone()) for block, (keys, values) in zip(model.body, cache, strict=False)]
    tokens = torch.ones(batch, 1, dtype=torch.int64)

    def choose(tokens: torch.Tensor) -> torch.Tensor:
        x = functional.embedding(tokens, model.words) + model.places[past]
        for block, keys, values in layers:
            query, key, value = (part.unflatten(2, (HEADS, -1)).transpose(1, 2) for part in block.qkv(x).chunk(3, 2))
            keys[:, :, past:], values[:, :, past:] = key, value
            x = x + block.out(functional.scaled_dot_product_attention(query, keys, values).transpose(1, 2).flatten(2))
            x = x + block.mlp(x)
        return functional.linear(model.body[-1](x), model.words).argmax(2)

    step = prepare(choose)
    return lambda: step(tokens).tolist()


def conv_norm(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.first, self.second = conv_norm(inputs, width, 1), conv_norm(width, width, 3, stride)
        self.third = conv_norm(width, 4 * width, 1)
        self.shortcut = nn.Identity() if inputs == 4 * width else conv_norm(inputs, 4 * width, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.third(self.second(self.first(x).relu_()).relu_()).add_(self.shortcut(x)).relu_()


def make_resnet50() -> nn.Module:
    model, inputs = nn.Sequential(conv_norm(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)), 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            model.append(Bottleneck(inputs, width, 2 if block == 0 and width > 64 else 1))
            inputs = 4 * width
    return model.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000)])


def make_step(kind: str, precision: str, batch: int, extent: int, prepare: Callable[[Function], Function]) -> Iteration:
    in_bfloat16 = precision == "bfloat16"
    if kind in ("gpt2-decode", "recipe"):
        return (fast_recipe.make_run if kind == "recipe" else make_decoding_step)(in_bfloat16, batch, extent, prepare)
    model: nn.Module
    if kind == "gpt2":
        tokens = torch.randint(WORDS, (batch, extent))
        model, x, y = Gpt2(), tokens[:, :-1], tokens[:, 1:].flatten()
    else:
        layout = torch.channels_last if in_bfloat16 else torch.contiguous_format  # the faster for each
        model = make_resnet50().to(memory_format=layout)
        x, y = torch.randn(batch, 3, extent, extent).contiguous(memory_format=layout), torch.randint(1000, (batch,))
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    forward = prepare(lambda: functional.cross_entropy(model(x), y))

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(x.device.type, torch.bfloat16, enabled=in_bfloat16):
            loss = forward()
        loss.backward()
        optimizer.step()

    return step

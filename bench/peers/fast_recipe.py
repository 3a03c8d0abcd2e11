"""PyTorch's side of examples/shared/fast_recipe.hpp, for timing."""

import os
from collections.abc import Callable
from pathlib import Path

import torch
from timer import Iteration
from torch import nn
from torch.nn import functional

Function = Callable[..., torch.Tensor]
BATCH, SIDE, MOMENTUM = 1024, 32, 0.85


def make_network() -> nn.Sequential:
    model, channels = nn.Sequential(nn.Conv2d(3, 24, 2), nn.GELU()), 24
    for width in (64, 256, 256):
        for pools in (True, False):
            model.append(nn.Conv2d(channels, width, 3, padding=1, bias=False))
            model.extend([nn.MaxPool2d(2)] if pools else [])
            model.extend([nn.BatchNorm2d(width, 1e-12, 0.4), nn.GELU()])
            model[-2].weight.requires_grad_(False)
            channels = width
    model[0].weight.requires_grad_(False)
    model.extend([nn.MaxPool2d(3), nn.Flatten(), nn.Linear(channels, 10, bias=False)])
    return model.to(memory_format=torch.channels_last)


def pick(images: torch.Tensor, shifts: torch.Tensor, flips: torch.Tensor) -> torch.Tensor:
    places = SIDE - 1 - (SIDE - 1 - (torch.arange(SIDE, device=images.device) + shifts[:, :, None]).abs()).abs()
    columns = torch.where(flips[:, None], SIDE - 1 - places[:, 1], places[:, 1])
    pixels = (places[:, 0, :, None] * SIDE + columns[:, None]).flatten(1)[:, None].expand(-1, 3, -1)
    moved = images.flatten(2).gather(2, pixels).unflatten(2, (SIDE, SIDE))
    return ((moved - 127.5) / 74).contiguous(memory_format=torch.channels_last)


def read_images(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """From CIFAR-10's batches in the folder that BENCH_CIFAR10 names, or else random."""
    images, labels = torch.randint(256, (count, 3, SIDE, SIDE), dtype=torch.uint8), torch.randint(10, (count,))
    if folder := os.environ.get("BENCH_CIFAR10"):
        stored = b"".join((Path(folder) / f"data_batch_{number}.bin").read_bytes() for number in range(1, 6))
        records = torch.frombuffer(bytearray(stored), dtype=torch.uint8).view(-1, 1 + 3 * SIDE * SIDE)[:count]
        images.copy_(records[:, 1:].view(images.shape))
        labels.copy_(records[:, 0])
    return images, labels


def make_run(in_bfloat16: bool, count: int, epochs: int, prepare: Callable[[Function], Function]) -> Iteration:
    """Unlike ours, each run keeps the network and what was compiled for it, and finds no whitening filters."""
    torch.backends.cudnn.benchmark = True
    images, labels = read_images(count)
    device, model, batch = images.device, make_network(), min(BATCH, count)
    logits_of = prepare(lambda *view: model(pick(*view)) / 9)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    fast = [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]

    def train() -> None:
        optimizer = torch.optim.SGD(trained, 1e-4, MOMENTUM, weight_decay=1e-3, nesterov=True, fused=True)
        slow, step = [tensor.clone() for tensor in fast], 0
        flips = torch.rand(count, device=device) < 0.5
        model.train()
        for epoch in range(epochs):
            model[0].bias.requires_grad_(epoch < 3)
            flips, shifts = ~flips, torch.randint(-2, 3, (count, 2), device=device)
            for items in torch.randperm(count, device=device)[: count // batch * batch].split(batch):
                optimizer.zero_grad()
                with torch.autocast(device.type, torch.bfloat16, enabled=in_bfloat16):
                    logits = logits_of(images[items], shifts[items], flips[items])
                    loss = functional.cross_entropy(logits, labels[items], reduction="sum", label_smoothing=0.2)
                loss.backward()
                optimizer.step()
                step += 1
                if step % 5 == 0:
                    torch._foreach_lerp_(slow, fast, 0.5)
                    torch._foreach_copy_(fast, slow)

    def run() -> None:
        train()
        model.eval()
        with torch.no_grad(), torch.autocast(device.type, torch.bfloat16, enabled=in_bfloat16):
            for part in images[: count // 5].split(1000):
                for shift, flip in ((shift, flip) for shift in (0, -1, 1) for flip in (False, True)):
                    shifts = torch.full((len(part), 2), shift, device=device)
                    logits_of(part, shifts, torch.full((len(part),), flip, device=device))

    return run

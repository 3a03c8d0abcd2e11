"""Prints the seconds that PyTorch takes for each workload (see workload.hpp), timed as timer.hpp does."""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable

import torch
from torch import nn

Iteration = Callable[[], object]


def make_model(activation: str, widths: list[int]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths):
        others = {"tanh": nn.Tanh(), "sigmoid": nn.Sigmoid()}
        layers += [nn.Linear(inputs, outputs), others.get(activation, nn.ReLU(inplace=True))]
    return nn.Sequential(*layers[:-1])


def make_training_step(activation: str, sizes: list[int]) -> Iteration:
    model = make_model(activation, sizes[1:])
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    x, y = torch.randn(sizes[:2]), torch.randint(sizes[-1], sizes[:1])

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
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


def make_iteration(kind: str, activation: str, sizes: list[int]) -> Iteration:
    if kind == "train":
        return make_training_step(activation, sizes)
    if kind == "tape":
        return make_tape(*sizes)
    if kind == "infer":
        model, x = make_model(activation, sizes[1:]), torch.randn(sizes[:2])
        return lambda: model(x)
    if kind == "matmul":
        a, b = torch.randn(sizes[:2]), torch.randn(sizes[1:])
        return lambda: a @ b
    if kind == "add":
        a, b = torch.randn(sizes), torch.randn(sizes)
        return lambda: a + b
    raise ValueError(f"unknown workload kind: {kind}")


def median_seconds(iteration: Iteration, least_repeats: int, finish: Callable[[], None]) -> float:
    start, warm_ups = time.perf_counter(), 0
    while warm_ups < 20 or time.perf_counter() - start < 0.3:
        iteration()
        finish()
        warm_ups += 1

    repeats = max(least_repeats, warm_ups // 3000)
    samples: list[float] = []
    start = time.perf_counter()
    while len(samples) < 5 or time.perf_counter() - start < 1:
        sample_start = time.perf_counter()
        for _ in range(repeats):
            iteration()
        finish()
        samples.append((time.perf_counter() - sample_start) / repeats)
    return statistics.median(samples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("workloads", nargs="+")
    arguments = parser.parse_args()
    torch.set_flush_denormal(True)
    least_repeats, finish = (100, torch.cuda.synchronize) if arguments.device == "cuda" else (1, lambda: None)
    for workload in arguments.workloads:
        kind, activation, *sizes = workload.split()
        with torch.inference_mode(kind not in ("train", "tape")):
            with torch.device(arguments.device):  # only while making tensors, since this mode slows every call
                iteration = make_iteration(kind, activation, [int(size) for size in sizes])
            print(median_seconds(iteration, least_repeats, finish), flush=True)


if __name__ == "__main__":
    main()

"""The stages in their order, and the programs that each runs."""

from __future__ import annotations

import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import correctness
import speed
from compiled_steps import time_compiled_steps
from report import FAILED, PASSED, SKIPPED, Report

DEVICES = Path("tests/cuda/gpu_devices")
TESTS = Path("tests/cuda/gpu_tests")
FULL_SIZE_TESTS = Path("tests/cuda/gpu_full_size_tests")
RANKS = Path("tests/distributed")
BENCH = Path("bench")


@dataclass
class Context:
    report: Report
    folder: Path  # of the build
    python: str
    workloads: Path
    gpus: int = 0
    mebibytes: int = 0  # of the first GPU
    bandwidth: float | None = None


@dataclass
class Stage:
    programs: list[Path]
    run: Callable[[Context], None]


def find_sanitizer(folder: Path) -> str | None:
    """In the toolkit that built the tests, or else on PATH."""
    cache = folder / "CMakeCache.txt"
    nvcc = re.search(r"CUDAToolkit_NVCC_EXECUTABLE:\w+=(.+)", cache.read_text()) if cache.exists() else None
    beside = shutil.which(Path(nvcc[1]).resolve().with_name("compute-sanitizer")) if nvcc else None
    return str(beside) if beside else shutil.which("compute-sanitizer")


def list_devices(context: Context) -> None:
    devices = context.report.run([context.folder / DEVICES], 60)
    context.gpus = len(set(re.findall(r"cuda:\d+", devices.output))) if devices.ok else 0
    memory = re.search(r"cuda:0: .* (\d+) MiB", devices.output)
    context.mebibytes = int(memory[1]) if memory else 0
    context.report.add("devices", PASSED if context.gpus else FAILED, f"```\n{devices.output}```")


def run_tests(groups: dict[str, str], context: Context) -> None:
    correctness.run_tests(context.report, context.folder / TESTS, groups)


def run_full_size_tests(context: Context) -> None:
    groups = {"ops": "-FullSizeModels.*", "ResNet-50 and GPT-2": "FullSizeModels.*"}
    correctness.run_tests(context.report, context.folder / FULL_SIZE_TESTS, groups)


def run_ranks(context: Context) -> None:
    correctness.run_ranks(context.report, context.folder / RANKS, context.gpus, shutil.which("mpirun"))


def time_memory(context: Context) -> None:
    context.bandwidth = speed.time_memory(context.report, context.folder / BENCH)


def time_workloads(context: Context) -> None:
    report, programs = context.report, context.folder / BENCH
    bandwidth = context.bandwidth or speed.time_copies(report, programs)
    speed.time_workloads(report, programs, context.python, speed.read_workloads(context.workloads), bandwidth)


def time_large(measure: Callable[[Report, Path, str], None], context: Context) -> None:
    if context.mebibytes < 32_000:
        context.report.add("speed", SKIPPED, "The large models need a GPU with 32 GB.")
        return
    measure(context.report, context.folder / BENCH, context.python)


def run_sanitized(tool: str, context: Context) -> None:
    correctness.run_sanitized(context.report, context.folder / TESTS, find_sanitizer(context.folder), tool)


# After `build`. The sanitizers are last, since they are the likeliest to use up the time.
STAGES = {
    "devices": Stage([DEVICES], list_devices),
    **{name: Stage([TESTS], partial(run_tests, groups)) for name, groups in correctness.GROUPS.items()},
    "full-size": Stage([FULL_SIZE_TESTS], run_full_size_tests),
    "nccl": Stage([RANKS / "gpu_link_tests", RANKS / "gpu_rank_tests"], run_ranks),
    "memory": Stage([BENCH / "time_allocators", BENCH / "time_copies"], time_memory),
    "speed": Stage([BENCH / "time_device", BENCH / "time_copies"], time_workloads),
    "large-speed": Stage([BENCH / "time_device"], partial(time_large, speed.time_large_models)),
    **{tool: Stage([TESTS], partial(run_sanitized, tool)) for tool in correctness.SANITIZED},
    "compiled-speed": Stage([BENCH / "time_device"], partial(time_large, time_compiled_steps)),
}
NAMES = ["build", *STAGES]


def choose(only: Sequence[str]) -> list[str]:
    """The stages to run for `--only`. Any that uses a GPU needs the build, and the proof that there is a GPU."""
    if set(only) == {"build"}:
        return ["build"]
    return [name for name in NAMES if not only or name in ("build", "devices", *only)]


def programs_of(chosen: Sequence[str]) -> list[Path]:
    """`build` alone builds for every stage."""
    stages = [STAGES[name] for name in chosen if name in STAGES] or STAGES.values()
    return list(dict.fromkeys(program for stage in stages for program in stage.programs))


def run(context: Context, unbuilt: Sequence[Path]) -> None:
    """Goes on after a failure, since time on a GPU is dear."""
    for name, stage in STAGES.items():
        if name in context.report.chosen and not set(stage.programs) & set(unbuilt):
            with context.report.stage(name):
                stage.run(context)
        if context.gpus == 0:
            return

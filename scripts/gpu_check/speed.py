"""Timings on the GPU, beside our CPU path and PyTorch."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from report import FAILED, PASSED, SHORT, SKIPPED, Report

BENCH = Path(__file__).resolve().parents[2] / "bench"
Sides = dict[str, Sequence[object]]  # the command of each


@dataclass
class Workload:
    name: str
    target: float
    text: str


def read_workloads(path: Path) -> list[Workload]:
    rows = [line.split(maxsplit=2) for line in path.read_text().splitlines() if line and not line.startswith("#")]
    return [Workload(name, float(target), text) for name, target, text in rows]


def run_timing(report: Report, name: str, program: Path) -> str:
    result = report.run([program, "cuda"], 60)
    report.add(name, PASSED if result.ok else FAILED, result.output if result.ok else result.tail())
    return result.output


def time_copies(report: Report, programs: Path) -> float | None:
    """Returns the bandwidth of a copy within the device, in bytes a second."""
    output = run_timing(report, "pageable and pinned", programs / "time_copies")
    bandwidth = re.search(r"read plus written: (\S+) GB/s", output)
    return float(bandwidth[1]) * 1e9 if bandwidth else None


def time_memory(report: Report, programs: Path) -> float | None:
    """Returns what `time_copies` does."""
    run_timing(report, "pool against cudaMalloc", programs / "time_allocators")
    return time_copies(report, programs)


def best_times(
    report: Report, sides: Sides, texts: list[str], rounds: int, seconds: float, limit: int = 90
) -> dict[str, list[float]]:
    """The sides take turns, and each keeps its best. One that fails is reported and left out."""
    best: dict[str, list[float]] = {}
    for round_number in range(rounds):
        for side, command in list(sides.items()):
            if round_number > 0 and (side == "CPU" or side not in best):
                continue
            result = report.run([*command, *texts], limit, {"BENCH_SECONDS": str(seconds)})
            times = [float(line) for line in re.findall(r"(?m)^\d[\d.e+-]*$", result.output)]
            if result.ok and len(times) == len(texts):
                best[side] = [min(pair) for pair in zip(times, best.get(side, times), strict=True)]
            else:
                report.add(f"timing of {side}", FAILED if side == "GPU" else SKIPPED, result.tail())
    return best


def speed_table(workloads: list[Workload], times: dict[str, list[float]], bandwidth: float | None) -> tuple[str, str]:
    """Returns the outcome, and the table."""
    lines = ["| workload | GPU µs | CPU µs | PyTorch µs | figure | target |", "| --- | --- | --- | --- | --- | --- |"]
    ratios = []
    for row, workload in enumerate(workloads):
        ours = times["GPU"][row]
        if workload.text.startswith("add "):
            moved = 12 * int(workload.text.split()[-1])
            ratio, unit = (moved / ours / bandwidth if bandwidth else None), " of the copy bandwidth"
        else:
            ratio, unit = (times["PyTorch"][row] / ours if "PyTorch" in times else None), " times PyTorch"
        ratios.append(None if ratio is None else ratio >= workload.target)
        cells = [f"{times[side][row] * 1e6:.1f}" if side in times else "-" for side in ("GPU", "CPU", "PyTorch")]
        cells.append("-" if ratio is None else f"{ratio:.2f}{unit}")
        cells.append(f"{workload.target:g}, " + {None: "not measured", True: "met", False: "missed"}[ratios[-1]])
        lines.append(f"| {workload.name} | {' | '.join(cells)} |")
    return SHORT if False in ratios else SKIPPED if None in ratios else PASSED, "\n".join(lines)


def sides_on_gpu(report: Report, programs: Path, python: str) -> tuple[Sides, str]:
    """Returns them, and a sentence on the peer."""
    sides: Sides = {"GPU": [programs / "time_device", "cuda"]}
    probe = "import torch; assert torch.cuda.is_available(); print('PyTorch', torch.__version__)"
    pytorch = re.search(r"(?m)^PyTorch \S+", report.run([python, "-c", probe], 60).output)
    if not pytorch:
        return sides, f"{python} has no PyTorch with CUDA."
    sides["PyTorch"] = [python, "-B", BENCH / "peers/time_pytorch.py", "--device", "cuda"]
    return sides, f"{pytorch[0]}, in eager mode. TF32 is off on both sides."


def add_table(
    report: Report, peer: str, workloads: list[Workload], times: dict[str, list[float]], bandwidth: float | None
) -> None:
    if "GPU" in times:
        outcome, table = speed_table(workloads, times, bandwidth)
        report.add("speed", outcome, f"{peer}\n\n{table}")


def time_workloads(
    report: Report, programs: Path, python: str, workloads: list[Workload], bandwidth: float | None
) -> None:
    sides, peer = sides_on_gpu(report, programs, python)
    sides["CPU"] = [programs / "time_device", "cpu"]
    times = best_times(report, sides, [workload.text for workload in workloads], rounds=2, seconds=1)
    add_table(report, peer, workloads, times, bandwidth)


def time_large_models(report: Report, programs: Path, python: str) -> None:
    """A step takes a tenth of a second or more and hardly varies, so a few of them are enough."""
    workloads = read_workloads(BENCH / "gpu_large_workloads.txt")
    sides, peer = sides_on_gpu(report, programs, python)
    times = best_times(report, sides, [workload.text for workload in workloads], rounds=1, seconds=0.25)
    add_table(report, peer, workloads, times, None)

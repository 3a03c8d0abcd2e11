"""Timings of the large compiled steps in bfloat16, beside PyTorch in eager mode and through torch.compile."""

from __future__ import annotations

import os
from pathlib import Path

from building import ROOT
from report import PASSED, SHORT, SKIPPED, Report
from speed import BENCH, best_times, read_workloads, sides_on_gpu

COLUMNS = ("GPU", "PyTorch", "torch.compile")


def find_cifar10() -> str:
    """The folder with its batches, beside the fetched sources or where ./run cifar10 puts them. Empty if neither."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    for folder in (ROOT / ".gpu-check/cifar10", cache / "gradwell/cifar10"):
        if all((folder / f"data_batch_{number}.bin").is_file() for number in range(1, 6)):
            return str(folder)
    return ""


def time_compiled_steps(report: Report, programs: Path, python: str) -> None:
    """Each step has its own processes and row, since torch.compile takes a minute or more for each."""
    sides, peer = sides_on_gpu(report, programs, python)
    if "PyTorch" in sides:
        sides["torch.compile"] = [*sides["PyTorch"], "--compile"]
    images = os.environ["BENCH_CIFAR10"] = os.environ.get("BENCH_CIFAR10") or find_cifar10()
    for workload in read_workloads(BENCH / "gpu_compiled_workloads.txt"):
        against, text = workload.text.split(maxsplit=1)
        times = {side: each[0] for side, each in best_times(report, sides, [text], 1, 0.25, limit=180).items()}
        if "GPU" not in times:
            continue
        if against == "seconds":
            figure, is_met = f"{times['GPU']:.2f} s", times["GPU"] <= workload.target
        elif against in times:
            ratio = times[against] / times["GPU"]
            figure, is_met = f"{ratio:.2f} times {against}", ratio >= workload.target
        else:
            figure, is_met = f"{against} was not measured", None
        cells = ", ".join(f"{side} {times[side] * 1e3:.3f} ms" for side in COLUMNS if side in times)
        if text.startswith("recipe"):
            figure += " on CIFAR-10" if images else " on random images"
        outcome = SKIPPED if is_met is None else PASSED if is_met else SHORT
        report.add(workload.name, outcome, f"{peer}\n\n{cells}: {figure}; the target is {workload.target:g}.")

"""Builds the CUDA back end, proves it on this machine's GPU, times it, and writes one report. It needs no network."""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import itertools
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

import building
import speed
import stages
from report import OutOfTime, Report
from sources import fetch_googletest

BUILD = building.ROOT / "build/gpu-check"


def why_no_gpu() -> str | None:
    """Asks the driver, to spare a build that could not be run."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "no NVIDIA driver is installed"
    count = ctypes.c_int(0)
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return None if count.value > 0 else f"the NVIDIA driver shows none (its status is {status})"


def check(context: stages.Context) -> None:
    report = context.report
    with contextlib.suppress(OutOfTime, KeyboardInterrupt):
        with report.stage("build"):
            if not building.configure(report, context.folder, context.python):
                return
            unbuilt = building.build(report, context.folder, stages.programs_of(report.chosen))
        stages.run(context, unbuilt)


def set_aside(report: Path) -> None:
    """Keeps an earlier run's report as report.1.md, report.2.md and so on, since it has the stages that this omits."""
    if report.is_file() and not report.is_symlink():
        names = (report.with_suffix(f".{number}{report.suffix}") for number in itertools.count(1))
        report.rename(next(name for name in names if not name.exists()))


def stage_names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    for name in names:
        if name not in stages.NAMES:
            raise argparse.ArgumentTypeError(f'there is no stage "{name}". The stages are {", ".join(stages.NAMES)}')
    return names


def main(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="./run gpu-check", description=__doc__)
    parser.add_argument("--fetch", action="store_true", help="put GoogleTest's sources in .gpu-check, and stop")
    parser.add_argument(
        "--only",
        type=stage_names,
        action="extend",
        metavar="STAGE",
        help=f"build and run only these stages; repeat it, or use commas: {', '.join(stages.NAMES)}",
    )
    parser.add_argument("--report", type=Path, default=BUILD / "report.md", help="by default build/gpu-check/report.md")
    parser.add_argument("--python", default=sys.executable, help="the Python that has PyTorch, or NVIDIA's wheels")
    parser.add_argument("--minutes", type=float, default=9.5, help="the time for everything, by default 9.5")
    arguments = parser.parse_args(words)
    if arguments.fetch:
        folder = building.GOOGLETEST
        fetched = fetch_googletest(folder)
        print(f"gpu-check: GoogleTest is in {folder}" if fetched else "gpu-check: could not fetch GoogleTest")
        return 0 if fetched else 1
    chosen = stages.choose(arguments.only or [])
    if "devices" in chosen and (why := why_no_gpu()):
        print(f"gpu-check: there is no GPU: {why}. Nothing was checked.", file=sys.stderr)
        return 1
    # As Ctrl-C does, this ends the running command and prints how to go on.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    set_aside(arguments.report)
    report = Report(arguments.report, 60 * arguments.minutes, stages.NAMES, chosen)
    check(stages.Context(report, BUILD, arguments.python, speed.BENCH / "gpu_workloads.txt"))
    return 0 if report.finish() else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

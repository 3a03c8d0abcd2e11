"""Builds the programs that the chosen stages run. CMake leaves alone those that are up to date."""

from __future__ import annotations

import math
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from report import FAILED, PASSED, Report

ROOT = Path(__file__).resolve().parents[2]
GOOGLETEST = ROOT / ".gpu-check/googletest"


def configure(report: Report, folder: Path, python: str) -> bool:
    options = ["CMAKE_BUILD_TYPE=Release", "CMAKE_CUDA_FLAGS=-lineinfo", "FETCHCONTENT_FULLY_DISCONNECTED=ON"]
    options += ["GRADWELL_CUDA=ON", "GRADWELL_GPU_CHECK=ON", "GRADWELL_BUILD_EXAMPLES=OFF", "GRADWELL_INSTALL=OFF"]
    options += [f"GRADWELL_PYTHON={python}"]
    if GOOGLETEST.exists():
        options += [
            "CMAKE_DISABLE_FIND_PACKAGE_GTest=ON",
            f"FETCHCONTENT_SOURCE_DIR_GTEST={GOOGLETEST}",
            "BUILD_GMOCK=OFF",
        ]
    generator = ["-GNinja"] if shutil.which("ninja") and not (folder / "CMakeCache.txt").exists() else []
    result = report.run(["cmake", "-S", ROOT, "-B", folder, *generator, *(f"-D{each}" for each in options)], 120)
    if not result.ok:
        advice = "\n\nRun `./run gpu-check --fetch` first." if "GTest" in result.output else ""
        report.add("configure", FAILED, result.tail() + advice)
        return False
    report.add("configure", PASSED, "\n".join(re.findall(r"(?m)^-- (gradwell: the CUDA.*)", result.output)))
    return True


def build(report: Report, folder: Path, programs: Sequence[Path]) -> list[Path]:
    """Returns those that failed to build. Every other program is up to date, or absent if it has no target."""
    targets = re.findall(r"\w+", report.run(["cmake", "--build", folder, "--target", "help"], 60).output)
    for program in programs:
        if program.name not in targets:  # as where NCCL is missing
            (folder / program).unlink(missing_ok=True)
    programs = [program for program in programs if program.name in targets]
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or len(os.sched_getaffinity(0))
    command = ["cmake", "--build", folder, "--parallel", jobs, "--target"]

    names = [program.name for program in programs]
    if report.run([*command, *names], math.inf).ok:
        report.add(", ".join(names), PASSED)
        return []
    # One at a time, so that a program that does not build costs only the stages that run it.
    failed = []
    for program in programs:
        result = report.run([*command, program.name], math.inf)
        report.add(program.name, PASSED if result.ok else FAILED, "" if result.ok else result.tail())
        if not result.ok and program == programs[0]:
            return programs  # the first is little more than the back end, which all of them link
        failed += [] if result.ok else [program]
    return failed

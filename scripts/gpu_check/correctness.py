"""The tests on the device, plain and under compute-sanitizer."""

from __future__ import annotations

import math
import re
from pathlib import Path

from process import Result
from report import FAILED, PASSED, SKIPPED, UNFINISHED, OutOfTime, Report

# By stage. A process for each group, since some faults of a GPU last until the process ends.
GROUPS = {
    "assumptions": {"CUDA behaves as the emulator assumes": "Assumptions.*"},
    "ops": {
        "elementwise": "Elementwise/*:Math/*",
        "views, reductions and products": "Structure/*",
        "losses": "Losses/*",
        "special functions, gates and more losses": "Functions/*:SpecialValues.*",
        "arranging, searching and Python's indexing": "Arranging/*:PythonIndexing.*",
        "indexing, ordering and chains": "Indexing/*:Chains/*",
        "convolution, pooling and norms": "Images/*",
        "lines, volumes, resizing and sampling": "Volumes/*:VolumeLayers.*:AdaptiveMaxPool.*:GridSample.*",
        "attention": "Attention/*",
        "linear algebra": "Solvers/*:Solvers.*:Decompositions.*",
        "complex tensors and Fourier transforms": "Fft*",
    },
    "models": {"sequence layers, half types and compression": "Attention.*:Halves.*:Autocast.*:Quantize.*:Prune.*"},
    "training": {"training follows the CPU": "Training.*"},
    "compile": {"compiled steps, graphs and generated kernels": "Compile*:RandomPrograms.*"},
}
NAMED = ":".join(tests for groups in GROUPS.values() for tests in groups.values())
GROUPS["kernels"] = {"kernels, streams and errors": f"*-{NAMED}"}

OWN_KERNELS = ["--kernel-name", "kns=gradwell"]  # for the tools that need not see what cuBLAS writes
SHARING = "*/sum3:*/argmax4:*/softmax4:*/cross_entropy_weighted_smoothed_mean:Optimizers.Reach*:Faults.A*:Dropout.*"
SHARING += ":*/batch_norm_relu:Attention.Tiles*:Attention.Few*:Norms.OfEverySweep*:Decoding.*"
EDGES = "Kernels.Views*:Kernels.R*:Kernels.Casts*:Optimizers.Reach*:Faults.*:Loader.*:Compile.Trains*"
EDGES += ":Quantize.Int8*:Halves.*:Autocast.*:Attention.Tiles*:Attention.Few*:FusedAttention.Agrees*"
# Each tool's options, its tests, and its seconds in a whole run.
SANITIZED: dict[str, tuple[list[str], str, float]] = {
    "racecheck": (OWN_KERNELS, SHARING, 90),
    "synccheck": (OWN_KERNELS, SHARING, 20),
    "initcheck": ([], SHARING, 20),
    "memcheck": ([], f"*/Table.*:{EDGES}", math.inf),
}
SANITIZER_ERROR = r"(?m)^========= +(?!COMPUTE-SANITIZER)\w|FAILED"


def add_tests(report: Report, name: str, result: Result) -> None:
    passed = re.search(r"\[  PASSED  \] ([1-9]\d*) test", result.output)
    if result.ok and passed:
        skipped = re.search(r"\[  SKIPPED \] (\d+) test", result.output)
        report.add(name, PASSED, f"Tests passed: {passed[1]}." + (f" Skipped: {skipped[1]}." if skipped else ""))
    else:
        report.add(name, FAILED, result.tail())


def run_tests(report: Report, program: Path, groups: dict[str, str]) -> None:
    for name, tests in groups.items():
        add_tests(report, name, report.run([program, "--gtest_brief=1", f"--gtest_filter={tests}"], 120))


def run_ranks(report: Report, programs: Path, gpus: int, launcher: str | None) -> None:
    alone, together = "NCCL with one rank", "data-parallel training on two GPUs"
    if (programs / "gpu_link_tests").exists():
        run_tests(report, programs / "gpu_link_tests", {alone: "*"})
    else:
        report.add(alone, SKIPPED, "NCCL was not found.")
    if launcher is None or not (programs / "gpu_rank_tests").exists():
        report.add(together, SKIPPED, "It needs MPI and NCCL.")
        return
    tests = [programs / "gpu_rank_tests", "cuda", 60, "--gtest_brief=1", "--gtest_color=no"]
    as_root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    if gpus >= 2:
        add_tests(report, together, report.run([launcher, "-n", 2, *tests], 120, as_root))
        return
    report.add(together, SKIPPED, "There is one GPU.")
    result = report.run([launcher, "-n", 1, *tests, "--gtest_filter=*Follows*:Collectives.*-*Refuse*"], 60, as_root)
    add_tests(report, "a job of one rank", result)


def run_sanitized(report: Report, program: Path, sanitizer: str | None, tool: str) -> None:
    name = "compute-sanitizer"
    if sanitizer is None:
        report.add(name, SKIPPED, "It is not installed.")
        return
    options, tests, seconds = SANITIZED[tool]
    # The back end checks every status itself, and expects some, such as an event that is not ready.
    command = [sanitizer, f"--tool={tool}", "--error-exitcode=9", "--report-api-errors=no", *options]
    environment = {"GRADWELL_NO_CACHE": "1", "GRADWELL_BRIEF_TABLE": "1"}
    if report.is_partial:
        seconds = math.inf  # or a tool that was unfinished in a whole run could never finish
    try:
        result = report.run([*command, program, f"--gtest_filter={tests}"], seconds, environment)
    except OutOfTime as cut:
        result = cut.result  # it may have found an error by then
    if "Device not supported" in result.output:
        report.add(name, SKIPPED, "It does not support this device.")
    elif result.status is None and not re.search(SANITIZER_ERROR, result.output):
        started = re.findall(r"\[ RUN      \] (\S+)", result.output)
        progress = f"It passed {len(started) - 1} tests, and was in {started[-1]}." if started else "No test began."
        report.add(name, UNFINISHED, f"The time ran out. {progress}")
    else:
        add_tests(report, name, result)

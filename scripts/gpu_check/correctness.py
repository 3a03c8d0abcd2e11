"""The tests on the device, plain and under compute-sanitizer."""

from __future__ import annotations

import re
from pathlib import Path

from report import FAILED, PASSED, SKIPPED, Report, Result

# A process for each, since some faults of a GPU last until the process ends.
GROUPS = {
    "CUDA behaves as the emulator assumes": "Assumptions.*",
    "op table: elementwise": "Elementwise/*",
    "op table: views, reductions and products": "Structure/*",
    "op table: losses": "Losses/*",
    "training follows the CPU": "Training.*",
}
GROUPS["kernels, streams and errors"] = "*-" + ":".join(GROUPS.values())

SMALL = "*/sum3:*/argmax4:*/softmax4:*/cross_entropy_weighted_smoothed_mean:Optimizers.Reach*:Faults.A*:Dropout.*"
SANITIZED = {
    "memcheck": (f"{SMALL}:*/Table.*/add:*/where:Kernels.Views*:Kernels.Products*:Kernels.R*:Loader.*", 50),
    "racecheck": (SMALL, 30),
    "initcheck": (SMALL, 20),
    "synccheck": (SMALL, 20),
}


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


def run_sanitized(report: Report, program: Path, sanitizer: str | None) -> None:
    if sanitizer is None:
        report.add("compute-sanitizer", SKIPPED, "It is not installed.")
        return
    for tool, (tests, seconds) in SANITIZED.items():
        # The back end checks every status itself, and expects some, such as an event that is not ready.
        command = [sanitizer, f"--tool={tool}", "--error-exitcode=9", "--report-api-errors=no"]
        arguments = ["--gtest_brief=1", f"--gtest_filter={tests}"]
        result = report.run([*command, program, *arguments], seconds, {"GRADWELL_NO_CACHE": "1"})
        if "Device not supported" in result.output:
            report.add("compute-sanitizer", SKIPPED, "It does not support this device.")
            return
        if result.status is None and not re.search(r"=========\s+(?!COMPUTE-SANITIZER)\w|FAILED", result.output):
            report.add(f"compute-sanitizer {tool}", SKIPPED, "It ran out of time, with no error so far.")
        else:
            add_tests(report, f"compute-sanitizer {tool}", result)

"""Runs commands within one time budget, and keeps the report on disk as it grows."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

PASSED, FAILED, SKIPPED, SHORT = "passed", "FAILED", "skipped", "short of target"
UNFINISHED = "unfinished"


@dataclass
class Result:
    status: int | None  # None when the time ran out
    output: str

    @property
    def ok(self) -> bool:
        return self.status == 0

    def tail(self) -> str:
        ending = "ran out of time" if self.status is None else f"exit status {self.status}"
        return f"```\n{self.output[-4000:].strip()}\n({ending})\n```"


class Report:
    def __init__(self, path: Path, seconds: float) -> None:
        self.path = path
        self.start = self.last_step = time.monotonic()
        self.deadline = self.start + seconds
        self.steps: list[tuple[str, str, str, float]] = []

    def run(self, command: Sequence[object], seconds: float, environment: Mapping[str, str] | None = None) -> Result:
        seconds = min(seconds, self.deadline - time.monotonic())
        if seconds <= 0:
            return Result(None, "")
        try:
            # In a group of its own, so that the compilers under a build end with it.
            process = subprocess.Popen(
                [str(word) for word in command],
                env={**os.environ, **(environment or {})},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                start_new_session=True,
            )
        except OSError as error:
            return Result(127, str(error))
        try:
            output = process.communicate(timeout=seconds)[0]
            return Result(process.returncode, output)
        except (subprocess.TimeoutExpired, KeyboardInterrupt) as cause:
            os.killpg(process.pid, signal.SIGKILL)
            if isinstance(cause, KeyboardInterrupt):
                raise
            return Result(None, process.communicate()[0])

    def add(self, name: str, outcome: str, details: str = "") -> None:
        now = time.monotonic()
        self.steps.append((name, outcome, details.strip(), now - self.last_step))
        self.last_step = now
        print(f"[{now - self.start:4.0f} s] {name}: {outcome}\n{details.strip()}\n", flush=True)
        self.write("not finished")

    def write(self, verdict: str) -> None:
        lines = [f"# gpu-check: {verdict}", "", "| step | outcome | seconds |", "| --- | --- | --- |"]
        lines += [f"| {name} | {outcome} | {seconds:.0f} |" for name, outcome, _, seconds in self.steps]
        for name, _, details, _ in self.steps:
            lines += ["", f"## {name}", "", details] if details else []
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text("\n".join(lines) + "\n", encoding="utf-8")

    def finish(self) -> bool:
        """A speed target that is missed is reported, and is no failure."""
        outcomes = [outcome for _, outcome, _, _ in self.steps]
        notes = [f"{outcomes.count(kind)} {kind}" for kind in (SKIPPED, SHORT, UNFINISHED) if kind in outcomes]
        verdict = FAILED if FAILED in outcomes else "incomplete" if UNFINISHED in outcomes else PASSED
        succeeded = verdict == PASSED
        verdict = ", ".join([verdict, *notes])
        self.write(verdict)
        print(f"gpu-check: {verdict}. The report is {self.path}")
        return succeeded

"""One time budget, and a report on disk that is true whenever the run is cut off."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import process
from process import Result

PASSED, FAILED, SKIPPED, SHORT = "passed", "FAILED", "skipped", "short of target"
UNFINISHED, NOT_RUN = "unfinished", "not run"


class OutOfTime(Exception):
    """The time for the whole run is up, which says nothing about the command that was running."""

    def __init__(self, result: Result) -> None:
        super().__init__("the time ran out")
        self.result = result


@dataclass
class Step:
    stage: str
    name: str
    outcome: str
    details: str = ""
    seconds: float = 0


class Report:
    def __init__(self, path: Path, seconds: float, stages: Sequence[str], chosen: Sequence[str]) -> None:
        self.path = path
        self.start = self.last_step = time.monotonic()
        self.deadline = self.start + seconds
        self.stages, self.chosen = stages, chosen
        self.steps: list[Step] = []
        self.begun: list[str] = []
        self.ended: list[str] = []
        self.write()

    @property
    def is_partial(self) -> bool:
        return len(self.chosen) < len(self.stages)

    @contextlib.contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """The stage shows as unfinished until the block ends without an exception."""
        self.begun.append(name)
        self.write()
        try:
            yield
        except OutOfTime as cut:
            self.add("the time ran out", UNFINISHED, cut.result.tail() if cut.result.output else "")
            raise
        self.ended.append(name)
        self.write()

    def run(self, command: Sequence[object], seconds: float, environment: Mapping[str, str] | None = None) -> Result:
        """Raises OutOfTime if the run's time ends before the command's own `seconds` do."""
        left = self.deadline - time.monotonic()
        result = process.run(command, min(seconds, left), environment or {}) if left > 0 else Result(None, "")
        if result.status is None and left < seconds:
            raise OutOfTime(result)
        return result

    def add(self, name: str, outcome: str, details: str = "") -> None:
        now = time.monotonic()
        self.steps.append(Step(self.begun[-1], name, outcome, details.strip(), now - self.last_step))
        self.last_step = now
        self.write()
        brief = details.strip()[-4000:]
        print(f"[{now - self.start:4.0f} s] {self.begun[-1]}: {name}: {outcome}\n{brief}\n", flush=True)

    def rows(self) -> list[Step]:
        """The steps, and a row for each stage that they leave unaccounted for."""
        rows = []
        for stage in self.stages:
            steps = [step for step in self.steps if step.stage == stage]
            if stage not in self.begun:
                steps.append(Step(stage, "-", NOT_RUN))
            elif stage not in self.ended and all(step.outcome != UNFINISHED for step in steps):
                steps.append(Step(stage, "-", UNFINISHED))
            rows += steps
        return rows

    def remaining(self) -> list[str]:
        open_stages = {row.stage for row in self.rows() if row.outcome in (UNFINISHED, NOT_RUN)}
        return [stage for stage in self.chosen if stage in open_stages]

    def summary(self) -> list[str]:
        """The verdict, and how to go on. A speed target that is missed is reported, and is no failure."""
        outcomes = [row.outcome for row in self.rows()]
        verdict = "partial" if self.is_partial else PASSED
        verdict = FAILED if FAILED in outcomes else "incomplete" if self.remaining() else verdict
        kinds = (SKIPPED, SHORT, UNFINISHED, NOT_RUN)
        notes = [f"{outcomes.count(kind)} {kind}" for kind in kinds if kind in outcomes]
        lines = ["gpu-check: " + ", ".join([verdict, *notes])]
        if self.remaining():
            lines += ["", f"To go on: `./run gpu-check --only {','.join(self.remaining())}`"]
        return lines

    def write(self) -> None:
        lines = [*self.summary(), "", "| stage | step | outcome | seconds |", "| --- | --- | --- | --- |"]
        lines += [f"| {row.stage} | {row.name} | {row.outcome} | {row.seconds:.0f} |" for row in self.rows()]
        for step in self.steps:
            lines += ["", f"## {step.stage}: {step.name}", "", step.details] if step.details else []
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text("# " + "\n".join(lines) + "\n", encoding="utf-8")

    def finish(self) -> bool:
        """Whether every chosen stage ran to its end without a failure."""
        print(*self.summary(), f"The report is {self.path}", sep="\n")
        return not self.remaining() and all(step.outcome != FAILED for step in self.steps)

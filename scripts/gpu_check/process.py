"""Runs one command, and ends it and its children when its time is up."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass
class Result:
    status: int | None  # None when the time ran out
    output: str

    @property
    def ok(self) -> bool:
        return self.status == 0

    def tail(self) -> str:
        ending = "ran out of time" if self.status is None else f"exit status {self.status}"
        # Room for hundreds of failed tests, since the machine may be gone before a second run.
        return f"```\n{self.output[-200_000:].strip()}\n({ending})\n```"


def end_group(process: subprocess.Popen[bytes]) -> None:
    """SIGTERM comes first, so that Ninja or Make ends its compilers and deletes their half-written files."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
        for _ in range(100):
            time.sleep(0.02)
            process.poll()
            os.killpg(process.pid, 0)  # raises once the last member has gone
        os.killpg(process.pid, signal.SIGKILL)


def run(command: Sequence[object], seconds: float, environment: Mapping[str, str]) -> Result:
    # A file, since a pipe stays open as long as any descendant lives.
    with tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                [str(word) for word in command],
                env={**os.environ, **environment},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                preexec_fn=os.setpgrp,  # not a session of its own, which would outlive a job that is killed
            )
        except OSError as error:
            return Result(127, str(error))
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            size = os.fstat(output.fileno()).st_size  # a command's complaints at being ended are no findings
            if process.returncode is None:
                end_group(process)
        output.seek(0)
        return Result(status, output.read(size).decode(errors="replace"))

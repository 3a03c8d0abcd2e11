"""GoogleTest's sources, which are all that the check needs beyond the CUDA toolkit, cuDNN, CMake and a compiler."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
from pathlib import Path

DEBIAN_FOLDER = Path("usr/src/googletest")


def succeeds(command: list[str], folder: Path) -> bool:
    return shutil.which(command[0]) is not None and subprocess.run(command, cwd=folder, check=False).returncode == 0


def find_googletest(scratch: Path) -> Path | None:
    """From Debian's package, installed or not, or else from its makers."""
    if ("/" / DEBIAN_FOLDER / "CMakeLists.txt").exists():
        return "/" / DEBIAN_FOLDER
    if succeeds(["apt-get", "download", "googletest"], scratch):
        packages = [str(path) for path in scratch.glob("googletest*.deb")]
        if succeeds(["dpkg-deb", "--extract", *packages, "."], scratch):
            return scratch / DEBIAN_FOLDER
    clone = ["git", "clone", "--depth=1", "--branch=v1.14.0", "https://github.com/google/googletest.git", "clone"]
    return scratch / "clone" if succeeds(clone, scratch) else None


def fetch_googletest(target: Path) -> bool:
    if (target / "CMakeLists.txt").exists():
        return True
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        found = find_googletest(Path(scratch))
        if found is None:
            return False
        # Renamed last, so that a copy that is cut short is never taken for a whole one.
        shutil.copytree(found, Path(scratch) / "whole", ignore=shutil.ignore_patterns(".git"))
        (Path(scratch) / "whole").rename(target)
    return True

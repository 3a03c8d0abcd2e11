"""Builds and runs the programs of a comparison."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
BUILD = ROOT / "build" / "peers"
PREFIX = Path(sys.prefix)

COMPILE = [os.environ.get("CXX", "g++"), "-std=c++20", "-O2"]
GRADWELL_FLAGS = [f"-I{ROOT}/include"]
# The peers need the environment's newer C++ runtime, which the system's linker does not know.
PEER_FLAGS = [f"-L{PREFIX}/lib", f"-Wl,-rpath,{PREFIX}/lib", "-Wl,--allow-shlib-undefined"]
TORCH_FLAGS = [f"-I{PREFIX}/include", f"-I{PREFIX}/include/torch/csrc/api/include", *PEER_FLAGS]
TORCH_FLAGS += ["-ltorch", "-ltorch_cpu", "-lc10"]

# Without a malloc that keeps its pages, PyTorch looks much slower than it is.
KEEP_PAGES = "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184"
# gradwell's pool uses huge pages, so the peers get them too where tensors are large.
HUGE_PAGES = ":glibc.malloc.hugetlb=1"


def compile_program(source: Path, program: Path, flags: list[str]) -> float:
    """Returns the seconds that it took."""
    start = time.perf_counter()
    subprocess.run(
        [*COMPILE, str(source), "-o", str(program), *flags], check=True, env=os.environ | {"CCACHE_DISABLE": "1"}
    )
    return time.perf_counter() - start


def show_time(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms" if seconds >= 2e-3 else f"{seconds * 1e6:.4g} µs"


def built(source: str, program: Path, flags: list[str]) -> list[str]:
    """The program's command. It is built again if a source or the environment has changed."""
    headers = (ROOT / "include").rglob("*") if flags == GRADWELL_FLAGS else []
    newest = max(
        path.stat().st_mtime for path in [HERE / source, *HERE.parent.rglob("*.hpp"), PREFIX / "conda-meta", *headers]
    )
    if not program.exists() or program.stat().st_mtime < newest:
        print(f"building {program.name}", file=sys.stderr)
        compile_program(HERE / source, program, flags)
    return [str(program)]


def output_of(command: list[str], settings: dict[str, str]) -> tuple[str, float]:
    """What it prints, and its peak resident memory in MB. Its chatter is shown only if it fails."""
    # These would hold OpenBLAS to an older processor's kernels.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")} | settings
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        with subprocess.Popen(command, env=environment, stdout=out, stderr=errors) as process:
            _, status, usage = os.wait4(process.pid, 0)
        out.seek(0)
        errors.seek(0)
        if status != 0:
            sys.exit(f"{errors.read()}peers: this ended with {os.waitstatus_to_exitcode(status)}: {' '.join(command)}")
        return out.read(), usage.ru_maxrss * 1024 / 1e6


def best_times(
    commands: dict[str, list[str]], tunables: str, rounds: int, settings: dict[str, str]
) -> dict[str, list[float]]:
    """Runs the sides in turns, and gives the best of each time that they print. The peers get the tunables."""
    runs: dict[str, list[list[float]]] = {side: [] for side in commands}
    for _ in range(rounds):
        for side, command in commands.items():
            malloc = {} if side.startswith("gradwell") else {"GLIBC_TUNABLES": tunables}
            runs[side].append([float(line) for line in output_of(command, settings | malloc)[0].split()])
    return {side: [min(times) for times in zip(*each, strict=True)] for side, each in runs.items()}


def best_seconds(commands: dict[str, list[str]], tunables: str, rounds: int) -> dict[str, float]:
    return {side: times[0] for side, times in best_times(commands, tunables, rounds, {}).items()}


def peak_megabytes(command: list[str]) -> float:
    """Of a short run, with the malloc that gives its pages back."""
    return output_of(command, {"BENCH_SECONDS": "0.05"})[1]


def peak_tensor_megabytes(command: list[str]) -> float:
    """Of one iteration of gradwell's side, weights and optimizer state included."""
    return float(output_of([command[0], "--peak", *command[1:]], {})[0]) / 1e6


def print_row(name: str, best: dict[str, float], ratio: float, target: float | None) -> None:
    """`best` may have other sides too, which get a line of their own."""
    columns = ("gradwell", "PyTorch", "libtorch")
    line = f"{name:<20}" + "".join(f"{show_time(best[side]) if side in best else '':>11}" for side in columns)
    line += f"{ratio:>8.2f}x" + ("" if target is None else f"{target:>8.2f}x" + "  short" * (ratio < target))
    others = ", ".join(f"{side} {show_time(seconds)}" for side, seconds in best.items() if side not in columns)
    print(line + (f"\n  {others}" if others else ""), flush=True)


def print_peaks(commands: dict[str, list[str]]) -> None:
    peaks = (f"{side} {peak_megabytes(command):.0f}" for side, command in commands.items())
    print(f"  peak resident MB: {', '.join(peaks)}", flush=True)

"""Times gradwell and its peers in turns, and prints the ratios. `./run peers` starts it in the peers' environment."""

import argparse
import math
import subprocess
import sys

import language
from growth import growth
from harness import (
    BUILD,
    GRADWELL_FLAGS,
    HERE,
    PREFIX,
    ROOT,
    TORCH_FLAGS,
    best_seconds,
    compile_program,
    peak_tensor_megabytes,
    print_peaks,
    print_row,
)
from sides import EAGER, OTHERS, RIVALS, applies, command_of
from single_ops import LISTS, compare_ops
from sweep import sweep
from workloads import Workload, read_workloads


def compare_speed(workload: Workload, peers: list[str], rounds: int, shows_memory: bool) -> None:
    commands = {
        side: [*command_of(side), workload.eager_text if side == EAGER else workload.text]
        for side in ["gradwell", *RIVALS, *(side for side in OTHERS if side in peers or side == EAGER)]
        if applies(side, workload)
    }
    best = best_seconds(commands, workload.tunables, rounds)
    rivals = [EAGER] if workload.is_compiled and workload.kind == "chain" else RIVALS
    print_row(
        workload.name, best, min(best[side] for side in rivals if side in best) / best["gradwell"], workload.target
    )
    if rivals != RIVALS:
        print("  the ratio is over gradwell's eager mode")
    if workload.is_one_product:
        print(f"  GFLOP/s: {', '.join(f'{side} {workload.gigaflops(seconds):.1f}' for side, seconds in best.items())}")
    if shows_memory:
        print_peaks({side: command for side, command in commands.items() if side != "peak"})
    if shows_memory and workload.is_compiled:
        ours, eager = (peak_tensor_megabytes(commands[side]) for side in ("gradwell", EAGER))
        print(f"  peak MB of tensors: {ours:.1f}, against {eager:.1f} in eager mode ({ours / eager - 1:+.0%})")


def compare_builds(rounds: int) -> None:
    ours = theirs = lean = math.inf
    program = BUILD / "mnist_gradwell"
    for _ in range(rounds):
        ours = min(ours, compile_program(ROOT / "tests/api/mnist.cpp", program, [*GRADWELL_FLAGS, "-lz"]))
        flags = [*GRADWELL_FLAGS, "-c", "-DGRADWELL_PRECOMPILED"]
        lean = min(lean, compile_program(ROOT / "tests/api/mnist.cpp", BUILD / "mnist.o", flags))
        theirs = min(theirs, compile_program(HERE / "mnist_libtorch.cpp", BUILD / "mnist_libtorch", TORCH_FLAGS))
    subprocess.run(["strip", str(program)], check=True)
    print(f"build of the MNIST program: gradwell {ours:.1f} s, libtorch {theirs:.1f} s, ratio {theirs / ours:.2f}x")
    print(f"  target 2.00x; gradwell's stripped program is {program.stat().st_size / 1e6:.2f} MB")
    print(f"  its file alone, for gradwell::precompiled: {lean:.1f} s, ratio {theirs / lean:.2f}x")


def parse_arguments(names: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./run peers",
        description="Compare gradwell's speed with its peers'.",
        epilog="Three more names are not in a plain run: sweep times 200 random shapes of single ops, ops times each "
        "op at a million elements, and growth times each workload at ten times its size.",
    )
    parser.add_argument(
        "workloads",
        nargs="*",
        default=names,
        help=f'any of {", ".join(names)}, or a workload in quotes, such as "matmul none 300 200 100"',
    )
    parser.add_argument("--peers", default=",".join(OTHERS[1:]), help="beside PyTorch and libtorch: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="each side keeps its best of so many (%(default)s)")
    parser.add_argument("--no-memory", action="store_true", help="leave out the runs for peak memory")
    parser.add_argument("--seed", type=int, default=0, help="of the sweep")
    arguments = parser.parse_intermixed_args()
    arguments.peers = [peer for peer in arguments.peers.split(",") if peer]
    for name in arguments.workloads:
        if name not in [*names, "sweep", "ops", "growth"] and len(name.split()) < 3:
            parser.error(f"there is no workload named {name}")
    for peer in set(arguments.peers) - set(OTHERS):
        parser.error(f"there is no peer named {peer}")
    if arguments.rounds < 1:
        parser.error("--rounds must be 1 or more")
    return arguments


def main() -> None:
    known = {workload.name: workload for workload in read_workloads()}
    arguments = parse_arguments([*known, *language.WORKLOADS, "linalg", "build"])
    BUILD.mkdir(parents=True, exist_ok=True)
    versions = (path.name.split("-")[:2] for path in sorted((PREFIX / "conda-meta").glob("*.json")))
    print(", ".join(" ".join(pair) for pair in versions if pair[0] in ("libtorch", "onednn", "libopenblas", "mkl")))
    if set(arguments.workloads) - {"build", "sweep", "growth", *LISTS}:
        print(f"{'workload':<20}{'gradwell':>11}{'PyTorch':>11}{'libtorch':>11}{'ratio':>9}{'target':>9}")
    method = arguments.peers, arguments.rounds, not arguments.no_memory
    for name in arguments.workloads:
        if name == "build":
            compare_builds(arguments.rounds)
        elif name == "sweep":
            sweep(arguments.seed, arguments.rounds)
        elif name in LISTS:
            compare_ops(name, arguments.rounds)
        elif name == "growth":
            growth(list(known.values()), arguments.rounds)
        elif language.knows(name):
            language.compare(name, *method)
        else:
            compare_speed(known.get(name, Workload("custom", None, name)), *method)
        sys.stdout.flush()


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"peers: {error}")

"""Reads generated CSV files with gradwell and with pandas, and compares processor time and peak memory."""

import argparse
import random
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from harness import BUILD, GRADWELL_FLAGS, HERE, compile_program, output_of

TOWNS = ["Aachen, upper town", "Bergen", "Cork and its harbour", 'The ""old"" Delft']
# The number of columns, a cell of a given column, and the decimal mark.
KINDS: dict[str, tuple[int, Callable[[int], str], str]] = {
    "floats": (20, lambda _: repr(random.gauss(0, 1)), "."),
    "short floats": (20, lambda _: f"{random.uniform(0, 100):.2f}", "."),
    "decimal commas": (20, lambda _: f"{random.uniform(0, 100):.2f}", ","),
    "short integers": (20, lambda _: str(random.randrange(100)), "."),
    "quoted text": (8, lambda i: f"{random.random():.4f}" if i % 2 else f'"{random.choice(TOWNS)}"', "."),
    "narrow": (2, lambda _: f"{random.uniform(1, 100):.3f}", "."),
    "wide": (10_000, lambda _: f"{random.random():.4f}", "."),
}
# pandas is told the separators, makes no one-hot columns, and its import is not timed.
PANDAS = """
import sys, time, pandas
start = time.process_time()
table = pandas.read_csv(sys.argv[1], sep=";" if sys.argv[2] == "," else ",", decimal=sys.argv[2])
print(time.process_time() - start, *table.shape)
"""


def write_table(path: Path, kind: str, megabytes: int) -> None:
    """Repeats 2 MB of random rows, so that this process stays small: a child's peak memory starts at its parent's."""
    width, cell, decimal = KINDS[kind]
    delimiter = ";" if decimal == "," else ","
    block = ""
    while len(block) < 2_000_000:
        block += delimiter.join(cell(i).replace(".", decimal) for i in range(width)) + "\n"
    with path.open("w") as file:
        file.write(delimiter.join(f"c{i}" for i in range(width)) + "\n")
        while file.tell() < megabytes * 1e6:
            file.write(block)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    random.seed(0)
    BUILD.mkdir(parents=True, exist_ok=True)
    program = BUILD / "time_csv"
    compile_program(HERE / "time_csv.cpp", program, [*GRADWELL_FLAGS, "-lz"])
    print(f"{'table':<16}{'gradwell':>10}{'pandas':>10}{'speed':>8}{'gradwell':>11}{'pandas':>11}")
    for kind, (_, _, decimal) in KINDS.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "table.csv")
            write_table(path, kind, arguments.megabytes)
            sides = ([str(program), str(path)], [sys.executable, "-c", PANDAS, str(path), decimal])
            runs = [[output_of(side, {}) for side in sides] for _ in range(arguments.rounds)]
        if len({printed.split()[1] for printed, _ in runs[0]}) != 1:
            sys.exit(f"{kind}: the two sides read different numbers of rows")
        ours, theirs = (min(float(run[side][0].split()[0]) for run in runs) for side in (0, 1))
        peaks = "".join(f"{max(run[side][1] for run in runs):>8.0f} MB" for side in (0, 1))
        print(f"{kind:<16}{ours:>8.2f} s{theirs:>8.2f} s{theirs / ours:>7.2f}x{peaks}", flush=True)


if __name__ == "__main__":
    main()

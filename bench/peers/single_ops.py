"""Times each expression of ops.txt or linalg.txt against PyTorch. Run as a script, it is PyTorch's side."""

import statistics
import sys

from harness import BUILD, GRADWELL_FLAGS, HERE, HUGE_PAGES, KEEP_PAGES, best_times, compile_program, show_time

# Each list's least ratio over PyTorch, and the seconds that one of its timings takes.
LISTS = {"ops": (1 / 1.5, 0.03), "linalg": (0.9, 0.5)}
# Each operand, in gradwell and in PyTorch. Ops that work in place change `out`.
OPERANDS = {
    "x": ("gw::randn({1024, 1024})", "torch.randn(1024, 1024)"),
    "y": ("gw::randn_like(x)", "torch.randn_like(x)"),
    "p": ("gw::rand_like(x) * 0.98 + 0.01", "torch.rand_like(x) * 0.98 + 0.01"),
    "i": ("gw::randint(1024, {1024, 1024})", "torch.randint(1024, (1024, 1024))"),
    "j": ("gw::randint(1, 1024, {1024, 1024})", "torch.randint(1, 1024, (1024, 1024))"),
    "row": ("x[0].sort().values",) * 2,
    "big": ("p + 1",) * 2,
    "out": ("x.clone()",) * 2,
    "mask": ("x > 0",) * 2,
    "rows": ("i[0]",) * 2,
    "counts": ("rows % 3",) * 2,
    "signs": ("rows % 2 * 2 - 1",) * 2,
    "images": ("x.view(4, 64, 64, 64)",) * 2,
    "triples": ("x.flatten().narrow(0, 0, 1048575).view(-1, 3)",) * 2,
    "labels": ("rows.view(32, 32) % 127 + 1",) * 2,
    "steps": ("rows.narrow(0, 0, 32) * 0 + 256",) * 2,
    "lengths": ("steps - 224",) * 2,
    "square": ("x.view(512, 2048).narrow(1, 0, 512).contiguous()",) * 2,
    "definite": ("gw::matmul(square, square.mT()) + gw::eye(512) * 512", "square @ square.mT + torch.eye(512) * 512"),
    "sixes": ("x.flatten().narrow(0, 0, 360000).view(-1, 6, 6)",) * 2,
    "definite_sixes": ("gw::matmul(sixes, sixes.mT()) + gw::eye(6)", "sixes @ sixes.mT + torch.eye(6)"),
    "lower": ("gw::linalg::cholesky(definite)", "torch.linalg.cholesky(definite)"),
    "volumes": ("x.view(2, 16, 32, 32, 32)",) * 2,
    "grid": ("p.view(4, 256, 512, 2) * 2 - 1",) * 2,
    "z": ("gw::polar(p, x)", "torch.polar(p, x)"),
}


def read_ops(kind: str) -> dict[str, tuple[str, str]]:
    lines = (line.split(" | ") for line in (HERE / f"{kind}.txt").read_text().splitlines() if line[0] != "#")
    return {name: (sides[0], sides[-1]) for name, *sides in lines}


def program_text(expressions: list[str]) -> str:
    headers = ["gradwell/gradwell.hpp", "gradwell/fft.hpp", "gradwell/linalg.hpp"]
    lines = [f"#include <{header}>" for header in headers] + [f'#include "{HERE}/timer.hpp"']
    lines += ["namespace gw = gradwell;", "int main() {", "const gw::NoGrad no_grad;"]
    lines += [f"const auto {name} = {sides[0]};" for name, sides in OPERANDS.items()]
    lines += [f"std::cout << bench::median_seconds([&] {{ (void)({each}); }}) << '\\n';" for each in expressions]
    return "\n".join([*lines, "}"])


def compare_ops(kind: str, rounds: int) -> None:
    ops = read_ops(kind)
    target, seconds = LISTS[kind]
    source, program = BUILD / "single_ops.cpp", BUILD / "single_ops"
    source.write_text(program_text([ours for ours, _ in ops.values()]))
    compile_program(source, program, [*GRADWELL_FLAGS, "-lopenblas"])
    commands = {"gradwell": [str(program)], "PyTorch": [sys.executable, "-B", __file__, kind]}
    ours, theirs = best_times(commands, KEEP_PAGES + HUGE_PAGES, rounds, {"BENCH_SECONDS": str(seconds)}).values()
    ratios = [peer / own for own, peer in zip(ours, theirs, strict=True)]
    for name, own, peer, ratio in zip(ops, ours, theirs, ratios, strict=True):
        print(f"{name:<24}{show_time(own):>11}{show_time(peer):>11}{ratio:>8.2f}x" + "  short" * (ratio < target))
    print(f"{len(ops)} ops: geometric mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")


def time_pytorch() -> None:
    import torch
    from timer import median_seconds

    torch.set_flush_denormal(True)
    with torch.inference_mode():
        names = {"torch": torch, "linalg": torch.linalg, "F": torch.nn.functional}
        for name, sides in OPERANDS.items():
            names[name] = eval(sides[1], names)
        for _, theirs in read_ops(sys.argv[1]).values():
            print(median_seconds(eval(f"lambda: {theirs}", names), 1, lambda: None), flush=True)


if __name__ == "__main__":
    time_pytorch()

"""GPT-2 small against float32 PyTorch and llama.cpp, and bfloat16 products against PyTorch's.

A workload is KIND PRECISION SIZE...:
    decode    batch, position: one token, with a key-value cache
    prompt    batch, length: fills the cache, and picks the next token
    finetune  batch, length: one step with dropout and AdamW
    matmul    rows, depth, columns, in bfloat16 on both sides
"""

import os
import sys

from harness import BUILD, GRADWELL_FLAGS, HERE, HUGE_PAGES, KEEP_PAGES, best_seconds, built, print_peaks, print_row
from sides import WITH_INDUCTOR

WORKLOADS = {
    "decode": ("decode float32 1 64", 1.5),
    "decode-bf16": ("decode bfloat16 1 64", 2.5),
    "decode-int8": ("decode int8 1 64", 4.0),
    "prompt": ("prompt float32 1 512", 1.2),
    "finetune": ("finetune float32 2 128", 1.2),
    "matmul-bf16": ("matmul bfloat16 2048 2048 2048", 1.0),
}
MATRIX_ELEMENTS = 768 * (50257 + 12 * 12 * 768)
ELEMENT_BYTES = {"float32": 4, "bfloat16": 2, "float16": 2, "int8": 1}


def knows(name: str) -> bool:
    return name in WORKLOADS or any(word in ELEMENT_BYTES for word in name.split()[1:2])


def our_command() -> list[str]:
    return built("time_gpt2.cpp", BUILD / "time_gpt2", GRADWELL_FLAGS)


def compare(name: str, peers: list[str], rounds: int, shows_memory: bool) -> None:
    text, target = WORKLOADS.get(name, (name, None))
    kind, precision, batch, *_ = text.split()
    commands = {"gradwell": [*our_command(), text], "PyTorch": [sys.executable, "-B", str(HERE / "time_gpt2.py"), text]}
    if "torch.compile" in peers and (kind, precision) == ("decode", "float32"):
        commands["torch.compile"] = [*WITH_INDUCTOR, *commands["PyTorch"], "--compile"]
    model, python = os.environ["GPT2_FOLDER"], os.environ.get("LLAMA_PYTHON")
    has_llama = "llama.cpp" in peers and model != ""
    if python and has_llama and kind in ("decode", "prompt") and batch == "1":
        commands["llama.cpp"] = [python, "-B", str(HERE / "time_llama.py"), model, str(BUILD), text]
    size = MATRIX_ELEMENTS * ELEMENT_BYTES[precision]
    readers = {}
    if kind == "decode":
        reader = built("time_reading.cpp", BUILD / "time_reading", GRADWELL_FLAGS)
        readers = {f"read {streams}": [*reader, f"read none {size} {streams}"] for streams in (1, 4, 8)}

    best = best_seconds(commands | readers, KEEP_PAGES + HUGE_PAGES, rounds)
    reads = [best.pop(reader) for reader in readers]
    print_row(name, best, best["PyTorch"] / best["gradwell"], target)
    if reads:
        rate = size / min(reads) / 1e9
        print(f"  {min(reads) / best['gradwell']:.0%} of the {rate:.1f} GB/s at which memory gives the weights")
    if shows_memory:
        print_peaks(commands)

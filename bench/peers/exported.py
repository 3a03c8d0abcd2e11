"""Times exported models at batch 1 beside ONNX Runtime and OpenVINO, and a fine-tuning step beside PyTorch.

Usage: ./run peers onnx [infer | train] [NAME...].
Each side runs in its own process, three times in turn, and keeps its best.
"""

import os
import resource
import statistics
import subprocess
import sys
from pathlib import Path

import numpy
from timer import Iteration, median_seconds

# With glibc's defaults, PyTorch spends much of a step on page faults.
KEEPS_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184"}
CORES = len(os.sched_getaffinity(0))


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def time_runtime(side: str, model: str, inputs: str) -> None:
    """Prints the seconds, and the peak memory less that of Python and NumPy."""
    feed, before = dict(numpy.load(inputs)), peak_bytes()
    step: Iteration
    if side == "ONNX Runtime":
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = CORES
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        step = lambda: session.run(None, feed)  # noqa: E731
    else:
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        import openvino

        core = openvino.Core()
        graph = core.read_model(model)
        graph.reshape({name: each.shape for name, each in feed.items()})
        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": CORES, "ENABLE_HYPER_THREADING": True}
        request = core.compile_model(graph, "CPU", settings).create_infer_request()
        step = lambda: request.infer(feed, share_inputs=True, share_outputs=True)  # noqa: E731
    print(median_seconds(step), peak_bytes() - before)


def time_pytorch(name: str, inputs: str) -> None:
    """In the faster of its two layouts. The exporter has dropped the dropout, so it is off here too."""
    import export_models
    import torch

    model = export_models.make(name)[0].train()
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
    given = [torch.from_numpy(each) for each in numpy.load(inputs).values()]
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        model(*given).square().mean().backward()
        optimizer.step()

    seconds = median_seconds(step)
    if given[0].ndim == 4:
        model.to(memory_format=torch.channels_last)
        given[0] = given[0].contiguous(memory_format=torch.channels_last)
        optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
        seconds = min(seconds, median_seconds(step))
    print(seconds, peak_bytes())


def best_of(sides: dict[str, list[object]]) -> dict[str, tuple[float, float]]:
    """Each side's milliseconds and megabytes."""
    runs: dict[str, list[tuple[float, float]]] = {side: [] for side in sides}
    for _ in range(int(os.environ.get("BENCH_ROUNDS", "3"))):
        for side, command in sides.items():
            environment = os.environ | (KEEPS_PAGES if side == "PyTorch" else {})
            printed = subprocess.run(
                [str(word) for word in command], env=environment, check=True, stdout=subprocess.PIPE
            )
            seconds, peak = printed.stdout.split()[-2:]
            runs[side].append((float(seconds) * 1e3, float(peak) / 1e6))
    return {side: min(each) for side, each in runs.items()}


def compare(program: str, folder: Path, names: list[str], trains: bool) -> None:
    own: list[object] = [sys.executable, "-B", __file__, "--side"]
    ratios = []
    for name in names:
        model, inputs = folder / f"{name}.onnx", folder / f"{name}.inputs.npz"
        if trains:
            model, arrays = folder / f"{name}.whole.onnx", numpy.load(inputs)
            inputs, batch = folder / f"{name}.batch.npz", 1 if "whisper" in name else 2 if name == "unet" else 8
            numpy.savez(inputs, **{key: numpy.concatenate([each] * batch) for key, each in arrays.items()})
        sides: dict[str, list[object]] = {"gradwell": [program, model, inputs, "train" if trains else "infer"]}
        if trains:
            sides |= {
                "compiled": [program, model, inputs, "compiled-train"],
                "PyTorch": [*own, "PyTorch", name, inputs],
            }
        else:
            sides |= {side: [*own, side, model, inputs] for side in ("ONNX Runtime", "OpenVINO")}
        best = best_of(sides)
        peer = min(time for side, (time, _) in best.items() if side not in ("gradwell", "compiled"))
        ratios.append(peer / best["gradwell"][0])
        cells = ", ".join(f"{side} {time:.3g} ms in {peak:.0f} MB" for side, (time, peak) in best.items())
        print(f"{name:<18}{ratios[-1]:5.2f}x  {cells}", flush=True)
    print(f"{'fine-tuning' if trains else 'inference'}: geometric mean {statistics.geometric_mean(ratios):.2f}x")


def main(words: list[str]) -> None:
    if words[0] == "--side":
        return time_pytorch(*words[2:]) if words[1] == "PyTorch" else time_runtime(*words[1:])
    program, folder, *chosen = words
    kinds = [kind for kind in ("infer", "train") if kind in chosen] or ["infer", "train"]
    exporter = [sys.executable, "-B", str(Path(__file__).with_name("export_models.py")), folder]
    # In another process, since a child's peak memory starts at its parent's.
    listed = subprocess.run(
        [*exporter, *(name for name in chosen if name not in kinds)], check=True, stdout=subprocess.PIPE, text=True
    )
    print(f"the stripped program has {Path(program).stat().st_size / 1e6:.1f} MB")
    for kind in kinds:
        compare(program, Path(folder), listed.stdout.split(), kind == "train")


if __name__ == "__main__":
    main(sys.argv[1:])

"""Each side of the comparison: the workloads that it can run, and its command."""

import os
import sys

from harness import BUILD, GRADWELL_FLAGS, HERE, PEER_FLAGS, PREFIX, TORCH_FLAGS, built
from workloads import Workload

EAGER = "gradwell eager"
RIVALS = ["PyTorch", "libtorch"]  # the ratios are over the faster of these
OTHERS = [EAGER, "torch.compile", "ONNX Runtime", "TensorFlow", "oneDNN", "OpenBLAS", "peak", "llama.cpp"]

PROGRAMS = {
    "gradwell": ("time_gradwell.cpp", GRADWELL_FLAGS),
    "peak": ("time_peak.cpp", GRADWELL_FLAGS),
    "libtorch": ("time_libtorch.cpp", TORCH_FLAGS),
    "oneDNN": ("time_blas.cpp", ["-DONEDNN", *PEER_FLAGS, "-ldnnl"]),
    "OpenBLAS": ("time_blas.cpp", [*PEER_FLAGS, "-l:libopenblas.so.0"]),
}
# Each has an environment of its own, whose Python ./run names in a variable if it could install it.
SCRIPTS = {"ONNX Runtime": ("ONNX_PYTHON", "time_onnx.py"), "TensorFlow": ("TENSORFLOW_PYTHON", "time_tensorflow.py")}
# Its vector code needs SLEEF, which it does not link. Without that it falls back, in silence, to scalar code.
WITH_INDUCTOR = ["env", f"LD_PRELOAD={PREFIX}/lib/libsleef.so", f"TORCHINDUCTOR_CACHE_DIR={BUILD}/inductor"]

# It would remove the tape, it refuses second derivatives, and it generates no code for complex numbers.
WITHOUT_INDUCTOR = ("tape", "permute", "pinn", "stft")


def has_flag(flag: str) -> bool:
    try:
        with open("/proc/cpuinfo") as file:
            return flag in file.read().split()
    except OSError:
        return False


def applies(side: str, workload: Workload) -> bool:
    if side in SCRIPTS and not os.environ.get(SCRIPTS[side][0]):
        return False
    has_peak = has_flag("avx2") and os.environ.get("GRADWELL_ISA") != "baseline"
    return {
        EAGER: workload.is_compiled,
        "torch.compile": workload.kind not in WITHOUT_INDUCTOR,
        "ONNX Runtime": workload.kind in ("infer", "chain", "matmul", "add", "conv"),
        "TensorFlow": workload.kind in ("train", "infer", "chain", "matmul", "add", "conv", "cnn"),
        "libtorch": not workload.is_whole_model,  # Python takes a negligible share of such a step
        "oneDNN": workload.is_one_product,
        "OpenBLAS": workload.is_one_product,
        "peak": workload.is_one_product and has_peak,
        "llama.cpp": False,
    }.get(side, True)


def command_of(side: str) -> list[str]:
    """Workloads follow it. A program is built if need be."""
    if side == EAGER:
        return command_of("gradwell")
    if side in PROGRAMS:
        source, flags = PROGRAMS[side]
        return built(source, BUILD / f"time_{side}", flags)
    if side in SCRIPTS:
        variable, script = SCRIPTS[side]
        return [os.environ[variable], "-B", str(HERE / script)]
    pytorch = [sys.executable, "-B", str(HERE / "time_pytorch.py")]
    return pytorch if side == "PyTorch" else [*WITH_INDUCTOR, *pytorch, "--compile"]

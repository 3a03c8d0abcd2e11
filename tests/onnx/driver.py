"""Talks to driver.cpp."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

PROGRAM = Path(os.environ["GRADWELL_BUILD"]) / "tests/onnx/onnx_driver"


class Refused(Exception):
    """At load."""


class Failed(Exception):
    """Later, or by a crash."""


class Driver:
    def __init__(self):
        self.scratch = tempfile.TemporaryDirectory(dir="/dev/shm" if Path("/dev/shm").is_dir() else None)
        self.folder = Path(self.scratch.name)
        self.saved = self.folder / "out.npz.onnx"
        self.process = None

    def __call__(self, command, model, inputs, shared_weights=""):
        """`model` is a path or a ModelProto, or "" for the one that is loaded."""
        if not isinstance(model, (str, Path)):
            (self.folder / "model.onnx").write_bytes(model.SerializeToString())
            model = self.folder / "model.onnx"
        np.savez(self.folder / "in.npz", **inputs)
        if self.process is None:
            self.process = subprocess.Popen([PROGRAM], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        print(
            command,
            model,
            self.folder / "in.npz",
            self.folder / "out.npz",
            shared_weights,
            sep="\t",
            file=self.process.stdin,
            flush=True,
        )
        answer = self.process.stdout.readline().strip()
        if not answer:
            status, self.process = self.process.wait(), None
            raise Failed(f"it crashed with status {status}")
        if answer != "ok":
            raise (Refused if answer.startswith("refused") else Failed)(answer.partition(": ")[2])
        with np.load(self.folder / "out.npz") as results:
            return dict(results)

    def close(self):
        if self.process is not None:
            self.process.communicate()
        self.scratch.cleanup()


def onnx_runtime(model, inputs):
    """Its outputs by name. It runs the nodes as they are, so that its own fusions play no part."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    source = model if isinstance(model, Path) else model.SerializeToString()
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    return dict(zip((each.name for each in session.get_outputs()), session.run(None, inputs), strict=True))


def under(prefix, results):
    return {name.removeprefix(prefix): value for name, value in results.items() if name.startswith(prefix)}

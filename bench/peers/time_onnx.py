"""Prints the seconds that ONNX Runtime takes for an infer, chain, matmul, add or conv workload (see workload.hpp)."""

import itertools
import sys
from typing import Any

import numpy
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from timer import median_seconds

Nodes = list[tuple[str, list[str], dict[str, Any]]]  # each op takes the last result, then these inputs and attributes
Arrays = dict[str, Any]


def random(*shape: int) -> Any:
    return numpy.random.default_rng().standard_normal(shape, dtype=numpy.float32)


def make_mlp(activation: str, batch: int, widths: list[int]) -> tuple[Nodes, Arrays, Arrays]:
    nodes: Nodes = []
    weights: Arrays = {}
    for layer, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
        weights |= {f"weight{layer}": random(inputs, outputs) * inputs**-0.5, f"bias{layer}": random(outputs)}
        nodes.append(("Gemm", [f"weight{layer}", f"bias{layer}"], {}))
        nodes.append((activation.capitalize() if activation in ("tanh", "sigmoid") else "Relu", [], {}))
    return nodes[:-1], {"x": random(batch, widths[0])}, weights


def make_chain(elements: int) -> tuple[Nodes, Arrays, Arrays]:
    ops = [("Mul", ["two"]), ("Add", ["y"]), ("Relu", []), ("Mul", ["x"])]
    ops += [("Sub", ["half"]), ("Tanh", []), ("Mul", ["y"]), ("Sigmoid", [])]
    numbers = {"two": numpy.array(2, numpy.float32), "half": numpy.array(0.5, numpy.float32)}
    return [(op, others, {}) for op, others in ops], {"x": random(elements), "y": random(elements)}, numbers


def make_conv(sizes: list[int]) -> tuple[Nodes, Arrays, Arrays]:
    batch, channels, side, outputs, kernel, stride, groups, _ = sizes
    attributes = {"strides": [stride] * 2, "pads": [kernel // 2] * 4, "group": groups}
    weights = {"weight": random(outputs, channels // groups, kernel, kernel), "bias": random(outputs)}
    return [("Conv", list(weights), attributes)], {"x": random(batch, channels, side, side)}, weights


def make_graph(kind: str, activation: str, sizes: list[int]) -> tuple[Nodes, Arrays, Arrays]:
    if kind == "infer":
        return make_mlp(activation, sizes[0], sizes[1:])
    if kind == "matmul":
        turns = {"transA": int(activation == "tn"), "transB": int(activation == "nt")}
        x, y = sizes[:2][:: 1 - 2 * turns["transA"]], sizes[1:][:: 1 - 2 * turns["transB"]]
        return [("Gemm", ["y"], turns)], {"x": random(*x), "y": random(*y)}, {}
    if kind == "add":
        return [("Add", ["y"], {})], {"x": random(*sizes), "y": random(*sizes)}, {}
    return make_conv(sizes) if kind == "conv" else make_chain(*sizes)


def make_session(nodes: Nodes, inputs: Arrays, weights: Arrays) -> Any:
    names = ["x", *(f"value{i}" for i in range(1, len(nodes))), "result"]
    graph = helper.make_graph(
        [
            helper.make_node(op, [names[i], *others], [names[i + 1]], **more)
            for i, (op, others, more) in enumerate(nodes)
        ],
        "workload",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, array.shape) for name, array in inputs.items()],
        [helper.make_tensor_value_info("result", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])


def main() -> None:
    kind, activation, *words = sys.argv[1].removeprefix("compiled ").removeprefix("static ").split()
    nodes, inputs, weights = make_graph(kind, activation, [int(word) for word in words])
    session = make_session(nodes, inputs, weights)
    # Bound once, so that a call converts and allocates nothing.
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    binding.bind_ortvalue_output("result", onnxruntime.OrtValue.ortvalue_from_numpy(session.run(None, inputs)[0]))
    print(median_seconds(lambda: session.run_with_iobinding(binding)))


if __name__ == "__main__":
    main()

"""Writes small ONNX models with only the standard library."""

import struct


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def field(number, *values):
    encoded = b""
    for value in values:
        if isinstance(value, int):
            encoded += varint(8 * number) + varint(value)
        else:
            content = value.encode() if isinstance(value, str) else value
            encoded += varint(8 * number + 2) + varint(len(content)) + content
    return encoded


def float_value(name, shape):
    dimensions = (field(1 if isinstance(size, int) else 2, size) for size in shape)
    return field(1, name) + field(2, field(1, field(1, 1) + field(2, field(1, *dimensions))))


def save_onnx(path, inputs, outputs, nodes, weights=None):
    """Inputs and outputs are floats, with a shape by name. A node is words: its output, operator and inputs."""
    graph = field(11, *map(float_value, inputs, inputs.values()))
    graph += field(12, *map(float_value, outputs, outputs.values()))
    for output, operator, *operands in map(str.split, nodes):
        graph += field(1, field(1, *operands) + field(2, output) + field(4, operator))
    for name, (shape, values) in (weights or {}).items():
        data = struct.pack(f"<{len(values)}f", *values)
        graph += field(5, field(1, *shape) + field(2, 1) + field(8, name) + field(9, data))
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(field(1, 9) + field(7, graph) + field(8, field(2, 18)))
    return path

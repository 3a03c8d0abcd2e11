"""Checks that the headers' includes point one way, in the order of the table in docs/architecture.md."""

import re
import unittest
from pathlib import Path

HEADERS = Path(__file__).resolve().parents[2] / "include/gradwell"

# Lowest first. A header belongs to the first pattern that it matches. Patterns in one row may not include each other.
LAYERS = [
    ["base/"],
    ["runtime/|kernel.hpp"],
    [r"ops/(\w+/)?(definitions|axis|windows|philox|update_factors)\.hpp|ops/\w+/\w+\.inl"],
    ["backends/cpu/|devices.hpp", "backends/cuda/"],
    [r"ops/\w+/cpu/|ops/cpu_kernels", r"ops/\w+/cuda/|ops/cuda_launchers|cuda.cuh"],
    ["tensor/"],
    ["autograd/"],
    ["ops/"],
    ["compile/", "profile/"],
    ["nn/", "data/", "metrics/"],
    ["optim/", "io/"],
    ["amp/", "compress/", "image/"],
    ["gradwell.hpp"],
    ["language/", "hub/", "distributed/", "serving/", "distributions/", "onnx/"],
    ["gpt2/"],
    [r"\w+\.(hpp|cuh)"],
]


def layer_of(header):
    return next((height, each) for height, row in enumerate(LAYERS) for each in row if re.match(each, header))


def may_include(header, included):
    own, other = layer_of(header), layer_of(included)
    return own == other or other[0] < own[0]


class Layers(unittest.TestCase):
    def test_no_header_includes_a_higher_one(self):
        includes = [
            (path.relative_to(HEADERS).as_posix(), included)
            for path in sorted(HEADERS.rglob("*.*"))
            for included in re.findall(r'"gradwell/([\w/]+\.\w+)"', path.read_text())
        ]
        self.assertGreater(len(includes), 500)
        self.assertEqual([pair for pair in includes if not may_include(*pair)], [])

    def test_the_rule_refuses_upward_and_sideways_includes(self):
        self.assertTrue(may_include("nn/linear.hpp", "ops/matmul/matmul.hpp"))
        self.assertFalse(may_include("tensor/tensor.hpp", "ops/matmul/matmul.hpp"))
        self.assertFalse(may_include("ops/matmul/cpu/matmul.hpp", "ops/matmul/cuda/matmul.cuh"))


if __name__ == "__main__":
    unittest.main()

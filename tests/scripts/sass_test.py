"""Disassembles the kernels that are bound by memory, and checks that they move 128 bits at a time.

It needs CUOBJDUMP, nvcc, and a build that has gradwell_cuda and gpu_budget.
"""

import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

from sandbox import BUILD

# Parts of demangled names, and whether the kernel writes as much as it reads.
WIDE_KERNELS = {
    r"channel_sums_kernel<.*BatchStatistics<float>, 8>": False,
    r"channel_sums_kernel<.*BatchNormGradients<float>, 8>": False,
    r"channel_sums_kernel<.*RowNormWeightGradients<float>, 8>": False,
    r"channel_sums_kernel<.*ColumnTotals, 8>": False,
    r"channel_map_kernel<.*BatchNormOutput<float>, 8>": True,
    r"channel_map_kernel<.*BatchNormGradients<float>, 8>": True,
    r"row_norm_kernel<float, 8>": True,
    r"row_norm_backward_kernel<float, 8>": True,
    r"cross_entropy_kernel<float, 8>": False,
    r"cross_entropy_backward_kernel<float, 8>": True,
    r"max_pool_kernel<float, 8>": True,
    r"max_pool_backward_kernel<float, 8>": True,
    r"elementwise_kernel<.*HalfElementwise<.*gelu_tanh(_backward)?<float>.*, 8>": True,
    r"elementwise_kernel<.*::Elementwise<.*::add<float>.*, 4>": True,
    r"update_kernel<.*, float, 48>": True,
}


def kernels_in(binary):
    """Each kernel's name and instructions."""
    text = subprocess.check_output([os.environ["CUOBJDUMP"], "-sass", binary], text=True)
    parts = re.split(r"Function : (\S+)", text)[1:]
    names = subprocess.check_output(["c++filt"], input="\n".join(parts[::2]), text=True).splitlines()
    return list(zip(names, parts[1::2], strict=True))


class WideAccesses(unittest.TestCase):
    def check(self, name, code, stores):
        for instruction in ("LDG", "STG") if stores else ("LDG",):
            self.assertTrue(re.search(rf"\b{instruction}\.E\S*\.128", code), f"{name} has no 128-bit {instruction}")

    def test_built_in_kernels(self):
        kernels = kernels_in(BUILD / "libgradwell_cuda.a")
        for pattern, stores in WIDE_KERNELS.items():
            with self.subTest(pattern):
                found = [(name, code) for name, code in kernels if re.search(pattern, name)]
                self.assertTrue(found, "no kernel has this name")
                for name, code in found:
                    self.check(name, code, stores)

    def test_chains_of_the_large_training_steps(self):
        """The emulator's NVRTC does not optimize, so nvcc builds the sources that it left in the cache."""
        with tempfile.TemporaryDirectory() as folder:
            command = [BUILD / "tests/emulator/gpu_budget", "gpt2-train", "resnet50-train"]
            subprocess.run(command, env=os.environ | {"GRADWELL_KERNEL_CACHE": folder}, check=True, capture_output=True)
            sources = [path.read_bytes().split(b"\0")[0].split(b"\n", 1)[1] for path in Path(folder).glob("*.kernel")]
            self.assertGreater(len(sources), 5)
            for number, source in enumerate(sources):
                file, binary = Path(folder, f"{number}.cu"), Path(folder, f"{number}.cubin")
                file.write_bytes(source.replace(b"#ifdef __CUDACC_RTC__", b"#if 1"))
                subprocess.run(["nvcc", "-w", "-cubin", "-arch=sm_90", "--fmad=false", file, "-o", binary], check=True)
                self.check(source[-1500:].decode(), kernels_in(binary)[0][1], True)


if __name__ == "__main__":
    unittest.main()

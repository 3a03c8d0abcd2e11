"""Generated data, and a folder and an environment in which to run the examples."""

import gzip
import html.parser
import json
import os
import random
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["GRADWELL_BUILD"])


def generated_mnist(first_labels=()):
    """Files in MNIST's format. Each class is a bright band on noise."""
    generator = random.Random(1)
    files = {}
    for split, count in (("train", 640), ("t10k", 200)):
        labels = [*first_labels, *(generator.randrange(10) for _ in range(count))][:count]
        pixels = bytes(generator.randrange(100) + 150 * (at // 78 == label) for label in labels for at in range(784))
        files[f"{split}-images-idx3-ubyte.gz"] = struct.pack(">4I", 0x803, count, 28, 28) + pixels
        files[f"{split}-labels-idx1-ubyte.gz"] = struct.pack(">2I", 0x801, count) + bytes(labels)
    return files


FILES = generated_mnist()


def write_files(folder, files=FILES):
    folder.mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_bytes(gzip.compress(content, 1))
    return folder


def generated_cifar10():
    """Each class has its own brightness."""
    noise = random.Random(0)

    def batch(count):
        return b"".join(
            bytes([i % 10, *(i % 10 * 25 + noise.randrange(20) for _ in range(3072))]) for i in range(count)
        )

    return {f"data_batch_{number}.bin": batch(20) for number in range(1, 6)} | {"test_batch.bin": batch(10)}


def write_batches(folder, files):
    folder.mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def save_tensors(path, tensors, metadata=None):
    """As safetensors, from each one's shape and floats."""
    header, data = {"__metadata__": metadata} if metadata else {}, b""
    for key, (shape, values) in tensors.items():
        header[key] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + 4 * len(values)]}
        data += struct.pack(f"<{len(values)}f", *values)
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links = [], [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


class Sandbox(unittest.TestCase):
    def setUp(self):
        temporary = tempfile.TemporaryDirectory(prefix="gradwell test ")
        self.addCleanup(temporary.cleanup)
        self.folder = Path(temporary.name)
        self.cache = self.folder / "cache/gradwell/mnist"
        self.environment = os.environ | {
            "XDG_CACHE_HOME": str(self.folder / "cache"),
            "GRADWELL_FASHION_MNIST": str(self.folder / "fashion-mnist"),
            "GRADWELL_OFFLINE": "1",
            "HF_HOME": str(self.folder / "huggingface"),
            "HF_HUB_CACHE": "",
            "no_proxy": "*",
        }

    def call(self, *command):
        return subprocess.run(command, env=self.environment, capture_output=True, text=True, timeout=120)

    def example(self, name, *arguments):
        return self.call(BUILD / "examples" / name, *arguments)

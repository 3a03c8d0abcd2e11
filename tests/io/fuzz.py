"""Runs libFuzzer on each parser, from small valid files. Usage: fuzz.py PROGRAM [RUNS [PARSER...]]"""

import gzip
import io
import os
import struct
import subprocess
import sys
import tempfile
import zipfile
import zlib
from pathlib import Path


def npy(header, data):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + data


def npz(method, wide):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", method) as archive:
        for name, content in zip("ab", ARRAYS, strict=True):
            with archive.open(zipfile.ZipInfo(f"{name}.npy") if method == 0 else name, "w", force_zip64=wide) as member:
                member.write(content)
    return packed.getvalue()


def chunk(body):
    return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))


def png(bits, color_type, interlacing, chunks):
    header = chunk(b"IHDR" + struct.pack(">2I5B", 5, 3, bits, color_type, 0, 0, interlacing))
    return b"\x89PNG\r\n\x1a\n" + header + chunks + chunk(b"IDAT" + zlib.compress(bytes(200))) + chunk(b"IEND")


def bmp(bits, compression, table):
    header = struct.pack("<I2i2HI20x", 40, 3, -2, 1, bits, compression)
    return b"BM" + struct.pack("<8xI", 54 + len(table)) + header + table + bytes(range(16))


def riff(kind, body):
    return kind + struct.pack("<I", len(body)) + body + bytes(len(body) % 2)


def message(*fields):
    """Protocol Buffers, from numbers and values by turns. A value is bytes, or an integer below 128."""

    def varint(number):
        return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)

    return b"".join(
        varint(tag * 8) + varint(value) if isinstance(value, int) else varint(tag * 8 + 2) + varint(len(value)) + value
        for tag, value in zip(fields[::2], fields[1::2], strict=True)
    )


def onnx_with_a_branch_and_a_function():
    x, y = (message(1, name, 2, message(1, message(1, 1, 2, message(1, message(1, 2))))) for name in (b"x", b"y"))
    branch = message(1, message(1, b"x", 1, b"w", 2, b"y", 4, b"F", 7, b"own", 5, message(1, b"a", 3, 0)), 12, y)
    choice = message(
        1, b"c", 2, b"y", 4, b"If", 5, message(1, b"then_branch", 6, branch), 5, message(1, b"else_branch", 6, branch)
    )
    weight, condition = message(1, 2, 2, 1, 8, b"w", 4, bytes(8)), message(2, 9, 8, b"c", 5, 1)
    body = message(1, b"p", 1, b"q", 2, b"r", 4, b"Concat", 5, message(1, b"axis", 21, b"a"))
    function = message(1, b"F", 10, b"own", 4, b"p", 4, b"q", 5, b"r", 7, body)
    return message(1, 10, 7, message(1, choice, 5, weight, 5, condition, 11, x, 12, y), 8, message(2, 18), 25, function)


def without_checksums(archive):
    """As PyTorch can write it. With them, no changed pickle would be read."""
    for member in zipfile.ZipFile(io.BytesIO(archive)).infolist():
        archive = archive.replace(struct.pack("<I", member.CRC), bytes(4))
    return archive


FAULTS = Path(__file__).resolve().parents[1] / "fixtures/faults"
ARCHIVE, OLD_FORMAT = ((FAULTS.parent / "pytorch" / name).read_bytes() for name in ("archive.pt", "old_format.pt"))
XMP = b"\1\0\0\0" + zlib.compress(b'tiff:Orientation="7"')
# A frame of 16 by 8 pixels at (2, 2), on a canvas of 20 by 20.
FRAME = struct.pack("<" + "Hx" * 5 + "x", 1, 1, 15, 7, 100) + (FAULTS / "photos/cat/b.webp").read_bytes()[12:]
CANVAS = riff(b"VP8X", struct.pack("<IHxHx", 0x12, 19, 19)) + riff(b"ANIM", bytes(6))
ANIMATED_WEBP = riff(b"RIFF", b"WEBP" + CANVAS + riff(b"ANMF", FRAME))

ARRAYS = [
    npy(b"{'descr': '>f4', 'fortran_order': True, 'shape': (2, 3), }\n", bytes(24)),
    npy(b"{'descr': '|b1', 'fortran_order': False, 'shape': (), }\n", b"\2"),
]
HEADER = (
    b'{"__metadata__":{"k":"v"},"a":{"dtype":"BOOL","shape":[1],"data_offsets":[0,1]},'
    b'"b":{"dtype":"F32","shape":[2,1],"data_offsets":[1,9],"c":[null,{}]}}'
)
EXIF = b"II*\0" + struct.pack("<IHHHII", 8, 1, 0x112, 3, 1, 6)
IDX = struct.pack(">3I", 0xB02, 2, 3) + bytes(12)
SEEDS = {
    "csv": [
        b'Title\n\nx,"a ""b""",y\n1.5,"2\n3",cat\n,4%,dog\n(5),"$1,000.5",NA\n',
        "sep=;\r\nx;y;\r\n1,5;2.000;\r\nTotal;3;\r\n".encode("utf-16"),
        b"0\t1\t2\n# \xc3\xa9\n1\t2e5\ttrue\n",
        b'"k" "y"\n"1" a 15\n"2" b 27\n"3" a 42\n',
        gzip.compress(b",x,y\n0,a,15\n1,b,27\n2,a,42\n", mtime=0),
    ],
    "safetensors": [struct.pack("<Q", len(HEADER)) + HEADER + bytes(9)],
    "npy": ARRAYS,
    "npz": [npz(zipfile.ZIP_STORED, True), npz(zipfile.ZIP_DEFLATED, False)],
    "pytorch": [without_checksums(ARCHIVE), OLD_FORMAT],
    "pickle": [
        zipfile.ZipFile(io.BytesIO(ARCHIVE)).read("archive/data.pkl"),
        OLD_FORMAT[OLD_FORMAT.rindex(b"\x80\5\x95", 0, OLD_FORMAT.index(b"model")) :],
    ],
    "onnx": [(FAULTS.parent / "onnx/small.onnx").read_bytes(), onnx_with_a_branch_and_a_function()],
    "image": [
        png(16, 6, 1, chunk(b"eXIf" + EXIF)),
        png(2, 3, 0, chunk(b"PLTE" + bytes(range(9))) + chunk(b"tRNS\1") + chunk(b"iTXtXML:com.adobe.xmp\0" + XMP)),
        png(4, 0, 1, chunk(b"tRNS\0\1") + chunk(b"tEXtRaw profile type exif\0\n\n\n" + EXIF.hex().encode())),
        bmp(4, 0, bytes(64)),
        bmp(16, 3, struct.pack("<3I", 0xF800, 0x7E0, 0x1F)),
        *((FAULTS / name).read_bytes() for name in ("two_exif_blocks.jpg", "xmp_orientation.jpg", "photos/cat/b.webp")),
        ANIMATED_WEBP,
    ],
    "idx": [IDX, gzip.compress(IDX, mtime=0)],
    "cifar10": [bytes(3073)],
}

if __name__ == "__main__":
    program, runs = sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else "10000"
    for parser in sys.argv[3:] or SEEDS:
        with tempfile.TemporaryDirectory() as folder:
            corpus = Path(folder, "corpus")
            corpus.mkdir()
            for number, seed in enumerate(SEEDS[parser]):
                (corpus / str(number)).write_bytes(seed)
            result = subprocess.run(
                [program, "-seed=1", f"-runs={runs}", "-timeout=20", "-malloc_limit_mb=128", corpus],
                env=os.environ | {"GRADWELL_FUZZ": parser, "GRADWELL_FUZZ_FOLDER": folder, "GRADWELL_NO_CACHE": "1"},
                capture_output=True,
                text=True,
                errors="replace",
            )
        if result.returncode != 0:
            sys.exit(f"{result.stderr[-5000:]}\nthe {parser} parser failed")
        print(parser, next(line for line in result.stderr.splitlines() if "DONE" in line), flush=True)

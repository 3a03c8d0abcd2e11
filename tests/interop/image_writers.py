"""PNG, BMP and Exif from their specifications, in the forms that Pillow reads but does not write."""

import struct
import zlib

import numpy as np

ADAM7 = ((0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1))


def packed(samples, bits):
    if bits == 16:
        return samples.astype(">u2").tobytes()
    return np.packbits(np.unpackbits(samples.astype("u1").reshape(-1, 1), axis=1)[:, 8 - bits :]).tobytes()


def chunk(kind, data=b""):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(samples, bits, color_type, interlaced=False, before=b"", after=b""):
    """From [height, width, channels]. `before` and `after` are chunks around the pixels."""
    parts = [samples[y::down, x::across] for y, x, down, across in ADAM7] if interlaced else [samples]
    data = zlib.compress(b"".join(b"\0" + packed(row, bits) for part in parts if part.size for row in part))
    header = struct.pack(">2I5B", samples.shape[1], samples.shape[0], bits, color_type, 0, 0, interlaced)
    pixels = chunk(b"IDAT", data[:7]) + chunk(b"IDAT", data[7:])
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + before + pixels + after + chunk(b"IEND")


def bmp(pixels, bits, palette=(), masks=(), header_size=40, top_down=False, compression=0):
    """From [height, width] of indices, or of whole pixels as numbers."""
    height, width = pixels.shape
    rows = [
        packed(row, bits) if bits <= 8 else b"".join(int(pixel).to_bytes(bits // 8, "little") for pixel in row)
        for row in (pixels if top_down else pixels[::-1])
    ]
    data = b"".join(row + bytes(-len(row) % 4) for row in rows)
    if header_size == 12:
        header = struct.pack("<I4H", 12, width, height, 1, bits)
    else:
        sides = width, -height if top_down else height
        header = struct.pack("<I2i2HI", header_size, *sides, 1, bits, 3 if masks else compression)
        header += struct.pack(f"<{5 + len(masks)}I", len(data), 0, 0, len(palette), 0, *masks)
    header = header.ljust(header_size, b"\0")
    header += b"".join(bytes(color[::-1]) + bytes(header_size != 12) for color in palette)
    return b"BM" + struct.pack("<3I", 14 + len(header) + len(data), 0, 14 + len(header)) + header + data


def exif(orientation, order="<", as_long=False, of_thumbnail=False):
    entry = struct.pack(order + ("HHII" if as_long else "HHIH2x"), 0x112, 4 if as_long else 3, 1, orientation)
    empty_directory = struct.pack(order + "HI", 0, 14) if of_thumbnail else b""
    heading = (b"II" if order == "<" else b"MM") + struct.pack(order + "HI", 42, 8)
    return heading + empty_directory + struct.pack(order + "H", 1) + entry + bytes(4)

"""Images as Pillow reads, turns, converts and resizes them."""

import io
import itertools
import re
import struct
import zlib
from pathlib import Path

import numpy as np
from bridge import GradwellError, InFolder, call
from image_writers import bmp, chunk, exif, png
from PIL import Image, ImageOps

FAULTS = Path(__file__).resolve().parents[1] / "fixtures/faults"
SIZES = ((1, 1), (2, 3), (5, 1), (16, 8), (37, 23))
STORED = 0  # in place of a count of channels


def values(*shape, below=256):
    return np.random.default_rng(0).integers(0, below, shape)


def noise(width=37, height=23, channels=3):
    return Image.fromarray(values(height, width, channels).astype("u1"))


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def with_segments(jpeg, *segments):
    return jpeg[:2] + b"".join(b"\xff\xe1" + struct.pack(">H", len(each) + 2) + each for each in segments) + jpeg[2:]


def far_exif(orientation):
    """With its directory past the 64 KiB that a JPEG's segment holds."""
    return b"MM\0*" + struct.pack(">I", 70008) + bytes(70000) + exif(orientation, ">")[8:]


def xmp(orientation):
    return f'<rdf:Description tiff:Orientation="{orientation}"/>'.encode()


def by_pillow(content, mode=None):
    with Image.open(io.BytesIO(content)) as image:
        return np.atleast_3d(ImageOps.exif_transpose(image).convert(mode or image.mode))


class Reading(InFolder):
    def read(self, content, channels=3, turned=True, allow_loss=False, name="image"):
        (self.folder / name).write_bytes(content)
        shape, room = np.zeros(3, "i8"), np.zeros(4096, "i8")
        try:
            call("read_image", self.folder / name, channels, turned, allow_loss, shape.ctypes, room.ctypes, room.size)
        finally:
            (self.folder / name).unlink()  # overwriting a file waits for the disk
        return room[: shape.prod()].reshape(shape).transpose(1, 2, 0)

    def assert_same(self, actual, expected, case=""):
        self.assertEqual(actual.shape, expected.shape, case)
        np.testing.assert_array_equal(actual, expected, str(case))

    def check(self, content, *case, modes=("L", "LA", "RGB", "RGBA")):
        for mode in modes:
            self.assert_same(self.read(content, len(mode)), by_pillow(content, mode), (mode, *case))

    def check_refused(self, content, words, **options):
        with self.assertRaisesRegex(GradwellError, words):
            self.read(content, **options)


class Jpeg(Reading):
    def test_what_pillow_writes(self):
        kinds = [("L", {}), ("CMYK", {}), ("RGB", {"keep_rgb": True}), ("RGB", {"restart_marker_blocks": 2})]
        kinds += [("RGB", {"subsampling": each, "optimize": True}) for each in range(3)]
        for size, (mode, options), progressive in itertools.product(SIZES, kinds, (False, True)):
            image = Image.frombytes(mode, size, values(*size, len(mode)).astype("u1").tobytes())
            content = saved(image, "JPEG", progressive=progressive, **options)
            self.check(content, size, mode, options, progressive)
            self.assert_same(self.read(content, STORED), by_pillow(content), (size, mode, options))

    def test_other_subsampling_ycck_and_arithmetic_coding(self):
        kinds = [(3, 1, 2), (3, 4, 1), (3, 1, 4), (3, 4, 2), (3, 3, 1), (3, 2, 2), (4, 1, 1), (4, 2, 2)]
        for size, kind, coding in itertools.product(SIZES, kinds, ((0, 0), (1, 0), (0, 1), (1, 1))):
            call("write_jpeg", self.folder / "a.jpg", noise(*size, kind[0]).tobytes(), *size, *kind, *coding)
            self.check((self.folder / "a.jpg").read_bytes(), size, kind, coding, modes=("L", "RGB"))
            (self.folder / "a.jpg").unlink()

    def test_quirks_that_cost_no_pixel(self):
        whole = saved(noise(), "JPEG")
        self.check(whole + b"a motion photo's video")
        self.check(whole[:-2] + bytes(20) + whole[-2:])
        self.check(whole.replace(b"\xff\xdb", b"\xff\xff\xff\xdb", 1))
        self.check(whole.replace(b"\3\x11\0\x3f\0", b"\3\x11\0\0\0", 1))  # a scan's header as some phones write it
        self.check(saved(noise(), "MPO", save_all=True, append_images=[noise(5, 5)]))

    def test_missing_data_is_never_made_up(self):
        for options in ({}, {"progressive": True}, {"restart_marker_blocks": 2}):
            whole = saved(noise(), "JPEG", **options)
            self.check_refused(whole[:-60] + whole[-2:], "cut short|Corrupt")
        progressive = saved(noise(), "JPEG", progressive=True)
        for scan in list(re.finditer(b"\xff\xda", progressive))[1:]:
            self.check_refused(progressive[: scan.start()] + b"\xff\xd9", "lacks a scan")
        self.check_refused(whole.replace(b"\xff\xd1", b"\xff\xd5", 1), "Corrupt")

    def test_each_component_needs_a_scan_and_scans_are_limited(self):
        grey = saved(noise(8, 8).convert("L"), "JPEG")
        frame = b"\xff\xc0\0\x11\x08\0\x08\0\x08\3\1\x11\0\2\x11\0\3\x11\0"  # of three components
        at, scan_at = grey.index(b"\xff\xc0"), grey.index(b"\xff\xda")
        header, scan = grey[:at] + frame + grey[at + 13 : scan_at], grey[scan_at:-2]
        scans = [scan[:5] + bytes([component]) + scan[6:] for component in (1, 2, 3)]
        self.check(header + b"".join(scans) + b"\xff\xd9")
        self.check_refused(header + b"".join(scans[:2]) + b"\xff\xd9", "component 3 lacks a scan")
        self.check_refused(header + b"".join(scans * 200) + b"\xff\xd9", "more than 500 scans")


class Png(Reading):
    def test_each_type_depth_and_interlacing(self):
        kinds = [(0, 1, bits) for bits in (1, 2, 4, 8)] + [(3, 1, bits) for bits in (1, 2, 4, 8)]
        kinds += [(kind, channels, bits) for kind, channels in ((2, 3), (4, 2), (6, 4)) for bits in (8, 16)]
        for (width, height), (kind, channels, bits), interlaced in itertools.product(SIZES, kinds, (False, True)):
            samples = values(height, width, channels, below=1 << bits)
            palette = chunk(b"PLTE", values(3 << bits).astype("u1").tobytes()) if kind == 3 else b""
            content = png(samples, bits, kind, interlaced, chunk(b"gAMA", struct.pack(">I", 100000)) + palette)
            self.check(content, width, height, kind, bits, interlaced)
            self.assert_same(self.read(content, STORED), samples)

    def test_what_pillow_writes(self):
        for mode in ("RGB", "RGBA", "L", "LA", "P", "1"):
            self.check(saved(noise(channels=4).convert(mode), "PNG"), mode)
        self.check(saved(noise().convert("P"), "PNG"))
        self.check(saved(noise(), "PNG", save_all=True, append_images=[noise().rotate(180)]))

    def test_transparency(self):
        palette = chunk(b"PLTE", values(12).astype("u1").tobytes())
        for alphas in (b"\0", b"\xff\0", b"\x10\x80\xfe"):
            self.check(png(values(9, 7, 1, below=4), 2, 3, before=palette + chunk(b"tRNS", alphas)))
        for kind, channels, bits in ((0, 1, 1), (0, 1, 8), (2, 3, 8)):
            self.check(png(values(9, 7, channels, below=2), bits, kind, before=chunk(b"tRNS", b"\0\1" * channels)))

    def test_a_transparent_color_is_a_stored_value(self):
        """By the specification. At these depths Pillow compares it with the value after scaling."""
        for kind, channels, bits, step in ((0, 1, 2, 1), (0, 1, 4, 5), (2, 3, 16, 30000)):
            samples = values(9, 7, channels, below=2) * step
            content = png(samples, bits, kind, before=chunk(b"tRNS", struct.pack(">H", step) * channels))
            self.check(content, modes=("L", "RGB"))
            self.assert_same(self.read(content, 4)[..., 3], np.where((samples == step).all(2), 0, 255))

    def test_16_bit_grey_is_pillows_or_an_error(self):
        self.check(png(values(9, 7, 1), 16, 0))
        depths = values(9, 7, 1, below=65536)
        content = png(depths, 16, 0)
        self.check_refused(content, f"go up to {depths.max()}.*read_image_as_stored.*allow_loss")
        self.assert_same(self.read(content, STORED), by_pillow(content))
        self.assert_same(self.read(content, 1, allow_loss=True), depths >> 8)

    def test_labels_are_never_merged_silently(self):
        labels = values(9, 7, 1, below=4)
        for content in (
            png(labels.repeat(3, 2), 16, 2),
            png(labels.repeat(3, 2) + 26000, 16, 2),
            png(np.full((2, 2, 3), 3), 16, 2),
            png(np.dstack([labels, labels * 0 + 65535]), 16, 4),
            png(labels, 8, 3, before=chunk(b"PLTE", bytes(768))),
            png(values(30, 30, 1), 8, 3, before=chunk(b"PLTE", bytes(768))),
            png(labels, 8, 3, before=chunk(b"PLTE", b"\0\0\0\xff\0\0\0\xff\0")),  # label 3 has no colour
            bmp(labels[..., 0], 8, [(0, 0, 0), (9, 9, 9), (7, 7, 7), (0, 0, 0)]),
        ):
            self.check_refused(content, "mask.*read_image_as_stored.*allow_loss")
            self.assert_same(self.read(content, allow_loss=True), by_pillow(content, "RGB"))

    def test_a_picture_may_have_a_color_twice(self):
        colors = values(256, 3).astype("u1")
        colors[1] = colors[0]
        self.check(png(np.arange(256).reshape(16, 16, 1), 8, 3, before=chunk(b"PLTE", colors.tobytes())))


class WebP(Reading):
    def test_lossy_lossless_and_alpha(self):
        for size, channels, lossless in itertools.product(SIZES, (3, 4), (False, True)):
            content = saved(noise(*size, channels), "WEBP", lossless=lossless)
            self.check(content, size, channels, lossless)
            self.assert_same(self.read(content, STORED), by_pillow(content))

    def test_an_animation_gives_its_first_frame(self):
        inset = Image.new("RGBA", (37, 23))
        inset.paste(noise(9, 7, 4), (12, 6))  # the encoder crops the frame to this
        for first, lossless in itertools.product((noise(), noise(channels=4), inset), (False, True)):
            self.check(saved(first, "WEBP", save_all=True, append_images=[first.rotate(180)], lossless=lossless))


class Bmp(Reading):
    def test_what_pillow_writes(self):
        for size, mode in itertools.product(SIZES, ("1", "L", "P", "RGB", "RGBA")):
            self.check(saved(noise(*size).convert(mode), "BMP"), size, mode)

    def test_each_depth_header_and_direction(self):
        headers = ((12, False), (40, False), (40, True), (108, False), (124, True))
        for size, bits, (header_size, top_down) in itertools.product(SIZES, (1, 4, 8, 16, 24, 32), headers):
            pixels = values(*size[::-1], below=1 << bits)
            palette = values(1 << bits, 3).tolist() if bits <= 8 else ()
            content = bmp(pixels, bits, palette, header_size=header_size, top_down=top_down)
            self.check(content, size, bits, header_size, top_down)
            if palette:
                self.assert_same(self.read(content, STORED)[..., 0], pixels)
        self.check(bmp(values(5, 7, below=3), 4, values(3, 3).tolist()))

    def test_the_offset_of_the_pixels(self):
        whole = bmp(values(5, 7, below=16), 4, values(16, 3).tolist())
        for offset in (0, 54):  # as careless writers give it
            self.check(whole[:10] + struct.pack("<I", offset) + whole[14:], offset)
        self.check_refused(whole[:10] + struct.pack("<I", 38) + whole[14:], "start inside its header")

    def test_bit_fields(self):
        for bits, masks in (
            (16, (0xF800, 0x7E0, 0x1F)),
            (16, (0x7C00, 0x3E0, 0x1F)),
            (32, (0xFF0000, 0xFF00, 0xFF)),
            (32, (0xFF000000, 0xFF0000, 0xFF00)),
            (32, (0xFF0000, 0xFF00, 0xFF, 0xFF000000)),
            (32, (0xFF000000, 0xFF0000, 0xFF00, 0xFF)),
            (32, (0xFF, 0xFF00, 0xFF0000, 0xFF000000)),
            (32, (0, 0, 0, 0)),
        ):
            for header_size in (40, 52, 56, 124) if len(masks) == 3 else (56, 108):
                self.check(bmp(values(23, 37, below=1 << bits), bits, masks=masks, header_size=header_size), masks)
        self.check_refused(bmp(values(2, 2), 16, masks=(0xF0F0, 0xF00, 0xF)), "mask of channel 1")


class Orientation(Reading):
    def test_each_one_by_exif_and_by_xmp(self):
        for orientation, kind in itertools.product(range(10), ("JPEG", "PNG", "WEBP")):
            element = b'<a xmlns:tiff="t"><tiff:Orientation>%d</tiff:Orientation></a>' % orientation
            forms = [{"exif": b"Exif\0\0" + exif(orientation, *form)} for form in (("<",), (">",), (">", True))]
            for options in (*forms, {"xmp": xmp(orientation)}, {"xmp": element}):
                content = saved(noise(), kind, **options)
                if kind == "PNG" and "xmp" in options:
                    text = chunk(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + options["xmp"])
                    content = png(values(23, 37, 3), 8, 2, before=text)
                case = orientation, kind, options
                self.check(content, *case, modes=("LA", "RGB"))
                self.assert_same(self.read(content, STORED), by_pillow(content), case)
                self.assertEqual(self.read(content).shape[0], 37 if 5 <= orientation <= 8 else 23, case)
                self.assertEqual(self.read(content, turned=False).shape[0], 23, case)

    def test_which_block_of_a_jpeg_counts(self):
        first, adobe = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0"
        for segments in (
            (first + exif(6), first + exif(3)),
            (adobe + xmp(3), first + exif(6)),
            (first + exif(1), adobe + xmp(6)),
            (first + exif(0), adobe + xmp(6)),
            (first + exif(6, of_thumbnail=True),),
            (first + exif(6, of_thumbnail=True), first + exif(8)),
            (first + exif(6, of_thumbnail=True), adobe + xmp(8)),
            (adobe + xmp(3), adobe + xmp(6)),
            (first + exif(6)[:-4],),
            (first + first + exif(6),),
            (first + far_exif(6)[:60000], first + far_exif(6)[60000:]),
        ):
            self.check(
                with_segments(saved(noise(), "JPEG"), *segments), [each[:60] for each in segments], modes=("RGB",)
            )

    def test_each_place_in_a_png(self):
        digits = (b"Exif\0\0" + exif(6)).hex()
        profile = f"\nexif\n      {len(digits) // 2}\n{digits[:40]}\n{digits[40:]}\n".encode()
        for place, each in itertools.product(
            ("before", "after"),
            (
                chunk(b"eXIf", exif(6)),
                chunk(b"eXIf", exif(6) + bytes(100000)),
                chunk(b"eXIf", far_exif(6)),
                chunk(b"eXIf", b"Exif\0\0" + exif(6)),
                chunk(b"tEXt", b"Raw profile type exif\0" + profile),
                chunk(b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(profile)),
                chunk(b"tEXt", b"XML:com.adobe.xmp\0" + xmp(6)),
                chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0en\0\0" + zlib.compress(b" " * 100000 + xmp(6))),
            ),
        ):
            content = png(values(3, 5, 3), 8, 2, **{place: each})
            self.check(content, place, each[:40], modes=("RGB",))
            self.assertEqual(self.read(content).shape[0], 5)

    def test_damaged_exif_leaves_the_picture(self):
        whole = saved(noise(), "JPEG")
        for damaged in (b"", b"nonsense", exif(6)[:12]):
            self.assert_same(self.read(with_segments(whole, b"Exif\0\0" + damaged)), by_pillow(whole))


class AnyFormat(Reading):
    def test_the_fixtures(self):
        for path in (*FAULTS.glob("mask*.png"), *FAULTS.glob("[etx]*.jpg"), *FAULTS.glob("photos/cat/*")):
            self.check(path.read_bytes(), path.name)

    def test_a_file_that_is_cut_anywhere_is_an_error(self):
        image = noise(8, 5)
        for kind, options in (
            ("JPEG", {"exif": b"Exif\0\0" + exif(6)}),
            ("JPEG", {"progressive": True}),
            ("PNG", {}),
            ("WEBP", {"xmp": xmp(6)}),
            ("WEBP", {"lossless": True}),
            ("BMP", {}),
        ):
            whole = saved(image, kind, **options)
            for length in range(len(whole)):
                self.check_refused(whole[:length], "image: the file is cut short" if length >= 18 else "image: ")

    def test_a_changed_byte_of_a_png_is_an_error(self):
        whole = png(values(3, 5, 1), 8, 0, before=chunk(b"tRNS", b"\0\1") + chunk(b"eXIf", exif(6)))
        for at in range(len(whole)):
            self.check_refused(whole[:at] + bytes([whole[at] ^ 16]) + whole[at + 1 :], "image: ")

    def test_other_formats_are_named(self):
        names = {"PPM": "PNM", "JPEG2000": "JPEG 2000"}
        for kind in ("GIF", "TIFF", "PPM", "JPEG2000", "ICO", "DDS", "TGA", "PCX", "SGI"):
            name = f"a.{kind}" if kind in ("TGA", "PCX", "SGI") else "a.png"
            self.check_refused(saved(noise(), kind), f"its format is {names.get(kind, kind)},", name=name)
        self.check_refused(bmp(values(2, 2), 8, [(0, 0, 0)], compression=1), "BMP with RLE compression")

    def test_resizing_is_exact(self):
        for width, height, side in ((640, 427, 235), (37, 90, 64), (50, 50, 1), (33, 20, 20)):
            image = noise(width, height)
            image.save(self.folder / "a.png")
            size = (side * width // min(width, height), side * height // min(width, height))
            for name, kind in (("bilinear", Image.BILINEAR), ("bicubic", Image.BICUBIC)):
                call("decode", self.folder / "a.png", self.folder / "out.npy", side, name)
                self.assert_same(
                    np.load(self.folder / "out.npy").transpose(1, 2, 0), np.array(image.resize(size, kind))
                )

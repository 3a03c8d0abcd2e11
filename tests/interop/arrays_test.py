"""Files and tensors, both ways, with the real NumPy and safetensors packages."""

import io
import sys
import zipfile

import ml_dtypes
import numpy as np
import safetensors
import safetensors.numpy
from bridge import GradwellError, InFolder, Transposed, call

TYPES = ["f4", "f8", "f2", ml_dtypes.bfloat16, "?", "u1", "i1", "i2", "i4", "i8"]
SHAPES = [(), (3,), (0, 3), (2, 3, 4), (70, 300)]


def sample_arrays():
    random = np.random.default_rng(0)
    return {
        f"{np.dtype(kind).name}/é {shape}": np.array(random.uniform(-1, 1, shape) * 100).astype("i8").astype(kind)
        for kind in TYPES
        for shape in SHAPES
    } | {"special": np.array([np.nan, np.inf, -0.0, 6e-8], "f2"), "large": np.array([2**63 - 1])}


class Unseekable(io.BytesIO):
    def seek(self, *_):
        raise OSError


class Arrays(InFolder):
    def assert_same(self, actual, expected):
        self.assertEqual(sorted(actual), sorted(expected))
        for name, array in expected.items():
            got = actual[name].view(ml_dtypes.bfloat16) if actual[name].dtype == "V2" else actual[name]
            native = array.astype(array.dtype.newbyteorder("="))
            self.assertEqual(
                (got.dtype, got.shape, got.tobytes()), (native.dtype, native.shape, native.tobytes()), name
            )

    def check_both_ways(self, path, arrays):
        call("convert", path, self.folder / "out.npz")
        call("convert", path, self.folder / "out.safetensors")
        call("widen", path, self.folder / "wide.npz")
        with zipfile.ZipFile(self.folder / "out.npz") as archive:
            self.assertIsNone(archive.testzip())
        with np.load(self.folder / "out.npz") as out, np.load(self.folder / "wide.npz") as wide:
            self.assert_same(out, arrays)
            for name, array in arrays.items():
                np.testing.assert_array_equal(wide[name], array.astype("f8"), name)
        self.assert_same(safetensors.numpy.load_file(self.folder / "out.safetensors"), arrays)

    def test_safetensors(self):
        for arrays in (sample_arrays(), {}, {"mapped": np.arange(5 << 20, dtype="f4"), "byte": np.ones(1, "u1")}):
            safetensors.numpy.save_file(arrays, self.folder / "in", metadata={"a": "b"} if arrays else None)
            self.check_both_ways(self.folder / "in", arrays)

    def test_npz(self):
        for save in (np.savez, np.savez_compressed):
            for arrays in (sample_arrays(), {}):
                save(self.folder / "in.npz", **arrays)
                self.check_both_ways(self.folder / "in.npz", arrays)

    def test_an_npz_that_was_streamed_or_has_more_than_65535_arrays(self):
        arrays, stream = {f"a{i}": np.array(i) for i in range(66000)}, Unseekable()
        np.savez(stream, **arrays)
        (self.folder / "in.npz").write_bytes(stream.getvalue())
        call("convert", self.folder / "in.npz", self.folder / "out.npz")
        with np.load(self.folder / "out.npz") as out:
            self.assertEqual((len(out.files), out["a65999"]), (66000, 65999))

    def test_npy_in_each_version_order_and_byte_order(self):
        source, target = self.folder / "in.npy", self.folder / "out.npy"
        for array in sample_arrays().values():
            swapped = array if array.dtype == ml_dtypes.bfloat16 else array.astype(array.dtype.newbyteorder(">"))
            for version, form in (((1, 0), array), ((2, 0), array.copy("F")), ((3, 0), swapped)):
                with source.open("wb") as file:
                    np.lib.format.write_array(file, form, version)
                call("convert", source, target)
                self.assert_same({"x": np.load(target)}, {"x": array})

    def test_what_no_tensor_holds_is_named(self):
        for array, cause in (
            (np.ones(2, "c8"), "complex64, which needs #include <gradwell/fft.hpp>"),
            (np.array([2**63], "u8"), "uint64"),
            (np.array(["a"]), "<U1"),
            (np.array([{}]), "pickled objects"),
            (np.ones(2, [("a", "f4")]), "named fields"),
        ):
            np.savez(self.folder / "in.npz", odd=array)
            with self.assertRaisesRegex(GradwellError, f'in.npz, array "odd": .*{cause}'):
                call("convert", self.folder / "in.npz", self.folder / "out.npz")
            for save in (np.savez, np.savez_compressed):
                save(self.folder / "in.npz", odd=array, x=np.arange(3))
                with zipfile.ZipFile(self.folder / "in.npz", "a") as archive:
                    archive.writestr("notes.txt", "hello")
                self.check_both_ways(self.folder / "in.npz", {"x": np.arange(3)})

    def test_unsigned_integers_are_widened(self):
        arrays = {
            kind: np.array([[0, 1], [2, min(np.iinfo(kind).max, 2**63 - 1)]], kind) for kind in ("u2", "u4", "u8")
        }
        wide = {kind: array.astype("i4" if kind == "u2" else "i8") for kind, array in arrays.items()}
        safetensors.numpy.save_file(arrays, self.folder / "in")
        self.check_both_ways(self.folder / "in", wide)
        np.savez_compressed(self.folder / "in.npz", **{k: a.astype(">" + k, "F") for k, a in arrays.items()})
        self.check_both_ways(self.folder / "in.npz", wide)

    def test_large_archives(self):
        arrays = {"x": np.random.default_rng(0).random((1501, 3, 1001), "f4").T, "y": np.arange(3)}
        for save in (np.savez, np.savez_compressed):
            save(self.folder / "in.npz", **arrays)
            self.check_both_ways(self.folder / "in.npz", arrays)

    def test_dlpack_shares_memory_and_gives_it_back(self):
        for kind in TYPES[:3] + TYPES[4:]:
            array = np.arange(24).astype(kind).reshape(4, 6)[1:, ::2]
            owners = sys.getrefcount(array)
            shared = np.from_dlpack(Transposed(array))
            self.assertEqual((shared.dtype, shared.ctypes.data), (array.dtype, array.ctypes.data))
            np.testing.assert_array_equal(shared, array.T)
            self.assertEqual(sys.getrefcount(array), owners + 1)
            del shared
            self.assertEqual(sys.getrefcount(array), owners)
        with self.assertRaisesRegex(GradwellError, "run backwards"):
            Transposed(np.arange(3)[::-1])

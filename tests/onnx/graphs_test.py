"""Whole graphs against ONNX Runtime: structure, control flow, fusions and their near misses, and saving."""

import itertools
import unittest

import numpy as np
import onnx
from driver import Driver, Failed, Refused, onnx_runtime, under
from onnx import helper, numpy_helper, parser

driver = Driver()
random = np.random.default_rng(0)
CONSTANTS = {
    "zero": 0.0,
    "half": 0.5,
    "one": 1.0,
    "two": 2.0,
    "three": 3.0,
    "eps": 1e-2,
    "root2": 2**0.5,
    "root_half": 0.5**0.5,
    "cubic": 0.044715,
    "slope": (2 / np.pi) ** 0.5,
    "lowest": float(np.finfo(np.float32).min),
    "minus_infinity": -np.inf,
}


def setUpModule():
    unittest.addModuleCleanup(driver.close)


def randn(*shape):
    return random.standard_normal(shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def model_of(nodes, inputs, weights=None, outputs="y", opset=17, functions=""):
    """A graph whose inputs have any sizes. Its outputs are floats, and it may use `CONSTANTS`."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    model = parser.parse_model(f"{header} main () => () {{ {nodes} }} {functions}")
    for name, each in inputs.items():
        kind = helper.np_dtype_to_tensor_dtype(each.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, kind, [None] * each.ndim))
    model.graph.output.extend(helper.make_tensor_value_info(name, 1, None) for name in outputs.split())
    constants = {name: np.float32(value) for name, value in CONSTANTS.items() if name in nodes}
    for name, each in (constants | (weights or {})).items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(each), name))
    return model


class Case(unittest.TestCase):
    def setUp(self):
        random.bit_generator.state = np.random.default_rng(0).bit_generator.state

    def agree(self, results, expected):
        for run, (name, each) in itertools.product("01", expected.items()):
            np.testing.assert_allclose(results[f"{run}/{name}"], each, 2e-5, 2e-5, strict=True, err_msg=f"{run}/{name}")

    def check_model(self, model, *input_sets):
        """One loaded model takes all the sets, so a plan that kept a shape or a branch gives itself away."""
        for i, inputs in enumerate(input_sets * 2):
            self.agree(driver("run", "" if i else model, inputs), onnx_runtime(model, inputs))
        tuned = driver("tune", "", input_sets[0])
        self.agree(tuned, onnx_runtime(driver.saved, input_sets[0]))
        self.agree(driver("run", driver.saved, input_sets[0]), under("0/", tuned))

    def check(self, nodes, *input_sets, **options):
        model = model_of(nodes, input_sets[0], **options)
        self.check_model(model, *input_sets)
        return model

    def check_gradients(self, model, inputs, parameters=()):
        """Along a random direction, against central differences of ONNX Runtime's outputs."""
        seed = randn(*onnx_runtime(model, inputs)["y"].shape)
        results = driver("grad", model, inputs | {"seed": seed})
        self.assertEqual(set(under("grad/", results)), set(parameters))

        def loss(name, shift):
            moved = onnx.ModelProto.FromString(model.SerializeToString())
            for each in moved.graph.initializer:
                if each.name == name:
                    each.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(each) + shift, name))
            given = {key: each + shift if key == name else each for key, each in inputs.items()}
            return np.vdot(onnx_runtime(moved, given)["y"].astype(np.float64), seed)

        for name, gradient in (under("grad/", results) | under("input/", results)).items():
            shift = 2e-3 * randn(*gradient.shape)
            expected = (loss(name, shift) - loss(name, -shift)) / 4e-3
            np.testing.assert_allclose(np.vdot(gradient, shift) / 2e-3, expected, 5e-3, 5e-3, err_msg=name)


class Structure(Case):
    def test_local_functions(self):
        functions = """
            <domain: "local", opset_import: ["" : 17]>
            Layer <leak: float = 0.25> (x, w, b) => (y, h) { h = Gemm(x, w, b) y = LeakyRelu<alpha: float = @leak>(h) }
            <domain: "local", opset_import: ["" : 17, "local" : 1]>
            Pair <outer> (x, w, v) => (y) { h, g = local.Layer<leak: float = @outer>(x, w) y, f = local.Layer(h, v) }"""
        nodes = "h = local.Pair<outer = 0.5>(x, w, v) y, z = local.Layer<leak = 2.0>(h, u, b)"
        weights = {"w": randn(3, 4), "v": randn(4, 5), "u": randn(5, 2), "b": randn(2)}
        model = self.check(nodes, {"x": randn(6, 3)}, weights=weights, outputs="y z", functions=functions)
        self.check_gradients(model, {"x": randn(6, 3)}, weights)

    def test_recorded_detach(self):
        x = randn(2, 3)
        for nodes, record in {
            "h = Identity(x) y = Mul(h, x)": "aten.detach.default](args = (%x,)",
            "y = Mul(x, x)": "aten.mul.Tensor](args = (%x, %detach_12)",
        }.items():
            model = model_of(nodes, {"x": x})
            model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.fx_node", value=record)
            self.check_model(model, {"x": x}, {"x": randn(2, 3)})
            for file in (driver.saved, model):
                np.testing.assert_array_equal(driver("grad", file, {"x": x, "seed": np.ones_like(x)})["input/x"], x)

    def test_external_weights(self):
        inputs, path = {"x": randn(2, 30)}, driver.folder / "external.onnx"
        for in_one_file in (True, False):
            model = model_of("h = MatMul(x, w) y = Add(h, b)", inputs, {"w": randn(30, 20), "b": randn(20)})
            onnx.save(model, path, save_as_external_data=True, all_tensors_to_one_file=in_one_file, size_threshold=0)
            self.assertLess(path.stat().st_size, 1000)
            self.check_model(path, inputs)
        (driver.folder / "w").write_bytes(bytes(8))
        with self.assertRaises(Refused):
            driver("run", path, inputs)

    def test_tuning_reaches_the_saved_file(self):
        inputs, weight = {"x": randn(2, 3)}, randn(3, 4)
        self.check_model(model_of("h = MatMul(x, w) y = Mul(h, two)", inputs, {"w": weight}), inputs)
        np.testing.assert_allclose(onnx_runtime(driver.saved, inputs)["y"], inputs["x"] @ weight * 2.02, 1e-5, 1e-6)

    def test_all_missing_operators_are_listed(self):
        with self.assertRaisesRegex(Refused, r"local\.First.*local\.Second"):
            driver("run", model_of("h = local.First(x) y = local.Second(h)", {"x": randn(1)}), {})

    def test_a_doubtful_weight_needs_a_choice(self):
        x, w, seed = randn(2, 3), randn(3, 3), randn(2, 3)
        model, inputs = model_of("h = MatMul(x, w) y = MatMul(h, w)", {"x": x}, {"w": w}), {"x": x, "seed": seed}
        with self.assertRaisesRegex(Failed, "optimize=False"):
            driver("step", model, inputs)
        first, second = x.T @ seed @ w.T, (x @ w).T @ seed
        for choice, expected in {"tied": [w - first - second], "separate": [w - first, w - second]}.items():
            np.testing.assert_allclose(list(driver("step", model, inputs, choice).values()), expected, 1e-5, 1e-5)

    def test_dynamic_shapes(self):
        nodes = """
            s = Shape(x) n = Gather(s, second) r = Range(first, n, second) p = Cast<to = 1>(r)
            h = Add(x, p) m = Slice(s, back, past, front, back) q = Mul(h, h) y = Reshape(q, m) z = Cast<to = 1>(s)"""
        weights = {"first": np.int64(0), "second": np.int64(1), "back": ints(-1), "past": ints(-9), "front": ints(0)}
        shapes = [(3, 3), (1, 4), (1, 1), (2, 7), (5, 3), (2, 1), (1, 2)]
        self.check(nodes, *({"x": randn(*each)} for each in shapes), weights=weights, outputs="y z")

    def test_shapes_that_depend_on_elements(self):
        nodes = """
            kept = Greater(x, zero) h = Compress(x, kept) s = Shape(h) n = Cast<to = 1>(s) y = Mul(h, n)
            z = Expand(n, size) m = Size(z) w = Cast<to = 1>(m)"""
        sets = [{"x": randn(9) + shift, "size": ints(2 + shift, 3)} for shift in (0, 1, -1)]
        self.check(nodes, *sets, outputs="y z w")

    def test_settings_given_as_inputs(self):
        nodes = "c = Clip(x, low) p = Pad(c, pads, low) t, i = TopK(p, k) y = Pow(t, low)"
        sets = [{"x": randn(6), "low": np.array(i, np.float32), "pads": ints(i, 1), "k": ints(i + 2)} for i in (1, 2)]
        self.check(nodes, *sets)

    def test_opset_11(self):
        inputs = {"x": randn(2, 4, 5, 6)}
        weights = {"none": randn(0), "scales": np.float32([1, 1, 1.5, 0.5]), "pads": ints(0, 0, 1, 2, 0, 0, 2, -1)}
        for nodes in (
            "y = Softmax(x)",
            "y = LogSoftmax<axis = 2>(x)",
            "y = Hardmax<axis = -2>(x)",
            "h = Unsqueeze<axes = [-1, 1]>(x) y = Squeeze<axes = [1]>(h)",
            "h, y = Split<axis = 1, split = [1, 3]>(x)",
            "y = ReduceSum<axes = [1, -1], keepdims = 0>(x)",
            "y = Dropout<ratio = 0.5>(x)",
            "y = Clip(x, , half)",
            "y = Pad(x, pads, half)",
            'y = Resize<mode = "linear">(x, none, scales)',
            "y = Resize(x, none, scales)",
            'y = MaxPool<kernel_shape = [2, 3], strides = [2, 2], auto_pad = "SAME_LOWER">(x)',
            "y = AveragePool<kernel_shape = [3, 3], pads = [0, 1, 2, 0], strides = [2, 2]>(x)",
        ):
            with self.subTest(nodes):
                self.check(nodes, inputs, weights={k: v for k, v in weights.items() if k in nodes}, opset=11)


class ControlFlow(Case):
    def test_if_on_elements(self):
        nodes = """
            total = ReduceSum<keepdims = 0>(x) c = Greater(total, zero)
            h = If(c) <then_branch = a () => (t) { t = MatMul(x, w) },
                       else_branch = b () => (e) <float[3] w2 = {1, 2, 3}> { e = Mul(x, w2) }>
            s = Shape<start = 1>(h) n = Cast<to = 1>(s) y = Mul(h, n)"""
        sets = [{"x": randn(2, 3) + shift} for shift in (3, -3)]
        model = self.check(nodes, *sets, weights={"w": randn(3, 5)})
        self.check_gradients(model, sets[0], ["w", "w2"])

    def test_if_on_shapes(self):
        nodes = """
            n = Size(x) c = Greater(n, four)
            k = If(c) <then_branch = a () => (t) { t = Cast<to = 1>(n) }, else_branch = b () => (e) { e = Neg(two) }>
            h = Exp(k) y = Div(x, h)"""
        self.check(nodes, *({"x": randn(size)} for size in (3, 5, 6)), weights={"four": np.int64(4)})

    def test_loop_with_a_count(self):
        nodes = """
            y, z = Loop(n, , x) <body = b (int64 i, bool c, float[?, ?] h) => (bool d, float[?, ?] g, float f) {
                d = Identity(c) f = Cast<to = 1>(i) p = MatMul(h, w) q = Add(p, f) g = Tanh(q) }>"""
        sets = [{"x": randn(2, 3), "n": np.array(count)} for count in (3, 1, 4, 0)]
        model = self.check(nodes, *sets, weights={"w": randn(3, 3)}, outputs="y z")
        self.check_gradients(model, sets[0], ["w"])

    def test_loop_until_a_condition(self):
        nodes = """
            h = Loop(, go, x) <body = b (int64 i, bool c, float[?] h0) => (bool d, float[?] g) {
                g = Concat<axis = 0>(h0, x) total = ReduceSum<keepdims = 0>(g) d = Less(total, three) }>
            n = Size(h) f = Cast<to = 1>(n) y = Mul(h, f)"""
        self.check(nodes, *({"x": np.float32([each, 0.1])} for each in (0.3, 0.8, 5)), weights={"go": np.array(True)})

    def test_loop_over_a_size_with_a_sequence(self):
        nodes = """
            s = Shape(x) n = Gather(s, first) empty = SequenceEmpty()
            all = Loop(n, , empty) <body = b (int64 i, bool c, seq(float[?]) some) => (bool d, seq(float[?]) more) {
                d = Identity(c) row = Gather(x, i) total = ReduceSum<keepdims = 0>(row) up = Greater(total, zero)
                h = If(up) <then_branch = t () => (a) { f = Cast<to = 1>(i) a = Mul(row, f) },
                            else_branch = e () => (o) { o = Concat<axis = 0>(row, row) }>
                more = SequenceInsert(some, h) }>
            y = ConcatFromSequence<axis = 0>(all)"""
        self.check(nodes, *({"x": randn(rows, 2)} for rows in (4, 4, 4, 2)), weights={"first": np.int64(0)})

    def test_scan(self):
        nodes = """
            z, y = Scan(h, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                scan_output_axes = [-1], scan_output_directions = [1],
                body = b (float[?, ?] old, float[?, ?] now) => (float[?, ?] new, float[?, ?] out) {
                    p = MatMul(old, w) q = Add(p, now) gate = Sigmoid(q) new = Mul(q, gate) out = Sin(new) }>"""
        sets = [{"h": randn(2, 3), "x": randn(2, steps, 3)} for steps in (4, 4, 1)]
        model = self.check(nodes, *sets, weights={"w": randn(3, 3) / 2}, outputs="y z")
        self.check_gradients(model, sets[0], ["w"])


class Fusions(Case):
    def check_variants(self, kernel, nodes, inputs, weights, hits, misses, **options):
        """Each variant is a dictionary of replacements, for text in `nodes` or for tensors."""
        for is_hit, variant in [(True, each) for each in [{}, *hits]] + [(False, each) for each in misses]:
            with self.subTest(str({key: getattr(value, "shape", value) for key, value in variant.items()})):
                text, given, own = nodes, dict(inputs), dict(weights)
                for key, value in variant.items():
                    if isinstance(value, str):
                        self.assertIn(key, text)
                        text = text.replace(key, value)
                    else:
                        (given if key in given else own)[key] = value
                model = self.check(text, given, weights=own, **options)
                if is_hit:
                    self.assertIn(kernel, driver("ops", model, given))
        trained = [name for name, each in weights.items() if each.dtype == np.float32]
        self.check_gradients(model_of(nodes, inputs, weights, **options), inputs, trained)

    def test_gelu(self):
        nodes = "d = Div(x, root2) e = Erf(d) g = Add(e, one) m = Mul(x, g) y = Mul(m, half)"
        hits = [
            {"Div(x, root2)": "Mul(root_half, x)"},
            {"Mul(x, g)": "Mul(x, half)", "Mul(m, half)": "Mul(g, m)"},
            {"Mul(x, g)": "Mul(g, half)", "Mul(m, half)": "Mul(m, x)"},
        ]
        misses = [
            {"root2": np.float32(1.41)},
            {"Div(x, root2)": "Div(root2, x)"},
            {"Div(x, root2)": "Mul(x, root2)"},
            {"one": np.float32(1.001)},
            {"half": np.full((1, 1, 1), 0.5, np.float32)},
            {"half": np.float32([0.5, 0.5, 0.5, 0.4])},
            {"Mul(x, g)": "Mul(d, g)"},
            {"y = Mul(m, half)": "h = Mul(m, half) y = Add(h, e)"},
        ]
        self.check_variants("gelu", nodes, {"x": randn(3, 4)}, {}, hits, misses)

    def test_logarithms_do_not_overflow(self):
        x = np.float32([-200, -30, 0, 2, 200])
        for nodes, expected in {
            "s = Sigmoid(x) y = Log(s)": -np.logaddexp(0, -x),
            "n = Neg(x) a = Exp(x) b = Exp(n) s = Add(a, b) y = Log(s)": np.logaddexp(x, -x),
        }.items():
            self.agree(driver("run", model_of(nodes, {"x": x}), {"x": x}), {"y": expected})
            self.check_gradients(self.check(nodes, {"x": randn(3, 4)}), {"x": randn(3, 4)})

    def test_tanh_gelu(self):
        nodes = """
            p = Pow(x, three) c = Mul(p, cubic) s = Add(x, c) k = Mul(s, slope) t = Tanh(k) g = Add(t, one)
            m = Mul(x, half) y = Mul(m, g)"""
        hits = [{"p = Pow(x, three)": "q = Mul(x, x) p = Mul(q, x)"}]
        misses = [{"three": np.float32(2)}, {"cubic": np.float32(0.04)}, {"slope": np.float32(0.8)}]
        self.check_variants("gelu_tanh", nodes, {"x": randn(3, 4)}, {}, hits, misses)

    def test_gates(self):
        inputs = {"x": 3 * randn(3, 4), "other": randn(3, 4)}
        misses = [{"Mul(x, g)": "Mul(other, g)"}, {"Mul(x, g)": "Mul(g, g)"}]
        self.check_variants("silu", "g = Sigmoid(x) y = Mul(x, g)", inputs, {}, [{"x, g": "g, x"}], misses)
        misses += [{"<alpha = 0.16666667>": ""}, {"<": "<beta = 0.4, "}]
        self.check_variants("hardswish", "g = HardSigmoid<alpha = 0.16666667>(x) y = Mul(x, g)", inputs, {}, [], misses)

    def test_layer_norm(self):
        nodes = """
            m = ReduceMean<axes = [-1]>(x) d = Sub(x, m) p = Pow(d, two) v = ReduceMean<axes = [2]>(p) e = Add(v, eps)
            r = Sqrt(e) n = Div(d, r) s = Mul(n, w) y = Add(s, b)"""
        hits = [
            {"Pow(d, two)": "Mul(d, d)"},
            {"[-1]": "[1, 2]", "[2]": "[-1, -2]"},
            {"w": randn(2, 1, 4, 1)},
            {"b": randn(4, 4)},
            {"Add(s, b)": "Add(s, x)"},
        ]
        misses = [
            {"[-1]": "[1]"},
            {"[-1]": "[1]", "[2]": "[1]"},
            {"[-1]": "[0, 2]", "[2]": "[0, 2]"},
            {"[-1]": "[-1], keepdims = 0"},
            {"[2]": "[2], keepdims = 0"},
            {"<axes = [-1]>": "", "<axes = [2]>": ""},
            {"two": np.float32(4)},
            {"eps": np.float32(-1e-3)},
            {"eps": np.full((1, 1, 1, 1), 1e-2, np.float32)},
            {"Sub(x, m)": "Sub(m, x)"},
            {"Div(d, r)": "Div(x, r)"},
            {"Add(s, b)": "Add(s, n)"},
            {"Add(s, b)": "Add(s, m)"},
            {"Add(s, b)": "Add(s, s)"},
            {"Mul(n, w)": "Mul(n, r)"},
        ]
        self.check_variants("row_norm", nodes, {"x": randn(4, 4, 4)}, {"w": randn(4), "b": randn(4)}, hits, misses)

    def test_rms_norm(self):
        nodes = """
            p = Pow(x, two) v = ReduceMean(p, axes) e = Add(v, eps) r = Sqrt(e) i = Reciprocal(r) n = Mul(x, i)
            y = Mul(w, n)"""
        hits = [{"Reciprocal(r)": "Div(one, r)"}, {"i = Reciprocal(r) n = Mul(x, i)": "n = Div(x, r)"}]
        misses = [
            {"Reciprocal(r)": "Div(two, r)"},
            {"axes": ints(0)},
            {"ReduceMean(p, axes)": "ReduceMean<noop_with_empty_axes = 1>(p)"},
            {"Mul(w, n)": "Mul(n, n)"},
            {"Mul(w, n)": "Mul(n, i)"},
        ]
        weights = {"w": randn(4), "axes": ints(-1)}
        self.check_variants("row_norm", nodes, {"x": randn(4, 4)}, weights, hits, misses, opset=18)

    def test_group_norm(self):
        nodes = """
            o = Constant<value = float[2] {1, 1}>() z = Constant<value = float[2] {0, 0}>() g = Reshape(x, groups)
            n = InstanceNormalization<epsilon = 0.1>(g, o, z) s = Shape(x) r = Reshape(n, s) h = Mul(r, w)
            y = Add(h, b)"""
        weights = {"groups": ints(0, 2, -1), "w": randn(4, 1, 1), "b": randn(4, 1, 1)}
        misses = [
            {"{1, 1}": "{1, 2}"},
            {"{0, 0}": "{0, 1}"},
            {"groups": ints(1, 2, -1)},
            {"groups": ints(-1, 2, 8)},
            {"w": randn(4, 1)},
            {"b": randn(4, 1, 1, 1)},
            {"x": randn(4, 1, 4, 4)},
            {"Add(h, b)": "Add(h, r)"},
        ]
        self.check_variants("group_norm", nodes, {"x": randn(4, 4, 4, 4)}, weights, [{"w": randn(1, 4, 1, 1)}], misses)

    def test_attention(self):
        nodes = "p = MatMul(q, k) s = Mul(p, half) m = Add(s, bias) a = Softmax<axis = -1>(m) y = MatMul(a, v)"
        seen = np.tril(np.ones((4, 4), bool))
        blind = np.tril(seen, -1)  # the first query sees no key
        inputs = {"q": randn(2, 3, 4, 8), "k": randn(2, 3, 8, 4), "v": randn(2, 3, 4, 4), "bias": randn(2, 1, 4, 4)}
        guard = {"y = MatMul(a, v)": "n = IsNaN(a) g = Where(n, zero, a) y = MatMul(g, v)"}
        hits = [
            {"Mul(p, half)": "Div(p, three)"},
            {"p = MatMul(q, k)": "i = Mul(q, half) j = Mul(k, root2) p = MatMul(i, j)"},
            {"Add(s, bias)": "Where(seen, s, minus_infinity)", "seen": seen},
            {"Add(s, bias)": "Where(hidden, minus_infinity, s)", "hidden": ~seen},
            {"bias": np.where(blind, 0, -np.inf).astype(np.float32)} | guard,
            {"bias": np.where(blind, 0, CONSTANTS["lowest"]).astype(np.float32)},
            {"y = MatMul(a, v)": "d = Dropout(a, half) y = MatMul(d, v)"},
            {"y = MatMul(a, v)": "c = Cast<to = 1>(a) y = MatMul(c, v)"},
        ]
        misses = [
            {"axis = -1": "axis = 2"},
            {"half": np.float32(-0.5)},
            {"half": np.float32(0)},
            {"half": randn(3, 1, 1)},
            {"Mul(p, half)": "Div(half, p)"},
            {"Add(s, bias)": "Add(s, s)"},
            {"Add(s, bias)": "Add(s, p)"},
            {"MatMul(a, v)": "MatMul(a, a)"},
            {"MatMul(a, v)": "MatMul(v, a)"},
            {"Add(s, bias)": "Where(seen, s, lowest)", "seen": blind},
            {"Add(s, bias)": "Where(seen, s, zero)", "seen": seen},
            {"bias": np.where(blind, 0, -np.inf).astype(np.float32), "zero": np.float32(1)} | guard,
            {"bias": np.where(blind, 0, -1e9).astype(np.float32)},
            {"bias": randn(5, 2, 3, 4, 4)},
            {"bias": randn(4)},
            {"q": randn(2, 3, 1, 8)},
            {"k": randn(2, 1, 8, 4), "v": randn(1, 3, 4, 5)},
            {"q": randn(2, 1, 4, 8), "k": randn(2, 1, 8, 4)},
            {"k": randn(8, 4)},
            {"v": randn(4)},
            {"y = MatMul(a, v)": "c = Cast<to = 7>(a) f = Cast<to = 1>(c) y = MatMul(f, v)"},
        ]
        self.check_variants("attention", nodes, inputs, {}, hits, misses)
        self.check(nodes.replace("<axis = -1>", ""), inputs, opset=11)

    def test_a_query_that_sees_no_key(self):
        """Fused attention gives 0 as PyTorch's does, where the nodes alone give NaN."""
        inputs = {"q": randn(3, 2), "k": randn(2, 3), "v": randn(3, 2), "bias": np.float32([[0], [-np.inf], [0]])}
        model = model_of("p = MatMul(q, k) m = Add(p, bias) a = Softmax(m) y = MatMul(a, v)", inputs)
        self.agree(driver("run", model, inputs), {"y": np.nan_to_num(onnx_runtime(model, inputs)["y"])})

    def test_linear(self):
        nodes = "t = Transpose<perm = [1, 0]>(w) p = MatMul(x, t) y = Add(p, b)"
        misses = [
            {"[1, 0]": "[0, 1]"},
            {"[1, 0]": "[0, 2, 1]", "w": randn(2, 4, 4)},
            {"b": randn(4, 1)},
            {"b": randn(3, 1, 1, 4)},
            {"b": randn(1)},
            {"x": randn(4)},
            {"x": randn(2, 0, 4)},
            {"MatMul(x, t)": "MatMul(x, w)", "x": randn(4)},
            {"MatMul(x, t)": "MatMul(t, x)"},
            {"MatMul(x, t)": "MatMul(t, t)"},
        ]
        inputs, weights = {"x": randn(2, 4, 4)}, {"w": randn(4, 4), "b": randn(4)}
        self.check_variants("matmul", nodes, inputs, weights, [], misses)
        self.assertNotIn("add", driver("ops", model_of(nodes, inputs, weights), inputs))

    def test_an_inner_value_that_is_an_output_or_read_in_a_branch(self):
        inputs = {"x": randn(3), "c": np.array(True)}
        self.check("z = Sigmoid(x) y = Mul(x, z)", inputs, outputs="y z")
        branches = "then_branch = a () => (t) { t = Neg(g) }, else_branch = b () => (e) { e = Mul(x, g) }"
        nodes = f"g = Sigmoid(x) y = Mul(x, g) z = If(c) <{branches}>"
        self.check(nodes, inputs, inputs | {"c": np.array(False)}, outputs="y z")


class Attributes(Case):
    """Combinations that the node tests lack."""

    def sweep(self, kind, inputs, operands, weights=None, outputs="y", opset=19, skip=lambda **_: False, **choices):
        for values in itertools.product(*choices.values()):
            attributes = dict(zip(choices, values, strict=True))
            if skip(**attributes):
                continue
            with self.subTest(kind, **attributes):
                model = model_of("", inputs, weights, outputs, opset)
                model.graph.node.append(helper.make_node(kind, operands.split(" "), outputs.split(), **attributes))
                self.agree(driver("run", model, inputs), onnx_runtime(model, inputs))

    def test_pooling(self):
        def is_disputed(dilations, ceil_mode, count_include_pad, **_):
            """There ONNX Runtime differs from the node tests, which conformance.py checks."""
            return dilations != [1, 1] and ceil_mode and count_include_pad

        window = {"kernel_shape": [[3, 2], [2, 3]], "strides": [[1, 1], [3, 2]], "dilations": [[1, 1], [2, 2]]}
        sides = {"pads": [[0, 0, 0, 0], [1, 1, 1, 1], [0, 1, 1, 0]], "ceil_mode": [0, 1]}
        for x in (randn(1, 2, 7, 8), randn(2, 1, 6, 9)):
            self.sweep("MaxPool", {"x": x}, "x", **window, **sides)
            self.sweep("LpPool", {"x": x}, "x", **window, **sides)
            self.sweep("AveragePool", {"x": x}, "x", **window, **sides, count_include_pad=[0, 1], skip=is_disputed)

    def test_convolution(self):
        inputs, weights = {"x": randn(2, 4, 7, 6)}, {"w": randn(4, 2, 3, 2), "b": randn(4)}
        common = {"group": [2], "strides": [[1, 1], [3, 2]]}
        sides = {"pads": [[0, 0, 0, 0], [2, 0, 1, 3], [0, 1, 2, 0]], "dilations": [[1, 1], [2, 3]]}
        for kind in ("Conv", "ConvTranspose"):
            self.sweep(kind, inputs, "x w b", weights, **common, **sides)
            self.sweep(kind, inputs, "x w b", weights, **common, auto_pad=["SAME_UPPER", "SAME_LOWER", "VALID"])
        self.sweep(
            "ConvTranspose", inputs, "x w b", weights, group=[2], strides=[[3, 2]], output_padding=[[2, 1]], **sides
        )

    def test_resize(self):
        inputs = {"x": randn(1, 2, 15, 8)}
        transforms = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
        targets = [("x  to", np.float32([1, 1, *each])) for each in ((2, 3), (1.3, 0.7), (0.5, 1), (1.1, 2))]
        for operands, to in targets + [("x   to", ints(1, 2, *each)) for each in ((9, 3), (1, 13))]:
            with self.subTest(to=to):
                common = (inputs, operands, {"to": to})
                self.sweep("Resize", *common, coordinate_transformation_mode=transforms, mode=["linear", "cubic"])
                self.sweep("Resize", *common, coordinate_transformation_mode=transforms)
                self.sweep("Resize", *common, coordinate_transformation_mode=["asymmetric"], nearest_mode=["floor"])

    def test_recurrent_layers(self):
        for (kind, gates), lengths in itertools.product(
            {"RNN": 1, "GRU": 3, "LSTM": 4}.items(), ([5, 5, 5], [2, 5, 1])
        ):
            for direction, count in {"forward": 1, "reverse": 1, "bidirectional": 2}.items():
                inputs = {"x": randn(5, 3, 4), "h": randn(count, 3, 2)}
                weights = {
                    "w": randn(count, 2 * gates, 4),
                    "r": randn(count, 2 * gates, 2) / 2,
                    "b": randn(count, 4 * gates),
                }
                weights["lengths"] = np.int32(lengths)
                choices = {"hidden_size": [2], "direction": [direction], "clip": [None, 0.7]}
                choices |= {"GRU": {"linear_before_reset": [0, 1]}, "LSTM": {"input_forget": [0, 1]}}.get(kind, {})
                self.sweep(kind, inputs, "x w r b lengths h", weights, "y last", **choices)

    def test_slices(self):
        inputs, bounds = {"x": randn(5)}, (-(2**63), -7, -2, 0, 3, 9)
        model = model_of("y = Slice(x, start, end, , step)", inputs | dict.fromkeys(("start", "end", "step"), ints(0)))
        for start, end, step in itertools.product(bounds, bounds, (1, 2, -1, -3)):
            given = inputs | {"start": ints(start), "end": ints(end), "step": ints(step)}
            with self.subTest(start=start, end=end, step=step):
                self.agree(driver("run", model, given), onnx_runtime(model, given))


if __name__ == "__main__":
    unittest.main()

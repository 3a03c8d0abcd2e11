"""ONNX models in the serve example on loopback. NVIDIA's tritonclient is the client, and ONNX Runtime the reference."""

import signal
import subprocess
import time
import unittest

import grpc
import numpy as np
import onnx
import onnx.parser
import onnxruntime
import tritonclient.grpc as triton
from google.protobuf import descriptor_pb2, message_factory
from sandbox import BUILD, ROOT, Sandbox, save_tensors
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

SERVE = BUILD / "examples/serve"
SMALL = ROOT / "tests/fixtures/onnx/small.onnx"
DIRECT = [("grpc.enable_http_proxy", 0)]
Code = grpc.StatusCode
RANDOM = np.random.default_rng(0)

LOOKUP = """(int64[batch, length] ids, bool[batch, length] mask, float[batch, 2] scale)
    => (float[batch, length, 2] rows, int64[batch] count, bool[batch, length] hidden)
    <float[4, 2] table = {1, 2, 3, 4, 5, 6, 7, 8}, int64[1] one = {1}> {
  found = Gather(table, ids)
  scales = Unsqueeze(scale, one)
  rows = Mul(found, scales)
  numbers = Cast<to = 7>(mask)
  count = ReduceSum<keepdims = 0>(numbers, one)
  hidden = Not(mask)
}"""
# ONNX's name, NumPy's type, and the protocol's list
TYPES = (
    ("float", np.float32, "fp32"),
    ("double", np.float64, "fp64"),
    ("float16", np.float16, None),
    ("bool", np.bool_, "bool"),
    ("uint8", np.uint8, "uint"),
    ("int8", np.int8, "int"),
    ("int16", np.int16, "int"),
    ("int32", np.int32, "int"),
    ("int64", np.int64, "int64"),
)
TRANSPOSES = "({}) => ({}) {{ {} }}".format(
    ", ".join(f"{name}[rows, columns] x_{name}" for name, _, _ in TYPES),
    ", ".join(f"{name}[columns, rows] y_{name}" for name, _, _ in TYPES),
    " ".join(f"y_{name} = Transpose(x_{name})" for name, _, _ in TYPES),
)
# In each, a row's outputs depend on the other rows, or on its place among them.
PLAIN = "(float[batch, 3] x) => (float[batch, 3] y)"
MIXING = {
    "time": "(float[time, 3] x) => (float[time, 3] y) <int64 axis = {0}> { y = CumSum(x, axis) }",
    "running": PLAIN + " <int64 axis = {0}> { y = CumSum(x, axis) }",
    "softmax": PLAIN + " { y = Softmax<axis = 0>(x) }",
    "scaled": PLAIN + " { most = ReduceMax(x) y = Div(x, most) }",
    "faint": PLAIN + " <float share = {0.00001}> { m = ReduceMean(x) part = Mul(m, share) y = Add(x, part) }",
    "counted": PLAIN + " { n = Size(x) count = Cast<to = 1>(n) y = Div(x, count) }",
    "pairs": "(float[batch, 3] x) => (float[batch, batch] y) { t = Transpose(x) y = MatMul(x, t) }",
    "quantized": PLAIN + " { q, scale, zero = DynamicQuantizeLinear(x) y = DequantizeLinear(q, scale, zero) }",
}


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def lookup_inputs(rows, length):
    shape = (rows, length)
    return {"ids": RANDOM.integers(4, size=shape), "mask": RANDOM.random(shape) < 0.5, "scale": floats(rows, 2)}


def extremes_of(dtype):
    if dtype == np.bool_:
        return np.array([[True, False, False], [True, True, False]])
    if np.issubdtype(dtype, np.floating):
        return np.array([[np.finfo(dtype).max, np.nan, 0.1], [-np.inf, np.finfo(dtype).tiny, 2]], dtype)
    return np.array([[np.iinfo(dtype).min, 1, 2], [3, np.iinfo(dtype).max, 5]], dtype)


def raw_request(model, arrays):
    request = service_pb2.ModelInferRequest(model_name=model)
    for name, array in arrays.items():
        request.inputs.add(name=name, datatype=np_to_triton_dtype(array.dtype), shape=array.shape)
        request.raw_input_contents.append(array.tobytes())
    return request


def typed_request(model, arrays):
    request = raw_request(model, arrays)
    del request.raw_input_contents[:]
    lists = {np.dtype(dtype): f"{name}_contents" for _, dtype, name in TYPES}
    for tensor, array in zip(request.inputs, arrays.values(), strict=True):
        getattr(tensor.contents, lists[array.dtype]).extend(array.ravel().tolist())
    return request


class OpenInference(Sandbox):
    def save(self, name, graph):
        path = self.folder / f"{name}.onnx"
        onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> model {graph}'), path)
        return path

    def serve(self, *arguments, batching=("--batch-onnx",), **models):
        """Each model is a file, or a graph in ONNX's text form."""
        self.files = {name: self.save(name, one) if isinstance(one, str) else one for name, one in models.items()}
        command = [SERVE, "--port", "0", "--device", "cpu", *batching, *arguments]
        command += [f"--model={name}={path}" for name, path in self.files.items()]
        self.server = self.enterContext(
            subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE, text=True)
        )
        self.addCleanup(self.server.kill)
        self.printed = {}
        while not (line := self.server.stdout.readline()).startswith("listening on"):
            self.assertTrue(line, "the server did not start")
            self.printed[line.split(":")[0]] = line
        address = line.split()[-1]
        self.client = self.enterContext(triton.InferenceServerClient(address, channel_args=DIRECT))
        self.channel = self.enterContext(grpc.insecure_channel(address, DIRECT))
        self.stub = service_pb2_grpc.GRPCInferenceServiceStub(self.channel)

    def own(self, method, **fields):
        """Calls a method of gradwell's own service."""
        request, response = (OWN_MESSAGES[f"gradwell.v1.{method}{part}"] for part in ("Request", "Response"))
        call = self.channel.unary_unary(
            f"/gradwell.v1.Inference/{method}", request.SerializeToString, response.FromString
        )
        return call.future(request(**fields), timeout=60)

    def info(self, model):
        return self.own("GetModelInfo", model=model).result().models[0]

    def await_waiting(self, model, count):
        deadline = time.monotonic() + 30
        while self.info(model).waiting != count:
            self.assertLess(time.monotonic(), deadline)

    def send(self, request, timeout=60):
        return self.stub.ModelInfer.future(request, timeout=timeout)

    def infer(self, model, arrays, **options):
        inputs = [
            triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
            for name, array in arrays.items()
        ]
        return self.client.infer(model, inputs, client_timeout=60, **options).get_response()

    def expected(self, model, arrays):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(self.files[model], options, ["CPUExecutionProvider"])
        return dict(zip((output.name for output in session.get_outputs()), session.run(None, arrays), strict=True))

    def assert_right(self, response, model, arrays, names=None):
        expected = self.expected(model, arrays)
        self.assertEqual([output.name for output in response.outputs], names or list(expected))
        for output in response.outputs:
            actual = triton.InferResult(response).as_numpy(output.name)
            if np.issubdtype(actual.dtype, np.floating):
                np.testing.assert_allclose(actual, expected[output.name], 2e-6, 2e-6, strict=True, err_msg=model)
            else:
                np.testing.assert_array_equal(actual, expected[output.name], strict=True, err_msg=model)

    def assert_refused(self, call, words, code=Code.INVALID_ARGUMENT):
        self.assertEqual(call.code(), code, call.details())
        self.assertIn(words, call.details())

    def test_health_and_metadata(self):
        self.serve(lookup=LOOKUP)
        self.assertTrue(self.client.is_server_live() and self.client.is_server_ready())
        asked = (("lookup", ""), ("lookup", "1"), ("lookup", "2"), ("other", ""))
        self.assertEqual([self.client.is_model_ready(*each) for each in asked], [True, True, False, False])
        server = self.client.get_server_metadata()
        self.assertRegex(f"{server.name} {server.version}", r"^gradwell \d+\.\d+\.\d+$")
        model = self.client.get_model_metadata("lookup")
        self.assertEqual((model.name, model.versions), ("lookup", ["1"]))
        self.assertEqual(
            [(each.name, each.datatype, each.shape) for each in (*model.inputs, *model.outputs)],
            [("ids", "INT64", [-1, -1]), ("mask", "BOOL", [-1, -1]), ("scale", "FP32", [-1, 2])]
            + [("rows", "FP32", [-1, -1, 2]), ("count", "INT64", [-1]), ("hidden", "BOOL", [-1, -1])],
        )
        self.assertRaisesRegex(InferenceServerException, "the models are lookup", self.client.get_model_metadata, "x")
        self.assertRaisesRegex(InferenceServerException, "UNIMPLEMENTED", self.client.get_model_config, "lookup")

    def test_named_inputs_in_any_order_and_chosen_outputs(self):
        self.serve(lookup=LOOKUP)
        for shape in [(2, 3)] * 3 + [(1, 5), (100, 1), (0, 3)]:  # a shape's second call compiles a plan
            arrays = dict(reversed(lookup_inputs(*shape).items()))
            self.assert_right(self.infer("lookup", arrays), "lookup", arrays)
        arrays, names = lookup_inputs(2, 3), ["hidden", "rows"]
        chosen = [triton.InferRequestedOutput(name) for name in names]
        response = self.infer("lookup", arrays, outputs=chosen, request_id="first", model_version="1")
        self.assert_right(response, "lookup", arrays, names)
        self.assertEqual((response.id, response.model_name, response.model_version), ("first", "lookup", "1"))

    def test_every_type_raw_and_typed(self):
        scalar = "(float x) => (float y) { y = Neg(x) }"
        self.serve(all=TRANSPOSES, listed=TRANSPOSES.replace("float16[", "float["), scalar=scalar)
        arrays = {f"x_{name}": extremes_of(dtype) for name, dtype, _ in TYPES}
        self.assert_right(self.infer("all", arrays), "all", arrays)
        arrays["x_float16"] = floats(2, 3)  # the protocol has no list for it
        request = typed_request("listed", arrays)
        self.assert_right(self.send(request).result(), "listed", arrays)
        next(each for each in request.inputs if each.name == "x_int8").contents.int_contents[1] = 128
        self.assert_refused(self.send(request), '"x_int8" holds 128, which is no INT8')
        arrays = {"x": np.array(2, np.float32)}
        self.assert_right(self.infer("scalar", arrays), "scalar", arrays)

    def test_concurrent_requests_share_batches_and_get_their_own_rows(self):
        self.serve("--max-wait-us", "60000000", "--max-batch-size", "8", lookup=LOOKUP, small=SMALL)
        asked = [("lookup", lookup_inputs(RANDOM.integers(1, 4), RANDOM.integers(2, 4))) for _ in range(32)]
        asked += [("small", {"x": floats(RANDOM.integers(1, 4), 2, 6, 6)}) for _ in range(32)]
        calls = [self.send(raw_request(model, arrays)) for model, arrays in asked]
        for call, (model, arrays) in zip(calls, asked, strict=True):
            self.assert_right(call.result(), model, arrays)
        self.assertEqual([self.info(model).batches for model in self.files], [4, 4])

    def test_a_request_that_fails_harms_none_in_its_batch(self):
        self.serve("--max-wait-us", "60000000", "--max-batch-size", "3", lookup=LOOKUP)
        asked = [lookup_inputs(1, 2) for _ in range(3)]
        asked[1]["ids"][0, 1] = 99
        calls = [self.send(raw_request("lookup", arrays)) for arrays in asked]
        self.assert_refused(calls[1], "99", Code.INTERNAL)
        for place in (0, 2):
            self.assert_right(calls[place].result(), "lookup", asked[place])

    def test_models_that_mix_rows_run_each_request_alone(self):
        # A batched model would wait for all four.
        self.serve("--max-wait-us", "60000000", "--max-batch-size", "4", **MIXING)
        for model in MIXING:
            asked = [{"x": floats(1, 3) * 10**power} for power in range(4)]
            calls = [self.send(raw_request(model, arrays)) for arrays in asked]
            for call, arrays in zip(calls, asked, strict=True):
                self.assert_right(call.result(), model, arrays)
            self.assertIn("each request runs alone, since", self.printed[model])
        rows = floats(4, 3)
        outputs = self.own("BatchPredict", model="running", inputs=[{"values": row} for row in rows.tolist()]).result()
        self.assertEqual([list(output.values) for output in outputs.outputs], rows.tolist())

    def test_by_default_no_request_meets_another(self):
        # Its rows mix only above 1000, where no trial looks.
        graph = PLAIN + " <float least = {1000}> { most = ReduceMax(x) top = Max(most, least) y = Div(x, top) }"
        self.serve("--max-wait-us", "60000000", "--max-batch-size", "2", batching=(), rare=graph)
        asked = [{"x": floats(1, 3)}, {"x": np.full((1, 3), 1e6, np.float32)}]
        calls = [self.send(raw_request("rare", arrays)) for arrays in asked]
        for call, arrays in zip(calls, asked, strict=True):
            self.assert_right(call.result(), "rare", arrays)

    def test_inputs_with_batches_of_their_own(self):
        graph = "(float[text_batch, 3] a, float[image_batch, 3] b) => (float[text_batch, 3] y)"
        self.serve(both=graph + " { most = ReduceMax(b) y = Add(a, most) }")
        arrays = {"a": floats(2, 3), "b": floats(5, 3)}
        self.assert_right(self.infer("both", arrays), "both", arrays)

    def test_an_mlp_over_the_open_protocol(self):
        layers = {"0.weight": ([2, 2], [1, -1, -1, 1]), "2.weight": ([1, 2], [2, 3])}
        self.serve(
            "--max-batch-size",
            "4",
            gap=save_tensors(self.folder / "gap.safetensors", layers, {"activation": "relu"}),
            wide=save_tensors(self.folder / "wide.safetensors", {"weight": ([1000, 1], [1] * 1000)}),
        )
        model = self.client.get_model_metadata("gap")
        described = [(each.name, each.datatype, each.shape) for each in (*model.inputs, *model.outputs)]
        self.assertEqual(described, [("input", "FP32", [-1, 2]), ("output", "FP32", [-1, 1])])
        rows = np.array([[5, b] for b in range(10)], np.float32)
        output = triton.InferResult(self.infer("gap", {"input": rows})).as_numpy("output")
        self.assertEqual(output.tolist(), [[max(2 * (5 - b), 3 * (b - 5))] for b in range(10)])
        self.assert_refused(self.send(raw_request("gap", {"input": rows[:0]})), "no samples")
        too_many = self.send(raw_request("wide", {"input": floats(2000, 1)}))
        self.assert_refused(too_many, "would take 8000000 bytes", Code.RESOURCE_EXHAUSTED)
        self.assertEqual(self.info("wide").samples, 0)

    def test_onnx_models_over_our_own_service(self):
        fixed = "(float[1, 3] x) => (float[1, 3] y) { y = Softmax(x) }"
        doubled = "(float[rows, 3] x) => (float[more, 3] y) { y = Concat<axis = 0>(x, x) }"
        self.serve(small=SMALL, fixed=fixed, doubled=doubled, lookup=LOOKUP)
        self.assertEqual((self.info("small").input_shape, self.info("small").output_shape), ([2, 6, 6], [5]))
        for model, shape in (("small", (2, 6, 6)), ("fixed", (3,))):
            samples = floats(5, *shape)
            expected = np.concatenate([[*self.expected(model, {"x": row[None]}).values()][0] for row in samples])
            inputs = [{"values": row.ravel().tolist()} for row in samples]
            outputs = self.own("BatchPredict", model=model, inputs=inputs).result().outputs
            np.testing.assert_allclose([list(output.values) for output in outputs], expected, atol=2e-6)
            one = self.own("Predict", model=model, input=inputs[0]["values"]).result().output
            np.testing.assert_allclose(list(one), expected[0], atol=2e-6)
        for model in ("lookup", "doubled"):
            self.assert_refused(self.own("Predict", model=model, input=[1, 2, 3]), "ModelInfer")
        arrays = {"x": floats(2, 3)}
        self.assert_right(self.infer("doubled", arrays), "doubled", arrays)

    def test_bad_requests_name_their_cause_and_the_server_lives_on(self):
        widen = "(float[rows, 1] x) => (float[rows, 1000] y) <int64[2] to = {1, 1000}> { y = Expand(x, to) }"
        self.serve("--max-message-bytes", "10000", lookup=LOOKUP, widen=widen)
        good = lookup_inputs(2, 3)
        for arrays, words in (
            (good | {"ids": good["ids"].astype(np.int32)}, '"ids" must be INT64 [-1, -1], but is INT32 [2, 3]'),
            (good | {"scale": floats(2, 3)}, '"scale" must be FP32 [-1, 2], but is FP32 [2, 3]'),
            (good | {"scale": floats(2)}, "but is FP32 [2]"),
            (good | {"scale": floats(1, 2)}, "differ in their number of samples"),
            (good | {"size": floats(1)}, 'no input named "size": it has ids, mask, scale'),
            ({"ids": good["ids"]}, '"mask" is missing'),
        ):
            self.assert_refused(self.send(raw_request("lookup", arrays)), words)

        def with_shape(*shape):
            return lambda request: request.inputs[0].shape.__setitem__(slice(None), shape)

        def repeat_input(request):
            request.inputs.append(request.inputs[0])
            request.raw_input_contents.append(request.raw_input_contents[0])

        classes = triton.InferRequestedOutput("rows", class_count=2)._get_tensor()
        for make, spoil, words in (
            (raw_request, with_shape(2, 4), "takes 8 elements of 8 bytes, but has 48 bytes"),
            (typed_request, with_shape(2, 4), "takes 8 elements, but its contents of type INT64 have 6"),
            (raw_request, with_shape(-2, -3), "[-2, -3]"),
            (raw_request, with_shape(2**62, 2**62), "ids"),
            (raw_request, with_shape(2**61 + 6, 1), "ids"),
            (raw_request, with_shape(*[1] * 100), "dimensions"),
            (raw_request, repeat_input, '"ids" is given twice'),
            (raw_request, lambda request: request.raw_input_contents.pop(), "3 inputs, but raw contents for 2"),
            (raw_request, lambda request: request.inputs[0].contents.int64_contents.append(1), "both raw and typed"),
            (raw_request, lambda request: request.outputs.add(name="y"), 'no output named "y": it has rows, count'),
            (raw_request, lambda request: request.outputs.append(classes), '"classification" is not supported'),
        ):
            spoil(request := make("lookup", good))
            self.assert_refused(self.send(request), words)
        self.assert_refused(self.send(raw_request("look", good)), "the models are lookup, widen", Code.NOT_FOUND)
        request = raw_request("lookup", good)
        request.model_version = "2"
        self.assert_refused(self.send(request), 'no version "2"', Code.NOT_FOUND)
        for rows, words in ((3, "would take 12000 bytes"), (3000, "larger than max")):
            self.assert_refused(self.send(raw_request("widen", {"x": floats(rows, 1)})), words, Code.RESOURCE_EXHAUSTED)
        self.assert_right(self.infer("lookup", good), "lookup", good)

    def test_the_queue_drops_what_is_cancelled_and_is_answered_at_sigterm(self):
        self.serve("--max-wait-us", "60000000", lookup=LOOKUP)
        asked = [lookup_inputs(1, 2) for _ in range(3)]
        calls = [self.send(raw_request("lookup", arrays)) for arrays in asked]
        self.await_waiting("lookup", 3)
        calls.pop().cancel()
        self.await_waiting("lookup", 2)
        self.server.send_signal(signal.SIGTERM)
        for call, arrays in zip(calls, asked, strict=False):
            self.assert_right(call.result(), "lookup", arrays)
        self.assertEqual(self.server.wait(20), 0)

    def test_what_cannot_be_served_is_refused_at_the_start(self):
        (self.folder / "cut.onnx").write_bytes(SMALL.read_bytes()[:5000])
        text = self.save("text", "(string[1] x) => (string[1] y) { y = StringNormalizer(x) }")
        for arguments, words in (
            ([self.folder / "cut.onnx"], "cut.onnx: "),
            ([text], "StringNormalizer"),
            ([SMALL, "--output", "softmax"], "--output applies only to an MLP"),
            ([SMALL, "--activation", "relu"], "--activation applies only to an MLP"),
            ([SMALL, "--model", SMALL], 'already a model named "small"'),
        ):
            result = self.call(SERVE, "--port", "0", "--device", "cpu", "--model", *arguments)
            self.assertEqual(result.returncode, 1)
            self.assertIn(words, result.stderr)


def setUpModule():
    # From a descriptor, since the system's protoc may write Python that this protobuf refuses.
    global OWN_MESSAGES
    command = ["protoc", f"-I{ROOT}/src/serving", "--descriptor_set_out=/dev/stdout", "gradwell_inference.proto"]
    OWN_MESSAGES = message_factory.GetMessages(
        descriptor_pb2.FileDescriptorSet.FromString(subprocess.check_output(command)).file
    )


if __name__ == "__main__":
    unittest.main()

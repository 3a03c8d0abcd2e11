"""The serve example on loopback, with grpcio, Go's gRPC and grpcurl as its clients."""

import importlib
import json
import math
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

import grpc
from sandbox import BUILD, ROOT, Sandbox, save_tensors

SERVE = BUILD / "examples/serve"
Code = grpc.StatusCode
# y = 2 * relu(a - b) + 3 * relu(b - a) + 1, in layers whose names do not sort into their order
LAYERS = {
    "input.weight": ([3, 2], [1, -1, -1, 1, 0, 0]),
    "head.weight": ([1, 3], [2, 3, 0]),
    "head.bias": ([1], [1]),
}


def setUpModule():
    global generated, messages, services
    scratch = tempfile.TemporaryDirectory()
    unittest.addModuleCleanup(scratch.cleanup)
    generated = Path(scratch.name)
    (generated / "src").mkdir()
    options = [f"--python_out={generated}", f"--grpc_out={generated}"]
    options += [f"--plugin=protoc-gen-grpc={shutil.which('grpc_python_plugin')}"]
    options += [f"--go_out={generated}/src", f"--go-grpc_out={generated}/src"]
    subprocess.run(["protoc", f"-I{ROOT}/src/serving", *options, "gradwell_inference.proto"], check=True)
    sys.path.insert(0, str(generated))
    messages = importlib.import_module("gradwell_inference_pb2")
    services = importlib.import_module("gradwell_inference_pb2_grpc")


class Serving(Sandbox):
    def setUp(self):
        super().setUp()
        self.environment["XDG_CACHE_HOME"] = str(generated)  # so that the demonstration is trained once
        self.model = ["--model", self.save("gap", LAYERS)]

    def save(self, name, tensors, activation="relu"):
        return save_tensors(self.folder / f"{name}.safetensors", tensors, activation and {"activation": activation})

    def serve(self, *arguments):
        command = [SERVE, "--port", "0", "--device", "cpu", *arguments]
        self.server = self.enterContext(
            subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE, text=True)
        )
        self.addCleanup(self.server.kill)
        self.address = next(line.split()[-1] for line in self.server.stdout if line.startswith("listening on"))
        channel = grpc.insecure_channel(self.address, [("grpc.enable_http_proxy", 0)])
        self.stub = services.InferenceStub(self.enterContext(channel))

    def predict(self, values, model="gap"):
        return self.stub.Predict.future(messages.PredictRequest(model=model, input=values), timeout=60)

    def predict_batch(self, rows, model="gap"):
        inputs = [messages.Sample(values=row) for row in rows]
        return self.stub.BatchPredict.future(messages.BatchPredictRequest(model=model, inputs=inputs), timeout=60)

    def info(self):
        return self.stub.GetModelInfo(messages.GetModelInfoRequest(model="gap"), timeout=60).models[0]

    def await_waiting(self, count):
        deadline = time.monotonic() + 30
        while self.info().waiting < count:
            self.assertLess(time.monotonic(), deadline)

    def assert_refused(self, call, code, words):
        self.assertEqual(call.code(), code)
        self.assertIn(words, call.details())

    def assert_cannot_start(self, words, *arguments):
        result = self.call(SERVE, *arguments)
        self.assertEqual(result.returncode, 1, result.stderr)
        self.assertIn(words, result.stderr)

    def grpcurl(self, *arguments, options=("-plaintext",)):
        return self.call(os.environ["GRPCURL"], "-connect-timeout", "3", *options, self.address, *arguments)

    def assert_plays_well(self, result):
        self.assertEqual(result.returncode, 0, result.stderr)
        *models, move, values = result.stdout.splitlines()
        self.assertEqual(models, ["policy: [9] -> [9]", "value: [9] -> [1]"])
        self.assertEqual(move, "best move: 2")
        self.assertAlmostEqual(float(values.split()[1][:-1]), 1, delta=0.25)
        self.assertAlmostEqual(float(values.split()[-1]), 0, delta=0.25)

    def test_the_python_client(self):
        self.serve()
        self.environment["PYTHONPATH"] = str(generated)
        self.assert_plays_well(self.call(sys.executable, "-B", ROOT / "examples/clients/client.py", self.address))

    def test_the_go_client(self):
        self.serve("--compile")
        self.environment |= {"GO111MODULE": "off", "GOPATH": f"{generated}:/usr/share/gocode", "CGO_ENABLED": "0"}
        source = ROOT / "examples/clients/client.go"
        self.assertEqual(self.call("gofmt", "-d", source).stdout, "")
        self.assert_plays_well(self.call("go", "run", source, self.address))

    def test_grpcurl_finds_the_service_by_reflection(self):
        self.serve(*self.model)
        self.assertTrue(self.address.startswith("127.0.0.1:"))
        self.assertIn("gradwell.v1.Inference.BatchPredict", self.grpcurl("list", "gradwell.v1.Inference").stdout)

        def ask(method, request):
            return json.loads(self.grpcurl(method, options=["-plaintext", "-d", json.dumps(request)]).stdout)

        self.assertEqual(ask("gradwell.v1.Inference/Predict", {"model": "gap", "input": [5, 1]}), {"output": [9]})
        for service in ("", "gradwell.v1.Inference"):
            self.assertEqual(ask("grpc.health.v1.Health/Check", {"service": service}), {"status": "SERVING"})

    def test_several_models_and_batches_of_any_size(self):
        other = self.save("other", {f"{n}.weight": ([1, 1], [w]) for n, w in ((2, -1), (10, 3))})
        self.serve(*self.model, "--model", f"negated={other}", "--max-batch-size", "4")
        self.assertEqual(self.predict([-2], "negated").result().output, [6])
        outputs = self.predict_batch([[0, b] for b in range(10)]).result().outputs
        self.assertEqual([list(output.values) for output in outputs], [[3 * b + 1] for b in range(10)])
        self.assertEqual(len(self.predict_batch([]).result().outputs), 0)
        self.assertEqual((self.info().samples, self.info().batches), (10, 3))

    def test_bad_requests_harm_none_in_their_batch(self):
        limits = ["--max-batch-size", "4", "--max-queue", "4", "--max-message-bytes", "1000"]
        self.serve(*self.model, *limits, "--max-wait-us", "60000000")
        waiting = [self.predict([1, 0]), self.predict([math.nan, 0])]
        self.await_waiting(2)
        self.assert_refused(self.predict([1, 2, 3]), Code.INVALID_ARGUMENT, "takes 2 numbers, but the input has 3")
        self.assert_refused(self.predict_batch([[1, 2], [3]]), Code.INVALID_ARGUMENT, "input 1 has 1")
        self.assert_refused(self.predict([1, 2], "gaps"), Code.NOT_FOUND, "the models are gap")
        self.assert_refused(self.predict([0] * 1000), Code.RESOURCE_EXHAUSTED, "larger than max")
        self.assert_refused(self.predict_batch([[1, 2]] * 3), Code.RESOURCE_EXHAUSTED, "the queue is full")
        self.assertEqual(self.predict_batch([[0, 1], [0, 2]]).result().outputs[1].values, [7])
        self.assertEqual(waiting[0].result().output, [3])
        self.assertTrue(math.isnan(waiting[1].result().output[0]))
        self.assertEqual(self.info().batches, 1)

    def test_a_reply_is_bounded_too(self):
        self.serve("--model", self.save("gap", {"weight": ([1000, 1], [1] * 1000)}))
        # Protobuf puts a tag and two bytes of length before each output, and again before its numbers.
        self.assert_refused(self.predict_batch([[1]] * 2000), Code.RESOURCE_EXHAUSTED, "would take 8012000 bytes")
        self.assert_refused(self.predict([1], "x" + "é" * 100), Code.NOT_FOUND, 'éé": the models are')

    def test_sigterm_finishes_the_requests_that_wait(self):
        self.serve(*self.model, "--max-wait-us", "60000000")
        watch = [os.environ["GRPCURL"], "-plaintext", self.address, "grpc.health.v1.Health/Watch"]
        watcher = self.enterContext(
            subprocess.Popen(watch, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=self.environment)
        )
        self.addCleanup(watcher.kill)
        watcher.stdout.readline()
        calls = [self.predict([a, 0]) for a in range(20)]
        self.await_waiting(20)
        self.server.send_signal(signal.SIGTERM)
        self.assertEqual([call.result().output[0] for call in calls], [2 * a + 1 for a in range(20)])
        self.assertEqual(self.server.wait(20), 0)
        self.assertIn(b"NOT_SERVING", watcher.stdout.read())

    def certificate(self, name):
        certificate, key = self.folder / f"{name}.crt", self.folder / f"{name}.key"
        options = ["-x509", "-nodes", "-newkey", "rsa:2048", "-subj", f"/CN={name}"]
        options += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
        self.assertEqual(self.call("openssl", "req", *options).returncode, 0)
        return certificate, key

    def test_tls(self):
        (certificate, key), (client, client_key) = self.certificate("server"), self.certificate("client")
        secure = [*self.model, "--port", "0", "--tls-cert", certificate]
        self.serve(*self.model, "--tls-cert", certificate, "--tls-key", key)
        self.assertIn("Inference", self.grpcurl("list", options=["-cacert", certificate]).stdout)
        self.assertEqual(self.predict([1, 0]).code(), Code.UNAVAILABLE)
        self.serve(*self.model, "--tls-cert", certificate, "--tls-key", key, "--tls-client-ca", client)
        self.assertNotEqual(self.grpcurl("list", options=["-cacert", certificate]).returncode, 0)
        known = ["-cacert", certificate, "-cert", client, "-key", client_key]
        self.assertIn("Inference", self.grpcurl("list", options=known).stdout)
        self.assert_cannot_start("both a certificate and a key", *secure)
        self.assert_cannot_start("holds no PRIVATE KEY", *secure, "--tls-key", certificate)
        self.assert_cannot_start("may not belong to the certificate", *secure, "--tls-key", client_key)
        self.assert_cannot_start("No such file", *secure, "--tls-key", self.folder / "absent")

    def test_a_port_in_use(self):
        self.serve(*self.model)
        with socket.create_server(("127.0.0.1", 0)) as other:
            for port in (self.address.split(":")[1], str(other.getsockname()[1])):
                self.assert_cannot_start(f"127.0.0.1:{port}: the port is in use", *self.model, "--port", port)

    def test_files_that_hold_no_such_network(self):
        for words, tensors in (
            ("no part of a linear layer", LAYERS | {"norm.weight": ([1], [1])}),
            ("do not fit", LAYERS | {"extra.weight": ([1, 5], [0] * 5)}),
            ("order is not clear", {"encoder.weight": ([1, 2], [1, 1]), "decoder.weight": ([2, 1], [1, 1])}),
            ("order of their numbers", {"fc1.weight": ([2, 3], [0] * 6), "fc2.weight": ([3, 1], [0] * 3)}),
            ("between 2.weight and 3.weight", {f"{n}.weight": ([1, 1], [1]) for n in (0, 2, 3)}),
            ("bias", LAYERS | {"head.bias": ([2], [0, 0])}),
        ):
            self.assert_cannot_start(words, "--model", self.save("bad", tensors))
        self.assert_cannot_start("absent", "--model", "name=absent.safetensors")

    def test_the_activation_comes_from_the_file_or_a_flag(self):
        unnamed, named = self.save("unnamed", LAYERS, None), self.save("named", LAYERS, "tanh")
        self.assert_cannot_start("give --activation", "--model", unnamed)
        both = ["--model", unnamed, "--model", named]
        self.assert_cannot_start("has the activation tanh, but --activation", *both, "--activation", "relu")
        for model, arguments in (("named", ["--model", named]), ("unnamed", [*both, "--activation", "tanh"])):
            self.serve(*arguments)
            self.assertAlmostEqual(self.predict([1, 0], model).result().output[0], 1 - math.tanh(1), places=6)
        self.serve("--model", self.save("gap", {"weight": ([1, 1], [-2])}, None))
        self.assertEqual(self.predict([1]).result().output, [-2])

    def test_cached_demonstration_networks_need_not_name_their_activation(self):
        self.environment["XDG_CACHE_HOME"] = str(self.folder)
        (self.folder / "gradwell/serve").mkdir(parents=True)
        for name in ("policy", "value"):
            self.save(f"gradwell/serve/{name}", LAYERS, None)
        self.serve()
        self.assertEqual(self.predict([0, 1], "value").result().output, [4])

    def test_no_answer_is_lost_or_mixed_up_under_load(self):
        self.serve()
        weights = generated / "gradwell/serve/policy.safetensors"
        result = self.call(BUILD / "bench/serving_load", self.address, "policy", weights)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        self.assertRegex(result.stdout, r"Predict +64 +100000 .* 0 +0\n")


if __name__ == "__main__":
    unittest.main()

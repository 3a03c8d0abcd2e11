"""The examples as a user runs them, and the way ./run finds their data. The only server is on loopback."""

import functools
import gzip
import hashlib
import http.server
import os
import re
import tarfile
import threading
import unittest

from sandbox import BUILD, FILES, ROOT, Page, Sandbox, generated_cifar10, generated_mnist, write_batches, write_files


class Examples(Sandbox):
    def test_the_api_program_learns(self):
        result = self.call(BUILD / "tests/builds/api_mnist", write_files(self.folder / "data"))
        self.assertEqual(result.returncode, 0, result.stdout)

    def test_mnist_learns_repeatably_and_keeps_logs_clean(self):
        data = write_files(self.folder / "data")
        runs = [self.example("mnist", "--data", data, "--epochs", "3", "--seed", seed) for seed in "112"]
        pattern = r"loss (\S+) +accuracy (\S+)% +\d+ images/s"
        epochs = [re.findall(pattern, run.stdout) for run in runs]
        self.assertEqual(len(epochs[0]), 3)
        self.assertGreater(float(epochs[0][-1][1]), 97)
        self.assertEqual(epochs[0], epochs[1])
        self.assertNotEqual(epochs[0], epochs[2])
        self.assertEqual(runs[0].stderr, "")
        self.assertNotIn("Fashion", runs[0].stdout)

    def test_cifar10_learns_repeatably_and_names_a_cut_file(self):
        data = write_batches(self.folder / "data", generated_cifar10())
        runs = [self.example("cifar10", "--data", data, "--batch-size", "20", "--crop", "1").stdout for _ in range(2)]
        losses = [[float(loss) for loss in re.findall(r"loss (\S+)", run)] for run in runs]
        self.assertEqual(len(losses[0]), 5)
        self.assertLess(losses[0][-1], losses[0][0] / 2)
        self.assertEqual(losses[0], losses[1])
        os.truncate(data / "data_batch_2.bin", 5000)
        self.assertIn("data_batch_2.bin: the file is cut short", self.example("cifar10", "--data", data).stderr)

    def test_the_fast_recipe_learns_and_refuses_what_it_lacks(self):
        recipe = ["cifar10", "--data", write_batches(self.folder / "data", generated_cifar10()), "--recipe", "fast"]
        output = self.example(*recipe, "--batch-size", "20", "--epochs", "6", "--lr", "100").stdout
        self.assertGreater(float(re.search(r"accuracy (\S+)% with mirrored", output)[1]), 50, output)
        self.assertIn("no checkpoints", self.example(*recipe, "--checkpoint", self.folder / "saved").stderr)
        self.assertIn("plain or fast", self.example("cifar10", "--recipe", "quick").stderr)

    def test_cifar10_says_when_fashion_mnist_stands_in(self):
        self.assertIn("`./run cifar10`", self.example("cifar10").stderr)
        write_files(self.folder / "fashion-mnist", generated_mnist([9, 2, 1, 1, 6, 1, 4, 6, 5, 7]))
        self.assertRegex(self.example("cifar10", "--epochs", "1").stdout, r"(?s)Fashion-MNIST, not CIFAR-10.*epoch  1")

    def test_the_custom_op_agrees(self):
        self.assertEqual(self.example("custom_op").returncode, 0)
        self.assertEqual(self.example("custom_op", "--compile").returncode, 0)

    def test_compiled_training_follows_eager_training(self):
        mnist = ["mnist", "--data", write_files(self.folder / "mnist"), "--epochs", "2"]
        images = write_batches(self.folder / "cifar10", generated_cifar10())
        cifar10 = ["cifar10", "--data", images, "--batch-size", "20", "--epochs", "2"]
        for command in (mnist, cifar10, ["regression", "--epochs", "2"]):
            runs = [self.example(*command, *flags).stdout for flags in ([], ["--compile"])]
            eager, compiled = ([float(loss) for loss in re.findall(r"loss (\S+)", run)] for run in runs)
            self.assertEqual(len(compiled), 2, runs[1])
            for expected, actual in zip(eager, compiled, strict=True):
                self.assertAlmostEqual(actual, expected, delta=1e-3)

    def test_half_precision_learns_and_resumes_with_its_scaler(self):
        mnist = ["mnist", "--data", write_files(self.folder / "mnist"), "--epochs"]

        def losses(*arguments):
            return [float(loss) for loss in re.findall(r"loss (\S+)", self.example(*mnist, *arguments).stdout)]

        exact = losses("2")
        for precision in ("bf16", "fp16"):
            rounded = losses("2", "--precision", precision)
            self.assertAlmostEqual(rounded[1] / exact[1], 1, delta=0.05)
        saving = ["--precision", "fp16", "--checkpoint", self.folder / "run.safetensors"]
        self.assertEqual(losses("1", *saving) + losses("2", *saving, "--resume"), rounded)

    def test_compress_shrinks_and_keeps_learning(self):
        output = self.example("compress", "--data", write_files(self.folder / "mnist"), "--epochs", "2").stdout
        rows = {
            name: (float(right), float(size))
            for name, right, size in re.findall(r"(\S.*?) +(\S+)% +(\S+) +\d+%", output)
        }
        self.assertLess(rows["weights in int8"][1], rows["784-512-256-10 in float32"][1] / 3.8)
        self.assertLess(rows["and in int8"][1], rows["weights in int8"][1] / 4)
        for name in ("weights in int8", "and in int8", "784-32-10 distilled"):
            self.assertGreater(rows[name][0], 95, output)

    def test_jet_learns_and_reports_its_latency(self):
        output = self.example("jet", "--events", "8000", "--epochs", "5", "--calls", "2000", "--compile").stdout
        self.assertIn("generated", output)
        self.assertGreater(float(re.findall(r"accuracy (\S+)%", output)[-1]), 85)
        mean, p99, p999 = map(float, re.search(r"(?m)^compiled +(\S+) +(\S+) +(\S+)", output).groups())
        self.assertTrue(mean > 0 and 0 < p99 <= p999, output)
        self.assertRegex(output, "(within|over) the budget of 4 µs")

    def test_regression_learns(self):
        result = self.example("regression", "--device", "cpu")
        self.assertGreater(float(re.findall(r"R²\) (\S+)", result.stdout)[-1]), 0.98)

    def test_pinn_nears_the_exact_solution_and_draws_it(self):
        report = self.folder / "report.html"
        short = ["--viscosity", "0.1", "--points", "500", "--adam-steps", "50", "--lbfgs-steps", "200"]
        output = self.example("pinn", *short, "--report", report).stdout
        untrained, after_adam, after_lbfgs = map(float, re.findall(r"  error (\S+)", output))
        self.assertTrue(untrained > after_adam > 0.015 > after_lbfgs, output)
        self.assertEqual(Page(report).tags.count("svg"), 4)

    def test_ppo_balances_and_draws_it(self):
        report = self.folder / "report.html"
        self.assertIn("it balances", self.example("ppo", "--report", report).stdout)
        self.assertEqual(Page(report).tags.count("svg"), 3)
        self.assertIn("does not balance yet", self.example("ppo", "--updates", "1", "--compile").stdout)

    def test_devices_gives_a_gpu_or_a_reason(self):
        result = self.example("devices")
        self.assertEqual(result.returncode, 0)
        self.assertRegex(result.stdout, r"^cpu: \w+, \d+ threads?\n(cuda:0: .* MiB|no GPU: \w+)")

    def test_help(self):
        for name in ("mnist", "regression"):
            result = self.example(name, "--help")
            self.assertEqual(result.returncode, 0)
            self.assertRegex(result.stdout, r"(?s)--seed.*--device")

    def test_bad_input_is_named(self):
        name = "train-images-idx3-ubyte.gz"
        cut = write_files(self.folder / "cut", FILES | {name: FILES[name][:5000]})
        for arguments, cause in (
            (["--data", cut], f"{name}: the file is cut short"),
            (["--data", self.folder / "absent"], "is not a folder"),
            (["--device", "tpu"], '"tpu" is not a device'),
            (["--epochs", "0"], "above 0"),
            ([], "pass --data DIR"),
        ):
            result = self.example("mnist", *arguments)
            self.assertGreater(result.returncode, 0)
            self.assertIn(cause, result.stderr)

    def test_the_cache_comes_before_fashion_mnist(self):
        write_files(self.folder / "fashion-mnist", generated_mnist([9, 2, 1, 1, 6, 1, 4, 6, 5, 7]))
        self.assertIn("This is Fashion-MNIST", self.example("mnist", "--epochs", "1").stdout)
        write_files(self.cache)
        self.assertIn(f"data: {self.cache},", self.example("mnist", "--epochs", "1").stdout)

    def test_run_lists_its_commands(self):
        self.assertRegex(
            self.call(ROOT / "run").stdout, r"(?s)devices .*mnist .*regression .*test .*gpu-check .*peers "
        )
        self.assertEqual(self.call(ROOT / "run", "options").returncode, 2)


class Downloads(Sandbox):
    def setUp(self):
        super().setUp()
        write_files(self.folder / "www/good")
        write_files(self.folder / "www/bad", FILES | {"t10k-labels-idx1-ubyte.gz": b"something else"})
        self.requests = requests = []

        class Handler(http.server.SimpleHTTPRequestHandler):
            def log_message(self, *_):
                requests.append(self.path)

        handler = functools.partial(Handler, directory=self.folder / "www")
        self.server = http.server.HTTPServer(("127.0.0.1", 0), handler)
        threading.Thread(target=self.server.serve_forever, daemon=True).start()
        self.addCleanup(self.server.server_close)
        self.addCleanup(self.server.shutdown)

    def provide(self, *mirrors, offline="0", data="mnist", files=FILES):
        lines = [f"mirror http://127.0.0.1:{self.server.server_port}/{mirror}" for mirror in mirrors]
        lines += [f"file {name} {hashlib.sha256(content).hexdigest()}" for name, content in files.items()]
        (self.folder / "manifest").write_text("\n".join(lines) + "\n")
        self.environment |= {
            f"GRADWELL_{data.upper()}_MANIFEST": str(self.folder / "manifest"),
            "GRADWELL_OFFLINE": offline,
        }
        script = 'root=$1; source "$1/scripts/packages.sh"; source "$1/scripts/datasets.sh"; "provide_$2"'
        return self.call("bash", "-euo", "pipefail", "-c", script, "bash", ROOT, data)

    def test_bad_mirrors_are_passed_over_and_the_result_is_cached(self):
        write_files(self.cache, {"train-labels-idx1-ubyte.gz": b"left by a copy that was cut short"})
        self.assertEqual(self.provide("absent", "bad", "good").returncode, 0)
        self.assertEqual({path.name: gzip.decompress(path.read_bytes()) for path in self.cache.iterdir()}, FILES)
        self.requests.clear()
        self.assertEqual(self.provide("good").returncode, 0)
        self.assertEqual(self.requests, [])

    def test_a_wrong_checksum_leaves_nothing_and_falls_back(self):
        result = self.provide("bad")
        self.assertEqual(result.returncode, 1)
        self.assertIn("wrong checksum", result.stderr)
        self.assertEqual(list(self.cache.parent.iterdir()), [])
        write_files(self.folder / "fashion-mnist")
        self.assertEqual(self.provide("bad").returncode, 0)

    def test_cifar10_is_unpacked_into_the_cache(self):
        batches, archive = generated_cifar10(), self.folder / "www/good/cifar-10-binary.tar.gz"
        with tarfile.open(archive, "w:gz") as packed:
            packed.add(write_batches(self.folder / "batches", batches), "cifar-10-batches-bin")
        files = {archive.name: archive.read_bytes()}
        self.assertIn("Fashion-MNIST stands in", self.provide("bad", data="cifar10", files=files).stderr)
        self.assertEqual(self.provide("good", data="cifar10", files=files).returncode, 0)
        self.assertEqual({path.name: path.read_bytes() for path in (self.cache.parent / "cifar10").iterdir()}, batches)

    def test_offline_asks_no_mirror(self):
        self.assertIn("pass --data DIR", self.provide("good", offline="1").stderr)
        self.assertEqual(self.requests, [])


if __name__ == "__main__":
    unittest.main()

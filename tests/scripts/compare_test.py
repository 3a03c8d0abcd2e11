"""./run compare: its files, its verdicts, the FPGA estimate against hls4ml's figures, and the energy counters."""

import itertools
import json
import os
import re
import threading
import unittest

from sandbox import BUILD, Page, Sandbox, save_tensors, write_files
from tiny_onnx import save_onnx

EMULATED = BUILD / "tests/emulator/emulated_compare"


class Compare(Sandbox):
    def setUp(self):
        super().setUp()
        self.out = self.folder / "new/out"
        self.environment |= {"GRADWELL_POWERCAP": str(self.folder / "powercap"), "GRADWELL_KERNEL_CACHE": ""}

    def mlp(self, *widths, **metadata):
        metadata = {"activation": "relu"} | metadata
        layers = enumerate(itertools.pairwise(widths))
        tensors = {f"{2 * i}.weight": ([b, a], [0.01] * (a * b)) for i, (a, b) in layers}
        return save_tensors(self.folder / "model.safetensors", tensors, metadata)

    def onnx(self, *shape):
        weights = {"w": ([2, 2], [1, 2, 3, 4])}
        return save_onnx(self.folder / "model.onnx", {"x": shape}, {"y": shape}, ["y MatMul x w"], weights)

    def compare(self, *arguments, program=BUILD / "examples/compare", device="cpu"):
        result = self.call(program, "--quick", "--out", self.out, "--device", device, *arguments)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.results = json.loads((self.out / "results.json").read_text())
        self.page = Page(self.out / "report.html")
        self.texts = [result.stdout, "".join(self.page.texts)]
        return self.results["hardware"]

    def test_the_default_model_is_measured_estimated_and_labelled(self):
        cpu, gpu, fpga = self.compare("--cpu-watts", "40")
        self.assertTrue(self.results["model"].startswith("16-64-32-2, activation relu"))
        self.assertEqual([one["basis"] for one in (cpu, gpu, fpga)], ["measured", "not measured", "estimate"])
        self.assertNotIn("batches", gpu)
        self.assertEqual([row["batch"] for row in cpu["batches"]], [1, 8, 32, 128, 512])
        for ours, theirs in zip(cpu["batches"], fpga["batches"], strict=True):
            self.assertGreater(ours["std_us"], 0)
            self.assertAlmostEqual(ours["samples_per_second"] * ours["mean_us"] / 1e6, ours["batch"])
            self.assertAlmostEqual(ours["joules_per_sample"] * ours["samples_per_second"], 40)
            self.assertAlmostEqual(theirs["speed_up"], ours["mean_us"] / theirs["mean_us"])
            self.assertEqual(ours["watts_from"], "assumed")
        for text in self.texts:
            self.assertIn("GPU: not measured", text)
            self.assertIn("assumed 40 W", text)
            self.assertNotRegex(text, r"FPGA(?! \(estimate\)|'s figures are an estimate)")
        self.assertEqual(self.page.tags.count("svg"), 3)
        self.assertEqual(self.page.links, [])
        self.assertNotIn("script", self.page.tags)

    def test_the_verdict_and_the_choices_follow_the_settings(self):
        cpu, _, fpga = self.compare(
            "--budget", "1e8", "--fpga-mhz", "1e-5", "--fpga-watts", "1e-6", "--cpu-watts", "1e9"
        )
        self.assertEqual((cpu["largest_batch_in_budget"], fpga["largest_batch_in_budget"]), (512, 512))
        best = {goal: (choice["hardware"], choice["is_estimate"]) for goal, choice in self.results["best"].items()}
        self.assertEqual(best, {"latency": ("CPU", False), "throughput": ("CPU", False), "energy": ("FPGA", True)})
        cpu, _, fpga = self.compare("--budget", "0.001", "--fpga-mhz", "20000")
        self.assertEqual((cpu["largest_batch_in_budget"], fpga["largest_batch_in_budget"]), (0, 0))
        self.assertEqual(self.results["best"]["latency"]["best_measured"], "CPU")
        self.assertRegex(self.texts[1], r"For latency: FPGA \(estimate\), [^F]*Of what was measured: CPU")
        self.assertIn("CPU: over the budget", self.texts[1])

    def test_the_estimate_agrees_with_published_hls4ml_designs(self):
        # Fahim et al. 2021, "hls4ml: An Open-Source Codesign Workflow", table 1 and section 4.2.
        jets = self.compare("--model", self.mlp(16, 64, 32, 32, 5), "--output", "softmax")[2]
        self.assertAlmostEqual(jets["batches"][0]["mean_us"], 0.050, delta=0.010)
        digits = self.mlp(784, 16, 10)
        for reuse, interval in ((14, 0.140), (12544, 125)):
            rows = self.compare("--model", digits, "--fpga-mhz", "100", "--fpga-reuse", str(reuse))[2]["batches"]
            self.assertAlmostEqual((rows[1]["mean_us"] - rows[0]["mean_us"]) / 7, interval, delta=interval / 100)

    def test_the_reuse_factor_rises_until_the_design_fits(self):
        # 1024 + 2048 + 64 products: a reuse of 3 takes 342 + 683 + 22 multipliers.
        for dsps, expected in (("1047", "3 (raised to fit) and 1047"), ("1046", "4 (raised to fit) and 784")):
            self.assertIn(expected, self.compare("--fpga-dsps", dsps)[2]["description"])
        self.assertEqual(self.compare("--fpga-dsps", "2")[2]["basis"], "not measured")

    def test_a_files_text_cannot_become_markup(self):
        self.compare("--model", self.mlp(3, 4, 1, activation="tanh", description="<script>&"))
        self.assertIn("3-4-1, activation tanh, output none. <script>&", self.texts[1])
        self.assertNotIn("script", self.page.tags)

    def test_the_activation_comes_from_the_file_or_a_flag(self):
        data = write_files(self.folder / "data")
        for name, arguments, widths in (
            ("mnist", ["--data", data], "784-128-64-10"),
            ("jet", ["--events", "100", "--calls", "10"], "16-64-32-2"),
        ):
            saved = self.folder / f"{name}.safetensors"
            self.assertEqual(self.example(name, *arguments, "--epochs", "1", "--save", saved).returncode, 0)
            self.compare("--model", saved)
            self.assertEqual(self.results["model"], f"{widths}, activation relu, output none")
        unnamed = self.folder / "jet.npz"
        self.example("jet", "--events", "100", "--calls", "10", "--epochs", "1", "--save", unnamed)
        self.assertIn("give --activation", self.example("compare", "--out", self.out, "--model", unnamed).stderr)
        self.compare("--model", unnamed, "--activation", "tanh")
        self.assertIn("activation tanh", self.results["model"])

    def test_an_onnx_model_gets_the_batches_that_it_takes(self):
        for shape, arguments, sample, batches in (
            (["rows", 2], [], [1, 2], [1, 8, 32, 128, 512]),
            (["time", "batch", 2], ["--size", "time=5"], [5, 1, 2], [1, 8, 32, 128, 512]),
            ([8, 2], [], [8, 2], [1]),
            (["batch", 2], ["--size", "batch=3"], [3, 2], [1]),
        ):
            cpu, _, fpga = self.compare("--model", self.onnx(*shape), *arguments)
            self.assertEqual([row["batch"] for row in cpu["batches"]], batches)
            self.assertEqual(fpga["basis"], "not measured")
            self.assertIn(f"One sample is x {sample}.", self.results["model"])
            self.assertNotRegex((self.out / "report.html").read_text(), r"\b(nan|inf)\b")

    def zone(self, folder, name, readings):
        """Each opening of its counter gets the next reading, through a pipe of its own."""
        zone = self.folder / "powercap" / folder
        zone.mkdir(parents=True)
        (zone / "name").write_text(name + "\n")
        (zone / "max_energy_range_uj").write_text("10000000000\n")
        os.mkfifo(zone / "energy_uj")

        def serve():
            for reading in readings:
                with open(zone / "energy_uj", "w") as pipe:
                    os.mkfifo(zone / "next")
                    os.replace(zone / "next", zone / "energy_uj")
                    pipe.write(f"{reading}\n")

        threading.Thread(target=serve, daemon=True).start()

    def test_rapl_sums_the_packages_across_a_wrap_and_gives_way_when_it_stands_still(self):
        self.zone("intel-rapl:0", "package-0", [0, 10**9, 9 * 10**9, 0, *[5] * 6])
        self.zone("intel-rapl:1", "package-1", [0, 10**9, 0, 10**9, *[5] * 6])
        self.zone("intel-rapl:0:1", "dram", [*[5] * 4, 0, 10**9, *[5] * 4])
        self.zone("intel-rapl:0:0", "core", itertools.count(0, 10**14))
        self.zone("intel-rapl-mmio:0", "package-0", itertools.count(0, 10**14))
        rows = self.compare()[0]["batches"]
        self.assertEqual([row["watts_from"] for row in rows], ["RAPL"] * 3 + ["assumed"] * 2)
        for row in rows[:2]:  # the time between calls has its share of the 2 kJ too
            self.assertTrue(20 < row["joules_per_sample"] * row["calls"] * row["batch"] <= 2000, row)

    @unittest.skipUnless(EMULATED.exists(), "the CUDA back end is off")
    def test_an_emulated_gpu_gets_its_transfers_apart_and_its_power_from_nvml(self):
        for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
            (self.folder / name).symlink_to(BUILD / "tests/builds/libnvidia_counters.so")
        self.environment["LD_LIBRARY_PATH"] = f"{self.folder}:{self.environment.get('LD_LIBRARY_PATH', '')}"
        gpu = self.compare("--model", self.mlp(4, 2), program=EMULATED, device="cuda")[1]
        self.assertEqual((gpu["basis"], len(gpu["batches"])), ("measured", 5))
        self.assertIn("compute capability", gpu["description"])
        for row in gpu["batches"]:
            self.assertGreater(min(row["upload_us"], row["compute_us"], row["download_us"]), 0)
            self.assertEqual(row["watts_from"], "NVML")
            self.assertAlmostEqual(row["watts"], 123, delta=30)
        self.assertIn("download", self.page.texts)

    @unittest.skipUnless(EMULATED.exists(), "the CUDA back end is off")
    def test_an_onnx_model_on_an_emulated_gpu(self):
        gpu = self.compare("--model", self.onnx("batch", 2), program=EMULATED, device="cuda")[1]
        self.assertEqual([row["batch"] for row in gpu["batches"] if row["compute_us"] > 0], [1, 8, 32, 128, 512])

    def test_bad_input_names_its_cause(self):
        (self.folder / "file").write_text("not tensors")
        for arguments, message in (
            ([], "--out is needed"),
            (["--out", self.folder / "file/below"], "cannot be a folder"),
            (["--out", self.out, "--model", self.folder / "absent.safetensors"], "absent.safetensors"),
            (["--out", self.out, "--model", self.mlp(3, 0)], "no weights"),
            (["--out", self.out, "--activation", "swish"], "but got swish"),
            (["--out", self.out, "--model", self.onnx("batch", "width")], "made up, as x [1, 1]: give --size"),
            (["--out", self.out, "--model", self.folder / "model.onnx", "--output", "softmax"], "has its own"),
            (["--out", self.out, "--size", "batch=2"], "--size is for an ONNX file"),
            (["--out", self.out, "--budget", "0"], "above 0"),
            (["--out", self.out, "--fpga-mhz", "inf"], "but one is inf"),
        ):
            result = self.example("compare", "--quick", *arguments)
            self.assertNotEqual(result.returncode, 0)
            self.assertRegex(result.stderr, re.escape(message))
        self.assertFalse((self.out / "results.json").exists())


if __name__ == "__main__":
    unittest.main()

"""What the examples read and write beside their data sets: checkpoints, tables, images, traces and reports."""

import base64
import csv
import json
import random
import re
import signal
import struct
import subprocess
import time
import unittest
import zlib

from sandbox import BUILD, Page, Sandbox, generated_cifar10, write_batches, write_files

MARKUP = "=<script>alert(\"x\", 'y')&amp;"


def png(value):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header, rows = struct.pack(">2I5B", 6, 4, 8, 0, 0, 0, 0), bytes([0, *[value] * 6] * 4)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + header) + chunk(b"IDAT" + zlib.compress(rows)) + chunk(b"IEND")


class Resuming(Sandbox):
    def check_resumes(self, name, *arguments):
        whole, broken = self.folder / "whole", self.folder / "broken"
        unbroken = self.example(name, *arguments, "--checkpoint", whole)
        for sent, status, more in ((signal.SIGINT, 130, []), (signal.SIGKILL, -9, ["--resume"])):
            command = [BUILD / "examples" / name, *arguments, "--checkpoint", broken, *more]
            with subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE, text=True) as process:
                while not process.stdout.readline().startswith("epoch"):
                    self.assertIsNone(process.poll())
                time.sleep(0.003)
                process.send_signal(sent)
                process.stdout.read()
            self.assertEqual(process.returncode, status)
        resumed = self.example(name, *arguments, "--resume", broken)
        self.assertEqual(broken.read_bytes(), whole.read_bytes())
        self.assertEqual(*(re.findall(r"epoch.*%", run.stdout)[-1] for run in (resumed, unbroken)))

    def test_mnist_ends_with_the_same_bits(self):
        data = write_files(self.folder / "data")
        self.check_resumes("mnist", "--data", data, "--epochs", "20", "--batch-size", "2")
        refused = self.example("mnist", "--data", data, "--resume", self.folder / "whole")
        self.assertIn("the saved loader had batch_size = 2, but this one has 64", refused.stderr)
        self.assertIn("--resume needs a file", self.example("mnist", "--resume").stderr)
        self.assertIn("folder does not exist", self.example("mnist", "--checkpoint", self.folder / "no/file").stderr)

    def test_regression_keeps_its_test_rows(self):
        arguments = ["regression", "--samples", "100", "--checkpoint", self.folder / "run"]
        self.example(*arguments, "--seed", "3")
        self.assertIn("pass --seed 3", self.example(*arguments, "--resume").stderr)

    def test_cifar10_ends_with_the_same_bits(self):
        data = write_batches(self.folder / "data", generated_cifar10())
        self.check_resumes("cifar10", "--data", data, "--epochs", "10", "--batch-size", "10", "--crop", "2")


class OwnData(Sandbox):
    def test_regression_trains_on_a_spreadsheets_file(self):
        numbers = random.Random(0)
        rows = [(numbers.uniform(20, 200), numbers.randrange(5)) for _ in range(400)]
        lines = [f"h{i};{area:.1f};{rooms};{3000 * area + 9000 * rooms:.2f}" for i, (area, rooms) in enumerate(rows)]
        path, report = self.folder / "homes.csv", self.folder / "report.html"
        path.write_text("\r\n".join(["Häuser", "", "id;Fläche;Zimmer;Preis", *lines]).replace(".", ","), "utf-16")
        result = self.example("regression", "--csv", path, "--target", "Preis", "--report", report)
        self.assertIn("400 rows of 2 inputs\nleft out, as text or row numbers: id", result.stdout)
        self.assertGreater(float(re.findall(r"R²\) (\S+)", result.stdout)[-1]), 0.99)
        self.assertEqual(Page(report).tags.count("svg"), 3)

        path.write_text("x,kind\n" + "".join(f"{i},{'low' if i < 50 else 'high'}\n" for i in range(100)) + ",low\n")
        arguments = ["regression", "--csv", path, "--target", "kind"]
        self.assertIn('line 102, column 1 ("x"): the cell is empty', self.example(*arguments).stderr)
        result = self.example(*arguments, "--bad-cells", "drop_row")
        self.assertGreater(float(re.findall(r"accuracy (\S+)%", result.stdout)[-1]), 89)

    def test_regression_learns_from_categories(self):
        numbers, prices = random.Random(0), {"Oslo": 9, '"Rome': 2, "Bern": 5}
        rows = [(town, numbers.randrange(3)) for town in numbers.choices(list(prices), k=300)]
        lines = [f"h{i}\t{town}\t{zone}\t{prices[town] + 3 * (zone == 1)}" for i, (town, zone) in enumerate(rows)]
        path = self.folder / "homes.tsv"
        path.write_text("\n".join(["id\ttown\tzone\tprice", "\t\t\tEUR", *lines]))
        arguments = ["regression", "--csv", path, "--target", "price", "--quoting", "no", "--skip-lines", "2"]
        arguments += ["--text-columns", "one_hot", "--one-hot", "zone"]
        self.assertIn('"id" has 300 or more different values', self.example(*arguments).stderr)
        result = self.example(*arguments, "--skip-columns", "id")
        self.assertIn("300 rows of 6 inputs", result.stdout)
        self.assertGreater(float(re.findall(r"R²\) (\S+)", result.stdout)[-1]), 0.99)

    def test_names_stay_text_in_the_report_and_its_csv(self):
        for name in (MARKUP, "plain"):  # with the same picture, so that there are mistakes
            write_batches(self.folder / "images" / name, {f"{MARKUP}{i}.png": png(99) for i in range(5)})
        report, trace = self.folder / "report.html", self.folder / "trace.json"
        result = self.example("cifar10", "--images", self.folder / "images", "--report", report, "--profile", trace)
        self.assertRegex(result.stdout, r"convolution +backward +\S+ +30 ")
        self.assertIn("adam", {event["name"] for event in json.loads(trace.read_text())["traceEvents"]})
        page = Page(report)
        self.assertNotIn("script", page.tags)
        self.assertIn(MARKUP, page.texts)
        self.assertTrue(any(text.endswith(f"/{MARKUP}4.png") for text in page.texts))
        self.assertEqual([link.split(";")[0] for link in page.links], ["data:text/csv", "data:image/png"])
        table = base64.b64decode(page.links[0].split(",")[1]).decode("utf-8-sig")
        self.assertEqual(next(csv.reader(table.splitlines()))[1:], ["'" + MARKUP, "plain"])

    def test_classify_says_what_is_wrong_with_a_model(self):
        self.assertIn("pass --model DIR", self.example("classify", "photo.png").stderr)
        for number, (files, cause) in enumerate(
            (
                ({"model.safetensors": struct.pack("<Q", 99) + b"{}"}, "model.safetensors: the file is cut short"),
                ({"model.safetensors": struct.pack("<Q", 2) + b"{}"}, '"conv1.weight" is missing'),
                ({"config.json": b'{"architecture": "vit"}'}, "the model is a vit"),
                ({"config.json": b"{"}, "config.json: "),
            )
        ):
            model = write_batches(self.folder / str(number), files)
            self.assertIn(cause, self.example("classify", "photo.png", "--model", model).stderr)


if __name__ == "__main__":
    unittest.main()

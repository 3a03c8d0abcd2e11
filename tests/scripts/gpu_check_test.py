"""What gpu-check makes of its programs' results, with shell scripts in their place."""

import contextlib
import io
import os
import re
import signal
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "scripts/gpu_check"))

import correctness  # noqa: E402
import process  # noqa: E402
import stages  # noqa: E402
from report import Report  # noqa: E402

PROGRAMS = {
    "tests/cuda/gpu_devices": "echo 'cuda:0: a GPU, 16000 MiB'",
    "tests/cuda/gpu_full_size_tests": "echo '[  PASSED  ] 3 tests.'",
    "tests/cuda/gpu_tests": "echo '[  PASSED  ] 3 tests.'",
    "bench/time_allocators": "echo table",
    "bench/time_copies": "echo 'read plus written: 1000.0 GB/s'",
    "bench/time_device": "echo 0.0001; echo 1.25e-05",
    "python": 'if [ "$1" = -c ]; then echo "PyTorch 2"; else echo a warning; echo 0.0004; echo 1; fi',
}


class Scratch(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)

    def write_programs(self, programs):
        for name, script in programs.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"#!/bin/sh\n{script}\n")
            path.chmod(0o755)


class Check(Scratch):
    def report_of(self, changes, steps=None):
        """Of every stage but the build, or else of `steps` as the only stage."""
        self.write_programs(PROGRAMS | changes)
        (self.folder / "workloads").write_text("# a comment\nmlp 3 train relu 1 2\nadd 0.9 add none 1000000\n")
        names = ["own"] if steps else list(stages.STAGES)
        report = Report(self.folder / "report.md", 60, names, names)
        with contextlib.redirect_stdout(io.StringIO()):
            if steps:
                with report.stage("own"):
                    steps(report)
            else:
                context = stages.Context(report, self.folder, str(self.folder / "python"), self.folder / "workloads")
                stages.run(context, unbuilt=[])
            return report.finish(), report.path.read_text()

    def test_figures_stand_beside_their_targets(self):
        _, text = self.report_of({})
        self.assertIn("| mlp | 100.0 | 100.0 | 400.0 | 4.00 times PyTorch | 3, met |", text)
        self.assertIn("| 0.96 of the copy bandwidth | 0.9, met |", text)
        self.assertIn("| speed | passed |", text)

    def test_a_missed_or_unmeasured_target_is_not_passed(self):
        self.assertIn("| speed | short of target |", self.report_of({"bench/time_device": "echo 0.0002; echo 1e-5"})[1])
        self.assertIn("| speed | skipped |", self.report_of({"python": "exit 1"})[1])

    def test_large_models_are_timed_only_where_they_fit(self):
        self.assertIn("| large-speed | speed | skipped |", self.report_of({})[1])
        programs = {
            "tests/cuda/gpu_devices": "echo 'cuda:0: a GPU, 81079 MiB'",
            "bench/time_device": 'shift; for workload in "$@"; do echo 0.2; done',
            "python": '[ "$1" = -c ] && echo "PyTorch 2" && exit; for w; do case $w in *" "*) echo 0.1; esac; done',
        }
        text = self.report_of(programs)[1]
        self.assertIn("| gpt2 | 200000.0 | - | 100000.0 | 0.50 times PyTorch | 1, missed |", text)
        self.assertIn("| compiled-speed | gpt2-decode | short of target |", text)
        self.assertIn("| compiled-speed | cifar10-recipe | passed |", text)

    def test_a_report_keeps_the_first_of_many_failures(self):
        self.assertIn(
            "first failure", self.report_of({"tests/cuda/gpu_tests": "echo first failure; seq 9999; false"})[1]
        )

    def test_the_cpu_never_passes_for_a_gpu(self):
        self.assertFalse(self.report_of({"tests/cuda/gpu_devices": "echo 'no GPU'"})[0])
        for script in ("exit 77", "echo '[  PASSED  ] 0 tests.'", "echo '[  PASSED  ] 3 tests.'; exit 1"):
            passed, text = self.report_of({"tests/cuda/gpu_tests": script})
            self.assertFalse(passed)
            self.assertIn("# gpu-check: FAILED", text)
            self.assertIn("| speed | passed |", text)  # it went on

    def test_the_sanitizer_may_refuse_the_device_but_not_find_an_error(self):
        def sanitize(report):
            correctness.run_sanitized(report, self.folder / "tests", str(self.folder / "sanitizer"), "memcheck")

        passed, text = self.report_of({"sanitizer": "echo 'Error: Device not supported'; exit 9"}, sanitize)
        self.assertTrue(passed)
        self.assertIn("| compute-sanitizer | skipped |", text)
        self.assertTrue(self.report_of({"sanitizer": "echo '[  PASSED  ] 3 tests.'"}, sanitize)[0])
        self.assertFalse(self.report_of({"sanitizer": "echo '[  PASSED  ] 3 tests.'; exit 9"}, sanitize)[0])

    def test_a_sanitizer_with_no_time_is_no_pass(self):
        def sanitize(report):
            report.deadline = 0
            correctness.run_sanitized(report, self.folder / "tests", "never started", "memcheck")

        passed, text = self.report_of({}, sanitize)
        self.assertFalse(passed)
        self.assertIn("# gpu-check: incomplete, 1 unfinished", text)
        self.assertIn("No test began", text)

    def test_an_error_that_a_sanitizer_found_before_its_time_ran_out_is_a_failure(self):
        def sanitize(report):
            report.deadline = report.start + 1
            correctness.run_sanitized(report, self.folder / "tests", str(self.folder / "sanitizer"), "memcheck")

        text = self.report_of({"sanitizer": "echo '========= Invalid __global__ read'; sleep 100"}, sanitize)[1]
        self.assertIn("# gpu-check: FAILED", text)

    def test_two_ranks_run_only_on_two_gpus(self):
        def outcome(gpus, script):
            def run(report):
                correctness.run_ranks(report, self.folder, gpus, str(self.folder / "mpirun"))

            programs = {"mpirun": 'shift 2; exec "$@"', "gpu_link_tests": PROGRAMS["tests/cuda/gpu_tests"]}
            text = self.report_of(programs | {"gpu_rank_tests": script}, run)[1]
            self.assertIn("| NCCL with one rank | passed |", text)
            return text.split("on two GPUs | ")[1].split()[0]

        self.assertEqual(outcome(1, "exit 1"), "skipped")
        self.assertEqual(outcome(2, "exit 1"), "FAILED")
        self.assertEqual(outcome(2, "echo '[  PASSED  ] 3 tests.'"), "passed")

    def test_a_step_that_hangs_is_ended(self):
        result = process.run(["sh", "-c", "trap 'echo ended' TERM; echo started; sleep 100 & wait"], 1, {})
        self.assertEqual((result.status, result.output), (None, "started\n"))

    def test_with_no_gpu_it_says_so_and_fails(self):
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        result = subprocess.run([ROOT / "run", "gpu-check"], env=environment, capture_output=True, text=True)
        self.assertEqual(result.returncode, 1)
        self.assertIn("there is no GPU", result.stderr)


# The real command and the real CMake, on a project whose programs are "built" by copying the scripts.
PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(scripts NONE)
foreach(program IN ITEMS {programs})
  cmake_path(GET program FILENAME name)
  cmake_path(GET program PARENT_PATH folder)
  set(source "${{CMAKE_SOURCE_DIR}}/${{program}}")
  set(copy "${{CMAKE_BINARY_DIR}}/${{program}}")
  file(MAKE_DIRECTORY "${{CMAKE_BINARY_DIR}}/${{folder}}")
  add_custom_command(OUTPUT "${{copy}}" DEPENDS "${{source}}" COMMAND sh -n "${{source}}"
                     COMMAND cp "${{source}}" "${{copy}}" COMMAND echo ${{name}} >> built)
  add_custom_target(${{name}} ALL DEPENDS "${{copy}}")
endforeach()
"""
MAIN = """
import pathlib, sys
import building, main, stages
building.ROOT = pathlib.Path.cwd()
main.BUILD = building.ROOT / "build"
main.why_no_gpu = stages.find_sanitizer = lambda *_: None
sys.exit(main.main(sys.argv[1:]))
"""


class Stages(Scratch):
    def setUp(self):
        super().setUp()
        ours = 'shift; for workload in "$@"; do echo 1e-9; done'
        theirs = '[ "$1" = -c ] && echo "PyTorch 2" && exit; shift 4; for workload in "$@"; do echo 1; done'
        self.write_programs(PROGRAMS | {"bench/time_device": ours, "python": theirs})
        programs = " ".join(name for name in PROGRAMS if "/" in name)
        (self.folder / "CMakeLists.txt").write_text(PROJECT.format(programs=programs))

    def check(self, *options):
        """Returns the exit status, and sets what was built, the report, and each stage's outcomes."""
        log = self.folder / "build/built"
        log.unlink(missing_ok=True)
        command = [sys.executable, "-B", "-c", MAIN, "--python", self.folder / "python", *options]
        environment = os.environ | {"PYTHONPATH": str(ROOT / "scripts/gpu_check")}
        result = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)
        self.assertEqual(result.stderr, "")
        self.built = set(log.read_text().split()) if log.exists() else set()
        self.report = (self.folder / "build/report.md").read_text()
        self.outcomes = {name: set() for name in stages.NAMES}
        for name, outcome in re.findall(r"(?m)^\| ([\w-]+) \| [^|]+ \| ([^|]+) \| \d+ \|$", self.report):
            self.outcomes[name].add(outcome)
        return result.returncode

    def stages_that(self, outcome):
        return [name for name, outcomes in self.outcomes.items() if outcomes == {outcome}]

    def go_on(self):
        return self.check(*re.search(r"To go on: `./run gpu-check (.*)`", self.report)[1].split())

    def test_only_a_whole_run_is_called_passed(self):
        self.assertEqual(self.check(), 0)
        self.assertRegex(self.report, "^# gpu-check: passed")
        self.assertEqual(self.stages_that("not run"), [])

        self.assertEqual(self.check("--only", "speed,training", "--only", "ops"), 0)
        self.assertRegex(self.report, "^# gpu-check: partial")
        self.assertEqual(self.stages_that("passed"), ["build", "devices", "ops", "training", "speed"])
        self.assertEqual(len(self.stages_that("not run")), len(stages.NAMES) - 5)
        self.assertRegex((self.folder / "build/report.1.md").read_text(), "^# gpu-check: passed")

    def test_a_stage_builds_only_what_it_needs_and_lacks(self):
        self.check("--only", "ops")
        self.assertEqual(self.built, {"gpu_devices", "gpu_tests"})
        self.check("--only", "speed,training")
        self.assertEqual(self.built, {"time_device", "time_copies"})
        self.assertIn("of the copy bandwidth", self.report)

        self.write_programs({"tests/cuda/gpu_tests": "exit 1", "bench/time_device": "exit 1"})
        self.assertEqual(self.check("--only", "ops"), 1)
        self.assertEqual((self.built, self.stages_that("FAILED")), ({"gpu_tests"}, ["ops"]))

    def test_a_program_that_does_not_build_is_not_run_from_an_earlier_build(self):
        self.check("--only", "build")
        self.assertEqual((len(self.built), self.stages_that("passed")), (6, ["build"]))
        self.write_programs({"tests/cuda/gpu_tests": "if", "build/tests/distributed/gpu_link_tests": "exit 1"})
        self.assertEqual(self.check(), 1)
        self.assertRegex(self.report, "^# gpu-check: FAILED")
        self.assertEqual(
            [self.outcomes[name] for name in ("ops", "nccl", "speed")], [{"not run"}, {"skipped"}, {"passed"}]
        )

    def test_a_run_that_is_cut_off_leaves_its_report_and_can_go_on(self):
        passes = PROGRAMS["tests/cuda/gpu_tests"]
        cuts = [
            ("kill -KILL $PPID", -signal.SIGKILL, "9"),
            ("kill -TERM $PPID; sleep 100", 1, "9"),
            ("sleep 100", 1, "0.15"),
        ]
        for cut, status, minutes in cuts:
            with self.subTest(cut):
                self.write_programs({"tests/cuda/gpu_tests": f"case $2 in *=Losses/*) {cut};; esac; {passes}"})
                self.assertEqual(self.check("--minutes", minutes), status)
                self.assertRegex(self.report, "^# gpu-check: incomplete")
                self.assertEqual(self.stages_that("passed"), ["build", "devices", "assumptions"])
                self.assertEqual(self.outcomes["ops"], {"passed", "unfinished"})

                self.write_programs({"tests/cuda/gpu_tests": passes})
                self.assertEqual(self.go_on(), 0)
                self.assertEqual(self.stages_that("not run"), ["assumptions"])

    def test_an_unknown_stage_lists_them(self):
        result = subprocess.run([ROOT / "run", "gpu-check", "--only", "ops,sped"], capture_output=True, text=True)
        self.assertEqual(result.returncode, 2)
        self.assertIn('no stage "sped". The stages are build, devices, assumptions, ops,', result.stderr)


if __name__ == "__main__":
    unittest.main()

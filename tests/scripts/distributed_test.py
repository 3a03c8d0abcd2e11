"""Jobs under real MPI: the C++ tests, the faults that end a job, and the example."""

import os
import re
import signal
import subprocess
import time
import unittest
from pathlib import Path

from sandbox import BUILD, ROOT, Sandbox, generated_cifar10, write_batches, write_files

ON_CPU = BUILD / "tests/distributed/rank_tests"
EMULATED = BUILD / "tests/distributed/emulated_rank_tests"
EXAMPLE = BUILD / "examples/distributed"
needs_emulator = unittest.skipUnless(EMULATED.exists(), "the CUDA back end is off, or there is no NCCL")


def launch(ranks, *command):
    script = 'source "$0/scripts/ranks.sh"; start_ranks "$@"'
    return ["bash", "-c", script, ROOT, *command, "--ranks", str(ranks)]


class Jobs(Sandbox):
    def setUp(self):
        super().setUp()
        for name in ("GRADWELL_NUM_THREADS", "OMP_NUM_THREADS"):
            self.environment.pop(name, None)

    def assert_passes(self, ranks, *command):
        result = self.call(*launch(ranks, *command, "100", "--gtest_brief=1", "--gtest_color=no"))
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        self.assertEqual(len(re.findall(r"PASSED  \] \d\d+ tests", result.stdout)), ranks)

    def assert_ends(self, fault, words, ranks=3, program=ON_CPU, device="cpu", timeout="100"):
        options = ["--gtest_also_run_disabled_tests", f"--gtest_filter=*Fault.{fault}"]
        result = self.call(*launch(ranks, program, device, timeout, *options))
        self.assertNotEqual(result.returncode, 0)
        self.assertRegex(result.stdout + result.stderr, words)

    def test_two_and_three_ranks(self):
        for ranks in (2, 3):
            self.assert_passes(ranks, ON_CPU, "cpu")

    def test_one_rank(self):
        result = self.call(ON_CPU, "cpu", "100", "--gtest_filter=*Follows*:Collectives.*-*Refuse*")
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)

    def test_a_rank_that_is_killed(self):
        self.assert_ends("Killed", "rank 2 .* signal 9|a rank has died")

    def test_a_rank_that_is_stuck(self):
        self.assert_ends("Stuck", "in averaging the gradients .* no answer from rank 2", timeout="2")

    def test_an_error_in_the_middle_of_backward(self):
        self.assert_ends("ThrowsInBackward", "cannot go on .* an error interrupted averaging")

    def test_a_rank_may_work_on_after_the_others_have_ended(self):
        options = ["--gtest_also_run_disabled_tests", "--gtest_filter=*WorksOnAlone"]
        self.assertEqual(self.call(*launch(2, ON_CPU, "cpu", "2", *options)).returncode, 0)

    def test_the_thread_level_of_a_program_that_starts_mpi(self):
        options = ["--gtest_also_run_disabled_tests", "--gtest_filter=*FromAnotherThread", "--gtest_color=no"]
        result = self.call(*launch(2, ON_CPU, "cpu", "100", "single", *options))
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("call MPI_Init_thread with MPI_THREAD_FUNNELED", result.stderr)
        result = self.call(*launch(2, ON_CPU, "cpu", "100", "funneled", *options))
        self.assertEqual((result.returncode, result.stdout.count("PASSED  ] 1 test")), (0, 2), result.stdout)

    def test_a_rank_that_leaves_early(self):
        self.assert_ends("Leaves", "rank 2 is at the end of its program")

    @needs_emulator
    def test_two_emulated_gpus(self):
        for name, value in (("EMULATOR_SCHEDULE", "lazy"), ("EMULATOR_SCHEDULE", "others_first"), ("NO_CACHE", "1")):
            self.environment[f"GRADWELL_{name}"] = value
            self.assert_passes(2, EMULATED, "cuda")

    @needs_emulator
    def test_faults_of_the_link_between_gpus(self):
        self.assert_ends("NetworkDown", "a transfer between GPUs failed: remote error", 2, EMULATED, "cuda")
        self.assert_ends("TransferNeverEnds", "cannot be trusted: .* did not end in 2 s", 2, EMULATED, "cuda", "2")
        self.assert_ends("NeverConnects", "starting NCCL did not return in 2 s", 2, EMULATED, "cuda", "2")
        self.assert_ends("SharedGpu", "Each rank needs a GPU of its own", 2, EMULATED, "cuda")
        self.assert_ends("SharedGpu", "has 3 ranks, but only 2 GPUs", 3, EMULATED, "cuda")


class Example(Sandbox):
    def setUp(self):
        super().setUp()
        self.data = ["--data", write_files(self.folder / "data"), "--device", "cpu"]

    def epochs(self, ranks, *arguments):
        result = self.call(*launch(ranks, EXAMPLE, *arguments))
        self.assertEqual(result.returncode, 0, result.stderr)
        found = re.findall(r"epoch +(\d+)  loss (\S+)  accuracy (\S+)%", result.stdout)
        return [tuple(map(float, row)) for row in found]

    def test_any_number_of_ranks_learns_as_one_does(self):
        alone = self.epochs(1, *self.data, "--epochs", "2", "--batch-size", "48")
        self.assertGreater(alone[1][2], 95)
        for ranks, *more in ((2,), (3, "--compile")):
            shared = self.epochs(ranks, *self.data, "--epochs", "2", "--batch-size", str(48 // ranks), *more)
            for expected, row in zip(alone, shared, strict=True):
                self.assertAlmostEqual(row[1], expected[1], delta=2e-4)

    def test_cifar10(self):
        folder = write_batches(self.folder / "cifar10", generated_cifar10())
        rows = self.epochs(2, "--model", "cifar10", "--data", folder, "--epochs", "3", "--batch-size", "8")
        self.assertLess(rows[2][1], rows[0][1])

    def test_the_checkpoint_outlives_a_rank_that_dies(self):
        path = self.folder / "run.safetensors"
        command = launch(2, EXAMPLE, *self.data, "--epochs", "1000000", "--checkpoint", path)
        with subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as job:
            while not path.exists() and job.poll() is None:
                time.sleep(0.05)
            first_rank = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()[0]
            os.kill(int(first_rank), signal.SIGKILL)
            output = job.communicate(timeout=60)[0].decode()
        self.assertNotEqual(job.returncode, 0)
        self.assertRegex(output, "signal 9|a rank has died")
        last = str(len(re.findall("(?m)^epoch", output)) + 3)
        resumed = self.epochs(2, *self.data, "--epochs", last, "--resume", path)
        self.assertIn(len(resumed), (2, 3))
        self.assertEqual(resumed, self.epochs(2, *self.data, "--epochs", last)[-len(resumed) :])

    def test_bad_arguments(self):
        for ranks, arguments, words in (
            ("two", [], "--ranks needs a whole number"),
            (2, ["--model", "resnet"], "must be mnist or cifar10"),
            (2, ["--data", self.folder / "absent"], "absent"),
            (2, [*self.data, "--resume", self.folder / "absent"], "loading a checkpoint failed"),
        ):
            result = self.call(*launch(ranks, EXAMPLE, *arguments))
            self.assertNotEqual(result.returncode, 0)
            self.assertIn(words, result.stderr)


if __name__ == "__main__":
    unittest.main()

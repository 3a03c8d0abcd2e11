"""What ./run may install and CMake may fetch. The installers are fakes, and the archive is a local file."""

import hashlib
import os
import pty
import re
import select
import shutil
import subprocess
import tarfile
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
QUESTION = "? [Y/n] "
TOOLS = ("bash", "env", "cat", "chmod", "dirname", "grep", "mkdir", "rm", "xargs", "echo", "touch")
FAKES = {
    "sudo": 'exec "$@"',
    "apt-get": 'echo "apt-get $*" >>"$HOME/log"; touch "$HOME/bin/widget"; chmod +x "$HOME/bin/widget"',
    "micromamba": 'echo "micromamba $*" >>"$HOME/log"; mkdir -p "$5"',
    "c++": "exit 1",  # so that every library is missing
}


class InFolder(unittest.TestCase):
    def setUp(self):
        temporary = tempfile.TemporaryDirectory(prefix="gradwell test ")
        self.addCleanup(temporary.cleanup)
        self.folder = Path(temporary.name)


class Installs(InFolder):
    def setUp(self):
        super().setUp()
        programs = self.folder / "bin"
        programs.mkdir()
        for name in TOOLS:
            (programs / name).symlink_to(shutil.which(name))
        for name, script in FAKES.items():
            (programs / name).write_text(f"#!/bin/sh\n{script}\n")
            (programs / name).chmod(0o755)
        self.environment = {"PATH": str(programs), "HOME": str(self.folder)}

    def installed(self):
        """What the installers were asked since the last call."""
        log = self.folder / "log"
        text = log.read_text() if log.exists() else ""
        log.unlink(missing_ok=True)
        (self.folder / "bin/widget").unlink(missing_ok=True)
        return text

    def call(self, script, typed="", terminal=()):
        """Gives the status, what the terminal showed, and the rest of stderr. `terminal` names the streams on it."""
        keyboard, device = pty.openpty()
        self.addCleanup(os.close, keyboard)
        self.addCleanup(os.close, device)
        os.write(keyboard, typed.encode())
        start = 'root=$1; source "$1/scripts/packages.sh"; source "$1/scripts/datasets.sh"; '
        result = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", start + script, "bash", ROOT],
            env=self.environment,
            stdin=device if "stdin" in terminal else subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=device if "stderr" in terminal else subprocess.PIPE,
            text=True,
            timeout=30,
        )
        os.write(device, b"<end>")
        shown = b""
        while not shown.endswith(b"<end>") and select.select([keyboard], [], [], 30)[0]:
            shown += os.read(keyboard, 4096)
        return result.returncode, shown.decode(), result.stderr

    def test_with_no_terminal_it_installs_and_says_so(self):
        status, _, messages = self.call("need_packages widget; conda_environment tools gadget")
        self.assertEqual(status, 0)
        self.assertRegex(messages, "installing Debian's widget\n.*installing conda-forge's gadget")
        self.assertNotIn(QUESTION, messages)
        self.assertRegex(self.installed(), "apt-get install .* widget\nmicromamba create .* gadget\n")

    def test_a_terminal_is_asked_and_yes_is_the_default(self):
        for terminal in (("stdin", "stderr"), ("stdin",), ("stderr",)):
            for typed, is_yes in (("\n", True), ("Yes\n", True), ("n\n", False), ("\4", False), ("what\nNO\n", False)):
                with self.subTest(terminal=terminal, typed=typed):
                    status, shown, _ = self.call("need_packages widget", typed, terminal)
                    self.assertIn("install Debian's widget" + QUESTION, shown)
                    self.assertEqual((status == 0, bool(self.installed())), (is_yes, is_yes))

    def test_a_no_leaves_an_environment_as_it_was(self):
        kept = self.folder / ".cache/gradwell/tools/kept"
        kept.mkdir(parents=True)
        status, shown, _ = self.call("prefix=$(conda_environment tools gadget)", "n\n", ("stdin", "stderr"))
        self.assertRegex(shown, "install conda-forge's gadget into .*" + re.escape(QUESTION))
        self.assertEqual((status, self.installed(), kept.exists()), (1, "", True))

    def test_what_is_there_needs_no_question(self):
        self.call("conda_environment tools gadget")
        for offline in "01":
            self.environment["GRADWELL_OFFLINE"] = offline
            status, shown, _ = self.call("need_packages bash; conda_environment tools gadget", "n\n", ("stdin",))
            self.assertEqual(status, 0)
            self.assertNotIn(QUESTION, shown)

    def test_run_asks(self):
        status, shown, _ = self.call('"$root/run" classify', "n\nn\n", ("stdin", "stderr"))
        self.assertIn(
            "libpng-dev libjpeg-dev libwebp-dev libexif-dev libprotozero-dev libcurl4-openssl-dev libssl-dev"
            + QUESTION,
            shown,
        )
        self.assertEqual((status, self.installed()), (1, ""))

    def test_offline_forbids_every_install_and_names_what_is_missing(self):
        self.environment["GRADWELL_OFFLINE"] = "1"
        for script, missing in (
            ('"$root/run" mnist', "zlib1g-dev"),
            ('"$root/run" test', "libexif-dev"),
            ('"$root/.ci/run"', "ccache"),
            ("need_cuda", "cuda-nvcc-tools"),
            ("has_idx_files() { false; }; provide_mnist", "dataset-fashion-mnist"),
        ):
            for terminal in ((), ("stdin",)):
                with self.subTest(script=script, terminal=terminal):
                    status, shown, messages = self.call(script, "y\n", terminal)
                    self.assertRegex(messages, f"GRADWELL_OFFLINE forbids installing .*{missing}")
                    self.assertEqual((status, QUESTION in shown, self.installed()), (1, False, ""))


class Pins(InFolder):
    def configure(self, pin, offline="0"):
        (self.folder / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.25)\nproject(user NONE)\n"
            f'include("{ROOT}/cmake/Dependencies.cmake")\nset(gradwell_pin_Widget {pin})\ngradwell_require(Widget)\n'
        )
        command = ["cmake", "-S", self.folder, "-B", self.folder / "build"]
        command += [] if shutil.which("make") else ["-G", "Ninja"]
        environment = os.environ | {"GRADWELL_OFFLINE": offline}
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        return " ".join((result.stdout + result.stderr).split())

    def test_only_a_pinned_archive_is_fetched_and_never_offline(self):
        sources, archive = self.folder / "widget", self.folder / "widget.tar"
        sources.mkdir()
        (sources / "CMakeLists.txt").write_text('message(STATUS "the widget is here")')
        with tarfile.open(archive, "w") as packed:
            packed.add(sources, "widget")
        pin = f'"{archive}" {hashlib.sha256(archive.read_bytes()).hexdigest()}'
        self.assertIn("Widget is not pinned", self.configure(f'"{archive}" master'))
        self.assertIn("Widget is not installed, and GRADWELL_OFFLINE forbids", self.configure(pin, offline="1"))
        self.assertIn("does not match expected value", self.configure(f'"{archive}" {"0" * 64}'))
        self.assertIn("the widget is here", self.configure(pin))
        archive.unlink()
        self.assertIn("the widget is here", self.configure(pin, offline="1"))

    def test_the_build_fetches_only_releases_and_commits_with_checksums(self):
        dependencies = ROOT / "cmake/Dependencies.cmake"
        pins = re.findall(r"set\(gradwell_pin_(\w+) (\S+)(?: #.*)?\s+(\S+)\)", dependencies.read_text())
        for name, archive, checksum in pins:
            self.assertRegex(archive, r"/(v\d+(\.\d+)+|[0-9a-f]{40})[./]", name)
            self.assertRegex(checksum, "^[0-9a-f]{64}$", name)

        files = [ROOT / "CMakeLists.txt"]
        for folder in ("bench", "cmake", "examples", "tests"):
            files += [*(ROOT / folder).rglob("CMakeLists.txt"), *(ROOT / folder).rglob("*.cmake*")]
        required = set()
        for path in files:
            required |= set(re.findall(r"gradwell_require(?:_headers)?\((\w+)", path.read_text()))
            # The consumer fetches gradwell itself, from a folder.
            if path not in (dependencies, ROOT / "tests/consumer/CMakeLists.txt"):
                self.assertNotRegex(path.read_text(), r"FetchContent_|ExternalProject_|file\(DOWNLOAD", path)
        self.assertEqual(required, {name for name, _, _ in pins})


if __name__ == "__main__":
    unittest.main()

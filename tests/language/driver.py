"""Talks to driver.cpp."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

PROGRAM = Path(os.environ["GRADWELL_BUILD"]) / "tests/language/tokenizer_driver"


class Refused(Exception):
    pass


class WithDriver(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.process = self.enterContext(
            subprocess.Popen([PROGRAM], stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")
        )

    def ask(self, **request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        if "error" in answer:
            raise Refused(answer["error"])
        return answer

    def ids(self, text):
        return self.ask(encode=text)["ids"]

    def rows(self, texts, **options):
        """The ids and the mask."""
        answer = self.ask(batch=texts, **options)
        length = answer["length"]
        return [
            [answer[key][row * length : (row + 1) * length] for row in range(len(texts))] for key in ("ids", "mask")
        ]

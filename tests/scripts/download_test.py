"""./run download, against a hub and a store of large files on loopback."""

import hashlib
import http.server
import json
import random
import subprocess
import threading
import unittest
import urllib.parse
from pathlib import Path

from sandbox import BUILD, Sandbox

OLD, NEW = "a" * 40, "b" * 40
WEIGHTS = random.Random(0).randbytes(300_000)


def hash_of(name, content):
    if name.endswith(".safetensors"):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class Handler(http.server.BaseHTTPRequestHandler):
    """As the real hub does, it sends a large file's request on to another host."""

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        test = self.server.test
        self.server.requests.append((self.command, self.path, self.headers))
        if test.status:
            return self.reply(test.status, {})
        revision, name = map(urllib.parse.unquote, self.path.removeprefix("/me/tiny/resolve/").split("/", 1))
        commit = test.refs.get(revision, revision)
        if name not in test.commits.get(commit, {}):
            return self.reply(404, {"X-Error-Code": "EntryNotFound" if commit in test.commits else "RevisionNotFound"})
        content = test.commits[commit][name]
        tag = f'"{hash_of(name, content)}"'
        if self.server is test.store:
            return self.send_large(test, test.sent or content)
        if not name.endswith(".safetensors"):
            return self.reply(200, {"X-Repo-Commit": commit, "ETag": "W/" + tag} | test.headers, content)
        linked = {"X-Repo-Commit": commit, "X-Linked-Etag": tag, "X-Linked-Size": len(content)}
        return self.reply(302, linked | {"Location": test.store.url + self.path} | test.headers)

    def send_large(self, test, content):
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if test.takes_ranges else 0
        self.reply(206 if start else 200, {}, content[start:], test.cuts.pop(0) if test.cuts else None)

    def reply(self, status, headers, content=b"", cut=None):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content[:cut])

    def log_message(self, *arguments):
        pass


class Download(Sandbox):
    def serve(self):
        server = self.enterContext(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.test, server.requests, server.url = self, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        self.addCleanup(server.shutdown)
        return server

    def setUp(self):
        super().setUp()
        files = {"config.json": b"{}", "model.safetensors": WEIGHTS, "a b/c#.txt": b""}
        self.commits, self.refs = {OLD: files, NEW: files | {"config.json": b"{ }"}}, {"main": OLD, "refs/pr/1": NEW}
        self.status, self.headers, self.cuts, self.sent, self.takes_ranges = None, {}, [], None, True
        self.hub, self.store = self.serve(), self.serve()
        self.environment |= {
            "GRADWELL_OFFLINE": "",
            "HF_HUB_OFFLINE": "",
            "HF_TOKEN": "",
            "HF_TOKEN_PATH": "",
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "",
            "HUGGING_FACE_HUB_TOKEN": "",
            "HUGGINGFACE_HUB_CACHE": "",
            "TRANSFORMERS_OFFLINE": "",
            "HF_ENDPOINT": self.hub.url + "/",
        }
        self.repository = self.folder / "huggingface/hub/models--me--tiny"
        self.blob = self.repository / "blobs" / hashlib.sha256(WEIGHTS).hexdigest()

    def download(self, *arguments):
        result = self.example("download", "me/tiny", *arguments)
        self.assertEqual(result.returncode, 0, result.stderr)
        return Path(result.stdout.strip())

    def assert_refuses(self, words, *arguments, name="me/tiny"):
        result = self.example("download", name, *arguments)
        self.assertEqual((result.returncode, result.stdout), (1, ""), result.stderr)
        self.assertIn(words, result.stderr)

    def assert_has_weights(self):
        self.assertEqual((self.download() / "model.safetensors").read_bytes(), WEIGHTS)
        self.assertEqual(list(self.repository.glob("blobs/*.incomplete")), [])

    def ranges(self):
        return [headers["Range"] for _, _, headers in self.store.requests]

    def test_the_layout_is_huggingface_hubs(self):
        folder = self.download("model.safetensors", "a b/c#.txt")
        self.assertEqual(folder, self.repository / "snapshots" / OLD)
        self.assertEqual((folder / "model.safetensors").readlink(), Path("../../blobs", self.blob.name))
        self.assertEqual((folder / "a b/c#.txt").readlink(), Path("../../../blobs", hash_of("", b"")))
        self.assertEqual((self.repository / "refs/main").read_text(), OLD)
        self.assert_has_weights()
        self.assertTrue((self.repository / ".no_exist" / OLD / "tokenizer.json").exists())
        self.hub.requests.clear()
        self.download()
        self.assertEqual(
            [request[:2] for request in self.hub.requests], [("HEAD", "/me/tiny/resolve/main/config.json")]
        )

    def test_revisions_share_what_has_not_changed(self):
        self.assertEqual((self.download() / "config.json").read_text(), "{}")
        self.assertEqual(self.download("--revision", "refs/pr/1").name, NEW)
        self.refs["main"] = NEW
        self.assertEqual((self.download() / "config.json").read_text(), "{ }")
        self.assertEqual(len(self.store.requests), 1)
        self.hub.requests.clear()
        self.assertEqual((self.download("--revision", OLD).name, self.hub.requests), (OLD, []))
        self.assert_refuses("answers 404", "--revision", "v9")
        self.assert_refuses('"other.txt" cannot be downloaded: there is no such file', "config.json", "other.txt")

    def test_the_token_goes_only_to_the_hub(self):
        self.environment["HF_TOKEN"] = "secret\n"
        self.assert_has_weights()
        self.assertEqual({headers["Authorization"] for _, _, headers in self.hub.requests}, {"Bearer secret"})
        self.assertEqual([headers["Authorization"] for _, _, headers in self.store.requests], [None])
        self.environment["HF_TOKEN"], self.status = "", 401
        (self.folder / "huggingface/token").write_text("saved\n")
        self.assert_refuses("for a gated or private model, HF_TOKEN")
        self.assertEqual(self.hub.requests[-1][2]["Authorization"], "Bearer saved")
        self.environment["HF_HUB_DISABLE_IMPLICIT_TOKEN"] = "1"
        self.assert_refuses("answers 401")
        self.assertIsNone(self.hub.requests[-1][2]["Authorization"])

    def test_the_older_names_of_variables(self):
        self.environment |= {"HUGGINGFACE_HUB_CACHE": str(self.folder / "old"), "HUGGING_FACE_HUB_TOKEN": "old"}
        self.assertEqual(self.download("config.json").parents[2], self.folder / "old")
        self.assertEqual(self.hub.requests[-1][2]["Authorization"], "Bearer old")

    def test_it_resumes_within_a_run_and_after_one(self):
        self.cuts = [100_000, 50_000, 0]
        self.assert_refuses('"model.safetensors" cannot be downloaded')
        self.assertFalse((self.repository / "refs").exists())
        self.assert_has_weights()
        self.assertEqual(self.ranges(), [None, "bytes=100000-", "bytes=150000-", "bytes=150000-"])

    def test_a_store_that_ignores_ranges_and_a_spoiled_part(self):
        self.cuts, self.takes_ranges = [100_000], False
        self.assert_has_weights()
        for part in (bytes(1000), bytes(400_000)):
            self.takes_ranges = True
            self.blob.unlink()
            self.blob.with_suffix(".incomplete").write_bytes(part)
            self.assert_has_weights()

    def test_wrong_bytes_never_enter_the_cache(self):
        self.sent = WEIGHTS[:-1] + b"?"
        self.assert_refuses("do not have the hash")
        self.sent = WEIGHTS * 2
        self.assert_refuses("more than the size")
        self.headers = {"ETag": '"' + "0" * 40 + '"'}
        self.assert_refuses("do not have the hash", "config.json")
        self.assertEqual(list(self.repository.glob("snapshots/*/*")), [])

    def test_offline_and_in_an_outage_the_cache_serves(self):
        for variable in ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "GRADWELL_OFFLINE"):
            self.environment[variable] = "1"
            self.assert_refuses("downloads are turned off")
            self.environment[variable] = ""
        self.assertEqual(self.hub.requests, [])
        folder, self.status = self.download(), 503
        self.assertEqual(self.download(), folder)
        self.assert_refuses("the hub answers 503", "a b/c#.txt")
        self.hub.requests.clear()
        self.environment["HF_HUB_OFFLINE"] = "true"
        self.assertEqual((self.download(), self.hub.requests), (folder, []))

    def test_shards_and_names_that_would_leave_the_cache(self):
        def list_shards(commit, *names):
            index = json.dumps({"weight_map": dict(enumerate(names))}).encode()
            self.commits[commit] = {"config.json": b"{}", "model.safetensors.index.json": index}
            self.commits[commit] |= {name: name.encode() for name in names}
            self.refs["main"] = commit

        list_shards(OLD, "1.safetensors", "2.safetensors", "1.safetensors")
        self.assertEqual((self.download() / "2.safetensors").read_text(), "2.safetensors")
        list_shards(NEW, "../../../../out.safetensors")
        self.assert_refuses("is no name of a file")
        for name in ("../x", str(self.folder / "x"), "a/../../x", "a\\..\\x"):
            self.assert_refuses("is no name of a file", name)
            self.assert_refuses("is no name of a file or a revision", "--revision", name)
            self.assert_refuses("is no model's name", name=name)
        self.commits[NEW]["x"] = b"x"
        self.headers = {"ETag": '"../../x"'}
        self.assert_refuses("no size and hash", "x")
        self.headers = {"X-Repo-Commit": "../../.."}
        self.assert_refuses("the server names no commit", "x")
        self.assertEqual([path.name for path in self.folder.iterdir()], ["huggingface"])

    def test_processes_at_once_fetch_a_file_once(self):
        command = [BUILD / "examples/download", "me/tiny"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        processes = [subprocess.Popen(command, env=self.environment, **quiet) for _ in range(4)]
        self.assertEqual([process.wait() for process in processes], [0] * 4)
        self.assertEqual((self.blob.read_bytes(), len(self.store.requests)), (WEIGHTS, 1))


if __name__ == "__main__":
    unittest.main()

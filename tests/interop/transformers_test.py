"""The real GPT-2 against transformers. `./run interop --torch` installs both."""

import json
import os
import random
import re
import subprocess
import unittest
from pathlib import Path

import numpy as np
from bridge import BUILD, InFolder

try:
    import torch
    import transformers
except ImportError:
    raise unittest.SkipTest("transformers is not installed") from None

MODEL = Path(os.environ["GPT2_FOLDER"])
PROMPT = "Alan Turing theorized that computers would one day become"
MANUAL = "".join(path.read_text() for path in sorted((Path(__file__).parents[2] / "docs").glob("*.md")))


def gpt2(*arguments):
    return subprocess.check_output([BUILD / "examples/gpt2", *arguments], text=True)


class Transformers(InFolder):
    def setUp(self):
        super().setUp()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
        self.text = self.folder / "text.txt"

    def test_ids(self):
        blocks = [
            (0, 0x80),
            (9, 13),
            (32, 33),
            (97, 123),
            (0x80, 0x250),
            (0x300, 0x500),
            (0x600, 0x700),
            (0x900, 0x980),
            (0x180E, 0x180F),
            (0x2000, 0x2070),
            (0x3000, 0x3100),
            (0x4E00, 0x5000),
            (0xAC00, 0xAD00),
            (0x1F600, 0x1F650),
        ]
        noise = random.Random(0)
        runs = (
            [chr(noise.randrange(*block)) for _ in range(noise.randrange(1, 6))]
            for block in noise.choices(blocks, k=50_000)
        )
        text = (MANUAL + "".join(map("".join, runs)) + "a" * 100_000 + " " * 100_000).replace("\r\n", "\r \n")
        self.text.write_bytes(text.encode())
        ours = np.array(gpt2("--ids", "--perplexity", self.text).split(), int)
        np.testing.assert_array_equal(ours, self.tokenizer.encode(text))

    def test_ids_under_random_settings(self):
        noise = random.Random(0)
        contents = ["<s>", "<s>>", "s>", "ab", "é", "  ", "\n", "[PAD]", "Ġt", "<|endoftext|>"]
        visible = [content for content in contents if not content.isspace()]
        pieces = [*contents, " ", " ", "\u2003", "\t", "t", "the", "_", "1", "!", "Ⓐ", "²", "\u0301"]

        def token(content):
            flags = "single_word", "lstrip", "rstrip", "normalized", "special"
            # tokenizers panics where a token of white space starts inside what another has stripped.
            return {flag: noise.random() < 0.4 for flag in flags if not (flag == "lstrip" and content.isspace())} | {
                "content": content
            }

        vocabulary = {name: id for name, id in self.tokenizer.get_vocab().items() if id < 300}
        merges = "".join((MODEL / "merges.txt").read_text().splitlines(True)[:45])
        for trial in range(150):
            folder = self.folder / str(trial)
            folder.mkdir()
            flags = "add_prefix_space", "add_bos_token", "add_eos_token", "split_special_tokens"
            config = {flag: noise.random() < 0.3 for flag in flags}
            roles = {role: noise.choice(visible) for role in noise.sample(["bos_token", "eos_token", "pad_token"], 2)}
            roles["additional_special_tokens"] = noise.sample(contents, noise.randrange(2))
            added = noise.sample(contents, noise.randrange(5))
            new_ids = iter(range(300, 400))
            ids = {content: vocabulary.get(content) or next(new_ids) for content in added}
            files = {"config.json": {"model_type": "gpt2"}, "vocab.json": vocabulary, "tokenizer_config.json": config}
            if trial % 2:
                config |= roles | {"added_tokens_decoder": {ids[content]: token(content) for content in added}}
            else:
                roles["unk_token"] = token(noise.choice(contents))
                files |= {"added_tokens.json": ids, "special_tokens_map.json": roles}
            for name, content in files.items():
                (folder / name).write_text(json.dumps(content))
            (folder / "merges.txt").write_text(merges)
            if trial % 3 == 0:
                transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(folder / "saved")
                folder = (folder / "config.json").rename(folder / "saved/config.json").parent
            text = "".join(noise.choices(pieces, k=300))
            ours = list(map(int, gpt2("--model", folder, "--ids", "--prompt=" + text).split()))
            self.assertEqual(
                ours, transformers.AutoTokenizer.from_pretrained(folder).encode(text), files | {"vocab.json": trial}
            )

    def test_text_and_logits(self):
        self.assertEqual(
            gpt2("--prompt", PROMPT, "--tokens", "8", "--greedy"),
            PROMPT + " the most powerful machines on the planet.\n",
        )
        ours, theirs = self.logits(PROMPT, torch.float32)
        print(f"{len(ours)} tokens: the logits differ by at most {np.abs(ours - theirs).max():.2g}")
        self.assertLess(np.abs(ours - theirs).max(), 1e-3)

    def test_a_long_prompt_against_float64(self):
        # In float32, transformers' own logits are up to 5e-3 from the exact ones.
        ours, theirs, exact = self.logits(MANUAL[:2500], torch.float32, torch.float64)
        our_errors, their_errors = (np.abs(logits - exact).max(1) for logits in (ours, theirs))
        print(f"{len(ours)} tokens, from float64: ours {our_errors.max():.2g}, theirs {their_errors.max():.2g}")
        self.assertLess(np.quantile(our_errors, 0.99), 1e-3)

    def logits(self, prompt, *dtypes):
        """Ours, and then transformers' in each type."""
        gpt2("--prompt", prompt, "--tokens", "1", "--logits", self.folder / "logits.npy")
        model = transformers.GPT2LMHeadModel.from_pretrained(MODEL).requires_grad_(False)
        tokens = torch.tensor([self.tokenizer.encode(prompt)])
        return np.load(self.folder / "logits.npy"), *(model.to(dtype)(tokens).logits[0].numpy() for dtype in dtypes)

    def test_fine_tuning(self):
        self.text.write_text(MANUAL[:20_000])
        losses = re.findall(
            r"loss (\S+)", gpt2("--finetune", self.text, "--steps", "10", "--save", self.folder / "tuned")
        )
        model = transformers.GPT2LMHeadModel.from_pretrained(MODEL).eval()
        optimizer, expected = torch.optim.AdamW(model.parameters(), lr=5e-5), []
        windows = torch.tensor(self.tokenizer.encode(MANUAL[:20_000])).unfold(0, 129, 128)
        for window in windows[:10]:
            optimizer.zero_grad()
            loss = model(window[None], labels=window[None]).loss
            loss.backward()
            optimizer.step()
            expected.append(loss.item())
        print(f"ten losses differ by at most {np.abs(np.array(losses, float) - expected).max():.2g}")
        np.testing.assert_allclose(np.array(losses, float), expected, rtol=0, atol=1e-3)

        tuned, faults = transformers.AutoModelForCausalLM.from_pretrained(
            self.folder / "tuned", output_loading_info=True
        )
        self.assertFalse(any(faults.values()), faults)
        self.assertEqual(
            transformers.AutoTokenizer.from_pretrained(self.folder / "tuned").encode(PROMPT),
            self.tokenizer.encode(PROMPT),
        )
        first = windows[:1]
        self.assertAlmostEqual(
            tuned(first, labels=first).loss.item(), model(first, labels=first).loss.item(), delta=1e-3
        )

    def test_int8_perplexity_and_resident_memory(self):
        self.text.write_text(MANUAL[:12_000])
        runs = [
            subprocess.run([BUILD / "examples/gpt2", *arguments], capture_output=True, text=True, check=True)
            for arguments in (
                ["--perplexity", self.text],
                ["--perplexity", self.text, "--precision", "int8"],
                ["--prompt", " word" * 1000, "--greedy"],
            )
        ]
        exact, rounded = (float(run.stdout.split()[1]) for run in runs[:2])
        self.assertLess(rounded / exact, 1.02)
        for run in runs:
            self.assertLess(int(re.search(r"(\d+) MB at the peak", run.stderr)[1]), 650)

    def test_a_folder_that_transformers_saved(self):
        transformers.GPT2LMHeadModel.from_pretrained(MODEL).half().save_pretrained(self.folder, max_shard_size="100MB")
        self.assertFalse((self.folder / "model.safetensors").exists())
        self.tokenizer.save_pretrained(self.folder)
        self.assertIn(
            "most powerful machines", gpt2("--model", self.folder, "--prompt", PROMPT, "--tokens", "8", "--greedy")
        )

"""The gpt2 example on a tiny random model, against what transformers gives for it."""

import json
import re
import shutil
import struct
import unittest

from sandbox import ROOT, Sandbox
from tiny_gpt2 import MERGES, PROMPT, STORY, TEXTS, vocabulary, weights, write_model, write_weights

EXPECTED = json.loads((ROOT / "tests/fixtures/gpt2.json").read_text())


class WithModel(Sandbox):
    def setUp(self):
        super().setUp()
        self.model = write_model(self.folder / "model")
        self.story = self.folder / "story.txt"
        self.story.write_bytes(STORY.encode())

    def attempt(self, *arguments, model=None):
        return self.example("gpt2", "--model", model or self.model, *arguments)

    def gpt2(self, *arguments, model=None):
        result = self.attempt(*arguments, model=model)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result

    def assert_refuses(self, words, *arguments, model=None):
        result = self.attempt(*arguments, model=model)
        self.assertEqual((result.returncode, result.stdout), (1, ""), result.stderr)
        self.assertIn(words, result.stderr)

    def perplexity(self, *arguments, model=None):
        return float(self.gpt2("--perplexity", self.story, *arguments, model=model).stdout.split()[1])


class FollowsTransformers(WithModel):
    def check_ids(self):
        for text, ids in zip(TEXTS, EXPECTED["ids"], strict=True):
            self.assertEqual(list(map(int, self.gpt2("--ids", "--prompt", text).stdout.split())), ids, text)

    def test_ids_from_either_kind_of_file(self):
        self.check_ids()
        whole = {
            "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
            "added_tokens": [{"id": len(vocabulary()) - 1, "content": "<|endoftext|>"}],
            "model": {"vocab": vocabulary(), "merges": [merge.split() for merge in MERGES.split(",")]},
        }
        (self.model / "tokenizer.json").write_text(json.dumps(whole))
        (self.model / "vocab.json").unlink()
        self.check_ids()

    def test_logits_and_greedy_text(self):
        result = self.gpt2(
            "--prompt", PROMPT, "--greedy", "--tokens", "20", "--batch", "2", "--logits", self.folder / "l.npy"
        )
        self.assertEqual(result.stdout, "{0}\n\n{0}\n".format(EXPECTED["greedy"]).replace("\r", "\n"))
        self.assertRegex(
            result.stderr, r"tokens per second: mean [\d.]+, min [\d.]+, max [\d.]+\nRAM: \d+ MB.*\nGPU memory"
        )
        data = (self.folder / "l.npy").read_bytes().split(b"\n", 1)[1]
        for actual, expected in zip(
            struct.unpack(f"<{len(data) // 4}f", data)[::29], EXPECTED["every 29th logit"], strict=True
        ):
            self.assertAlmostEqual(actual, expected, delta=2e-5)

    def test_perplexity_in_each_precision(self):
        for precision, share in (("float32", 1e-5), ("float16", 2e-3), ("bf16", 2e-2), ("int8", 2e-2)):
            self.assertAlmostEqual(self.perplexity("--precision", precision) / EXPECTED["perplexity"], 1, delta=share)
        self.story.write_bytes(b"\xef\xbb\xbf" + STORY.replace("\n", "\r\n").encode())
        self.assertAlmostEqual(self.perplexity() / EXPECTED["perplexity"], 1, delta=1e-5)

    def test_fine_tuning(self):
        saved = self.folder / "new/tuned"
        recipe = [
            "--finetune",
            self.story,
            "--save",
            saved,
            "--steps",
            "10",
            "--batch",
            "2",
            "--length",
            "16",
            "--lr",
            "0.003",
        ]
        for options, share in (
            ([], 1e-5),
            (["--recompute"], 1e-5),
            (["--compile"], 1e-5),
            (["--precision", "bf16"], 1e-2),
            (["--precision", "fp16", "--compile"], 2e-3),
        ):
            losses = re.findall(r"loss (\S+)", self.gpt2(*recipe, *options).stdout)
            for actual, expected in zip(losses, EXPECTED["losses"], strict=True):
                self.assertAlmostEqual(float(actual) / expected, 1, delta=share, msg=options)
            self.assertAlmostEqual(self.perplexity(model=saved) / EXPECTED["perplexity after"], 1, delta=5 * share)


class Input(WithModel):
    def test_a_seed_repeats_a_sample(self):
        texts = [self.gpt2("--seed", seed, "--top-p", "0.9", "--temperature", "0.8").stdout for seed in "112"]
        self.assertEqual(texts[0], texts[1])
        self.assertNotEqual(texts[0], texts[2])

    def test_saving_keeps_the_settings_and_replaces_the_tokenizer(self):
        config = json.loads((self.model / "config.json").read_text()) | {"attn_pdrop": 0.25, "pad_token_id": 3}
        (self.model / "config.json").write_text(json.dumps(config))
        saved = self.folder / "used"
        saved.mkdir()
        (saved / "tokenizer.json").write_text("{}")
        recipe = ["--finetune", self.story, "--save", saved, "--steps", "1"]
        self.assertIn("no longer finite", self.attempt(*recipe, "--lr", "1e39").stderr)
        self.assertEqual([path.name for path in saved.iterdir()], ["tokenizer.json"])
        self.gpt2(*recipe)
        self.assertLessEqual(config.items(), json.loads((saved / "config.json").read_text()).items())
        self.assertFalse((saved / "tokenizer.json").exists())
        self.assert_refuses("are for --finetune", "--save", saved)

    def test_prompts_at_the_limits(self):
        start = self.gpt2("--prompt", "<|endoftext|>", "--greedy", "--tokens", "5").stdout
        self.assertEqual("<|endoftext|>" + self.gpt2("--prompt", "", "--greedy", "--tokens", "5").stdout, start)
        self.assertIn("the context of 32 tokens is full", self.gpt2("--prompt", "z" * 32, "--greedy").stderr)
        self.assert_refuses("the prompt has 33 tokens, and the model's context holds 32", "--prompt", "z" * 33)
        self.assert_refuses("not valid UTF-8 at byte 3", "--prompt", b"caf\xe9")
        self.assert_refuses("top_p must be above 0 and at most 1", "--prompt", "a", "--top-p", "1.5")
        self.assert_refuses(
            "--precision must be float32, bfloat16 or float16", "--finetune", self.story, "--precision", "int8"
        )
        self.story.write_text("a")
        self.assert_refuses("story.txt: it has fewer than 2 tokens", "--finetune", self.story)

    def test_missing_and_half_downloaded_models(self):
        self.assert_refuses("there is no model in", model=self.folder / "nothing")
        for path in list(self.model.iterdir()):
            whole = path.read_bytes()
            for end in (len(whole) // 2, whole.rfind(b"\n", 0, -1) + 1):
                path.write_bytes(whole[:end])
                self.assert_refuses(f"{path}", "--prompt", "a")
            path.unlink()
            self.assert_refuses(f"{path}: cannot be read")
            path.write_bytes(whole)

    def test_a_config_that_does_not_fit_its_weights(self):
        config = json.loads((self.model / "config.json").read_text())
        for change, words in (
            ({"n_layer": 3}, "h.2.ln_1.weight is missing"),
            ({"n_layer": 1}, "more blocks than"),
            ({"n_embd": 8}, "config.json needs"),
            ({"n_head": 0}, "n_head must be"),
            ({"model_type": "llama"}, "not a gpt2"),
            ({"n_head": "two"}, "config.json: n_head cannot be a JSON string"),
            ({"n_head": 2.5}, "n_head must be an integer"),
            ({"scale_attn_weights": None}, "scale_attn_weights cannot be a JSON null"),
            ({"num_attention_heads": 4}, "n_head and num_attention_heads are one setting"),
            ({"is_causal": False}, "this value of is_causal is not supported"),
            ({"quantization_config": {"bits": 4}}, "this value of quantization_config is not supported"),
            ({"repetition_penalty": 1.3}, "generating does not support repetition_penalty"),
            ({"bos_token_id": None}, "no bos_token_id"),
        ):
            (self.model / "config.json").write_text(json.dumps(config | change))
            self.assert_refuses(words)


class Folders(WithModel):
    def change(self, name, settings):
        path = self.model / name
        path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | settings))

    def test_shards(self):
        tensors = weights()
        shard_of = {name: f"part {number % 3}.safetensors" for number, name in enumerate(tensors)}
        for shard in set(shard_of.values()):
            write_weights(self.model / shard, {name: tensors[name] for name in tensors if shard_of[name] == shard})
        (self.model / "model.safetensors").unlink()
        self.change("model.safetensors.index.json", {"weight_map": shard_of})
        self.assertAlmostEqual(self.perplexity() / EXPECTED["perplexity"], 1, delta=1e-5)

    def test_no_weight_goes_unused(self):
        tensors, path = weights(), self.model / "model.safetensors"
        shape, table = tensors["wte.weight"]
        write_weights(path, tensors | {"lm_head.weight": (shape, table), "h.0.attn.bias": ([1], [1])})
        self.assertAlmostEqual(self.perplexity() / EXPECTED["perplexity"], 1, delta=1e-5)
        write_weights(path, tensors | {"lm_head.weight": (shape, [0] * len(table))})  # all tokens are equally likely
        self.assertAlmostEqual(self.perplexity() / len(vocabulary()), 1, delta=1e-5)
        write_weights(path, tensors | {"lm_head.bias": ([1], [1])})
        self.assert_refuses('no use for the tensor "lm_head.bias"')

    def test_generation_stops_at_any_end_token(self):
        recipe = "--prompt", PROMPT, "--greedy", "--tokens", "3"
        self.change("config.json", {"eos_token_id": list(vocabulary().values())})
        self.assertEqual(self.gpt2(*recipe).stdout, PROMPT + "\n")
        self.change("generation_config.json", {"eos_token_id": None})
        self.assertNotIn("ended the text", self.gpt2(*recipe).stderr)

    def use_tokenizer(self, sample, config):
        for path in [*self.model.glob("*token*"), self.model / "vocab.json", self.model / "merges.txt"]:
            path.unlink(missing_ok=True)
        shutil.copytree(ROOT / "tests/fixtures/faults" / sample, self.model, dirs_exist_ok=True)
        self.change("tokenizer_config.json", config)

    def test_tokenizer_settings_give_transformers_ids(self):
        word = {"added_tokens_decoder": {"6": {"content": "ba", "single_word": True}}}
        for sample, config, text, ids in (
            ("tok_bos", {}, "ab", "5 3"),
            ("tok_lstrip", {}, "a <s> b", "0 6 1"),
            ("tok_lstrip", {"add_prefix_space": True}, "a<s>\u2003b", "4 6 2 1"),
            ("tok_prefix", {}, "a", "4"),
            ("tok_prefix", {"add_bos_token": True, "add_eos_token": True, "eos_token": "</s>"}, "a", "5 4 6"),
            ("tok_prefix", {"pad_token": "[PAD]", "additional_special_tokens": ["bb"]}, "bb[PAD]", "7 6"),
            ("tok_prefix", {"pad_token": "bb", "split_special_tokens": True}, "bb", "2 1 1"),
            ("tok_prefix", word, "ba bab", "6 2 1 3"),
        ):
            self.use_tokenizer(sample, config)
            self.assertEqual(self.gpt2("--ids", "--prompt", text).stdout.split(), ids.split(), (sample, config))

    def test_a_tokenizer_setting_that_is_not_followed_is_an_error(self):
        whole = json.loads((ROOT / "tests/fixtures/faults/tok_lstrip/tokenizer.json").read_text())
        for config, change, words in (
            ({"tokenizer_class": "T5Tokenizer"}, {}, '"T5Tokenizer" is not supported'),
            ({"do_lower_case": True}, {}, "do_lower_case"),
            ({"add_bos_token": True}, {}, "differ on add_bos_token"),
            ({"added_tokens_decoder": {"9": {"content": "x"}}}, {}, '"x" has the id 9'),
            ({}, {"normalizer": {"type": "NFC"}}, "normalizer"),
            ({}, {"decoder": {"type": "CTC"}}, 'decoder "CTC"'),
            ({}, {"model": whole["model"] | {"dropout": 0.1}}, "dropout"),
        ):
            self.use_tokenizer("tok_lstrip", config)
            self.change("tokenizer.json", change)
            self.assert_refuses(words, "--ids", "--prompt", "a")


if __name__ == "__main__":
    unittest.main()

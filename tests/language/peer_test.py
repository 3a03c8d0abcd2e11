"""Our tokenizer against Hugging Face's, on seeded random text. Run it with ./run test-tokenizers."""

import json
import os
import random
import time
import unittest
from pathlib import Path

os.environ["TOKENIZERS_PARALLELISM"] = "false"

import tokenizers
import transformers
from driver import WithDriver
from huggingface_hub import snapshot_download
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

MANUAL = "".join(path.read_text() for path in sorted((Path(__file__).parents[2] / "docs").glob("*.md")))
REAL = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "FacebookAI/roberta-base",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-multilingual-cased",
    "sentence-transformers/all-MiniLM-L6-v2",
]
# Where no character has changed its category since Unicode 8, whose tables tokenizers' BERT steps have.
BLOCKS = [
    (0, 0x80), (9, 14), (32, 33), (32, 33), (48, 58), (65, 91), (97, 123), (0x80, 0x250), (0x300, 0x530),
    (0x5D0, 0x5EB), (0x620, 0x700), (0x900, 0x980), (0xE01, 0xE5C), (0x1100, 0x11A7), (0x180E, 0x180F),
    (0x1E00, 0x2000), (0x2000, 0x2070), (0x2150, 0x2189), (0x2460, 0x2500), (0x2581, 0x2582), (0x3000, 0x3100),
    (0x4E00, 0x5000), (0xAC00, 0xAD00), (0xF900, 0xFB07), (0xFF00, 0x10000), (0x1F600, 0x1F650), (0x2B800, 0x2B940),
]  # fmt: skip
SNIPPETS = [
    "'s",
    "'RE",
    " do not",
    " n't",
    "\r\n",
    "  ",
    "İ",
    "ΟΔΟΣ",
    "##",
    "<0x41>",
    "[MASK]",
    " <mask> ",
    "<s>",
    "<|im_end|>",
]
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def random_text(noise, runs):
    def run():
        kind, at = noise.random(), noise.randrange(len(MANUAL))
        if kind < 0.35:
            return noise.choice(SNIPPETS) if kind < 0.1 else MANUAL[at : at + noise.randrange(30)]
        block = noise.choice(BLOCKS)
        return "".join(chr(noise.randrange(*block)) for _ in range(noise.randrange(1, 6)))

    return "".join(run() for _ in range(runs))


def download(name):
    return snapshot_download(name, allow_patterns=["config.json", "tokenizer*.json", "special_tokens_map.json"])


def from_transformers(folder):
    """In version 5, the class that SmolLM2 names drops the Digits step of its tokenizer.json."""
    kind = transformers.PreTrainedTokenizerFast if "SmolLM2" in folder else transformers.AutoTokenizer
    return kind.from_pretrained(folder)


def random_pipeline(noise):
    behavior = noise.choice(["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"])
    pattern = noise.choice([" ", "e", *map(tokenizers.Regex, [LLAMA3_WORDS, r"\s", r"[aeiou]+", r"\d{1,3}", r"t*"])])
    scheme = noise.choice(["always", "first", "never"])
    cleaning = [
        normalizers.BertNormalizer(*(noise.random() < 0.5 for _ in range(4))),
        *(kind() for kind in (normalizers.NFC, normalizers.NFD, normalizers.NFKC, normalizers.NFKD)),
        normalizers.Lowercase(),
        normalizers.StripAccents(),
        normalizers.Strip(noise.random() < 0.7, noise.random() < 0.7),
        normalizers.Replace(tokenizers.Regex(" {2,}"), " "),
    ]
    splitting = [
        pre_tokenizers.BertPreTokenizer(),
        pre_tokenizers.ByteLevel(noise.random() < 0.5, use_regex=noise.random() < 0.5),
        pre_tokenizers.Digits(noise.random() < 0.5),
        pre_tokenizers.Metaspace(prepend_scheme=scheme, split=noise.random() < 0.5),
        pre_tokenizers.Punctuation(behavior),
        pre_tokenizers.Split(pattern, behavior, noise.random() < 0.3),
        pre_tokenizers.Whitespace(),
        pre_tokenizers.WhitespaceSplit(),
    ]
    settings = {"vocab_size": 500, "special_tokens": ["<unk>", "<s>"], "limit_alphabet": 200, "show_progress": False}
    if noise.random() < 0.3:
        model, trainer = models.WordPiece(unk_token="<unk>"), trainers.WordPieceTrainer(**settings)
    else:
        flags = {"fuse_unk": noise.random() < 0.5, "ignore_merges": noise.random() < 0.5}
        model, trainer = (
            models.BPE(**flags | noise.choice([{}, {"unk_token": "<unk>"}])),
            trainers.BpeTrainer(**settings),
        )
    peer = tokenizers.Tokenizer(model)
    peer.normalizer = normalizers.Sequence(noise.sample(cleaning, noise.randrange(3)))
    peer.pre_tokenizer = pre_tokenizers.Sequence(noise.sample(splitting, noise.randrange(1, 3)))
    peer.decoder = noise.choice([decoders.WordPiece(), decoders.Metaspace(prepend_scheme=scheme), decoders.Fuse()])
    peer.train_from_iterator([random_text(noise, 40) for _ in range(30)], trainer)
    peer.add_tokens([tokenizers.AddedToken("Tensor!", single_word=noise.random() < 0.5, lstrip=noise.random() < 0.5)])
    return peer


def with_byte_fallback(noise, has_metaspace):
    """As Llama 2's, in the two forms that transformers has written."""
    peer = tokenizers.Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    peer.pre_tokenizer = pre_tokenizers.Metaspace()
    specials = ["<unk>", "<s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(vocab_size=3000, special_tokens=specials, limit_alphabet=300, show_progress=False)
    peer.train_from_iterator([MANUAL, random_text(noise, 5000)], trainer)
    whole = json.loads(peer.to_str())
    whole["added_tokens"] = whole["added_tokens"][:2]
    peer = tokenizers.Tokenizer.from_str(json.dumps(whole))
    if has_metaspace:
        peer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    else:
        peer.pre_tokenizer = None
        peer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    peer.decoder = decoders.Sequence(steps)
    peer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return peer


class Agreement(WithDriver):
    def compare(self, peer, noise, texts, decodes=True):
        for text in ["", " ", *(random_text(noise, noise.randrange(40)) for _ in range(texts))]:
            ids = peer.encode(text).ids
            self.assertEqual(self.ids(text), ids, ascii(text))
            anything = noise.choices(range(peer.get_vocab_size()), k=8)
            for some, skip in ((ids, False), (ids, True), (anything, False)) if decodes else ():
                self.assertEqual(self.ask(decode=some, skip=skip)["text"], peer.decode(some, skip), some)

    def load(self, peer):
        peer.save(str(self.folder / "tokenizer.json"))
        self.ask(load=str(self.folder))
        return peer

    def test_real_tokenizers(self):
        for name in REAL:
            with self.subTest(name):
                folder, noise = download(name), random.Random(name)
                self.ask(load=folder)
                peer = tokenizers.Tokenizer.from_file(folder + "/tokenizer.json")
                peer.no_padding()
                peer.no_truncation()
                self.compare(peer, noise, 1500)
                text = random_text(noise, 5000)
                self.assertEqual(self.ids(text), from_transformers(folder).encode(text, verbose=False))

    def test_batches(self):
        for name in (name for name in REAL if "gpt2" not in name):
            folder, noise = download(name), random.Random(name)
            self.ask(load=folder)
            auto = from_transformers(folder)
            for options in (
                {},
                {"truncation": True, "max_length": 9},
                {"padding_side": "left", "pad_to_multiple_of": 8},
                {"truncation": True, "max_length": 4, "add_special_tokens": False},
            ):
                texts = [random_text(noise, noise.randrange(12)) for _ in range(6)]
                expected = auto(texts, padding=True, **options)
                self.assertEqual(self.rows(texts, **options), [expected.input_ids, expected.attention_mask], name)
            self.assertEqual(self.rows([MANUAL], truncation=True)[0], auto([MANUAL], truncation=True).input_ids, name)

    def test_folders_of_each_class(self):
        noise = random.Random(0)

        def real(name):
            return tokenizers.Tokenizer.from_file(download(name) + "/tokenizer.json")

        def split_as(words):
            peer = real("openai-community/gpt2")
            steps = [
                pre_tokenizers.Split(tokenizers.Regex(words), "isolated"),
                pre_tokenizers.ByteLevel(False, use_regex=False),
            ]
            peer.normalizer, peer.pre_tokenizer = normalizers.NFC(), pre_tokenizers.Sequence(steps)
            return peer

        leftward = split_as(LLAMA3_WORDS)
        leftward.enable_padding(direction="left", pad_id=50256, pad_token="<|endoftext|>")
        leftward.enable_truncation(99, direction="left")
        for kind, peer, config in (
            ("LlamaTokenizer", with_byte_fallback(noise, True), {"pad_token": "<unk>", "legacy": False}),
            ("Qwen2Tokenizer", split_as(LLAMA3_WORDS.replace("{1,3}", "")), {}),
            ("PreTrainedTokenizerFast", leftward, {"clean_up_tokenization_spaces": True}),
            ("RobertaTokenizer", real("FacebookAI/roberta-base"), {"add_prefix_space": True}),
            ("BertTokenizer", real("google-bert/bert-base-uncased"), {"clean_up_tokenization_spaces": True}),
        ):
            folder = self.folder / kind
            folder.mkdir()
            peer.save(str(folder / "tokenizer.json"))
            (folder / "tokenizer_config.json").write_text(json.dumps(config | {"tokenizer_class": kind}))
            transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(folder / "saved")
            for each in (folder, folder / "saved"):
                with self.subTest(kind, folder=each.name):
                    auto = transformers.AutoTokenizer.from_pretrained(each)
                    self.ask(load=str(each))
                    texts = [random_text(noise, noise.randrange(20)) for _ in range(100)]
                    expected = auto(texts, padding=True, truncation=True, max_length=60)
                    self.assertTrue(self.rows(texts, truncation=True, max_length=60)[0] == expected.input_ids)
                    for ids in expected.input_ids:
                        self.assertEqual(
                            self.ask(decode=ids, skip=True)["text"], auto.decode(ids, skip_special_tokens=True)
                        )
                    text = " " * 300_000 + "a" + " \n" * 150_000 + "1" * 100_000
                    self.assertTrue(self.ids(text) == auto.encode(text, verbose=False))

    def test_byte_fallback(self):
        for has_metaspace in (False, True):
            noise = random.Random(0)
            self.compare(self.load(with_byte_fallback(noise, has_metaspace)), noise, 1500)
            self.assertEqual(self.ask(decode=self.ids("naïve 🙂 猫")[1:])["streamed"], " naïve 🙂 猫")

    def test_random_pipelines(self):
        for seed in range(300):
            noise = random.Random(seed)
            peer = self.load(random_pipeline(noise))
            with self.subTest(seed=seed, normalizer=str(peer.normalizer), splitter=str(peer.pre_tokenizer)):
                self.compare(peer, noise, 20, decodes="ByteLevel" not in str(peer.pre_tokenizer))

    def test_long_texts_agree_and_are_timed(self):
        texts = {"prose": (MANUAL * 9)[: 10**6], "many scripts": random_text(random.Random(0), 100_000)}
        texts |= {"no space": "".join(texts["prose"].split()), "one letter": "a" * 10**6}
        texts["only marks"] = "a" + "\u0301\u0316" * 250_000
        self.load(with_byte_fallback(random.Random(0), True))
        for name, folder in [*((name, download(name)) for name in REAL[:5]), ("byte fallback", str(self.folder))]:
            self.ask(load=folder)
            peer, cells = tokenizers.Tokenizer.from_file(folder + "/tokenizer.json"), []
            for kind, text in texts.items():
                start = time.perf_counter()
                [expected] = peer.encode_batch_fast([text])  # which keeps no offsets
                seconds, ours = time.perf_counter() - start, self.ask(encode=text)
                self.assertTrue(ours["ids"] == expected.ids, (name, kind))
                cells.append(f"{kind} {seconds / ours['seconds']:.1f}x")
            print(f"{name}: {', '.join(cells)}")


if __name__ == "__main__":
    unittest.main()

"""Small tokenizers, whose ids follow from the definitions of their steps. peer_test.py has the real ones."""

import json
import unittest

from driver import Refused, WithDriver

PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "un", "##aff", "##able", "cafe", "猫", "!", "a", "##a"]
BERT = {
    "added_tokens": [{"id": id, "content": token, "special": True} for id, token in enumerate(PIECES[:4])],
    "normalizer": {"type": "BertNormalizer", "lowercase": True, "strip_accents": None},
    "pre_tokenizer": {"type": "BertPreTokenizer"},
    "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
    "decoder": {"type": "WordPiece", "prefix": "##"},
    "model": {
        "vocab": {token: id for id, token in enumerate(PIECES)},
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
    },
}
MERGED = ["<unk>", "▁", "a", "b", "ab", "▁ab", "<0xC3>", "<0xA9>"]
LLAMA = {
    "normalizer": {"type": "NFC"},
    "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False},
    "decoder": {
        "type": "Sequence",
        "decoders": [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"},
            {"type": "Fuse"},
            {"type": "Strip", "content": " ", "start": 1, "stop": 0},
        ],
    },
    "model": {
        "type": "BPE",
        "vocab": {token: id for id, token in enumerate(MERGED)},
        "merges": ["a b", ["▁", "ab"]],
        "unk_token": "<unk>",
        "fuse_unk": True,
        "byte_fallback": True,
    },
}


class Tokenizers(WithDriver):
    def load(self, whole, **config):
        (self.folder / "tokenizer.json").write_text(json.dumps(whole))
        (self.folder / "tokenizer_config.json").write_text(json.dumps(config))
        self.ask(load=str(self.folder))

    def test_word_pieces(self):
        self.load(BERT)
        ids = self.ids("UnAffable\u00a0CAF\u00adÉ猫! unaffx")
        self.assertEqual(ids, [2, 4, 5, 6, 7, 8, 9, 1, 3])
        self.assertEqual(self.ask(decode=ids, skip=True)["text"], "unaffable cafe 猫!")
        self.assertEqual([len(self.ids("a" * count)) for count in (100, 101)], [102, 3])

    def test_byte_fallback(self):
        self.load(LLAMA)
        self.assertEqual(self.ids("ab bae\u0301 xyzab"), [5, 1, 3, 2, 6, 7, 1, 0, 4])
        self.assertEqual(self.ask(decode=[5, 6, 7, 5]), {"text": "abé ab", "streamed": " abé ab"})
        self.assertEqual(self.ask(decode=[6, 7, 6, 99])["text"], "\ufffd" * 3)

    def test_batches(self):
        self.load(BERT, model_max_length=5)
        self.assertEqual(self.rows(["a a", ""]), [[[2, 10, 10, 3], [2, 3, 0, 0]], [[1, 1, 1, 1], [1, 1, 0, 0]]])
        self.assertEqual(self.rows(["!"], padding_side="left", pad_to_multiple_of=4), [[[0, 2, 9, 3]], [[0, 1, 1, 1]]])
        self.assertEqual(self.rows(["unaffable cafe"], truncation=True)[0], [[2, 4, 5, 6, 3]])
        self.assertEqual(self.rows([]), [[], []])
        self.assertRaisesRegex(Refused, "text 1 has 6 tokens, and the most is 5", self.rows, ["a", "a a a a"])
        self.assertRaisesRegex(Refused, "no room for the special", self.rows, ["a"], truncation=True, max_length=1)
        self.load(BERT, truncation_side="left", padding_side="left")
        self.assertEqual(self.rows(["un cafe !", "a"], truncation=True, max_length=4)[0], [[2, 7, 9, 3], [0, 2, 10, 3]])
        self.load(LLAMA)
        self.assertRaisesRegex(Refused, "no token to pad with", self.rows, ["ab", "ab ab"])
        self.assertEqual(self.rows(["ab", "ab ab"], pad_token_id=3)[0], [[5, 3], [5, 5]])

    def test_the_defaults_of_transformers_classes(self):
        llama = {"tokenizer_class": "LlamaTokenizer", "pad_token": "<unk>"}
        self.load(LLAMA, **llama)
        self.assertEqual(self.rows(["ab", "ab ab"])[0], [[0, 5], [5, 5]])
        self.load(LLAMA, **llama, padding_side="right")
        self.assertEqual(self.rows(["ab", "ab ab"])[0], [[5, 0], [5, 5]])
        self.load(BERT | {"added_tokens": []}, tokenizer_class="BertTokenizer")
        self.assertEqual(self.ids("a[SEP]"), [2, 10, 3, 3])
        self.assertEqual(self.ask(decode=[2, 10, 3], skip=True)["text"], "a")

    def test_tokenizer_json_gives_the_sides_that_the_settings_do_not(self):
        whole = BERT | {"padding": {"direction": "Left", "pad_token": "[PAD]"}, "truncation": {"direction": "Left"}}
        for config, rows in (
            ({}, [[2, 7, 9, 3], [0, 2, 10, 3]]),
            ({"padding_side": "right", "truncation_side": "right"}, [[2, 4, 7, 3], [2, 10, 3, 0]]),
        ):
            self.load(whole, **config)
            self.assertEqual(self.rows(["un cafe !", "a"], truncation=True, max_length=4)[0], rows)

    def test_spaces_are_cleaned_up_only_for_word_pieces(self):
        quoting = BERT | {"model": BERT["model"] | {"vocab": BERT["model"]["vocab"] | {"'": 12}}}
        for cleans, text in ((False, "a ' a"), (True, "a'a")):
            self.load(quoting, clean_up_tokenization_spaces=cleans)
            self.assertEqual(self.ask(decode=[10, 12, 10])["text"], text)
        dotted = LLAMA | {"model": LLAMA["model"] | {"vocab": LLAMA["model"]["vocab"] | {".": 8}}}
        self.load(dotted, clean_up_tokenization_spaces=True)
        self.assertEqual(self.ask(decode=[2, 1, 8])["text"], "a .")

    def test_a_script_leaves_out_shared_punctuation(self):
        removal = {"type": "Replace", "pattern": {"Regex": r"\p{Han}+"}, "content": ""}
        self.load(BERT | {"normalizer": removal})
        self.assertEqual(self.ids("猫。"), [2, 1, 3])

    def test_a_megabyte_with_no_space_ends(self):
        self.load(LLAMA)
        self.assertEqual(self.ids("ab" * 500_000), [5] + [4] * 499_999)
        self.assertEqual(self.ids("b" + "\u0301\u0316" * 250_000), [1, 3, 0])
        self.load(BERT | {"model": BERT["model"] | {"max_input_chars_per_word": 10**7}})
        self.assertEqual(len(self.ids("a" * 10**6)), 10**6 + 2)
        self.load(LLAMA | {"added_tokens": [{"id": 8, "content": "\n", "rstrip": True}]})
        self.assertEqual(set(self.ids("\n" * 10**6)), {8})

    def test_what_is_not_followed_is_refused_by_name(self):
        def split(expression):
            return {"pre_tokenizer": {"type": "Split", "pattern": {"Regex": expression}, "behavior": "Isolated"}}

        llama, bert = {"tokenizer_class": "LlamaTokenizerFast"}, {"tokenizer_class": "BertTokenizer"}
        for change, config, words in (
            ({}, llama | {"add_bos_token": False}, "differ on add_bos_token"),
            ({}, llama | {"add_eos_token": False}, "differ on add_eos_token"),
            (LLAMA, llama | {"add_prefix_space": False}, "differ on add_prefix_space"),
            ({"normalizer": {"type": "BertNormalizer", "lowercase": False}}, bert, "differ on do_lower_case"),
            ({"normalizer": {"type": "BertNormalizer", "strip_accents": False}}, bert, "differ on strip_accents"),
            ({}, {"padding_side": "Left"}, "padding_side must be"),
            *(
                (split(other), {}, "not supported from here")
                for other in (r"\p{N}{1,3}+", r"[\h]", "(?m).", "a{,2}", r"a\b")
            ),
            ({"model": {"type": "Unigram", "vocab": []}}, {}, 'model "Unigram"'),
            ({"model": {"vocab": [["a", 0]]}}, {}, 'model "Unigram"'),
            ({"model": LLAMA["model"] | {"end_of_word_suffix": "</w>"}}, {}, "end_of_word_suffix"),
            ({"model": LLAMA["model"] | {"merges": ["b a"]}}, {}, 'the merge "b a"'),
            ({"normalizer": {"type": "Sequence", "normalizers": [{"type": "Precompiled"}]}}, {}, '"Precompiled"'),
            ({"pre_tokenizer": {"type": "UnicodeScripts"}}, {}, 'pre_tokenizer "UnicodeScripts"'),
            ({"decoder": {"type": "CTC"}}, {}, 'decoder "CTC"'),
            ({"post_processor": {"type": "Other"}}, {}, 'post_processor "Other"'),
            (split("[a[bc]]"), {}, "a set inside a set"),
            (split("(a"), {}, "the pattern"),
            ({}, {"do_lower_case": False}, "differ on do_lower_case"),
            ({}, {"strip_accents": False}, "differ on strip_accents"),
            ({}, {"tokenizer_class": "T5Tokenizer"}, '"T5Tokenizer" is not supported'),
        ):
            with self.subTest(words), self.assertRaisesRegex(Refused, words):
                self.load(BERT | change, **config)


if __name__ == "__main__":
    unittest.main()

"""A GPT-2 folder with tiny random weights, and the texts that fixtures/make_gpt2.py and gpt2_test.py both give it."""

import json
import math
import random
import struct

WIDTH, CONTEXT = 16, 32
STORY = "the cat sat on the mat, and then the other cat sat there in the rain. It's 1984 -- a naïve café!\n" * 6
PROMPT = "the cat sat on"
TEXTS = [
    "It's the rat's; they'll THINK they'RE 1984th",
    "naïve cafe\u0301, Ærø ß ſ ½ ² Ⅷ ٣",
    "Привет, мир! 你好世界 こんにちは 안녕 مرحبا नमस्ते",
    "🙂 👩\u200d👩\u200d👧 🇳🇴!! ❤️",
    "  two   three\t\ttabs \n\n \r\n end  ",
    " \u00a0a\u2003\u2003b\u180e \u180ec\u0085\u0085d\u3000 \x1c\x1fe\ufeff\u2028 ",
    "a <|endoftext|> the<|endoftext|><|endoftext|>\n<|endoftext",
    "aaaaaaaaaaaaa thethethe ----- ...",
]
MERGES = "Ġ t,h e,Ġt he,a t,t he,a a,aa aa,Ġ c,Ġc at,Ġ s,Ġs at,o n,Ġ on,' s,l l,' ll,"
MERGES += "Ġ Ġ,Ċ Ċ,ĠĠ Ġ,- -,1 9,Ã ©,ð Ł,! !,Ġ Â,Ġ á,ħ Â,Ġ Ĝ"


def vocabulary():
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = [*map(chr, visible), *(chr(256 + i) for i in range(256 - len(visible)))]
    tokens += [merge.replace(" ", "") for merge in MERGES.split(",")]
    return {token: number for number, token in enumerate([*tokens, "<|endoftext|>"])}


def shapes():
    yield "wte.weight", [len(vocabulary()), WIDTH]
    yield "wpe.weight", [CONTEXT, WIDTH]
    layers = {
        "ln_1": [1],
        "attn.c_attn": [1, 3],
        "attn.c_proj": [1, 1],
        "ln_2": [1],
        "mlp.c_fc": [1, 4],
        "mlp.c_proj": [4, 1],
    }
    for name, sizes in [*((f"h.{i}.{name}", sizes) for i in range(2) for name, sizes in layers.items()), ("ln_f", [1])]:
        yield f"{name}.weight", [WIDTH * size for size in sizes]
        yield f"{name}.bias", [WIDTH * sizes[-1]]


def weights():
    """Each tensor's shape and values."""
    noise, tensors = random.Random(0), {}
    for name, shape in shapes():
        middle = len(shape) == 1 and name.endswith("weight")
        tensors[name] = shape, [middle + noise.random() - 0.5 for _ in range(math.prod(shape))]
    return tensors


def write_weights(path, tensors):
    header, data = {}, b""
    for name, (shape, values) in tensors.items():
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + 4 * len(values)]}
        data += struct.pack(f"<{len(values)}f", *values)
    text = json.dumps(header | {"__metadata__": {"format": "pt"}}).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def write_model(folder):
    folder.mkdir(parents=True)
    end = len(vocabulary()) - 1
    config = {
        "model_type": "gpt2",
        "vocab_size": end + 1,
        "n_positions": CONTEXT,
        "n_embd": WIDTH,
        "n_layer": 2,
        "n_head": 2,
    }
    (folder / "config.json").write_text(json.dumps(config | {"bos_token_id": end, "eos_token_id": end}))
    (folder / "vocab.json").write_text(json.dumps(vocabulary()))
    (folder / "merges.txt").write_bytes("\n".join(["#version: 0.2", *MERGES.split(","), ""]).encode())
    write_weights(folder / "model.safetensors", weights())
    return folder

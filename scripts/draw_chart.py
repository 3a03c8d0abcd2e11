"""Draws docs/speed.svg from the tables in docs/performance.md. Run it after changing them."""

import re
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
BARS = {
    "jet1-static": "Small network, batch 1, assume_static",
    "jet1": "Small network, batch 1",
    "pinn": "Physics-informed training step",
    "mlp": "MLP training step",
    "transformer": "Transformer training step",
    "lstm": "LSTM training step",
    "cnn": "CIFAR-10 training step",
    "resnet18": "ResNet-18, one image",
    "matmul2048": "Matrix product, 2048",
    "decode": "GPT-2 token",
    "decode-int8": "GPT-2 token, int8 against float",
}
LEFT, UNIT, LONGEST, ROW = 265, 55, 7.0, 24  # pixels, except the ratio at which a bar is cut


def read_ratios() -> dict[str, float]:
    """A row's ratio is its first cell that starts as "2.5×" does."""
    rows = re.findall(r"^\| (\S+) \|.*? \| ([\d.]+)×", (DOCS / "performance.md").read_text(), re.MULTILINE)
    return {name: float(ratio) for name, ratio in reversed(rows)}


def bar(top: int, label: str, ratio: float) -> str:
    end = LEFT + round(UNIT * min(ratio, LONGEST))
    cut = f'<path d="M{end - 34} {top + 19}l8 -21" stroke="#fff" stroke-width="5"/>' if ratio > LONGEST else ""
    return (
        f'<text x="{LEFT - 8}" y="{top + 13}" text-anchor="end">{label}</text>'
        f'<rect x="{LEFT}" y="{top}" width="{end - LEFT}" height="17" fill="#4a8fd0"/>{cut}'
        f'<text x="{end + 6}" y="{top + 13}">{ratio:.{0 if ratio >= 10 else 1}f}×</text>'
    )


def chart() -> str:
    ratios = read_ratios()
    bottom = 40 + ROW * len(BARS)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{bottom + 26}" font-family="sans-serif" '
        'font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="12" y="22" font-weight="bold">Speed over the faster of PyTorch and libtorch, on two CPU cores</text>',
        *(bar(40 + ROW * row, label, ratios[name]) for row, (name, label) in enumerate(BARS.items())),
        f'<path d="M{LEFT + UNIT} 34V{bottom}" stroke="#222" stroke-dasharray="3"/>',
        f'<text x="{LEFT + UNIT}" y="{bottom + 15}" text-anchor="middle">as fast as PyTorch</text>',
        "</svg>\n",
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(chart())

"""The rows of workloads.txt. workload.hpp describes their text."""

import math
from dataclasses import dataclass

from harness import HERE, HUGE_PAGES, KEEP_PAGES


@dataclass(frozen=True)
class Workload:
    name: str
    target: float | None
    text: str

    @property
    def eager_text(self) -> str:
        return self.text.removeprefix("compiled ").removeprefix("static ")

    @property
    def kind(self) -> str:
        return self.eager_text.split()[0]

    @property
    def sizes(self) -> list[int]:
        return [int(size) for size in self.eager_text.split()[2:]]

    @property
    def is_compiled(self) -> bool:
        return self.text != self.eager_text

    @property
    def is_whole_model(self) -> bool:
        """Whether it is one of the training steps of training_steps.hpp."""
        return self.kind in ("transformer", "lstm", "gru", "mobile", "decoder", "unet", "audio", "pinn")

    @property
    def is_one_product(self) -> bool:
        return self.kind in ("matmul", "infer") and len(self.sizes) == 3

    @property
    def tunables(self) -> str:
        """The settings of malloc with which the peers are fastest."""
        return KEEP_PAGES + ("" if self.kind in ("train", "infer", "tape") else HUGE_PAGES)

    def gigaflops(self, seconds: float) -> float:
        return 2 * math.prod(self.sizes) / seconds / 1e9


def read_workloads() -> list[Workload]:
    lines = (HERE.parent / "workloads.txt").read_text().splitlines()
    rows = [line.split(maxsplit=2) for line in lines if not line.startswith("#")]
    return [Workload(name, None if target == "-" else float(target), text) for name, target, text in rows]

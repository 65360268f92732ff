"""What every way of running a network offers."""

from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol

import numpy as np

from wsi_npc.geometry import Floats, Pixels
from wsi_npc.settings import Precision

# Takes uint8 patches from any thread, and gives each of the network's outputs with a row per patch.
Runtime = Callable[[Pixels], tuple[Floats, ...]]


class Numerics(NamedTuple):
    """The numbers that a runtime computes with. With `int8`, `floats` is for the layers that are not quantised."""

    floats: Literal["fp32", "bf16", "fp16"] = "fp32"
    int8: bool = False

    def __str__(self) -> str:
        if not self.int8:
            return self.floats
        return "int8" if self.floats == "fp32" else f"int8+{self.floats}"


EXACT = Numerics()


class Backend(Protocol):
    """One network on one device."""

    def reductions(self, precision: Precision) -> list[Numerics]:
        """What it supports besides fp32 when a user asks for `precision`, the fastest first."""

    def runtime(self, numerics: Numerics) -> Runtime:
        """Loaded once for each kind of numerics."""

    def batch_size(self, gmac: float) -> int:
        """The most patches to hand a runtime at once."""


def evenly_spaced(count: int, most: int) -> list[int]:
    """The numbers of a sample of `count` patches."""
    return [int(number) for number in np.unique(np.linspace(0, count - 1, most, dtype=int))] if count else []

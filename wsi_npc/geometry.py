"""Value types for places on a slide. Coordinates are level-0 pixels of the whole canvas unless named otherwise."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
Integers = NDArray[np.int64]
Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]
Colour = tuple[int, int, int]


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int


class Canvas(NamedTuple):
    """A slide's full size, and the box around its scanned part."""

    width: int
    height: int
    bounds: Box

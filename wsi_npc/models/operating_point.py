"""Where a model draws the line between calls."""

from wsi_npc.schema import Strict


class OperatingPoint(Strict):
    positive: str
    threshold: float
    sensitivity: float
    slides: int

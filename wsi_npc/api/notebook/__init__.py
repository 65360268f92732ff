"""One slide at a time, in memory, for notebooks."""

from wsi_npc.api.notebook.opened import OpenedSlide, open_slide
from wsi_npc.api.notebook.patchwise import Patch, Patches, SlideFeatures, SlidePredictions

__all__ = ["OpenedSlide", "Patch", "Patches", "SlideFeatures", "SlidePredictions", "open_slide"]

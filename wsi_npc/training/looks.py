"""What the familiarity check sees of stored patches besides their features. Needs no torch."""

import numpy as np

from wsi_npc.geometry import Floats, Integers
from wsi_npc.models.familiarity import hues_of
from wsi_npc.store.patch_set import PatchSet
from wsi_npc.tiling.quality import blur_score


def looks_of(patches: PatchSet, rows: Integers) -> tuple[Floats, Floats]:
    """The hue and the blur of each patch: those stored with its features, or else from its pixels.

    Imported features have neither, and count as grey and sharp.
    """
    hues, blur = np.full((len(rows), 3), 1 / 3, np.float32), np.zeros(len(rows), np.float32)
    for slide, places, numbers in patches.by_slide(rows):
        if (stored := slide.hues) is not None:
            hues[places], blur[places] = stored[numbers], slide.array("blur")[numbers]
        elif slide.has_pixels:
            for place, number in zip(places, numbers, strict=True):
                patch = slide.patch(int(number))
                hues[place], blur[place] = hues_of(patch[None])[0], blur_score(patch)
    return hues, blur

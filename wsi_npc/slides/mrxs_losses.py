"""Finding tissue that an MRXS slide stores but would not draw, as in an unfinished copy.

Unscanned fields have no image and no position either, so a gap counts only where a stored image shows stain in it.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from wsi_npc.errors import UnreadableRegionError
from wsi_npc.geometry import Colour, Integers, Pixels
from wsi_npc.slides.mrxs_geometry import Geometry, Level
from wsi_npc.slides.planes import shows_stain

_MOST_LOOKS = 12
_LEAST_STAINED_SHARE = 0.03


class _Suspects(NamedTuple):
    """Square parts of a level's images, at `places` of the scanner's grid and `span` places wide."""

    level: Level
    places: Integers
    span: int


def loses_tissue(geometry: Geometry, decode: Callable[[Level, int], Pixels], fill: Colour) -> bool:
    for level, places, span in _suspects(geometry):
        tiles = geometry.tiles_at(level, places)
        most_detailed = np.argsort(-level.images.length[tiles], kind="stable")[:_MOST_LOOKS]
        for tile, place in zip(tiles[most_detailed], places[most_detailed], strict=True):
            # The rim is left out, since JPEG smears the neighbouring colours into it.
            corner = place % level.concat
            left, top = np.rint((corner + span / 8) * level.size / level.concat).astype(int)
            right, bottom = np.rint((corner + span * 7 / 8) * level.size / level.concat).astype(int)
            try:
                if shows_stain(decode(level, tile)[top:bottom, left:right], fill, _LEAST_STAINED_SHARE):
                    return True
            except UnreadableRegionError:
                continue
    return False


def _suspects(geometry: Geometry) -> Iterator[_Suspects]:
    base = geometry.levels[0]
    span = min(base.concat, geometry.divisions)
    if geometry.positions is not None:
        places = geometry.scanned_places(base, span)
        yield _Suspects(base, places[~geometry.are_placed(places)], span)
    for fine, coarse in pairwise(geometry.levels):
        fine_places, coarse_places = geometry.places(fine), geometry.places(coarse)
        parents = geometry.tiles_at(coarse, fine_places)
        yield _Suspects(fine, fine_places[parents < 0], fine.concat)
        children = np.bincount(parents[parents >= 0], minlength=len(coarse_places))
        yield _Suspects(coarse, coarse_places[children == 0], coarse.concat)
        if fine is base and coarse.concat == 2 * base.concat:
            corners = coarse_places[(children > 0) & (children < 4)]
            quarters = np.concatenate([corners + offset for offset in product((0, base.concat), repeat=2)])
            quarters = quarters[(quarters < geometry.grid).all(1)]
            yield _Suspects(coarse, quarters[geometry.tiles_at(base, quarters) < 0], base.concat)

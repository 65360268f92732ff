"""Label masks: pictures of the slide, at any scale, in which each value or colour is a class."""

import math
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from wsi_npc.cohort.annotations.frames import Drawing, fit_by_size
from wsi_npc.cohort.annotations.shapes import check_ring_size, from_rings
from wsi_npc.geometry import Canvas, Mask
from wsi_npc.settings import Frame

MASK_SUFFIXES = (".png", ".tif", ".tiff")
MAX_VALUES = 64
MAX_PNG_PIXELS = 1_000_000_000
MAX_TIFF_PIXELS = 10_000_000_000
MAX_CORNERS = 1_000_000
_TRACED_PIXELS = 32_000_000  # a larger mask is sampled down to this
_WHITE = 0xFFFFFF


def is_mask(path: Path, named_as_mask: bool) -> bool:
    """Slides and thumbnails often lie among annotations, under the same names. One that is damaged counts."""
    try:
        if path.suffix.lower() == ".png":
            with _open_png(path) as picture:
                return named_as_mask or _has_few_colours(picture)
        import tifffile

        with tifffile.TiffFile(path) as tiff:
            return named_as_mask or tiff.pages.first.samplesperpixel == 1
    except Exception:  # reading it will name the cause
        return named_as_mask or path.suffix.lower() == ".png"


def _has_few_colours(picture: Any) -> bool:
    if len(picture.getbands()) == 1:
        return True
    _step(picture.size, MAX_PNG_PIXELS)
    return picture.getcolors(MAX_VALUES) is not None


def read_mask(path: Path, canvas: Canvas, frame: Frame | None, name: str, mapped: Collection[str]) -> Iterator[Drawing]:
    """`name` is the class of a mask that has only one. The background is a class only if it is in `mapped`."""
    pixels, (width, height), step = _read_png(path) if path.suffix.lower() == ".png" else _read_tiff(path)
    own_frame, (across, down) = fit_by_size(width, height, canvas, frame)
    values, in_colour = _values(pixels)
    present = np.unique(values).tolist()
    if len(present) > MAX_VALUES:
        raise ValueError(f"it has {len(present):,} values, where a mask has one for each class and is not smoothed")
    background = _WHITE if in_colour and 0 not in present else 0
    has_one_class = len(set(present) - {background}) == 1
    for value in present:
        by_value = f"colour-{value:06x}" if in_colour else f"mask-{value}"
        if value != background or by_value in mapped:
            is_named = name and has_one_class and by_value not in mapped
            shape = _traced(values == value)
            yield Drawing(
                name if is_named else by_value, shape, own_frame, grounds="custom", scale=(across * step, down * step)
            )


def _step(size: tuple[int, int], limit: int) -> int:
    width, height = size
    if width * height > limit:
        raise ValueError(f"it has more than {limit:,} pixels, and must be made smaller")
    return math.ceil(math.sqrt(width * height / _TRACED_PIXELS))


def _open_png(path: Path) -> Any:
    from PIL.PngImagePlugin import PngImageFile  # Image.open has a lower limit of its own

    return PngImageFile(path)


def _read_png(path: Path) -> tuple[NDArray[Any], tuple[int, int], int]:
    with _open_png(path) as picture:
        step = _step(picture.size, MAX_PNG_PIXELS)
        return np.asarray(picture)[::step, ::step].copy(), picture.size, step


def _read_tiff(path: Path) -> tuple[NDArray[Any], tuple[int, int], int]:
    """The smallest level that is large enough, one tile at a time."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        levels = tiff.series[0].levels
        if len(levels[0]) > 1:
            raise ValueError("it has several planes, where a mask has one")
        pages = [level.keyframe for level in levels]
        large_enough = [page for page in pages if page.imagewidth * page.imagelength >= _TRACED_PIXELS]
        page = large_enough[-1] if large_enough else pages[0]
        step = _step((page.imagewidth, page.imagelength), MAX_TIFF_PIXELS)
        rows, columns = math.ceil(page.imagelength / step), math.ceil(page.imagewidth / step)
        pixels = np.zeros((rows, columns, page.samplesperpixel), page.dtype)
        for segment, (sample, _, top, left, _), _ in page.segments():
            if segment is not None:  # an empty tile need not be stored
                sampled = segment[0, -top % step :: step, -left % step :: step]
                target = pixels[math.ceil(top / step) :, math.ceil(left / step) :, sample : sample + sampled.shape[2]]
                target[: sampled.shape[0], : sampled.shape[1]] = sampled[: target.shape[0], : target.shape[1]]
        return pixels, (page.imagewidth, page.imagelength), step


def _values(pixels: NDArray[Any]) -> tuple[NDArray[np.int32], bool]:
    """One number for each pixel, and whether it is a colour. What is transparent is background."""
    if pixels.dtype.kind == "f" and (pixels != pixels.round()).any():
        raise ValueError("it holds fractions, where a mask has a whole number for each class")
    planes = np.atleast_3d(pixels).astype(np.int32)
    if planes.shape[2] in (2, 4):
        planes = planes[..., :-1] * (planes[..., -1:] > 0)
    if (planes == planes[..., :1]).all():
        return planes[..., 0], False
    return planes[..., 0] << 16 | planes[..., 1] << 8 | planes[..., 2], True


def _traced(region: Mask) -> shapely.Geometry:
    """OpenCV follows the centres of border pixels. At twice the size, those round to the pixels' own edges."""
    across = region[:, 1:] != region[:, :-1]
    if np.count_nonzero(across[1:] != across[:-1]) > MAX_CORNERS:
        raise ValueError(f"a class's borders have more than {MAX_CORNERS:,} corners, so it must be made coarser")
    doubled = cv2.resize(region.view(np.uint8), None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    polygons: dict[int, list[Any]] = {}
    for number, (contour, parent) in enumerate(zip(contours, hierarchy[0, :, 3].tolist(), strict=True)):
        check_ring_size(len(contour))
        polygons.setdefault(number if parent < 0 else parent, []).append(contour)
    rings = [ring for rings in polygons.values() for ring in rings]
    corners = (np.concatenate(rings)[:, 0] + 1) // 2
    return from_rings(corners.astype(np.float64), rings, list(polygons.values()), [polygons])[0]

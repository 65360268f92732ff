"""Images without tiles, which are decoded whole: PNG, JPEG and their like, and TIFF in strips."""

import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from wsi_npc.errors import SlideError
from wsi_npc.geometry import Colour, Pixels
from wsi_npc.slides.mosaic import Mosaic, tile_grid
from wsi_npc.slides.planes import WHITE, Description, flattened, whole_canvas

MOST_UNTILED_PIXELS = 150_000_000
_FORMATS = ("PNG", "JPEG", "JPEG2000", "BMP", "WEBP")
_MICRONS_PER_INCH = 25_400
_COARSEST_STATED_MPP = 2.0  # a coarser figure is a screen's or a printer's


def refuse_too_large(pixel_count: int) -> None:
    if pixel_count > MOST_UNTILED_PIXELS:
        raise _too_large()


def _too_large() -> SlideError:
    return SlideError(
        f"The image has no tiles and over {MOST_UNTILED_PIXELS:,} pixels, which is the limit. "
        "Export it as a tiled, pyramidal TIFF."
    )


def whole_image_plane(decode: Callable[[], Pixels], downsample: float, background: Colour) -> Mosaic:
    try:
        pixels = decode()
    except MemoryError:
        raise
    except Exception as error:  # Each codec has its own error type.
        raise SlideError(f"The image is damaged or cut short ({error}). Copy or export it again.") from error
    height, width, _ = pixels.shape
    pieces = tile_grid(np.ones(1, np.int64), (width, height), (width, height))
    return Mosaic(downsample, pieces, lambda _: pixels, pixels.nbytes, background)


class PictureLayout:
    reductions = (1,)

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._open() as image:
            (width, height), dots_per_inch = image.size, image.info.get("dpi", (0, 0))
            vendor = str(image.format).lower()
            frames = getattr(image, "n_frames", 1) if vendor != "mpo" else 1  # a camera's second frame is a preview
        refuse_too_large(width * height)
        across, down = map(float, dots_per_inch)
        is_scan = min(across, down) >= _MICRONS_PER_INCH / _COARSEST_STATED_MPP
        mpp = (_MICRONS_PER_INCH / across, _MICRONS_PER_INCH / down) if is_scan else None
        omitted = f"The file holds {frames} frames, and only the first is read." if frames > 1 else None
        self.description = Description(vendor, whole_canvas(width, height), [1.0], mpp, None, omitted=omitted)

    def _open(self) -> Image.Image:
        try:
            with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
                return Image.open(self._path, formats=_FORMATS)
        except Image.DecompressionBombError as error:
            raise _too_large() from error
        except (OSError, ValueError) as error:
            raise SlideError("The image is damaged, or is not what its name says. Copy or export it again.") from error

    def plane(self, number: int, reduction: int, background: Colour) -> Mosaic:
        return whole_image_plane(self._decode, 1.0, background)

    def _decode(self) -> Pixels:
        with self._open() as image:
            if image.has_transparency_data:
                return flattened(image.convert("RGBA"), WHITE)
            return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))

    def close(self) -> None:
        """No file stays open."""

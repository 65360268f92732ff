"""How grainy an overview is. Tissue is grainy, even under pen; glass and pen themselves are smooth."""

import cv2
import numpy as np

from wsi_npc.geometry import Floats, Pixels

_ALONG_ROWS = np.array([[0, 0, 0], [1, -2, 1], [0, 0, 0]], np.float32)
_ALONG_DIAGONAL = np.array([[1, 0, 0], [0, -2, 0], [0, 0, 1]], np.float32)
_KERNELS = (_ALONG_ROWS, _ALONG_ROWS.T.copy(), _ALONG_DIAGONAL, _ALONG_DIAGONAL[::-1].copy())
_WINDOW = (7, 7)
_GAIN = 4  # keeps fractions of a level in 8 bits


def graininess(pixels: Pixels, dark_levels: int = 10) -> Floats:
    """Fine contrast, as a share of the brightness plus `dark_levels`, without which noise would make black grainy.

    It is taken in the smoothest direction, so that a stroke's edges and streaks do not count.
    """
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    changes = (cv2.convertScaleAbs(cv2.filter2D(grey, cv2.CV_16S, kernel), alpha=_GAIN) for kernel in _KERNELS)
    least = np.minimum.reduce([cv2.blur(change, _WINDOW) for change in changes])
    brightness = cv2.blur(grey, _WINDOW).astype(np.float32) + dark_levels
    return np.asarray(least / (_GAIN * brightness), np.float32)

"""Writes a scan in Aperio's layout: JPEG tiles coded as RGB, and levels four times apart."""

from pathlib import Path
from typing import Any

import tifffile

from wsi_npc.slides.planes import SYNTHETIC_MARK
from wsi_npc.synthetic.tissue import Scan
from wsi_npc.tiling.resize import resized


def write_svs(path: Path, scan: Scan, tile: int = 240) -> None:
    level = scan.draw(0, 0, *scan.end)
    description = f"Aperio Image Library\r\n|AppMag = {scan.objective}|MPP = {scan.mpp}|Title = {SYNTHETIC_MARK}"
    options: dict[str, Any] = {"tile": (tile, tile), "photometric": "rgb", "subsampling": (1, 1), "metadata": None}
    options |= {"compression": "jpeg", "compressionargs": {"level": 85, "outcolorspace": "rgb"}}
    with tifffile.TiffWriter(path) as writer:
        while True:
            writer.write(level, description=description, **options)
            height, width = (side // 4 for side in level.shape[:2])
            if min(height, width) < 200:
                return
            level = resized(level[: 4 * height, : 4 * width], width, height)

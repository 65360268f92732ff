"""What outlines traced from pixels add to the CPU time of `tile`.

Run with `python benchmarks/outlines.py SHARED [CORES]`. It needs the oral carcinoma cores in SHARED/data/orca.
"""

import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import tifffile

MPP = 2.2
KINDS = ("one", "many", "mask", "ragged", "nested")


def traced(region):
    """Every border pixel, as scripts get them from OpenCV: rings that touch and retrace themselves."""
    contours, hierarchy = cv2.findContours(region.astype(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    polygons = {}
    for number, contour in enumerate(contours):
        parent = hierarchy[0, number, 3]
        ring = contour[:, 0].tolist()
        polygons.setdefault(number if parent < 0 else parent, []).append([*ring, ring[0]])
    return list(polygons.values())


def features(tumour, other, one_each):
    for name, region in (("tumour", tumour), ("other", other)):
        polygons = traced(region)
        for kind, coordinates in [("MultiPolygon", polygons)] if one_each else [("Polygon", p) for p in polygons]:
            geometry = {"type": kind, "coordinates": coordinates}
            yield {"type": "Feature", "geometry": geometry, "properties": {"classification": name}}


def write_cores(pictures, root):
    """The tumour and the tissue beside it: as `one` feature for each class, as `many`, and as a `mask`.

    `ragged` follows a threshold on the stain as well, and in `nested` the tumour lies within the other class.
    """
    for folder in ("slides", *KINDS):
        (root / folder).mkdir()
    for number, picture in enumerate(pictures):
        pixels = cv2.imread(str(picture), cv2.IMREAD_COLOR_RGB)
        options = {"tile": (256, 256), "compression": "jpeg", "resolutionunit": "CENTIMETER"}
        tifffile.imwrite(root / f"slides/s{number}.tif", pixels, resolution=(1e4 / MPP, 1e4 / MPP), **options)
        tumour = cv2.imread(str(picture.with_suffix(".mask.png")), cv2.IMREAD_GRAYSCALE) > 0
        stained = pixels.min(axis=2) < 200
        tissue = (cv2.GaussianBlur(stained.astype(np.float32), None, 2) > 0.5) | tumour
        for kind, drawn in (
            ("one", features(tumour, tissue & ~tumour, True)),
            ("many", features(tumour, tissue & ~tumour, False)),
            ("ragged", features(stained & tumour, stained & ~tumour, True)),
            ("nested", features(tumour, tissue, True)),
        ):
            (root / f"{kind}/s{number}.geojson").write_text(json.dumps(list(drawn)))
        cv2.imwrite(str(root / f"mask/s{number}.png"), tissue.astype(np.uint8) + tumour)


def cpu_seconds_of_tile(root, annotations):
    command = [sys.executable, "-m", "wsi_npc", "tile", "slides", "--out", f"{annotations}.zarr", "--workers", "1"]
    command += ["--patch-size", "64", "--mpp", str(MPP), *(["--annotations", annotations] if annotations else [])]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, done.stderr.splitlines()[-1]


if __name__ == "__main__":
    cores = int(sys.argv[2]) if len(sys.argv) > 2 else None
    with tempfile.TemporaryDirectory() as folder:
        write_cores(sorted(Path(sys.argv[1], "data/orca").glob("*.jpg"))[:cores], Path(folder))
        plain, _ = cpu_seconds_of_tile(Path(folder), None)
        print(f"no outlines: {plain:.1f} s of CPU")
        for kind in KINDS:
            seconds, outcome = cpu_seconds_of_tile(Path(folder), kind)
            print(f"{kind}: {seconds:.1f} s, {seconds / plain:.2f} times as long. {outcome}")

import csv
import json
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import openslide
import pytest
from PIL import Image

from wsi_npc import Scale
from wsi_npc.synthetic.cohort import write_slide
from wsi_npc.synthetic.tissue import Scan

CLASSES = ("NORMAL", "NPC", "LHP", "NPI")
SCALE = Scale(64, 1.0)
TINY = {"model": "test_resnet", "pretrained": False, "input_size": 32, "epochs": 2}
ODD_NAME = "=cmd&lt;'x'" if sys.platform == "win32" else '=cmd<b>"x"'
COMMAND = [sys.executable, "-m", "wsi_npc"]
SHARED = Path(__file__).parents[2] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the public data are not at hand")


def make_slide(path, specimen, mpp=0.5, objective=20, annotations=None):
    path = Path(path).absolute()
    scan = Scan(specimen, mpp, objective, (3000, 5000) if path.suffix == ".mrxs" else (0, 0))
    write_slide(path, scan, annotations)
    return scan


def run(*arguments, **options):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, encoding="utf-8", timeout=300, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def read_json(path):
    return json.loads(Path(path).read_bytes())


def read_csv(path, **options):
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file, **options))


def openslide_patch(path, x, y, extent, size):
    with openslide.OpenSlide(path) as slide:
        region = slide.read_region((int(x), int(y)), 0, (extent, extent))
    flat = Image.alpha_composite(Image.new("RGBA", region.size, "white"), region).convert("RGB")
    return cv2.resize(np.asarray(flat), (size, size), interpolation=cv2.INTER_AREA)


def contents(folder):
    """Every file under a folder, for comparing runs."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {
        p.relative_to(folder).as_posix(): p.read_bytes() for p in files if ".work" not in p.relative_to(folder).parts
    }


def write_images(folder, names, size=32, seed=0):
    rng = np.random.default_rng(seed)
    for name in names:
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(size, size, 3), dtype=np.uint8)).save(path)

"""Times a peer's patch reading, in the peer's own environment: peers.py NAME SLIDE TOOLS_FOLDER.

Each peer finds the tissue and supplies its own dataset of 224 px patches at 0.5 µm/px. A worker on every core then
reads them and, for `classify`, runs the baseline's DSR-VGG (channels-last, batch 1, PyTorch's fastest way on a CPU).
Start-up and tissue detection are not counted.
"""

import json
import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def tiatoolbox(slide, scratch):
    from tiatoolbox.tools.patchextraction import SlidingWindowPatchExtractor

    patches = SlidingWindowPatchExtractor(slide, 224, "otsu", resolution=0.5, units="mpp", min_mask_ratio=0.25)
    return len(patches.locations_df), patches.__getitem__


def lazyslide(slide, scratch):
    import lazyslide as zs

    wsi = zs.open_wsi(slide, store=scratch)
    zs.pp.find_tissues(wsi)
    zs.pp.tile_tissues(wsi, 224, mpp=0.5)
    patches = wsi.ds.tile_images()
    return len(patches), lambda number: patches[number]["image"]


def wsinfer(slide, scratch):
    from PIL import Image
    from wsinfer.modellib.data import WholeSlideImagePatches
    from wsinfer.patchlib import segment_and_patch_one_slide
    from wsinfer.wsi import set_backend

    set_backend("openslide")
    segment_and_patch_one_slide(slide, scratch, 224, 0.5)
    patches = WholeSlideImagePatches(slide, next(Path(scratch).rglob("*.h5")))
    patches.worker_init()
    return len(patches), lambda number: patches[number][0].resize((224, 224), Image.Resampling.BILINEAR)


def work(numbers):
    start = time.perf_counter()
    for number in numbers:
        consume(np.array(read(int(number))))
    return len(numbers) / (time.perf_counter() - start)


if __name__ == "__main__":
    name, slide, tools = sys.argv[1:]
    sys.path[0] = tools
    from baseline import dsr_vgg

    rates, cores = {}, len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder:
        count, read = globals()[name](slide, folder)
        for job, consume, limit in (("tile", len, 400), ("classify", dsr_vgg(), 120)):  # noqa: B007
            runs = np.array_split(np.arange(count // 3, min(count, count // 3 + limit)), cores)
            with multiprocessing.get_context("fork").Pool(cores) as pool:
                rates[job] = sum(pool.map(work, runs, 1))
    print(json.dumps(rates))

"""Wrote format-1.tar.xz, with wsi-npc 0.1.0. Never run it again: the archive stands for files that users already have.

Slides have a fixed date, so that finished work is recognised after unpacking.
"""

import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

import wsi_npc
from wsi_npc.synthetic.cohort import write_slide
from wsi_npc.synthetic.tissue import GLASS, Scan, Specimen, draw_specimen

DATE = 1_700_000_000
archive = Path(sys.argv[1]).absolute()
os.chdir(tempfile.mkdtemp())
rows = ["slide,patient,site,diagnosis"]
for number in range(8):
    diseased, seen = number % 2 == 0, number < 6
    drawn = draw_specimen(("NORMAL", "NPC") if diseased else ("NORMAL",), number + 1, side=2200)
    if not seen:  # a long slide gives small pictures
        glass = np.full((2200, 9000, 3), GLASS, np.uint8)
        drawn = Specimen(np.hstack([drawn.pixels, glass, drawn.pixels[:, 900:1300]]))
    path = Path("slides" if seen else "unseen", f"s{number}.svs")
    write_slide(path, Scan(drawn, mpp=2.0), Path("annotations") if seen else None)
    os.utime(path, (DATE, DATE))
    rows.append(f"s{number},{number:03},east,{'NPC' if diseased else 'benign'}")
Path("cohort.csv").write_text("\n".join([*rows, "broken,008,east,benign"]))
Path("unseen/broken.svs").write_text("no")
options = {"manifest": "cohort.csv", "annotations": "annotations", "compression": "jpeg"}
wsi_npc.tile("slides", scale=wsi_npc.Scale(64, 2.0), **options)
wsi_npc.split(fractions=(0.34, 0.33, 0.33))
wsi_npc.train(epochs=12)
wsi_npc.evaluate()
wsi_npc.classify("unseen", manifest="cohort.csv")
shutil.copytree("model", "calibrated")
wsi_npc.calibrate("slides", "cohort.csv", model="calibrated")
shutil.move("calibrated/model.json", "calibrated.json")
shutil.rmtree("calibrated")
shutil.rmtree("patches-previews")
for file in Path("results").rglob("*.json"):
    file.write_text(file.read_text().replace(f"{Path.cwd()}/", ""))
with tarfile.open(archive, "w:xz") as packed:
    for entry in sorted(Path().glob("[!.]*")):
        packed.add(entry, filter=lambda member: member.replace(uid=0, gid=0, uname="", gname="", deep=False))

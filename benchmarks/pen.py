"""How much pen is kept, and how much tissue, on 64 real overviews. It also draws contact sheets.

The overviews come without ground truth, so the marks here are model-labelled: a rule in hue and brightness, which the
product does not use, checked by looking at each overview. It misses the faintest stretches of pen, which then count as
tissue. Pixels within 8 of a stroke are not scored. On the sheets, pen that is kept is red, tissue that is lost is
orange, and what is found as ink is cyan, or dark cyan where the marks agree.
"""

import cv2
import numpy as np
from common import arguments, enter, header, row

from wsi_npc.tiling.tissue import find_tissue

MPP = 24  # not recorded; a section of about 25 mm fills 1,024 px
CELL, COLUMNS = 360, 3


def disc(radius):
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)


def large_parts(mask, radius, area):
    opened = cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_OPEN, disc(radius))
    _, parts, stats, _ = cv2.connectedComponentsWithStats(opened)
    return (parts > 0) & (stats[:, cv2.CC_STAT_AREA] >= area)[parts]


def labels(pixels):
    hue, saturation, value = cv2.split(cv2.cvtColor(cv2.medianBlur(pixels, 5), cv2.COLOR_RGB2HSV))
    marked = (value < 105) | ((hue > 45) & (hue < 122) & (saturation > 70))
    pen = large_parts(marked, 2, 250)
    near_pen = cv2.dilate(pen.astype(np.uint8), disc(8)) > 0
    stained = ((hue > 125) | (hue < 10)) & (saturation > 25)
    return pen, large_parts(stained, 1, 50) & ~near_pen


def cell(name, pixels, marks):
    picture = pixels.copy()
    for mask, colour in marks:
        picture[mask] = colour
    zoom = CELL / max(pixels.shape)
    picture = cv2.resize(picture, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
    cv2.putText(picture, name, (2, 16), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (0, 0, 0), 2)
    return np.pad(picture, [(0, CELL - len(picture)), (0, CELL - picture.shape[1]), (0, 0)])


def save_sheets(stem, cells):
    cells = cells + [np.zeros_like(cells[0])] * (-len(cells) % COLUMNS**2)
    rows = [np.hstack(cells[start : start + COLUMNS]) for start in range(0, len(cells), COLUMNS)]
    for start in range(0, len(rows), COLUMNS):
        cv2.imwrite(f"{stem}-{start // COLUMNS}.png", np.vstack(rows[start : start + COLUMNS])[..., ::-1])


if __name__ == "__main__":
    args = arguments(__doc__).parse_args()
    files = sorted((args.shared.resolve() / "data/pen-thumbnails").glob("*.jpg"))
    enter(args.work)
    header("Overviews", "Pen kept, %", "At worst, %", "Tissue kept, %", "At worst, %")
    for half, chosen in {"tuning": files[::2], "held-out": files[1::2]}.items():
        counts, cells = [], []
        for file in chosen:
            pixels = cv2.imread(str(file), cv2.IMREAD_COLOR_RGB)
            pen, tissue = labels(pixels)
            found = find_tissue(pixels, mpp=MPP)
            counts.append([(pen & found.tissue).sum(), pen.sum(), (tissue & found.tissue).sum(), tissue.sum()])
            wrong = [(pen & found.tissue, (255, 0, 0)), (tissue & ~found.tissue, (255, 160, 0))]
            cells.append(cell(file.stem, pixels, [(found.ink, (0, 220, 220)), (pen, (0, 130, 130)), *wrong]))
        pen_kept, pen, tissue_kept, tissue = np.array(counts).T
        row(
            half,
            100 * pen_kept.sum() / pen.sum(),
            100 * (pen_kept / pen).max(),
            100 * tissue_kept.sum() / tissue.sum(),
            100 * (tissue_kept / tissue).min(),
        )
        save_sheets(f"pen-{half}", cells)

"""Tissue, glass and pen."""

import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import shapely
from helpers import SHARED, needs_shared
from slide_files import corners, plan_of, save

from wsi_npc import SlideError
from wsi_npc.synthetic.tissue import GLASS
from wsi_npc.tiling.hidden import hidden_by_ink
from wsi_npc.tiling.tissue import find_tissue

PENS = {
    "green": (40, 140, 90),
    "pale green": (150, 215, 170),
    "blue": (30, 60, 160),
    "royal": (35, 35, 190),
    "black": (30, 28, 34),
    "purplish black": (62, 32, 54),
    "red": (205, 25, 30),
    "pale red": (235, 110, 115),
}
GLASSES = [(243, 243, 243), (255, 255, 255), (228, 222, 226), (238, 230, 205), (243, 219, 231), (175, 168, 155)]


@pytest.fixture(scope="module")
def overview(specimen):
    """At 2 µm/px, with a wide margin."""
    small = cv2.resize(specimen.pixels, (450, 450), interpolation=cv2.INTER_AREA)
    return np.pad(small, ((100, 100), (100, 100), (0, 0)), constant_values=GLASS)


def tinted(pixels, colour):
    return (pixels * (np.array(colour) / GLASS)).clip(0, 255).round().astype(np.uint8)


def real_tissue(folder, side):
    files = sorted((SHARED / folder).iterdir())[:400]
    cells = [cv2.resize(cv2.imread(f, cv2.IMREAD_COLOR_RGB), (side, side), interpolation=cv2.INTER_AREA) for f in files]
    cells.sort(key=np.mean)  # so that the darkest lie together
    return np.vstack([np.hstack(cells[start : start + 20]) for start in range(0, len(cells) - 19, 20)])


@pytest.mark.parametrize("glass", GLASSES)
def test_pale_tissue_stays_and_ink_padding_and_edges_go(glass):
    colours = {"pale": (232, 212, 228), "dark": (60, 30, 110), "padding": (0, 0, 0), "edge": (140, 138, 141)} | PENS
    picture = np.full((60, 60 * len(colours), 3), GLASS, np.uint8)
    for number, colour in enumerate(colours.values()):
        picture[15:45, 60 * number + 15 : 60 * number + 45] = colour
    tissue = find_tissue(cv2.GaussianBlur(tinted(picture, glass), (3, 3), 0)).tissue
    shares = {name: tissue[:, 60 * n : 60 * n + 60].sum() / 900 for n, name in enumerate(colours)}
    assert {name for name, share in shares.items() if share > 0.02} == {"pale", "dark"}
    assert all(0.85 < shares[name] < 1.2 for name in ("pale", "dark"))


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("glass", [*GLASSES, (236, 230, 222)])
def test_tinted_glass_is_not_tissue(overview, glass, padded):
    picture = tinted(overview, glass)
    if padded:
        picture[:80] = picture[:, :80] = 255
    assert (find_tissue(picture, mpp=2).tissue != find_tissue(overview, mpp=2).tissue).mean() < 0.002


def test_a_yellowed_corner_is_not_tissue(overview):
    picture = overview.copy()
    picture[:90, :300] = 238, 230, 205
    assert not find_tissue(picture, mpp=2).tissue[:90].any()


@pytest.mark.parametrize("pen", PENS)
def test_pen_across_tissue_goes_and_the_rest_stays(overview, pen):
    picture = overview.copy()
    picture[300:350] = PENS[pen] if "purplish" in pen else tinted(picture[300:350], PENS[pen])
    tissue, clean = find_tissue(picture, mpp=2).tissue, find_tissue(overview, mpp=2).tissue
    if "pale" in pen:  # over tissue it is little more than a tint
        assert not tissue[300:350, :100].any()
    else:
        assert tissue[300:350].mean() < 0.02
    assert (tissue[:290] == clean[:290]).all() and (tissue[360:] == clean[360:]).all()


def test_a_blue_counterstain_is_tissue_and_blue_pen_beside_it_is_not(overview):
    density = np.log(GLASS / overview[..., :1].clip(1, GLASS))
    picture = (GLASS * np.exp(-density * [1, 0.73, 0.35] - (density > 0) * [0.3, 0.22, 0.1])).astype(np.uint8)
    picture[20:70] = PENS["blue"]
    assert (find_tissue(picture, mpp=2).tissue != find_tissue(overview, mpp=2).tissue).mean() < 0.005


@needs_shared
@pytest.mark.parametrize("side", [3, 10, 18])
def test_real_tissue_is_never_ink_and_is_found_when_faded(side):
    for name in ("01_TUMOR", "02_STROMA", "04_LYMPHO", "05_DEBRIS", "08_EMPTY"):
        cells = real_tissue(f"kather2016/{name}", side)
        for pixels in (cells, np.sqrt(cells * float(GLASS)).astype(np.uint8)):
            masks = find_tissue(np.pad(pixels, ((0, 0), (0, 50), (0, 0)), constant_values=GLASS), mpp=74 / side)
            assert not masks.ink.any()
            assert masks.tissue[:, :-50].mean() == pytest.approx(float(name != "08_EMPTY"), abs=0.04)


@needs_shared
@pytest.mark.parametrize("name", ["01_TUMOR", "02_STROMA", "04_LYMPHO"])
@pytest.mark.parametrize("cover", ["green", "blue", "black", "density"])
def test_most_of_a_covered_fragment_of_real_tissue_is_read_or_counted_as_hidden(name, cover):
    pixels = np.pad(real_tissue(f"kather2016/{name}", 12), ((60, 60), (60, 60), (0, 0)), constant_values=GLASS)
    covered = (GLASS * (pixels / GLASS) ** 3).astype(np.uint8) if cover == "density" else tinted(pixels, PENS[cover])
    covered[:30] = GLASS
    masks = find_tissue(covered, mpp=6)
    assert (masks.tissue | hidden_by_ink(covered, *masks, 6))[60:-60, 60:-60].mean() > 0.75


@needs_shared
def test_real_pen_goes_and_lymph_nodes_stay():
    def read(name):
        pixels = cv2.imread(SHARED / f"pen-thumbnails/{name}.jpg", cv2.IMREAD_COLOR_RGB)
        return pixels, find_tissue(pixels, mpp=24)

    for name in ("065", "115", "190", "210", "295", "300"):
        pixels, masks = read(name)
        assert masks.tissue[cv2.medianBlur(pixels, 7).max(2) < 85].mean() < 0.02
    _, masks = read("180")
    assert masks.tissue[290:340, 235:295].all() and masks.tissue[380:440, 580:680].all()


def test_scikit_image_is_not_imported_for_a_slide_without_pen(specimen):
    path = Path(save("a.tif", specimen.pixels)).absolute()
    code = "import sys, slide_files; slide_files.plan_of(sys.argv[1]); assert 'skimage' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, path], cwd=Path(__file__).parent, check=True)


def test_a_given_mask_or_outline_replaces_the_detection(specimen):
    save("a.tif", specimen.pixels[:1792, :1344])
    mask = np.zeros((80, 60), np.uint8)
    mask[:20, :30] = 255
    mask[10:20, 10:20] = 0
    outline = shapely.box(0, 0, 672, 448) - shapely.box(224, 224, 448, 448)
    for region in (mask, [outline]):
        plan = plan_of("a.tif", tissue_region=region)
        assert plan.coords.tolist() == [[0, 0], [224, 0], [448, 0], [0, 224], [448, 224]]
    with pytest.raises(SlideError, match="shape of the slide"):
        plan_of("a.tif", tissue_region=mask.T)


@pytest.mark.parametrize("source", ["drawn", pytest.param("real", marks=needs_shared)])
def test_fat_is_kept_inside_an_outline_and_glass_is_not(source):
    pixels = np.full((1792, 1792, 3), GLASS, np.uint8)
    fat = pixels[448:1344, 448:1344]
    if source == "real":
        fat[:] = real_tissue("kather2016/07_ADIPOSE", 150)[1500:2396, :896]
    else:
        for start in range(0, 896, 111):
            fat[start : start + 5] = fat[:, start : start + 5] = 205, 130, 185
    save("a.tif", pixels)
    assert len(plan_of("a.tif").coords) < 8
    kept = corners(plan_of("a.tif", outlined=[shapely.box(0, 0, 1792, 896)]).coords) - corners(plan_of("a.tif").coords)
    in_outline = {(x, y) for x in range(448, 1344, 224) for y in (448, 672)}
    assert kept == in_outline - corners(plan_of("a.tif").coords)

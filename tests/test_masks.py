from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from drawn import CANVAS, UNCROPPED, grid, load
from PIL import Image

from wsi_npc.cohort.annotations import label_patches, match_annotations
from wsi_npc.errors import InputError

CELLS = grid(0, 0, 4, 8, step=5_000)


def blocks(scale=5):
    """Class 1 on the first cell and class 2 on the last two, for a canvas of 4 by 8 cells."""
    values = np.zeros((8, 4), np.uint8)
    values[0, 0], values[7, 2:] = 1, 2
    return values.repeat(scale, 0).repeat(scale, 1)


def labelled(folder, **options):
    result = label_patches(load(folder, {}, **options), CELLS, 5_000)
    return {cell: result.classes[label] for cell, label in enumerate(result.labels) if label >= 0}


def paletted(path):
    picture = Image.fromarray(blocks()).convert("P")
    picture.putpalette([255, 255, 255, 9, 9, 9, 200, 0, 0])
    picture.save(path)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("x.png", lambda path: cv2.imwrite(path, blocks())),
        ("x.png", lambda path: cv2.imwrite(path, blocks(1).astype(np.uint16))),
        ("x.mask.png", lambda path: cv2.imwrite(path, np.dstack([blocks()] * 3))),
        ("x-labels.png", paletted),
        ("x.tif", lambda path: tifffile.imwrite(path, blocks().astype(np.float32), rowsperstrip=7)),
        ("x_mask.tiff", lambda path: tifffile.imwrite(path, blocks(1_100), tile=(496, 496), compression="zlib")),
    ],
)
def test_a_mask_at_any_scale_gives_the_same_labels(tmp_path, name, write):
    write(str(tmp_path / name))
    assert labelled(tmp_path) == {0: "mask-1", 30: "mask-2", 31: "mask-2"}


@pytest.mark.parametrize("background", [(0, 0, 0, 255), (255, 255, 255, 255), (7, 7, 7, 0)])
def test_colours_are_classes(tmp_path, background):
    colours = np.array([background, (255, 0, 0, 255), (0, 128, 0, 255)], np.uint8)
    Image.fromarray(colours[blocks()]).save(tmp_path / "x.png")
    assert labelled(tmp_path) == {0: "colour-ff0000", 30: "colour-008000", 31: "colour-008000"}


@pytest.mark.parametrize("pattern", ["x_{}_mask.png", "{}/x.png", "x/{}.png"])
def test_a_mask_of_one_class_takes_it_from_its_name_or_folder(tmp_path, pattern):
    for value, name in ((1, "Fat"), (2, "NPC")):
        path = tmp_path / pattern.format(name)
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(blocks() == value).save(path)
    assert labelled(tmp_path) == {0: "Fat", 30: "NPC", 31: "NPC"}


def test_the_background_is_a_class_when_it_is_mapped(tmp_path):
    cv2.imwrite("x.png", blocks())
    found = labelled(tmp_path, class_map={"mask-0": "benign", "mask-1": "NPC", "mask-2": None})
    assert found == {0: "NPC"} | dict.fromkeys(range(1, 30), "benign")


def test_a_mask_may_span_the_scanned_part(tmp_path):
    cv2.imwrite("x.png", np.full((10, 10), 255, np.uint8))
    assert load(tmp_path, {}, CANVAS)[0].shape.bounds == (3_000, 9_000, 7_000, 13_000)
    with pytest.raises(InputError, match="not the shape of the slide"):
        load(tmp_path, {}, UNCROPPED)


@pytest.mark.parametrize("seed", range(5))
def test_labels_are_those_of_counting_pixels(tmp_path, seed):
    values = np.random.default_rng(seed).choice(3, (40, 20), p=(0.2, 0.4, 0.4)).astype(np.uint8)
    cv2.imwrite("x.png", values)
    ones, twos = ((values == value).reshape(8, 5, 4, 5).sum(axis=(1, 3)).ravel() > 12 for value in (1, 2))
    assert labelled(tmp_path) == {cell: f"mask-{1 + twos[cell]}" for cell in np.flatnonzero(ones | twos)}


def test_slides_and_thumbnails_are_no_masks(tmp_path):
    photograph = np.random.default_rng(0).integers(0, 255, (40, 20, 3), np.uint8)
    tifffile.imwrite("x.tif", photograph)
    cv2.imwrite("x.png", photograph)
    cv2.imwrite("x_thumbnail.png", photograph[..., 0])
    assert match_annotations(tmp_path, ["x"]) == {}
    cv2.imwrite("x_mask.png", photograph[..., 0])
    with pytest.raises(InputError, match="not smoothed"):
        load(tmp_path, {})


@pytest.mark.parametrize("name", ["x.png", "x_mask.tif"])
def test_a_mask_that_is_cut_short_is_refused(tmp_path, name):
    cv2.imwrite(name, np.random.default_rng(0).integers(0, 2, (400, 200), np.uint8))
    Path(name).write_bytes(Path(name).read_bytes()[:2_000])
    with pytest.raises(InputError, match=f"{name} cannot be read"):
        load(tmp_path, {})

"""What users' own outlines and masks add to the patches that are cut."""

import json
from pathlib import Path

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image

import wsi_npc
from wsi_npc import InputError, Scale, Store
from wsi_npc.cohort.annotations import Outline


@pytest.fixture(autouse=True)
def _slide(_own_folder):
    """Stained tissue of 3 × 6 patches beside as much fat."""
    image = np.full((2240, 2240, 3), 243, np.uint8)
    image[448:1792, 448:1120] = np.random.default_rng(0).normal((200, 120, 180), 15, (1344, 672, 3)).clip(0, 255)
    for at in range(448, 1792, 112):
        image[at : at + 6, 1120:1792] = image[448:1792, max(at, 1120) : max(at, 1120) + 6] = 205, 130, 185
    tifffile.imwrite("a.tif", image, tile=(256, 256), resolution=(20_000, 20_000), resolutionunit="CENTIMETER")


def write_boxes(path, boxes):
    features = [
        {
            "type": "Feature",
            "geometry": shapely.box(*box).__geo_interface__,
            "properties": {"objectType": "annotation"} | ({"classification": {"name": name}} if name else {}),
        }
        for name, box in boxes.items()
    ]
    Path(path).write_text(json.dumps(features))


def labelled():
    store = Store("patches.zarr")
    return wsi_npc.info(store.path)[0]["classes"]


@pytest.mark.parametrize("tiled_before", [False, True])
def test_fat_in_an_outline_is_kept(tiled_before):
    write_boxes("a.geojson", {"Fat": (1120, 448, 1792, 1792), "Tumor": (448, 448, 1120, 1792)})
    if tiled_before:
        wsi_npc.tile("a.tif")
    assert wsi_npc.tile("a.tif", annotations="a.geojson").done
    assert labelled() == {"Fat": 18, "Tumor": 18}


def test_a_mask_or_outlines_take_the_place_of_finding_tissue():
    mask = np.zeros((10, 10), np.uint8)
    mask[0, 3:5] = 255
    Path("masks").mkdir()
    Image.fromarray(mask).save("masks/a.png")
    wsi_npc.tile("a.tif", tissue="masks")
    assert Store("patches.zarr").slides["a"].array("coords").tolist() == [[672, 0], [896, 0]]
    assert wsi_npc.tile("a.tif", tissue="masks").skipped
    write_boxes("a.geojson", {"": (0, 0, 448, 224), "Region*": (0, 448, 224, 672), "Ignore*": (0, 0, 224, 224)})
    assert "--tissue" in wsi_npc.tile("a.tif", tissue="a.geojson").failed["a"]
    wsi_npc.tile("a.tif", tissue="a.geojson", overwrite=True)
    assert Store("patches.zarr").slides["a"].array("coords").tolist() == [[224, 0], [0, 448]]
    Path("masks/a.png").rename("masks/b.png")
    with pytest.raises(InputError, match="named as a slide"):
        wsi_npc.tile("a.tif", tissue="masks")


def test_corrections_lie_over_annotations_and_are_not_dropped_silently(monkeypatch):
    corrected = {"a": (Outline("Stroma", shapely.box(448, 448, 1120, 672)),)}
    monkeypatch.setattr("wsi_npc.api.tiling._corrections", lambda results, sources: corrected)
    write_boxes("a.geojson", {"Tumor": (448, 448, 1120, 1792)})
    wsi_npc.tile("a.tif", annotations="a.geojson")
    assert wsi_npc.tile("a.tif", annotations="a.geojson", corrections="results").done
    assert labelled() == {"Stroma": 3, "Tumor": 15}
    assert wsi_npc.tile("a.tif", annotations="a.geojson").skipped
    write_boxes("a.geojson", {"Tumor": (448, 448, 1120, 1568)})
    assert "--corrections" in wsi_npc.tile("a.tif", annotations="a.geojson").failed["a"]


def test_new_settings_replace_untouched_previews():
    wsi_npc.tile("a.tif")
    wsi_npc.tile("a.tif", scale=Scale(128), overwrite=True)
    assert [path.name for path in Path("patches-previews").iterdir()] == ["a.png"]

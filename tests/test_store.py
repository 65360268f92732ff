import logging
import shutil
from pathlib import Path

import dask.array
import numpy as np
import pytest
import zarr
from helpers import make_slide, read_csv, write_images
from PIL import Image

import wsi_npc
from wsi_npc import InputError, Scale, Store, StoreError


@pytest.mark.filterwarnings("error")
def test_plain_zarr_and_dask_read_a_store(cohort):
    root, store = zarr.open(cohort / "patches.zarr", mode="r"), Store(cohort / "patches.zarr")
    assert sorted(root.group_keys()) == store.slide_ids() == [f"s{n}" for n in range(6)]
    group, slide = root["s1"], store.slides["s1"]
    assert (group["patches"][:] == slide.patches(range(len(slide)))).all()
    assert (
        dask.array.from_zarr(str(cohort / "patches.zarr"), "s1/patches")[-1].compute() == slide.patch(len(slide) - 1)
    ).all()
    assert (group["coords"][:] == slide.array("coords")).all() and (group["labels"][:] == slide.labels).all()
    assert group["unread"][:].shape == (0, 2)
    expected = {"slide_id": "s1", "patient_id": "001", "site": "east", "mpp": 1.0, "source_mpp": 0.5, "extent": 128}
    assert expected.items() <= dict(group.attrs).items()
    assert group.attrs["classes"] == ["LHP", "NORMAL", "NPC", "NPI"]  # s1 itself has no NPC


def test_jpeg_stores_are_small_and_open_in_zarr(specimen):
    make_slide("a.svs", specimen)
    wsi_npc.tile("a.svs", "raw.zarr", scale=Scale(64, 0.5))
    wsi_npc.tile("a.svs", "small.zarr", scale=Scale(64, 0.5), compression="jpeg")
    raw, small = (Store(name).slides["a"] for name in ("raw.zarr", "small.zarr"))
    assert len(raw) > 256 and small.attributes["bytes"] < raw.attributes["bytes"] / 4
    patches = zarr.open("small.zarr", mode="r")["a/patches"][:]
    assert (patches == small.as_dask_array().compute()).all()
    assert abs(patches.astype(int) - raw.patches(range(len(raw)))).mean() < 2.5


@pytest.mark.parametrize("harm", ["flip", "delete", "truncate", "empty"])
@pytest.mark.parametrize("name", ["patches/c.0.0.0.0", "labels/c.0"])
def test_damage_raises(cohort, harm, name):
    path = shutil.copytree(cohort / "patches.zarr", Path("copy.zarr")) / "s0" / name
    data = bytearray(path.read_bytes())
    data[100] ^= harm == "flip"
    path.write_bytes({"truncate": data[:-10], "empty": b""}.get(harm, data))
    if harm == "delete":
        path.unlink()
    with pytest.raises(StoreError, match="damaged"):
        patches = wsi_npc.PatchSet(Store("copy.zarr"))
        patches.slides[0].patch(0)


def test_import_takes_mixed_images():
    write_images("set", ["a/s1_x.png", "a/s2_x.JPG", "b/s1_y.tif"])
    Image.new("L", (32, 32), 70).save("set/b/s2_grey.png")
    Image.new("RGBA", (50, 40), (0, 0, 0, 0)).save("set/b/s3_clear.png")
    Image.fromarray(np.full((32, 32), 0x8000, np.uint16)).save("set/b/s4_deep.tif")
    Path("set/a/._s1_x.png").touch()
    store = wsi_npc.import_patches("set", slide_id=r"^(s\d)", mpp=0.5)
    assert (store.classes, store.scale) == (["a", "b"], Scale(32, 0.5))
    assert (store.slides["s1"].patch(0) == np.asarray(Image.open("set/a/s1_x.png"))).all()
    assert [np.unique(store.slides[n].patch(len(store.slides[n]) - 1)).tolist() for n in ("s2", "s3", "s4")] == [
        [70],
        [255],
        [128],
    ]
    assert store.slides["s3"].labels.tolist() == [1]


def test_import_keeps_the_folders_split_and_reports_duplicates(caplog):
    write_images(
        "set",
        [f"{subset}/{name}/{n}.png" for subset in ("Train", "validation", "test") for name in "ab" for n in range(2)],
    )
    shutil.copy("set/Train/a/0.png", "set/test/a/copy.png")
    with caplog.at_level(logging.WARNING):
        wsi_npc.import_patches("set")
    assert "Identical" in caplog.text and {row["subset"] for row in read_csv("patches-duplicates.csv")} == {
        "train",
        "test",
    }
    with pytest.raises(InputError, match="--slide-id"):
        wsi_npc.split(by="slide")
    counts = {count.subset: count.patches for count in wsi_npc.split(by="folder") if count.name == "all"}
    assert counts == {"train": 4, "val": 4, "test": 5}


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [("(", "regular expression"), ("s", "brackets"), ("(z)", "s1.png"), (r"(\.)", "cannot be a slide ID")],
)
def test_import_explains_a_bad_pattern(pattern, cause):
    write_images("set", ["a/s1.png"])
    with pytest.raises(InputError, match=cause):
        wsi_npc.import_patches("set", slide_id=pattern)


def test_import_names_a_broken_image_and_never_replaces_silently():
    write_images("set", ["a/1.png", "b/2.png"])
    wsi_npc.import_patches("set")
    write_images("set", ["a/3.png"])
    with pytest.raises(StoreError, match="--overwrite"):
        wsi_npc.import_patches("set")
    assert len(wsi_npc.import_patches("set", overwrite=True).slides["all"]) == 3
    Path("set/a/4.png").write_text("no")
    with pytest.raises(InputError, match=r"4\.png"):
        wsi_npc.import_patches("set", "other.zarr")

"""Features in the store: `embed`, and what reads them."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from helpers import SCALE, read_csv
from hypothesis import given, settings
from hypothesis import strategies as st

import wsi_npc
from wsi_npc import Compute, InputError, Store, StoreError
from wsi_npc.api.embedding import embed
from wsi_npc.api.importing import import_features
from wsi_npc.api.notebook import open_slide
from wsi_npc.inference.stored_model import StoredModel, scan_stored
from wsi_npc.store.features import FeatureAttributes, StoredEncoder, StoredFeatures, write_features

ALONE = Compute(workers=1)


@pytest.fixture(scope="module")
def embedded(cohort, tmp_path_factory):
    """The cohort as features of its own model's encoder, with no pixels."""
    root = tmp_path_factory.mktemp("embedded")
    options = {"manifest": cohort / "cohort.csv", "annotations": cohort / "annotations", "precision": "fp32"}
    report = embed(cohort / "slides", root / "bare.zarr", encoder=cohort / "model", export=root / "h5", **options)
    assert len(report.done) == 6 and not report.failed
    return root


def only_features(store, slide_id):
    slide = Store(store).slides[slide_id]
    (encoder,) = slide.encoders
    return slide.features(encoder.identity)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(sizes=st.lists(st.integers(0, 40), max_size=5), unread=st.integers(0, 30), seed=st.integers(0, 99))
def test_rows_come_back_however_they_are_written_and_read(tmp_path_factory, sizes, unread, seed):
    rng, folder, width = np.random.default_rng(seed), tmp_path_factory.mktemp("array"), 40_000  # 26 rows a chunk
    batches = [rng.random((size, width), np.float32) * rng.integers(2) for size in sizes]  # some all zero
    rows = np.concatenate([np.empty((0, width), np.float32), *batches]).astype(np.float32)
    encoder = StoredEncoder(identity="e", name="e", width=width)
    write_features(folder, FeatureAttributes(encoder=encoder, precision="fp32", cut=""), batches, len(rows) + unread)
    stored, chosen = StoredFeatures(folder), rng.permutation(len(rows))[:9]
    assert stored.is_whole()
    for _ in ("checked", "by seeking"):
        np.testing.assert_array_equal(stored.take(chosen), rows[chosen])
    np.testing.assert_array_equal(stored.read(), rows)
    shutil.rmtree(folder)


def test_embedded_slides_have_the_patches_and_labels_of_tiled_ones_as_plain_zarr(cohort, embedded):
    tiled, bare = Store(cohort / "patches.zarr"), Store(embedded / "bare.zarr")
    ((encoder, count),) = bare.encoders()
    assert count == 6 and wsi_npc.info(bare.path)[0]["encoders"][0]["identity"] == encoder.identity
    for name, slide in bare.slides.items():
        assert not slide.has_pixels and not (slide.folder / "patches").exists()
        for array in ("coords", "labels", "tissue", "blur"):
            np.testing.assert_array_equal(slide.array(array), tiled.slides[name].array(array))
        plain = zarr.open_group(bare.path, mode="r")[f"{name}/features/{encoder.identity}"]
        with h5py.File(embedded / f"h5/{name}.h5") as file:
            np.testing.assert_array_equal(file["features"], plain[:])
            np.testing.assert_array_equal(file["coords"], slide.array("coords"))
    with pytest.raises(StoreError, match="only features"):
        bare.slides["s0"].patch(0)


def test_the_head_on_features_says_what_the_model_says_on_pixels(cohort, embedded):
    model = StoredModel(cohort / "model", "fp32", "cpu")
    on_features = scan_stored(Store(embedded / "bare.zarr").slides["s4"], model, None)
    assert "predictor" not in vars(model)
    on_pixels = scan_stored(Store(cohort / "patches.zarr").slides["s4"], model, None)
    np.testing.assert_allclose(on_features.probabilities, on_pixels.probabilities, atol=2e-3)
    np.testing.assert_allclose(on_features.strangeness, on_pixels.strangeness, atol=2e-2)
    options = {"model": cohort / "model", "splits": cohort / "splits.csv", "precision": "fp32"}
    figures = wsi_npc.evaluate(embedded / "bare.zarr", **options)
    assert figures["accuracy"] == wsi_npc.evaluate(cohort / "patches.zarr", "again", **options)["accuracy"]


def test_a_store_gains_pixels_and_features_side_by_side_and_loses_stale_ones(cohort, embedded, caplog):
    slide, model = Path(shutil.copy(cohort / "slides/s1.svs", ".")), cohort / "model"
    embed(slide, encoder=model, precision="fp32")
    first = only_features("patches.zarr", "s1")
    assert embed(slide).skipped == ["s1"]
    shutil.rmtree(first.folder)
    assert embed(slide, encoder=model, precision="fp32").done == ["s1"]
    np.testing.assert_allclose(first.read(), only_features(embedded / "bare.zarr", "s1").read(), atol=1e-4)
    assert wsi_npc.tile(slide, scale=SCALE).done == ["s1"]
    stored, tiled = Store("patches.zarr").slides["s1"], Store(cohort / "patches.zarr").slides["s1"]
    np.testing.assert_array_equal(stored.patches(range(len(tiled))), tiled.patches(range(len(tiled))))
    assert stored.encoders == [first.encoder] and stored.is_whole()

    chunk = first.folder / "c.0.0"
    chunk.write_bytes(b"\1" + chunk.read_bytes()[1:-1] + b"\2")
    with pytest.raises(StoreError, match="checksum"):
        first.read()
    chunk.unlink()
    assert wsi_npc.info("patches.zarr")[0]["damaged"] == ["s1"]
    assert embed("patches.zarr", encoder=model, precision="fp32").done == ["s1"]
    np.testing.assert_allclose(first.read(), only_features(embedded / "bare.zarr", "s1").read(), atol=1e-4)

    shutil.copytree(first.folder, "old")
    shutil.copy(cohort / "slides/s2.svs", slide)
    wsi_npc.tile(slide, scale=SCALE, overwrite=True)
    assert not first.folder.exists() and "are gone" in caplog.text
    shutil.copytree("old", first.folder)
    assert Store("patches.zarr").encoders() == []


def test_a_frozen_recipe_trains_on_a_store_without_pixels(cohort, embedded):
    options = {"splits": cohort / "splits.csv", "recipe": "linear-probe", "epochs": 2}
    card = wsi_npc.train(embedded / "bare.zarr", changes={"model": str(cohort / "model"), "input_size": 64}, **options)
    assert card.operating_point.fit and card.encoder_identity == Store(embedded / "bare.zarr").encoders()[0][0].identity


def test_a_store_takes_none_of_the_options_for_cutting(cohort):
    with pytest.raises(InputError, match="already cut"):
        embed(cohort / "patches.zarr", scale=wsi_npc.Scale(128))
    with pytest.raises(InputError, match="kept in that store"):
        embed(cohort / "patches.zarr", "other.zarr")


def test_an_export_neither_mixes_layouts_nor_replaces_what_a_user_changed(cohort, embedded):
    shutil.copytree(embedded / "h5", "h5")
    options = {"encoder": cohort / "model", "export": "h5"}
    with pytest.raises(InputError, match="must not mix"):
        embed(embedded / "bare.zarr", layout="stamp", **options)
    with h5py.File("h5/s0.h5", "a") as file:
        file["features"][0, 0] = 7
    Path("h5/s1.h5").unlink()
    Path("h5/s2.h5").write_text("mine")
    report = embed(embedded / "bare.zarr", **options)
    assert report.done == ["s1"] and list(report.failed) == ["s2"] and len(report.skipped) == 4
    assert "changed since" in embed(cohort / "slides/s0.mrxs", overwrite=True, **options).failed["s0"]
    with h5py.File("h5/s0.h5") as file:
        assert file["features"][0, 0] == 7


@pytest.mark.parametrize("layout", ["trident", "stamp"])
def test_exported_features_come_back_and_suit_their_model(cohort, embedded, layout):
    embed(embedded / "bare.zarr", encoder=cohort / "model", export="h5", layout=layout)
    assert len(import_features("h5", manifest=cohort / "cohort.csv", compute=ALONE).done) == 6
    ours, back = Store(embedded / "bare.zarr").slides["s4"], Store("patches.zarr").slides["s4"]
    np.testing.assert_array_equal(back.array("coords"), ours.array("coords"))
    expected = only_features(embedded / "bare.zarr", "s4").read()
    expected = expected.astype(np.float16) if layout == "stamp" else expected
    np.testing.assert_array_equal(only_features("patches.zarr", "s4").read(), expected)
    with h5py.File("h5/s4.h5") as file:
        if layout == "stamp":
            np.testing.assert_allclose(file["coords"], ours.array("coords") * 0.5)
            assert (file.attrs["tile_size_um"], file.attrs["tile_size_px"]) == (64, 64)
        else:
            said = file["coords"].attrs
            assert said["patch_size"] * said["level0_magnification"] / said["target_magnification"] == 128
    wsi_npc.evaluate(model=cohort / "model", splits=cohort / "splits.csv")
    assert Path("evaluation/metrics.json").exists()
    with pytest.raises(wsi_npc.LeakError):
        wsi_npc.evaluate(model=cohort / "model", subset="all")


def test_a_notebook_gets_what_the_commands_give(cohort, embedded, results):
    tiled = Store(cohort / "patches.zarr").slides["s0"]
    with open_slide(cohort / "slides/s0.mrxs") as slide:
        patches, features = slide.patches(SCALE), slide.features(cohort / "model", precision="fp32")
        np.testing.assert_array_equal([patch.pixels for patch in patches], tiled.patches(range(len(tiled))))
        np.testing.assert_allclose(features, only_features(embedded / "bare.zarr", "s0").read(), atol=1e-4)
        patch = list(patches)[len(patches) // 2]
        region = slide.read_region(patch.x * slide.mpp, patch.y * slide.mpp, 64, 64, mpp=1)
        np.testing.assert_array_equal(region, patch.pixels)
        mask, (_, _, width, height) = slide.tissue_mask(), slide.bounds
        assert mask.size == slide.thumbnail().size
        assert np.mean(mask) * width * height == pytest.approx(patches.table()["tissue"].sum() * 64**2, rel=0.1)
        with pytest.raises(InputError, match="off the slide"):
            slide.read_region(1e6, 0, 10, 10)
        assert all(shown._repr_png_().startswith(b"\x89PNG") for shown in (slide, patch, patches, features))
    with open_slide(cohort / "unseen/s6.mrxs") as slide:
        predictions, rows = slide.predict(cohort / "model"), read_csv(results / "s6/patches.csv")
    table = predictions.table()
    assert list(table) == list(rows[0]) and predictions.call == "NPC" and predictions._repr_png_()
    np.testing.assert_allclose(table["p_NPC"], [float(row["p_NPC"]) for row in rows], atol=1e-3)

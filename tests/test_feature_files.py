"""Importing other tools' feature files."""

from pathlib import Path

import h5py
import numpy as np
import pytest

import wsi_npc
from wsi_npc import Compute, InputError, Scale, Store
from wsi_npc.api import importing

COORDS = np.array([(1000 + 512 * column, 300 + 512 * row) for column in range(6) for row in range(5)])


def import_features(*arguments, **options):
    return importing.import_features(*arguments, compute=Compute(workers=1), **options)


def write(path, layout="clam", *, features=None, coords=COORDS, encoder="uni", magnification=20):
    """256 px patches at 0.5 µm/px from a slide of 0.25, as each tool saves them."""
    seed = list(Path(path).stem.encode())
    features = np.random.default_rng(seed).random((len(COORDS), 8), np.float32) if features is None else features
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        if layout == "stamp":
            file["feats"], file["coords"] = features.astype(np.float16), coords * 0.25
            file.attrs.update(extractor=encoder, unit="um", tile_size_um=128.0, tile_size_px=256, feat_type="tile")
            return features.astype(np.float16)
        file["features"], file["coords"] = features, coords
        if layout == "trident":
            file["features"].attrs["encoder"] = encoder
            file["coords"].attrs.update(patch_size=256, level0_magnification=40, target_magnification=magnification)
    return features


@pytest.mark.parametrize(
    ("layout", "scale", "extent"),
    [("clam", Scale(256), 512), ("trident", Scale(256, objective=20), 512), ("stamp", Scale(256, 0.5), 256)],
)
def test_each_layout_is_imported_and_split(layout, scale, extent):
    written = {f"s.{number}": write(f"h5/s.{number}.h5", layout) for number in range(4)}
    Path("cohort.csv").write_text("slide,patient,label\n" + "\n".join(f"s.{n}.svs,{n},benign" for n in range(4)))
    assert import_features("h5", manifest="cohort.csv").done == list(written)
    store = Store("patches.zarr")
    ((encoder, _),) = store.encoders()
    assert store.scale == scale and encoder.name == ("unnamed" if layout == "clam" else "uni")
    for name, slide in store.slides.items():
        np.testing.assert_array_equal(slide.features(encoder.identity).read(), written[name])
        np.testing.assert_array_equal(slide.array("coords") * 512 / extent, COORDS)
        assert (slide.metadata.extent, slide.stride) == (extent, extent)
    assert len(import_features("h5").skipped) == 4
    assert wsi_npc.split()


def test_a_bad_file_costs_only_its_slide():
    for name in ("good-1", "good-2", "good-3", "cut"):
        write(f"h5/{name}.h5", "trident")
    Path("h5/cut.h5").write_bytes(Path("h5/cut.h5").read_bytes()[:3000])
    Path("h5/empty.h5").touch()
    write("h5/short.h5", "trident", coords=COORDS[:-1])
    write("h5/nan.h5", "trident", features=np.where(np.arange(240).reshape(30, 8) == 100, np.nan, 1))
    write("h5/far.h5", "trident", coords=np.concatenate([COORDS[1:], [[9e7, 9e7]]]))
    write("h5/wide.h5", "trident", features=np.ones((30, 9)))
    write("h5/other.h5", "trident", encoder="virchow")
    write("h5/coarse.h5", "trident", magnification=10)
    write("h5/pooled.h5", "trident", features=np.ones(8))
    with h5py.File("h5/link.h5", "w") as file:
        file["features"], file["coords"] = h5py.ExternalLink("good-1.h5", "features"), COORDS
    report = import_features("h5")
    causes = {
        **{
            "cut": "truncated",
            "empty": "truncated",
            "short": "coordinates of shape",
            "nan": "NaN or infinite, first in row 12",
        },
        **{"far": "grid", "wide": "9 features", "other": "virchow", "coarse": "10×", "pooled": "shape", "link": "no `"},
    }
    assert report.exit_status == 1 and report.failed.keys() == causes.keys()
    for name, cause in causes.items():
        assert f"{name}.h5" in report.failed[name] and cause in report.failed[name]
    assert report.done == Store("patches.zarr").slide_ids() == ["good-1", "good-2", "good-3"]


def test_encoders_sit_side_by_side_only_on_the_same_patches():
    for encoder in ("uni", "virchow"):
        write(f"job/features_{encoder}/a.h5", "trident", encoder=encoder)
        write(f"job/features_{encoder}/b.h5", "trident", encoder=encoder, coords=COORDS + len(encoder))
    Path("job/patches").mkdir()
    with h5py.File("job/patches/a_patches.h5", "w") as file:
        file["coords"] = COORDS
    report = import_features("job")
    assert list(report.failed) == ["b"] and "do not match" in report.failed["b"]
    assert [(encoder.name, count) for encoder, count in Store("patches.zarr").encoders()] == [
        ("uni", 2),
        ("virchow", 1),
    ]
    write("later/c.h5", "trident", encoder="conch")
    assert "cannot be mixed" in import_features("later").failed["c"]


def test_files_that_name_no_encoder_join_others_only_when_told():
    write("first/a.h5"), write("second/b.h5")
    import_features("first")
    with pytest.raises(InputError, match="--encoder unnamed"):
        import_features("second")
    assert import_features("second", encoder="unnamed").done == ["b"]
    write("first/a.h5", features=np.ones((30, 8)))
    assert "--overwrite" in import_features("first").failed["a"]
    assert import_features("first", overwrite=True).done == ["a"]
    slide = Store("patches.zarr").slides["a"]
    assert (slide.features(slide.encoders[0].identity).read() == 1).all()

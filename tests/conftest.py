"""Real slide files, a store and a trained model, small enough to make once per run."""

import os
import shutil

import pytest
from helpers import CLASSES, SCALE, make_slide

import wsi_npc
from wsi_npc.synthetic.tissue import draw_specimen


@pytest.fixture(scope="session", autouse=True)
def _own_user_folders(tmp_path_factory):
    """Keys and caches go to the user's folders, which tests must leave alone."""
    for name in ("XDG_DATA_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA", "WSI_NPC_CACHE"):
        os.environ[name] = str(tmp_path_factory.mktemp("user"))


@pytest.fixture(scope="session")
def specimen():
    return draw_specimen(CLASSES, seed=0, side=1800)


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """Six annotated patients, a store, a split and a model, at the default paths of one folder."""
    root, rows = tmp_path_factory.mktemp("cohort"), ["slide,patient,site,diagnosis"]
    for number in range(8):
        diseased, seen = number % 2 == 0, number < 6
        drawn = draw_specimen(CLASSES if diseased else ("NORMAL", "LHP", "NPI"), number + 1, side=2000)
        path = root / ("slides" if seen else "unseen") / f"s{number}.{'svs' if number % 3 else 'mrxs'}"
        make_slide(path, drawn, annotations=root / "annotations" if seen else None)
        rows.append(f"s{number},{number:03},{'east' if number < 3 else 'west'},{'NPC' if diseased else 'benign'}")
    (root / "cohort.csv").write_text("\n".join(rows))
    options = {"manifest": root / "cohort.csv", "annotations": root / "annotations"}
    assert not wsi_npc.tile(root / "slides", root / "patches.zarr", scale=SCALE, **options).failed
    (root / "splits.csv").write_text("slide_id,split\ns0,train\ns1,train\ns2,val\ns3,val\ns4,test\ns5,test\n")
    wsi_npc.train(root / "patches.zarr", root / "model", splits=root / "splits.csv", epochs=10)
    return root


@pytest.fixture(scope="session")
def results(cohort):
    report = wsi_npc.classify(
        cohort / "unseen", cohort / "results", model=cohort / "model", manifest=cohort / "cohort.csv"
    )
    assert report.done and not report.failed
    return cohort / "results"


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def here(cohort):
    shutil.copytree(cohort / "patches.zarr", "patches.zarr")
    shutil.copy(cohort / "splits.csv", ".")

import shutil
from pathlib import Path

import platformdirs
import pytest
from helpers import SCALE, TINY, contents, read_json

import wsi_npc
from wsi_npc import LeakError, Scoring, Store
from wsi_npc.cohort.manifest import SlideRecord
from wsi_npc.cohort.provenance import LeakGuard, Specimen
from wsi_npc.models.card import read_card
from wsi_npc.store.checked_split import specimen_of


def test_leaks_are_refused(here, cohort):
    model = cohort / "model"
    Path("edited.csv").write_text("slide_id,patient_id,split\ns0,P,train\ns1,Q,train\ns2,p,test\n")
    with pytest.raises(LeakError):
        wsi_npc.train(splits="edited.csv")
    for tested in ("s0", "s2"):
        Path("other.csv").write_text(f"slide_id,split\ns4,train\n{tested},test\n")
        with pytest.raises(LeakError, match=tested):
            wsi_npc.evaluate(model=model, splits="other.csv")
    with pytest.raises(LeakError):
        wsi_npc.evaluate(model=model, subset="all")
    wsi_npc.split(out="patches.csv", by="patch")
    with pytest.raises(LeakError):
        wsi_npc.evaluate(model=model, splits="patches.csv")
    assert "validation" in wsi_npc.evaluate(model=model, subset="val")["notices"][0]


def seen_as(model, slide, row, **options):
    Path("m.csv").write_text(f"slide,patient,site\n{row}")
    wsi_npc.classify(slide, model=model, manifest="m.csv", **options)
    return read_json(f"results/{Path(slide).stem}/summary.json")["seen_by_model"]


def test_a_patient_is_one_person_at_any_site_and_in_any_spelling(cohort):
    model, slide = cohort / "model", cohort / "unseen/s7.svs"
    for row in ("s7,000,east", "s7,000,neck node", "s7,000,", "s7,0,east", "s7,1.0,East Hospital"):
        assert seen_as(model, slide, row) == "training"
    assert seen_as(model, slide, "s7,002,north") == "validation"
    assert seen_as(model, slide, "s7,000,north", scoring=Scoring(other_hospital=True)) is None


def test_the_same_data_is_the_same_slide_under_any_name(cohort):
    shutil.copy(cohort / "slides/s1.svs", "renamed.svs")
    assert seen_as(cohort / "model", "renamed.svs", "renamed,X,far", scoring=Scoring(other_hospital=True)) == "training"


def test_colliding_numbers_are_refused_until_the_user_says_whose_they_are(cohort):
    Path("m.csv").write_text("slide,patient,site,diagnosis\ns7,000,north,benign")
    wsi_npc.tile(cohort / "unseen/s7.svs", scale=SCALE, manifest="m.csv")
    with pytest.raises(LeakError, match=r"patient 000.*--other-hospital"):
        wsi_npc.evaluate("patches.zarr", model=cohort / "model")
    metrics = wsi_npc.evaluate("patches.zarr", model=cohort / "model", scoring=Scoring(other_hospital=True))
    assert metrics["slides"]["count"] == 1


def test_a_copied_model_knows_its_slides_and_gives_no_patient_away(cohort, monkeypatch):
    shutil.copytree(cohort / "model", "copy")
    card, stored = read_card(Path("copy")), specimen_of(Store(cohort / "patches.zarr"), "s1")
    guessed = Specimen(SlideRecord("x", "001"), "")
    assert LeakGuard(card.trained_on, Path("copy")).role_of(guessed) == "training"
    keys = [path.read_bytes() for path in (cohort / ".model.work").glob("*.key")]
    everything = b"".join(contents("copy").values())
    assert keys and not any(key in everything or key.hex().encode() in everything for key in keys)

    monkeypatch.setattr(platformdirs, "user_data_path", lambda *names, **options: Path("another user"))
    elsewhere = LeakGuard(card.trained_on, Path("copy"))
    assert elsewhere.lacks_keys and elsewhere.role_of(guessed) is None and elsewhere.role_of(stored) == "training"
    assert LeakGuard(card.trained_on, cohort / "model").role_of(guessed) == "training"


def test_a_patient_who_gave_no_patch_was_not_trained_on(cohort):
    Path("outlines").mkdir()
    shutil.copy(cohort / "annotations/s1.geojson", "outlines")
    slides = [cohort / "slides/s1.svs", cohort / "slides/s2.svs"]
    wsi_npc.tile(slides, scale=SCALE, manifest=cohort / "cohort.csv", annotations="outlines")
    Path("splits.csv").write_text("slide_id,split\ns1,train\ns2,train\n")
    card = wsi_npc.train(changes=TINY | {"epochs": 1})
    guard, store = LeakGuard(card.trained_on, Path("model")), Store("patches.zarr")
    assert [guard.role_of(specimen_of(store, name)) for name in ("s1", "s2")] == ["training", None]
    assert card.trained_on.training_patients == 1

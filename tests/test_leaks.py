import shutil
from pathlib import Path

import pytest
from helpers import read_json

import wsi_npc
from wsi_npc import LeakError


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


def test_the_same_patient_id_is_another_person_only_at_another_site(cohort):
    model, seen = cohort / "model", []
    shutil.copy(cohort / "slides/s1.svs", "renamed.svs")
    for number, row in enumerate(["s7,000,east", "s7,000,north", "s7,000,"]):
        Path("m.csv").write_text(f"slide,patient,site\n{row}")
        wsi_npc.classify(cohort / "unseen/s7.svs", f"r{number}", model=model, manifest="m.csv")
        seen.append(read_json(f"r{number}/s7/summary.json")["seen_by_model"])
    wsi_npc.classify("renamed.svs", model=model)
    assert [*seen, read_json("results/renamed/summary.json")["seen_by_model"]] == [
        "training",
        None,
        "training",
        "training",
    ]

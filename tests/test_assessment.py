"""Slides that must not be called benign, or positive, from their files to the call."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import make_slide, read_json

import wsi_npc
from wsi_npc.synthetic.tissue import GLASS, Specimen, draw_specimen

SIDE = 2048
GREEN_PEN = np.array([0.25, 0.78, 0.66])


def tissue(name, seed=30):
    return draw_specimen([name], seed, 3600).pixels[776 : 776 + SIDE, 776 : 776 + SIDE].copy()


def at_density(pixels, times):
    return (GLASS * (np.minimum(pixels, GLASS) / GLASS) ** times).astype(np.uint8)


def under_pen():
    pixels = tissue("NORMAL")
    pixels[300:1200, 200:900] = tissue("NPC")[300:1200, 200:900]
    pixels[:, :1000] = pixels[:, :1000] * GREEN_PEN
    return pixels


def with_pen_line():
    pixels = tissue("NORMAL")
    pixels[1000:1120] = pixels[1000:1120] * GREEN_PEN
    return pixels


def dense():
    pixels = tissue("NORMAL")
    pixels[:, :900] = at_density(tissue("NPC"), 3)[:, :900]
    return pixels


def in_the_edge_strip():
    pixels = tissue("NORMAL")[:, : SIDE - 8]
    pixels[:, -120:] = tissue("NPC")[:, :120]
    return pixels


def summary_of(cohort, pixels, mpp=0.5, **options):
    make_slide("a.svs", Specimen(np.ascontiguousarray(pixels)), mpp)
    assert wsi_npc.classify("a.svs", model=cohort / "model", **options).exit_status == 0
    return read_json("results/a/summary.json")


@pytest.mark.parametrize("draw", [under_pen, dense, in_the_edge_strip, lambda: at_density(tissue("NPC"), 0.5)])
def test_a_tumour_that_is_hard_to_see_is_never_benign(cohort, draw):
    summary = summary_of(cohort, draw())
    assert summary["call"] in ("NPC", "inconclusive")
    if draw is under_pen:
        assert summary["not_assessed_mm2"]["ink"] == pytest.approx(0.5, abs=0.08) and "pen" in summary["reason"]


def test_a_thin_pen_line_is_measured_and_leaves_a_clear_slide_benign(cohort):
    summary = summary_of(cohort, with_pen_line())
    assert summary["call"] == "benign" and summary["not_assessed_mm2"]["ink"] == pytest.approx(0.07, abs=0.03)


def test_blurred_tissue_gets_no_call(cohort):
    summary = summary_of(cohort, cv2.GaussianBlur(tissue("LHP"), (0, 0), 8))  # 4 px at the model's scale
    assert summary["call"] == "inconclusive" and "blurred" in summary["reason"]


def test_a_given_resolution_fills_in_and_overrides_only_when_asked(cohort):
    assert summary_of(cohort, tissue("NORMAL"), slide_mpp=1.0)["source_mpp"] == 0.5
    assert wsi_npc.classify("a.svs", model=cohort / "model").skipped == ["a"]
    assert summary_of(cohort, tissue("NORMAL"), slide_mpp=0.6, override_mpp=True, overwrite=True)["source_mpp"] == 0.6
    assert "--overwrite" in wsi_npc.classify("a.svs", model=cohort / "model", slide_mpp=0.6).failed["a"]
    Path("a.svs").write_bytes(Path("a.svs").read_bytes().replace(b"MPP = 0.5", b"MPP = 999"))
    wsi_npc.classify("a.svs", model=cohort / "model", slide_mpp=0.5, overwrite=True)
    assert read_json("results/a/summary.json")["call"] == "benign"

"""Outlines and masks from annotation tools, and the patch labels that they give."""

from wsi_npc.cohort.annotations.frames import SlideGeometry
from wsi_npc.cohort.annotations.labelling import PatchLabels, label_patches
from wsi_npc.cohort.annotations.matching import match_annotations
from wsi_npc.cohort.annotations.outlines import Outline, SlideAnnotations
from wsi_npc.cohort.annotations.slide_labels import SlideLabels, checked_outlines, label_slide
from wsi_npc.cohort.annotations.tissue_check import check_outlines_on_tissue

__all__ = [
    "Outline",
    "PatchLabels",
    "SlideAnnotations",
    "SlideGeometry",
    "SlideLabels",
    "check_outlines_on_tissue",
    "checked_outlines",
    "label_patches",
    "label_slide",
    "match_annotations",
]

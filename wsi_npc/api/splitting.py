"""`wsi-npc split`."""

import logging
from collections.abc import Mapping
from pathlib import Path

from wsi_npc.cohort.manifest import SlideRecord, read_manifest
from wsi_npc.cohort.records import manifest_records
from wsi_npc.cohort.splits import CohortSlide, SplitOptions, SubsetCount, keep_split, summarise_split
from wsi_npc.settings import SPLITS, STORE, SplitBy, StrPath
from wsi_npc.store.checked_split import PATCH_SPLIT_NOTICE, specimen_of
from wsi_npc.store.store import Store

log = logging.getLogger(__name__)


def split(
    store: StrPath | None = None,
    out: StrPath = SPLITS,
    *,
    manifest: StrPath | None = None,
    columns: Mapping[str, str] | None = None,
    by: SplitBy | None = None,
    fractions: tuple[float, float, float] | None = None,
    folds: int | None = None,
    seed: int | None = None,
    overwrite: bool = False,
) -> list[SubsetCount]:
    """Split a store (patches.zarr by default) or, where there is none, a manifest. Returns what went where.

    The split is by patient with seed 0 unless told otherwise. One that exists is kept, and new slides are added.
    """
    if store is None and manifest is not None and not STORE.exists():
        slides = [CohortSlide(record) for record in read_manifest(Path(manifest), columns).records]
        classes, slides_known = [], True
    else:
        opened = Store(store or STORE)
        records = manifest_records(manifest, columns, opened.slides)
        slides = [_cohort_slide(opened, name, records.get(name)) for name in opened.slides]
        classes, slides_known = opened.classes, opened.slides_known
    options = None
    if any(option is not None for option in (by, fractions, folds, seed)):
        options = SplitOptions(by or "patient", fractions, folds, seed or 0)
    made = keep_split(Path(out), slides, classes, options, slides_known=slides_known, overwrite=overwrite)
    if made.by_patch:
        log.warning(PATCH_SPLIT_NOTICE)
    return summarise_split(made, slides, classes)


def _cohort_slide(store: Store, slide_id: str, record: SlideRecord | None) -> CohortSlide:
    slide = store.slides[slide_id]
    subsets = slide.array("subset") if (slide.folder / "subset").exists() else None
    if subsets is not None and subsets.min() < 0:  # imported from folders of classes alone
        subsets = None
    return CohortSlide(record or slide.record, store.labels(slide), specimen_of(store, slide_id).fingerprint, subsets)

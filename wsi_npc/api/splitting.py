"""`wsi-npc split`, and reading a split back against a store."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from wsi_npc.cohort.manifest import read_manifest
from wsi_npc.cohort.records import manifest_records
from wsi_npc.cohort.splits import (
    CohortSlide,
    Split,
    SplitRow,
    SubsetCount,
    make_split,
    summarise_split,
    write_split,
)
from wsi_npc.errors import InputError
from wsi_npc.settings import SPLITS, STORE, SUBSETS, SplitBy, StrPath
from wsi_npc.store.checked_split import PATCH_SPLIT_NOTICE
from wsi_npc.store.store import Store

log = logging.getLogger(__name__)


def split(
    store: StrPath | None = None,
    out: StrPath = SPLITS,
    *,
    manifest: StrPath | None = None,
    columns: Mapping[str, str] | None = None,
    by: SplitBy = "patient",
    fractions: tuple[float, float, float] | None = None,
    folds: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> list[SubsetCount]:
    """Split a store (patches.zarr by default) or, where there is none, a manifest. Returns what went where."""
    if store is None and manifest is not None and not STORE.exists() and by != "folder":
        slides, classes = [CohortSlide(record) for record in read_manifest(Path(manifest), columns).records], []
    else:
        opened = Store(store or STORE)
        if not opened.slides_known and by not in ("patch", "folder"):
            raise InputError(
                f"{opened.path} does not know its patches' slides or patients. Import again with --slide-id, then give "
                "--manifest or --by slide; or accept inflated scores with --by patch or --by folder."
            )
        records = manifest_records(manifest, columns, opened.slides)
        slides = [CohortSlide(records.get(name, s.record), opened.labels(s)) for name, s in opened.slides.items()]
        classes = opened.classes
    if by == "folder":
        if fractions or folds:
            raise InputError("--by folder keeps the imported split, so it takes neither --fractions nor --folds.")
        made = _folder_split(opened, slides)
    else:
        made = make_split(slides, classes, by=by, fractions=fractions, folds=folds, seed=seed)
    write_split(made, Path(out), overwrite)
    if by == "folder" and made.by_patch:
        log.warning(PATCH_SPLIT_NOTICE)
    return summarise_split(made, slides, classes)


def _folder_split(store: Store, slides: list[CohortSlide]) -> Split:
    rows: list[SplitRow] = []
    for record in (slide.record for slide in slides):
        subsets = store.slides[record.slide_id].array("subset") if store.settings["source"] == "patches" else [-1]
        if min(subsets) < 0:
            raise InputError(f"{store.path} was not imported from train, val and test folders. Choose another --by.")
        rows += [SplitRow(record.slide_id, record.patient_id, SUBSETS[s], patch=n) for n, s in enumerate(subsets)]
    places = {(row.patient_id or row.slide_id, row.split) for row in rows}
    if store.slides_known and len(places) == len({who for who, _ in places}):
        return Split(tuple(dict.fromkeys(replace(row, patch=None) for row in rows)))
    return Split(tuple(rows))

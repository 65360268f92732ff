"""`wsi-npc import`: folders of labelled patches into a store."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path

from wsi_npc.cohort.records import manifest_records
from wsi_npc.errors import InputError
from wsi_npc.progress import task
from wsi_npc.settings import STORE, Compression, Scale, StrPath
from wsi_npc.store.importing import import_group, report_duplicates
from wsi_npc.store.patch_folder import commonest_side, group_by_slide, list_patch_files
from wsi_npc.store.schema import StoreSettings
from wsi_npc.store.store import Store

log = logging.getLogger(__name__)


def import_patches(
    folder: StrPath,
    out: StrPath = STORE,
    *,
    mpp: float | None = None,
    slide_id: str | None = None,
    patch_size: int | None = None,
    manifest: StrPath | None = None,
    columns: Mapping[str, str] | None = None,
    ignore_classes: Collection[str] = (),
    compression: Compression = "none",
    overwrite: bool = False,
) -> Store:
    """Import class folders of images. `slide_id` is a regular expression whose first group is the slide's ID."""
    folder, out = Path(folder), Path(out)
    if manifest and slide_id is None:
        raise InputError("--manifest lists slides, so --slide-id must say where the file names give theirs.")
    files = list_patch_files(folder, ignore_classes)
    groups = group_by_slide(files, slide_id)
    records = manifest_records(manifest, columns, groups)
    side = commonest_side(files)
    scale = Scale(patch_size or side, mpp if mpp is None or not patch_size else mpp * side / patch_size)
    settings = StoreSettings(
        patch_size=scale.patch_size,
        mpp=scale.mpp,
        objective=None,
        compression=compression,
        source="patches",
        slides_known=slide_id is not None,
    )
    store = Store.create(out, settings, groups, overwrite)
    with task("Importing", len(files)) as advance:
        for name, members in groups.items():
            import_group(store, name, records.get(name), folder, members, overwrite, advance)
    store.unify_classes()
    store = Store(out)
    report_duplicates(store, groups)
    log.info("Imported %d patches of %d classes into %s (%s).", len(files), len(store.classes), out, scale)
    if files[0].subset:
        log.info("`wsi-npc split --by folder` keeps the split that the folders give.")
    return store

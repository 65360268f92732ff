"""`wsi-npc import`: folders of labelled patches into a store."""

import logging
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path

import numpy as np

from wsi_npc.cohort.manifest import SlideRecord
from wsi_npc.cohort.records import manifest_records
from wsi_npc.errors import InputError, StoreError
from wsi_npc.files import csv_text, digest, write_atomically
from wsi_npc.machine import threaded_map
from wsi_npc.progress import Advance, task
from wsi_npc.settings import STORE, SUBSETS, Compression, Scale, StrPath
from wsi_npc.slides.naming import naming_problem
from wsi_npc.store import arrays
from wsi_npc.store.patch_folder import PatchFile, commonest_side, group_by_slide, list_patch_files, load_rgb
from wsi_npc.store.slide import record_attributes, write_labels
from wsi_npc.store.store import Store
from wsi_npc.tiling.resize import resized

log = logging.getLogger(__name__)

_FILES_PER_TASK = 16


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
    for name in groups:
        if problem := naming_problem(name):
            raise InputError(f"{problem} Change --slide-id.")
    records = manifest_records(manifest, columns, groups)
    side = commonest_side(files)
    scale = Scale(patch_size or side, mpp if mpp is None or not patch_size else mpp * side / patch_size)
    settings = asdict(scale) | {"compression": compression, "source": "patches", "slides_known": slide_id is not None}
    store = Store.create(out, settings, groups, overwrite)
    stamps = {name: _stamp(folder, members) for name, members in groups.items()}
    with task("Importing", len(files)) as advance:
        for name, members in groups.items():
            with store.lock(name):
                held = None if overwrite else store.find(name)
                if held is not None and held.attributes["stamp"] != stamps[name]:
                    raise StoreError(f"{out} holds other patches as {name}. Pass --overwrite, or choose another --out.")
                if held is None or not held.is_whole():
                    _write_slide(store, records.get(name, SlideRecord(name)), members, stamps[name], advance)
                elif name in records:
                    held.update(record_attributes(records[name]))
    store.unify_classes()
    store = Store(out)
    _report_duplicates(store, groups)
    log.info("Imported %d patches of %d classes into %s (%s).", len(files), len(store.classes), out, scale)
    if files[0].subset:
        log.info("`wsi-npc split --by folder` keeps the split that the folders give.")
    return store


def _stamp(root: Path, files: list[PatchFile]) -> str:
    stats = ((file.path.relative_to(root).as_posix(), file.path.stat()) for file in files)
    return digest(*((name, stat.st_size, stat.st_mtime_ns) for name, stat in stats))


def _write_slide(store: Store, record: SlideRecord, files: list[PatchFile], stamp: str, advance: Advance) -> None:
    size, compression = store.scale.patch_size, store.settings["compression"]
    hashes: list[int] = []

    def encode(start: int) -> list[tuple[arrays.Chunk, int]]:
        patches = [resized(load_rgb(file.path), size, size) for file in files[start : start + _FILES_PER_TASK]]
        return [(arrays.encode_patch(patch, compression), int(digest(patch.tobytes())[:16], 16)) for patch in patches]

    def chunks() -> Iterator[arrays.Chunk]:
        for encoded in threaded_map(encode, range(0, len(files), _FILES_PER_TASK)):
            for chunk, hashed in encoded:
                hashes.append(hashed)
                yield chunk
            advance(len(encoded))

    classes, labels = np.unique([file.class_name for file in files], return_inverse=True)
    subsets = [SUBSETS.index(file.subset) if file.subset else -1 for file in files]
    with store.draft(record.slide_id) as (folder, attributes):
        attributes["bytes"] = arrays.write_patches(folder / "patches", chunks(), size, compression)
        arrays.write_array(folder / "coords", np.full((len(files), 2), -1, np.int64))
        arrays.write_array(folder / "subset", np.array(subsets, np.int8))
        arrays.write_array(folder / "pixel_hash", np.array(hashes, np.uint64))
        attributes |= record_attributes(record) | write_labels(folder, classes.tolist(), labels)
        attributes |= {"mpp": store.scale.mpp, "source_mpp": store.scale.mpp, "extent": size}
        attributes |= {"stamp": stamp, "fingerprint": digest(sorted(hashes)), "synthetic": False}


def _report_duplicates(store: Store, groups: dict[str, list[PatchFile]]) -> None:
    copies: dict[int, list[tuple[str, PatchFile]]] = {}
    for name, files in groups.items():
        for hashed, file in zip(store.slides[name].array("pixel_hash").tolist(), files, strict=True):
            copies.setdefault(hashed, []).append((name, file))
    spread = [
        same for same in copies.values() if len({(name, file.subset, file.class_name) for name, file in same}) > 1
    ]
    if spread:
        listing = store.path.with_name(f"{store.path.stem}-duplicates.csv")
        rows = [(n, name, file.subset, str(file.path)) for n, same in enumerate(spread) for name, file in same]
        write_atomically(listing, csv_text(("image", "slide_id", "subset", "file"), rows))
        log.warning(
            "Identical images lie under different slides, subsets or classes (%d cases, such as %s and %s). "
            "They can leak between training and test; %s lists the duplicates.",
            *(len(spread), spread[0][0][1].path, spread[0][1][1].path, listing),
        )

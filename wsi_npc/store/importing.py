"""Writing image files into a store."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from wsi_npc.cohort.manifest import SlideRecord
from wsi_npc.errors import StoreError
from wsi_npc.files import csv_text, digest, write_atomically
from wsi_npc.machine import threaded_map
from wsi_npc.ownership import move_aside
from wsi_npc.progress import Advance
from wsi_npc.schema import Stamp
from wsi_npc.settings import SUBSETS
from wsi_npc.store import arrays
from wsi_npc.store.patch_folder import PatchFile, load_rgb
from wsi_npc.store.schema import SlideMetadata
from wsi_npc.store.slide import write_new_slide
from wsi_npc.store.store import Store
from wsi_npc.tiling.resize import resized

log = logging.getLogger(__name__)

_FILES_PER_TASK = 16


def import_group(
    store: Store,
    name: str,
    record: SlideRecord | None,
    root: Path,
    files: list[PatchFile],
    overwrite: bool,
    advance: Advance,
) -> None:
    stamp = _stamp(root, files)
    with store.lock(name):
        held = None if overwrite else store.find(name)
        if held is not None and held.metadata.stamp != stamp:
            raise StoreError(f"{store.path} holds other patches as {name}. Pass --overwrite, or choose another --out.")
        if held is None or not held.is_whole() or not held.has_labels():
            _write_slide(store, record or (held.record if held else SlideRecord(name)), files, stamp, advance)
        elif record:
            held.update(held.metadata.with_record(record))


def _stamp(root: Path, files: list[PatchFile]) -> str:
    stats = ((file.path.relative_to(root).as_posix(), file.path.stat()) for file in files)
    return digest(*((name, stat.st_size, stat.st_mtime_ns) for name, stat in stats))


def _write_slide(store: Store, record: SlideRecord, files: list[PatchFile], stamp: str, advance: Advance) -> None:
    size, compression = store.scale.patch_size, store.settings.compression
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
    with store.draft(record.slide_id) as folder:
        written = arrays.write_patches(folder / "patches", chunks(), size, compression)
        arrays.write_array(folder / "coords", np.full((len(files), 2), -1, np.int64))
        arrays.write_array(folder / "subset", np.array(subsets, np.int8))
        arrays.write_array(folder / "pixel_hash", np.array(hashes, np.uint64))
        metadata = SlideMetadata(
            settings=store.settings,
            slide_id=record.slide_id,
            count=len(files),
            bytes=written,
            stamp=stamp,
            fingerprint=digest(sorted(hashes)),
            mpp=store.scale.mpp,
            source_mpp=store.scale.mpp,
            extent=size,
            made=Stamp.today(),
        )
        write_new_slide(folder, metadata.with_record(record), classes.tolist(), labels)


def report_duplicates(store: Store, groups: dict[str, list[PatchFile]]) -> None:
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
        table = csv_text(("image", "slide_id", "subset", "file"), rows).encode(errors="backslashreplace")
        if listing.exists() and listing.read_bytes() != table:
            move_aside(listing, listing)
        write_atomically(listing, table)
        log.warning(
            "Identical images lie under different slides, subsets or classes (%d cases, such as %s and %s). "
            "They can leak between training and test; %s lists the duplicates.",
            *(len(spread), spread[0][0][1].path, spread[0][1][1].path, listing),
        )

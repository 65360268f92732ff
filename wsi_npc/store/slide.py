"""One slide's group in a store."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from wsi_npc.cohort.manifest import SlideRecord
from wsi_npc.errors import StoreError
from wsi_npc.files import digest
from wsi_npc.geometry import Integers, Pixels
from wsi_npc.store import arrays

if TYPE_CHECKING:
    import dask.array


def record_attributes(record: SlideRecord) -> dict[str, Any]:
    return {"patient_id": record.patient_id, "site": record.site, "diagnosis": record.label}


def write_labels(folder: Path, classes: Sequence[str], labels: Integers) -> dict[str, Any]:
    """Write the labels, and return the attributes that must be written with them."""
    values = labels.astype(np.int16)
    arrays.write_array(folder / "labels", values)
    return {"classes": list(classes), "labels_digest": digest(values.tobytes())}


@dataclass
class StoredSlide:
    """Reads a slide's patches, raising StoreError where the data are damaged."""

    folder: Path
    attributes: dict[str, Any]

    def __len__(self) -> int:
        return int(self.attributes["count"])

    @property
    def record(self) -> SlideRecord:
        return SlideRecord(self.folder.name, *(self.attributes[key] for key in ("patient_id", "diagnosis", "site")))

    @property
    def classes(self) -> list[str]:
        return list(self.attributes["classes"])

    @cached_property
    def labels(self) -> Integers:
        """Indices into `classes`; −1 is unlabelled."""
        values = self.array("labels")
        # Labels and class names are two files, and a run may have been killed between them.
        if digest(values.tobytes()) != self.attributes["labels_digest"]:
            raise arrays.damaged(self.folder / "labels", "does not match its class names")
        return values.astype(np.int64)

    def has_labels(self) -> bool:
        """False after a run was killed while it relabelled this slide."""
        try:
            return len(self.labels) == len(self)
        except StoreError:
            return False

    def array(self, name: str) -> NDArray[Any]:
        """A per-patch array such as `coords`, `tissue` or `blur`."""
        return arrays.read_array(self.folder / name)

    def patch(self, number: int) -> Pixels:
        if not 0 <= number < len(self):
            raise IndexError(f"{self.folder.name} has {len(self)} patches, so there is no patch {number}")
        settings = self.attributes["settings"]
        return arrays.read_patch(self.folder / "patches", number, settings["patch_size"], settings["compression"])

    def patches(self, numbers: Iterable[int]) -> Pixels:
        return np.stack([self.patch(int(number)) for number in numbers])

    def as_dask_array(self) -> "dask.array.Array":
        import dask.array

        size = self.attributes["settings"]["patch_size"]
        numbers = dask.array.arange(len(self), chunks=arrays.SHARD_PATCHES)
        chunks = (numbers.chunks[0], size, size, 3)
        empty = np.empty((0, 0, 0, 0), np.uint8)
        patches: dask.array.Array = numbers.map_blocks(self.patches, new_axis=(1, 2, 3), chunks=chunks, meta=empty)
        return patches

    def is_whole(self) -> bool:
        return bool(arrays.stored_bytes(self.folder / "patches") == self.attributes["bytes"])

    def update(self, attributes: dict[str, Any]) -> None:
        if any(self.attributes.get(key) != value for key, value in attributes.items()):
            self.attributes |= attributes
            self.__dict__.pop("labels", None)
            arrays.write_group(self.folder, self.attributes)

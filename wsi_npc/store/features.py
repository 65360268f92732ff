"""One encoder's features for every patch of a slide: the Zarr array `SLIDE/features/IDENTITY`.

zarr-python writes them. They are read here, because it gives zeros for a missing chunk and cannot read a single row.
"""

import json
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from wsi_npc.errors import InputError, StoreError
from wsi_npc.geometry import Floats, Integers
from wsi_npc.schema import Strict
from wsi_npc.store import arrays

FEATURES = "features"
_MOST_CHUNK_BYTES = 4 << 20
_VALUE = np.dtype("<f4")


class StoredEncoder(Strict):
    """What made some features. The fields from `model` on are a recipe's, and are empty for imported features."""

    identity: str
    name: str
    width: int
    model: list[str] = Field(default_factory=list)
    weights: list[str] = Field(default_factory=list)
    input_size: int | None = None
    inner_stages: bool = False

    def __str__(self) -> str:
        return f"{self.name} with its inner stages" if self.inner_stages else self.name

    @property
    def in_full(self) -> str:
        """For telling apart two of one name."""
        return f"{self}{f' at {self.input_size} px' if self.input_size else ''} ({self.identity})"


class FeatureAttributes(BaseModel):
    """`cut` ties the rows to the patches that they were made from. `source` is the stamp of an imported file."""

    format_version: int = 1
    encoder: StoredEncoder
    precision: str
    cut: str
    source: str | None = None


def write_features(folder: Path, attributes: FeatureAttributes, batches: Iterable[Floats], most: int) -> None:
    """Stream up to `most` rows into a new array."""
    import zarr
    from zarr.codecs import Crc32cCodec

    width = attributes.encoder.width
    chunks = max(1, math.ceil(most * width * _VALUE.itemsize / _MOST_CHUNK_BYTES))
    chunk_rows = max(1, math.ceil(most / chunks))
    array = zarr.create_array(
        folder,
        shape=(0, width),
        chunks=(chunk_rows, width),
        dtype=_VALUE,
        compressors=Crc32cCodec(),
        chunk_key_encoding={"name": "default", "separator": "."},
        attributes=attributes.model_dump(mode="json"),
        config={"write_empty_chunks": True},
    )
    for block in _in_blocks(batches, chunk_rows):
        if not np.isfinite(block).all():
            raise InputError(f"{attributes.encoder.name} gives features that are NaN or infinite. Check its weights.")
        array.append(block)


def _in_blocks(batches: Iterable[Floats], rows: int) -> Iterator[Floats]:
    waiting: list[Floats] = []
    count = 0
    for batch in batches:
        waiting.append(batch)
        count += len(batch)
        if count >= rows:
            whole, rest = np.split(np.concatenate(waiting), [count - count % rows])
            yield whole
            waiting, count = [rest], len(rest)
    if count:
        yield np.concatenate(waiting)


class StoredFeatures:
    """A float32 row for each patch, in the order of the slide's `coords`. Damage raises StoreError."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            metadata = json.loads((folder / arrays.METADATA).read_bytes())
            attributes = FeatureAttributes.model_validate(metadata["attributes"])
            self._count = int(metadata["shape"][0])
            self._chunk_rows = int(metadata["chunk_grid"]["configuration"]["chunk_shape"][0])
        except (FileNotFoundError, NotADirectoryError, LookupError, TypeError, ValueError, ValidationError) as error:
            raise self._damaged("has no readable attributes") from error
        self.encoder, self.precision, self.cut = attributes.encoder, attributes.precision, attributes.cut
        self.source = attributes.source
        self._row_bytes = self.encoder.width * _VALUE.itemsize
        self._chunks = range(math.ceil(self._count / self._chunk_rows))
        self._checked: set[int] = set()

    def __len__(self) -> int:
        return self._count

    def is_whole(self) -> bool:
        """By the sizes of its files. Their checksums are tested when they are read."""
        size = self._chunk_rows * self._row_bytes + arrays.CHECKSUM_BYTES
        return all(path.is_file() and path.stat().st_size == size for path in map(self._path, self._chunks))

    def batches(self) -> Iterator[Floats]:
        """All rows, a few megabytes at a time. The arrays are read-only."""
        return map(self._read_chunk, self._chunks)

    def read(self) -> Floats:
        return np.concatenate([np.empty((0, self.encoder.width), np.float32), *self.batches()])

    def take(self, rows: Integers) -> Floats:
        """Some rows, in any order. A chunk is read whole only the first time, to check it."""
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(self):
            raise IndexError(f"{self.folder} has only {len(self)} rows")
        features = np.empty((len(rows), self.encoder.width), np.float32)
        chunks, offsets = np.divmod(rows, self._chunk_rows)
        for chunk in np.unique(chunks).tolist():
            places = np.flatnonzero(chunks == chunk)
            if chunk not in self._checked:
                features[places] = self._read_chunk(chunk)[offsets[places]]
                continue
            with self._path(chunk).open("rb", buffering=0) as file:
                for place in places:
                    file.seek(int(offsets[place]) * self._row_bytes)
                    if file.readinto(features[place].data) != self._row_bytes:
                        raise self._damaged("was cut short while it was being read")
        return features

    def _path(self, chunk: int) -> Path:
        return self.folder / f"c.{chunk}.0"

    def _read_chunk(self, chunk: int) -> Floats:
        size = self._chunk_rows * self._row_bytes
        try:
            with self._path(chunk).open("rb") as file:
                data, checksum = file.read(size), file.read()
        except FileNotFoundError as error:
            raise self._damaged("is incomplete") from error
        if len(data) != size or arrays.checksum(data) != checksum:
            raise self._damaged("fails its checksum")
        self._checked.add(chunk)
        rows: Floats = np.frombuffer(data, _VALUE).reshape(self._chunk_rows, -1)
        return rows[: len(self) - chunk * self._chunk_rows]

    def _damaged(self, problem: str) -> StoreError:
        return StoreError(
            f"The store is damaged: {self.folder} {problem}. Delete that folder, then embed or import the slide again."
        )

"""Writing one feature file into a store."""

import logging
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wsi_npc.batch.runner import Work
from wsi_npc.cohort.manifest import SlideRecord
from wsi_npc.errors import InputError, SlideError
from wsi_npc.files import digest
from wsi_npc.geometry import Integers
from wsi_npc.schema import Stamp
from wsi_npc.slides.naming import naming_problem
from wsi_npc.store import arrays
from wsi_npc.store.features import FEATURES, FeatureAttributes, StoredEncoder, StoredFeatures, write_features
from wsi_npc.store.hdf5.reading import FeatureFile, grid_step, open_feature_file
from wsi_npc.store.schema import SlideMetadata
from wsi_npc.store.slide import StoredSlide, write_new_slide
from wsi_npc.store.store import Store

log = logging.getLogger(__name__)

_MOST_CELLS = 50_000_000


@dataclass(frozen=True)
class ImportJob:
    """`record` is the slide's row of a manifest. A slide that is held gains this encoder's features beside others."""

    store: Store
    slide_id: str
    path: Path
    encoder: StoredEncoder
    record: SlideRecord | None
    overwrite: bool

    def lock(self) -> AbstractContextManager[None]:
        return self.store.lock(self.slide_id)

    def _stamp(self) -> str:
        stat = self.path.stat()
        return digest(stat.st_size, stat.st_mtime_ns)

    def _is_imported(self, held: StoredSlide | None) -> bool:
        features = None if held is None or self.overwrite else held.features(self.encoder.identity)
        return features is not None and features.source == self._stamp()

    def work_left(self) -> Work:
        if problem := naming_problem(self.slide_id):
            raise SlideError(f"{problem} Rename {self.path}.")
        held = None if self.overwrite else self.store.find(self.slide_id)
        if held is None or self.store.publisher(self.slide_id).was_interrupted or not self._is_imported(held):
            return Work.ISOLATED
        return Work.NONE if self._with_record(held.metadata) == held.metadata else Work.BOOKKEEPING

    def _with_record(self, metadata: SlideMetadata) -> SlideMetadata:
        return metadata.with_record(self.record) if self.record else metadata

    def run(self) -> None:
        held = self.store.find_if_sound(self.slide_id)
        if held is not None and self._is_imported(held):
            held.update(self._with_record(held.metadata))
            return
        stamp = self._stamp()
        with open_feature_file(self.path) as file:
            metadata, coords = self._describe(file, stamp)
            if held is not None and self._joins(held, file, coords):
                with self.store.feature_draft(held, self.encoder.identity) as folder:
                    self._write(file, folder, held.metadata, stamp)
                held.update(self._with_record(held.metadata))
                return
            with self.store.draft(self.slide_id) as folder:
                self._write(file, folder / FEATURES / self.encoder.identity, metadata, stamp)
                arrays.write_group(folder / FEATURES, {})
                arrays.write_array(folder / "coords", coords)
                write_new_slide(folder, self._with_record(metadata), (), np.full(len(coords), -1))

    def _joins(self, held: StoredSlide, file: FeatureFile, coords: Integers) -> bool:
        """Whether the file's features go into the slide as it is. Only `overwrite` lets it replace anything."""
        same_patches = np.array_equal(held.array("coords"), coords)
        if self.overwrite:
            return same_patches and any(other.identity != self.encoder.identity for other in held.encoders)
        fix = "Choose another --out, or pass --overwrite to replace the slide."
        if not same_patches:
            raise file.error(f"has coordinates that do not match those of {self.slide_id} in {self.store.path}", fix)
        earlier = held.features(self.encoder.identity)
        if earlier is not None and not _are_equal(file, earlier):
            raise InputError(f"{self.store.path} holds other features as {self.slide_id} than {self.path}. {fix}")
        return True

    def _write(self, file: FeatureFile, folder: Path, metadata: SlideMetadata, stamp: str) -> None:
        origin = file.header.origin
        precision = origin.precision if origin else "unknown"
        attributes = FeatureAttributes(encoder=self.encoder, precision=precision, cut=metadata.cut, source=stamp)
        write_features(folder, attributes, file.batches(), file.count)

    def _describe(self, file: FeatureFile, stamp: str) -> tuple[SlideMetadata, Integers]:
        """Coordinates in µm become pixels of the slide where its resolution is known, or else of the patches."""
        header, origin, scale = file.header, file.header.origin, self.store.scale
        source_mpp = (origin and origin.source_mpp) or (self.record and self.record.mpp) or None
        if header.um:
            source_mpp = source_mpp or header.um / scale.patch_size
        coords = file.coords(source_mpp)
        step = origin.stride if origin else grid_step(coords)
        extent = header.extent or step or scale.patch_size
        if header.um and source_mpp and not origin:
            extent = round(header.um / source_mpp)
        stride = min(step or extent, extent)
        if np.prod(np.ptp(coords, axis=0) / stride + 1) > _MOST_CELLS or extent > 64 * stride:
            raise file.error(f"has coordinates that do not lie on a slide's grid of {extent} px patches")
        if scale.mpp and not source_mpp:
            source_mpp = scale.mpp * scale.patch_size / extent
        checksums = (arrays.checksum(batch.tobytes()) for batch in file.batches())
        fingerprint = digest(coords.tobytes(), *checksums)
        if origin and not file.is_as_exported():
            log.warning("%s was changed after its export, so its features may not be %s's.", self.path, origin.encoder)
        metadata = SlideMetadata(
            settings=self.store.settings,
            slide_id=self.slide_id,
            count=len(coords),
            bytes=0,
            has_pixels=False,
            stamp=stamp,
            fingerprint=origin.fingerprint if origin else fingerprint,
            mpp=scale.mpp or (source_mpp and source_mpp * extent / scale.patch_size),
            source_mpp=source_mpp,
            extent=extent,
            stride=stride,
            synthetic=bool(origin and origin.synthetic),
            made=Stamp.today(),
        )
        return metadata, coords


def _are_equal(file: FeatureFile, stored: StoredFeatures) -> bool:
    start = 0
    for batch in file.batches():
        if not np.array_equal(batch, stored.take(np.arange(start, start + len(batch)))):
            return False
        start += len(batch)
    return True

"""An encoder's part of `embed`, for a slide that is being cut and for one that is in the store."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wsi_npc.batch.runner import Work
from wsi_npc.geometry import Floats, Pixels
from wsi_npc.inference.embedding import embed_stored, lacking
from wsi_npc.models.familiarity import hues_of
from wsi_npc.progress import task
from wsi_npc.runtimes.embedder import Embedder, EncoderRequest, shared_embedder
from wsi_npc.settings import Precision
from wsi_npc.store import arrays
from wsi_npc.store.contents import Reopen, require_all_read
from wsi_npc.store.features import FEATURES, FeatureAttributes, StoredEncoder, write_features
from wsi_npc.store.slide import StoredSlide
from wsi_npc.store.store import Store
from wsi_npc.tiling.stream import PatchStream


@dataclass(frozen=True)
class FeatureContents:
    request: EncoderRequest
    encoder: StoredEncoder
    precision: Precision
    device: str

    @property
    def embedder(self) -> Embedder:
        return shared_embedder(self.request, self.encoder.identity, self.precision, self.device)

    def gives(self, encoder: StoredEncoder) -> bool:
        return encoder.identity == self.encoder.identity

    def is_in(self, slide: StoredSlide) -> bool:
        """Features of a lower precision do not count where fp32 is asked for."""
        found = slide.features(self.encoder.identity)
        return found is not None and (self.precision != "fp32" or found.precision == "fp32")

    def write(self, stream: PatchStream, draft: Path, slide_id: str, cut: str) -> None:
        hues = self._write(stream, draft / FEATURES / self.encoder.identity, slide_id, cut)
        arrays.write_group(draft / FEATURES, {})
        arrays.write_array(draft / "hues", hues)

    def add_to(self, store: Store, slide: StoredSlide, reopen: Reopen) -> None:
        if slide.has_pixels:
            self.add_from_pixels(store, slide)
            return
        with reopen() as stream, store.feature_draft(slide, self.encoder.identity) as folder:
            self._write(stream, folder, slide.folder.name, slide.metadata.cut)
            require_all_read(stream)

    def add_from_pixels(self, store: Store, slide: StoredSlide) -> None:
        with task(slide.folder.name, len(slide)) as advance:
            embed_stored(store, slide, self.embedder, self.encoder, advance)

    def _write(self, stream: PatchStream, folder: Path, slide_id: str, cut: str) -> Floats:
        """Returns the patches' hues."""
        count, hues = len(stream.plan.coords), [np.empty((0, 3), np.float32)]
        extract = self.embedder.extractor(count, stream.read)

        def embed(patches: Pixels) -> tuple[Floats, Floats]:
            return extract(patches), hues_of(patches)

        def batches() -> Iterator[Floats]:
            for features, batch_hues in stream.map(embed, slide_id, self.embedder.batch_size):
                hues.append(batch_hues)
                yield features

        attributes = FeatureAttributes(encoder=self.encoder, precision=extract.precision, cut=cut)
        write_features(folder, attributes, batches(), count)
        return np.concatenate(hues)


@dataclass(frozen=True)
class StoredEmbedJob:
    """Features from the pixels in a store, with no need for the slide's file."""

    store: Store
    slide_id: str
    contents: FeatureContents
    overwrite: bool

    def lock(self) -> AbstractContextManager[None]:
        return self.store.lock(self.slide_id)

    def work_left(self) -> Work:
        slide, encoder = self.store.find(self.slide_id), self.contents.encoder
        if slide is None:
            return Work.NONE
        lacking(self.store, [slide], encoder.identity, encoder.in_full)
        if self.contents.is_in(slide) and not self.overwrite:
            return Work.NONE
        slide.require_pixels()
        return Work.ISOLATED

    def run(self) -> None:
        slide = self.store.find(self.slide_id)
        assert slide is not None
        self.contents.add_from_pixels(self.store, slide)

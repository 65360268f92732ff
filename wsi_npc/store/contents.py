"""What a store keeps of a slide's patches: their pixels, or an encoder's features."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Protocol

from wsi_npc.errors import SlideError
from wsi_npc.settings import Compression
from wsi_npc.store import arrays
from wsi_npc.store.features import StoredEncoder
from wsi_npc.store.slide import StoredSlide
from wsi_npc.store.store import Store
from wsi_npc.tiling.stream import PatchStream

# Opens the slide again, for a stream of exactly the patches that the store has of it.
Reopen = Callable[[], AbstractContextManager[PatchStream]]


class Contents(Protocol):
    """It is pickled along with its job."""

    def gives(self, encoder: StoredEncoder) -> bool: ...

    def is_in(self, slide: StoredSlide) -> bool: ...

    def write(self, stream: PatchStream, draft: Path, slide_id: str, cut: str) -> None:
        """Into the draft of a slide that is being cut."""

    def add_to(self, store: Store, slide: StoredSlide, reopen: Reopen) -> None:
        """Leaves the rest of the slide as it is. Hold the slide's lock."""


@dataclass(frozen=True)
class PixelContents:
    compression: Compression

    def gives(self, encoder: StoredEncoder) -> bool:
        return False

    def is_in(self, slide: StoredSlide) -> bool:
        return slide.has_pixels

    def write(self, stream: PatchStream, draft: Path, slide_id: str, cut: str) -> None:
        self._write(stream, draft / "patches", slide_id)

    def add_to(self, store: Store, slide: StoredSlide, reopen: Reopen) -> None:
        with reopen() as stream, store.member_draft(slide, "patches") as folder:
            self._write(stream, folder, slide.folder.name)
            require_all_read(stream)
        stored_bytes = arrays.stored_bytes(slide.folder / "patches")
        slide.update(slide.metadata.model_copy(update={"has_pixels": True, "bytes": stored_bytes}))

    def _write(self, stream: PatchStream, folder: Path, slide_id: str) -> None:
        batches = stream.map(lambda batch: [arrays.encode_patch(patch, self.compression) for patch in batch], slide_id)
        arrays.write_patches(folder, chain.from_iterable(batches), stream.plan.patch_size, self.compression)


def require_all_read(stream: PatchStream) -> None:
    """Rows that are added to a slide must be those of its coordinates."""
    if len(stream.unread):
        raise SlideError(stream.damage_report())

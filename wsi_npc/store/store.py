"""A patch store: a Zarr group per slide, all cut with the same settings."""

import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from wsi_npc.cohort.names import id_key, spellings
from wsi_npc.errors import StoreError
from wsi_npc.files import digest, locked, published_folder, refuse_foreign_folder, workspace_of
from wsi_npc.geometry import Integers
from wsi_npc.settings import Scale, StrPath
from wsi_npc.store import arrays
from wsi_npc.store.slide import StoredSlide, write_labels

FORMAT_VERSION = 1


class Store:
    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        if not (self.path / arrays.METADATA).is_file():
            raise StoreError(f"There is no patch store at {path}. Make one with `wsi-npc tile` or `wsi-npc import`.")
        attributes = arrays.read_metadata(self.path).get("attributes", {})
        if "format_version" not in attributes or "settings" not in attributes:
            raise StoreError(f"{path} was not made by wsi-npc. Make a store with `wsi-npc tile` or `wsi-npc import`.")
        if attributes["format_version"] != FORMAT_VERSION:
            raise StoreError(f"{path} was written by a newer wsi-npc. Upgrade wsi-npc to read it.")
        self.settings: dict[str, Any] = attributes["settings"]

    @classmethod
    def create(cls, path: Path, settings: dict[str, Any], slide_ids: Collection[str], overwrite: bool) -> "Store":
        """Open or make a store that will take these slides, cut with these settings."""
        refuse_foreign_folder(path, arrays.METADATA, "a patch store")
        with locked(workspace_of(path), "/"):
            if (path / arrays.METADATA).exists():
                store = cls(path)
                store._refuse_case_twins(slide_ids)
                if store.settings == settings:
                    return store
                store._empty_for(settings, slide_ids, overwrite)
            arrays.write_group(path, {"format_version": FORMAT_VERSION, "settings": settings})
        return cls(path)

    def _refuse_case_twins(self, slide_ids: Collection[str]) -> None:
        held = {id_key(name): name for name in self.slide_ids()}
        for name in slide_ids:
            if held.get(id_key(name), name) != name:
                raise StoreError(f"{self.path} holds {held[id_key(name)]}, which is the same ID as {name}. Rename one.")

    def _empty_for(self, settings: dict[str, Any], slide_ids: Collection[str], overwrite: bool) -> None:
        held = self.slide_ids()
        changes = [
            f"{key} {self.settings.get(key)}, not {new}"
            for key, new in settings.items()
            if self.settings.get(key) != new
        ]
        conflict = f"{self.path} was made with other settings ({'; '.join(changes)})."
        if held and not overwrite:
            raise StoreError(f"{conflict} Choose another --out, or pass --overwrite to replace it.")
        if others := sorted(set(held) - set(slide_ids)):
            raise StoreError(
                f"{conflict} It holds {len(others)} slides that this run would lose, such as {others[0]}. "
                "Choose another --out, or name all of its slides."
            )
        for name in held:
            bin_folder = workspace_of(self.path) / digest(name)
            shutil.rmtree(bin_folder, ignore_errors=True)
            shutil.rmtree((self.path / name).rename(bin_folder))

    @property
    def scale(self) -> Scale:
        return Scale(self.settings["patch_size"], self.settings["mpp"], self.settings["objective"])

    @property
    def slides_known(self) -> bool:
        """False for patches imported without slide IDs, whose groups are mere containers."""
        return bool(self.settings.get("slides_known", True))

    def slide_ids(self) -> list[str]:
        return sorted(entry.name for entry in self.path.glob("[!.]*") if entry.is_dir())

    def find(self, slide_id: str) -> StoredSlide | None:
        folder = self.path / slide_id
        if not folder.is_dir():
            return None
        attributes = arrays.read_metadata(folder).get("attributes", {})
        if attributes.get("settings") != self.settings:
            raise arrays.damaged(folder, "was cut with other settings than the rest")
        return StoredSlide(folder, attributes)

    @cached_property
    def slides(self) -> dict[str, StoredSlide]:
        return {name: slide for name in self.slide_ids() if (slide := self.find(name)) is not None}

    @cached_property
    def classes(self) -> list[str]:
        """The classes of all slides, in one spelling each."""
        return sorted(spellings(name for slide in self.slides.values() for name in slide.classes).values())

    def labels(self, slide: StoredSlide, classes: Sequence[str] | None = None) -> Integers:
        """A slide's labels as indices into `classes` (the store's by default); other classes become −1."""
        numbers = {id_key(name): number for number, name in enumerate(self.classes if classes is None else classes)}
        return np.array([numbers.get(id_key(name), -1) for name in slide.classes] + [-1], np.int64)[slide.labels]

    def lock(self, slide_id: str) -> AbstractContextManager[None]:
        return locked(workspace_of(self.path), slide_id)

    @contextmanager
    def draft(self, slide_id: str) -> Iterator[tuple[Path, dict[str, Any]]]:
        """Yield a folder and attributes to fill; they become the slide in one rename. Hold the slide's lock."""
        attributes = {"format_version": FORMAT_VERSION, "slide_id": slide_id, "settings": self.settings}
        with published_folder(self.path / slide_id, workspace_of(self.path) / digest(slide_id)) as folder:
            yield folder, attributes
            attributes["count"] = arrays.read_metadata(folder / "patches")["shape"][0]
            arrays.write_group(folder, attributes)
            if Store(self.path).settings != self.settings:
                raise StoreError(f"Another run replaced {self.path} with other settings. Choose another --out.")

    def unify_classes(self) -> None:
        """Give every slide the same class list, so that labels read with plain Zarr mean the same everywhere."""
        with locked(workspace_of(self.path), "/"):
            store = Store(self.path)
            for name in [name for name, slide in store.slides.items() if slide.classes != store.classes]:
                with store.lock(name):
                    slide = store.find(name)
                    # A run beside this one may have added a class since; it will unify them when it ends.
                    if slide is not None and set(map(id_key, slide.classes)) <= set(map(id_key, store.classes)):
                        slide.update(write_labels(slide.folder, store.classes, store.labels(slide)))

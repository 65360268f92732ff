"""The labelled patches of a subset, across slides, as one indexable sequence."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from wsi_npc.errors import InputError
from wsi_npc.geometry import Integers, Pixels
from wsi_npc.store.slide import StoredSlide
from wsi_npc.store.store import Store
from wsi_npc.tiling.resize import resize_into

Members = Mapping[str, Integers | None]


class PatchSet:
    """`patch_set[i]` is (pixels, label), so this also serves as a PyTorch dataset.

    `members` maps slide IDs to patch numbers, or to None for a whole slide; by default it is the whole store.
    With `unlabelled`, patches without a label are there too, as −1.
    """

    def __init__(
        self,
        store: Store,
        members: Members | None = None,
        classes: Sequence[str] | None = None,
        unlabelled: bool = False,
    ) -> None:
        self.classes = list(store.classes if classes is None else classes)
        self.size = store.scale.patch_size
        self.slides: list[StoredSlide] = []
        columns = [np.empty((3, 0), np.int64)]
        for name, chosen in sorted((dict.fromkeys(store.slides) if members is None else members).items()):
            slide = store.slides[name]
            labels = store.labels(slide, self.classes)
            numbers = np.arange(len(slide)) if chosen is None else np.unique(chosen)
            if len(numbers) and numbers[-1] >= len(slide):
                raise InputError(f"The split names patch {numbers[-1]} of {name}, which has {len(slide)}. Split again.")
            numbers = numbers if unlabelled else numbers[labels[numbers] >= 0]
            if len(numbers):
                columns.append(np.stack([np.full_like(numbers, len(self.slides)), numbers, labels[numbers]]))
                self.slides.append(slide)
        self.slide_index, self.patch_number, self.labels = np.concatenate(columns, axis=1)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Pixels, int]:
        return self.read([index])[0], int(self.labels[index])

    def read(self, indices: Iterable[int], size: int | None = None) -> Pixels:
        chosen, size = list(indices), size or self.size
        patches = np.empty((len(chosen), size, size, 3), np.uint8)
        for index, out in zip(chosen, patches, strict=True):
            resize_into(self.slides[self.slide_index[index]].patch(int(self.patch_number[index])), out)
        return patches

    def present_classes(self) -> list[str]:
        return [self.classes[label] for label in np.unique(self.labels)]

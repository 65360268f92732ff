"""The labelled patches of a subset, across slides, as one indexable sequence."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from wsi_npc.errors import InputError, StoreError
from wsi_npc.geometry import Floats, Integers, Pixels
from wsi_npc.store.features import StoredFeatures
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
        self.store = store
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

    @property
    def slide_ids(self) -> list[str]:
        return [slide.folder.name for slide in self.slides]

    def by_slide(self, indices: Integers) -> Iterator[tuple[StoredSlide, Integers, Integers]]:
        """Each slide among these patches, with its places in `indices` and its own numbers for them."""
        order = np.argsort(self.slide_index[indices], kind="stable")
        owners, starts = np.unique(self.slide_index[indices][order], return_index=True)
        for owner, places in zip(owners, np.split(order, starts[1:]), strict=False):
            yield self.slides[owner], places, self.patch_number[indices[places]]

    def present_classes(self) -> list[str]:
        return [self.classes[label] for label in np.unique(self.labels)]


class FeatureSet:
    """One encoder's stored features for the patches of a PatchSet."""

    def __init__(self, patches: PatchSet, identity: str, width: int) -> None:
        self.patches, self.width = patches, width
        self._features: dict[str, StoredFeatures] = {}
        for slide in patches.slides:
            features = slide.features(identity)
            if features is None:
                raise StoreError(f"{slide.folder} has no features from encoder {identity}. Run `wsi-npc embed`.")
            self._features[slide.folder.name] = features

    def read(self, indices: Integers) -> Floats:
        features = np.empty((len(indices), self.width), np.float32)
        for slide, places, numbers in self.patches.by_slide(indices):
            features[places] = self._features[slide.folder.name].take(numbers)
        return features

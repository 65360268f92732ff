"""Finding feature files, and keeping those of other encoders and scales from joining them."""

import logging
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from wsi_npc.cohort.names import id_key, listing, slide_id_from
from wsi_npc.errors import InputError, SlideError
from wsi_npc.progress import task
from wsi_npc.settings import MPP_TIMES_OBJECTIVE, Scale
from wsi_npc.store.features import StoredEncoder
from wsi_npc.store.hdf5.reading import UNNAMED, Header, NoFeaturesError, open_feature_file
from wsi_npc.store.store import Store

log = logging.getLogger(__name__)

_SUFFIXES = (".h5", ".hdf5")
_CLAM_PATCH_SIZE = 256
_SAME_MPP, _NOMINAL = 0.01, 0.2


@dataclass(frozen=True)
class FoundFile:
    """`header` is the reason where the file cannot be read."""

    path: Path
    header: Header | SlideError

    @property
    def slide_id(self) -> str:
        return slide_id_from(self.path.stem).strip()


def feature_files(folder: Path) -> list[Path]:
    """In a folder and its subfolders, or the one file that is named. TRIDENT's whole-slide features are passed over."""
    if folder.is_file():
        return [folder] if folder.suffix.lower() in _SUFFIXES else []
    found = (path for path in folder.rglob("*") if path.suffix.lower() in _SUFFIXES and path.is_file())
    passed_over = (".", "slide_features_")
    return sorted(p for p in found if not any(part.startswith(passed_over) for part in p.relative_to(folder).parts))


def read_folders(root: Path) -> list[list[FoundFile]]:
    """The files of each folder that has features."""
    paths = feature_files(root)
    folders: dict[Path, list[FoundFile]] = {}
    with task("Reading headers", len(paths)) as advance:
        for path in paths:
            folders.setdefault(path.parent, []).append(FoundFile(path.absolute(), _header_of(path)))
            advance(1)
    groups = [files for files in folders.values() if not all(isinstance(f.header, NoFeaturesError) for f in files)]
    if not groups:
        raise InputError(f"No .h5 file in {root} has `features` or `feats`. Name the folder of the feature files.")
    for files in groups:
        counts = Counter(id_key(file.slide_id) for file in files)
        if twins := [file.path for file in files if counts[id_key(file.slide_id)] > 1]:
            raise InputError(f"These files have the same slide ID: {listing(twins)}. Rename one.")
    return groups


def _header_of(path: Path) -> Header | SlideError:
    try:
        with open_feature_file(path) as file:
            return file.header
    except SlideError as error:
        return error
    except OSError as error:
        return SlideError(f"{path} cannot be read ({error.strerror}). Put that right and run the command again.")


def common_scale(headers: Collection[Header], patch_size: int | None, mpp: float | None, held: Scale | None) -> Scale:
    """What most files state, completed by the options. CLAM's files state nothing."""
    stated = Counter(header.scale for header in headers if header.scale)
    if held and (not stated or any(_agree(held, scale) for scale in stated)) and not (patch_size or mpp):
        return held
    if not stated:
        return Scale(patch_size or _CLAM_PATCH_SIZE, mpp)
    scale = stated.most_common(1)[0][0]
    size = patch_size or scale.patch_size
    wanted = Scale(size, mpp) if mpp else replace(scale, patch_size=size)
    if not _agree(wanted, scale):
        raise InputError(f"The files have patches of {scale}, not {wanted}. Leave out --mpp and --patch-size.")
    return wanted


def _agree(ours: Scale, stated: Scale) -> bool:
    """An objective is a label, which stands for the usual resolution only roughly."""
    if ours.patch_size != stated.patch_size or not stated.known:
        return ours.patch_size == stated.patch_size
    if ours.mpp and stated.mpp:
        return abs(ours.mpp / stated.mpp - 1) <= _SAME_MPP
    if ours.mpp and stated.objective:
        return abs(ours.mpp * stated.objective / MPP_TIMES_OBJECTIVE - 1) <= _NOMINAL
    return ours == stated


class Gate:
    """Admits one folder's files to a store."""

    def __init__(self, store: Store, files: list[FoundFile], given_name: str | None) -> None:
        self._store, self._given_name = store, given_name
        headers = [file.header for file in files if isinstance(file.header, Header)]
        encoders = [header.encoder(given_name) for header in headers]
        self._held_ids = set(store.slide_ids())
        self._held = {encoder.identity: encoder for encoder, _ in store.encoders()}
        counts = Counter(encoder.identity for encoder in encoders)
        self._usual = max(encoders, key=lambda e: (counts[e.identity], e.identity in self._held), default=None)

    def encoder_of(self, file: FoundFile) -> StoredEncoder:
        """Raises SlideError for a file that cannot be read, or would mix encoders or scales."""
        if isinstance(file.header, SlideError):
            raise file.header
        encoder, stated, store = file.header.encoder(self._given_name), file.header.scale, self._store
        fix = "Features of different encoders or scales cannot be mixed. Import it into another store with --out."
        if stated and not _agree(store.scale, stated):
            raise SlideError(f"{file.path} has patches of {stated}, and the others have {store.scale}. {fix}")
        assert self._usual is not None
        others = [self._usual]
        if encoder.identity == self._usual.identity and self._held and file.slide_id not in self._held_ids:
            others = list(self._held.values())
        if encoder.identity not in [other.identity for other in others]:
            theirs = listing(f"{other.width} from {other}" for other in others)
            raise SlideError(
                f"{file.path} has {encoder.width} features from {encoder}, and the other slides have {theirs}. {fix}"
            )
        return encoder


def refuse_unnamed_strangers(store: Store, files: Collection[FoundFile], given_name: str | None) -> None:
    """Nothing shows whether two folders of files that name no encoder came from the same one."""
    unnamed = [file for file in files if isinstance(file.header, Header) and not file.header.encoder_name]
    if given_name or not unnamed:
        return
    is_same_folder = not set(store.slide_ids()).isdisjoint(file.slide_id for file in files)
    if not is_same_folder and any(encoder.name == UNNAMED for encoder, _ in store.encoders()):
        raise InputError(
            f"Neither {unnamed[0].path} nor the features in {store.path} name their encoder. If the same one made "
            f"them, at the same scale, pass --encoder {UNNAMED}. If not, choose another --out."
        )
    log.info("The files name no encoder. Name it with --encoder, so that its features are never mixed with another's.")

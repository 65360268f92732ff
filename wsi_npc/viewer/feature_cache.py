"""Each slide's features, computed on first need and kept in the results folder's workspace."""

from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.numpy

from wsi_npc.batch.isolation import Failure
from wsi_npc.errors import InputError
from wsi_npc.files import content_digest, digest, write_atomically
from wsi_npc.geometry import Floats, Integers
from wsi_npc.results.features import patch_features
from wsi_npc.results.folder import Results
from wsi_npc.results.schema import Summary
from wsi_npc.runtimes.predictor import shared_predictor
from wsi_npc.viewer.background import Background
from wsi_npc.viewer.catalogue import Catalogue

_PATIENCE = 0.5  # seconds that a request waits, before the page is told to ask again


class NotReadyError(Exception):
    """The work has begun. The message says what it is."""


@dataclass(frozen=True)
class Model:
    folder: Path
    identity: str


@dataclass(frozen=True)
class SlideFeatures:
    """Rows in the order of the result's."""

    coords: Integers
    features: Floats


def outcome_of(future: Future[Any], doing: str) -> Any:
    if not wait([future], _PATIENCE).done:
        raise NotReadyError(doing)
    return future.result()


class FeatureCache:
    def __init__(self, catalogue: Catalogue, background: Background) -> None:
        self._catalogue, self._background = catalogue, background

    def path(self, summary: Summary, model: Model) -> Path:
        patches = summary.model_dump(mode="json", include={"inputs", "settings", "grid", "patches", "format_version"})
        name = f"{digest(summary.slide_id)}-{content_digest([model.identity, patches])}"
        return self._catalogue.workspace / "features" / name

    def start(self, summary: Summary, model: Model, urgent: bool) -> Future[Any]:
        path = self.path(summary, model)
        future = self._background.submit(path, partial(_compute, self._catalogue.folder, summary, model, path), urgent)
        if future.done() and future.result() is None:  # the file may be deleted, and then has to be made again
            self._background.forget(path)
        return future

    def require(self, summary: Summary, model: Model) -> Path:
        """Raises NotReadyError until the file is there. After a failure, the next call tries again."""
        path = self.path(summary, model)
        if not path.exists():
            doing = f"Reading the {summary.patches:,} patches of {summary.slide_id}, which is needed only once…"
            failure = outcome_of(self.start(summary, model, urgent=True), doing)
            self._background.forget(path)
            if isinstance(failure, Failure):
                raise InputError(failure.reason)
            if not path.exists():  # someone has cleared the cache
                raise NotReadyError(doing)
        return path


def read_features(path: Path) -> SlideFeatures:
    try:
        return SlideFeatures(**safetensors.numpy.load(path.read_bytes()))
    except safetensors.SafetensorError as error:
        path.unlink()
        raise NotReadyError("Some saved features were damaged, and are being made again…") from error


def _compute(folder: Path, summary: Summary, model: Model, path: Path) -> None:
    coords = Results(folder).result(summary).coords
    features = patch_features(summary, coords, shared_predictor(model.folder, model.identity, "auto", "auto"))
    for earlier in path.parent.glob(f"{digest(summary.slide_id)}-*"):
        earlier.unlink(missing_ok=True)
    write_atomically(path, safetensors.numpy.save({"coords": coords.copy(), "features": features}))

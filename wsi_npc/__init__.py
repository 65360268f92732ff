"""From whole-slide images to heatmaps and calls that a pathologist can check. For research, not diagnosis.

Names are imported on first use, so that `wsi-npc --help` and the commands that need no torch start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from wsi_npc.errors import InputError, LeakError, SlideError, StoreError, WsiNpcError
from wsi_npc.settings import Compute, Labelling, Scale, Scoring, Selection
from wsi_npc.version import __version__

if TYPE_CHECKING:
    from wsi_npc.api.adapting import adapt
    from wsi_npc.api.calibrating import calibrate
    from wsi_npc.api.classifying import classify
    from wsi_npc.api.demonstrating import demo
    from wsi_npc.api.describing import info
    from wsi_npc.api.embedding import embed
    from wsi_npc.api.evaluating import evaluate
    from wsi_npc.api.explaining import explain
    from wsi_npc.api.fetching import fetch_encoder
    from wsi_npc.api.importing import import_features, import_patches
    from wsi_npc.api.model_importing import import_model
    from wsi_npc.api.notebook import open_slide
    from wsi_npc.api.profiling import profile
    from wsi_npc.api.splitting import split
    from wsi_npc.api.tiling import tile
    from wsi_npc.api.training import train
    from wsi_npc.store.patch_set import PatchSet
    from wsi_npc.store.store import Store
    from wsi_npc.studies.running import run_study
    from wsi_npc.viewer.server import view

__all__ = [
    "Compute",
    "InputError",
    "Labelling",
    "LeakError",
    "PatchSet",
    "Scale",
    "Scoring",
    "Selection",
    "SlideError",
    "Store",
    "StoreError",
    "WsiNpcError",
    "__version__",
    "adapt",
    "calibrate",
    "classify",
    "demo",
    "embed",
    "evaluate",
    "explain",
    "fetch_encoder",
    "import_features",
    "import_model",
    "import_patches",
    "info",
    "open_slide",
    "profile",
    "run_study",
    "split",
    "tile",
    "train",
    "view",
]

_HOMES = {
    "PatchSet": "store.patch_set",
    "Store": "store.store",
    "adapt": "api.adapting",
    "calibrate": "api.calibrating",
    "classify": "api.classifying",
    "demo": "api.demonstrating",
    "embed": "api.embedding",
    "evaluate": "api.evaluating",
    "explain": "api.explaining",
    "fetch_encoder": "api.fetching",
    "import_features": "api.importing",
    "import_model": "api.model_importing",
    "import_patches": "api.importing",
    "info": "api.describing",
    "open_slide": "api.notebook",
    "profile": "api.profiling",
    "run_study": "studies.running",
    "split": "api.splitting",
    "tile": "api.tiling",
    "train": "api.training",
    "view": "viewer.server",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

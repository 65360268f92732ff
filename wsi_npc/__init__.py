"""From whole-slide images to heatmaps and calls that a pathologist can check. For research, not diagnosis.

Names are imported on first use, so that `wsi-npc --help` and the commands that need no torch start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from wsi_npc.errors import InputError, LeakError, SlideError, StoreError, WsiNpcError
from wsi_npc.settings import Compute, Labelling, Scale, Selection

if TYPE_CHECKING:
    from wsi_npc.store.patch_set import PatchSet
    from wsi_npc.store.store import Store
    from wsi_npc.workflows.calibrating import calibrate
    from wsi_npc.workflows.classifying import classify
    from wsi_npc.workflows.demonstrating import demo
    from wsi_npc.workflows.describing import info
    from wsi_npc.workflows.evaluating import evaluate
    from wsi_npc.workflows.explaining import explain
    from wsi_npc.workflows.importing import import_patches
    from wsi_npc.workflows.profiling import profile
    from wsi_npc.workflows.splitting import split
    from wsi_npc.workflows.study import run_study
    from wsi_npc.workflows.tiling import tile
    from wsi_npc.workflows.training import train
    from wsi_npc.workflows.viewing import view

__version__ = "0.1.0"
__all__ = [
    "Compute",
    "InputError",
    "Labelling",
    "LeakError",
    "PatchSet",
    "Scale",
    "Selection",
    "SlideError",
    "Store",
    "StoreError",
    "WsiNpcError",
    "calibrate",
    "classify",
    "demo",
    "evaluate",
    "explain",
    "import_patches",
    "info",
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
    "calibrate": "workflows.calibrating",
    "classify": "workflows.classifying",
    "demo": "workflows.demonstrating",
    "evaluate": "workflows.evaluating",
    "explain": "workflows.explaining",
    "import_patches": "workflows.importing",
    "info": "workflows.describing",
    "profile": "workflows.profiling",
    "run_study": "workflows.study",
    "split": "workflows.splitting",
    "tile": "workflows.tiling",
    "train": "workflows.training",
    "view": "workflows.viewing",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

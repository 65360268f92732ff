"""Finding the model in a folder that someone else made."""

from pathlib import Path

from wsi_npc.cohort.names import listing
from wsi_npc.errors import InputError
from wsi_npc.models.model_files import CARD

TORCHSCRIPT = "torchscript_model.pt"


def find_model_file(source: Path) -> Path:
    """`source` is the file or its folder. ONNX is preferred, since it cannot run code."""
    folder = source if source.is_dir() else source.parent
    if not source.exists():
        raise InputError(f"{source} does not exist. Name the folder of a WSInfer model, or an ONNX file.")
    if (folder / CARD).is_file() and (source.is_dir() or source.name == CARD):
        raise InputError(f"{folder} is a wsi-npc model already. Use it with --model {folder}.")
    if source.is_file() and source.suffix.lower() != ".json":
        return source
    graphs = sorted(path for path in folder.glob("[!.]*") if path.suffix.lower() == ".onnx")
    if len(graphs) > 1:
        raise InputError(f"{folder} has several models: {listing(path.name for path in graphs)}. Name one file.")
    if not graphs and not (folder / TORCHSCRIPT).is_file():
        raise InputError(f"{folder} has neither {TORCHSCRIPT} nor an .onnx file. Name the model's file.")
    return graphs[0] if graphs else folder / TORCHSCRIPT

"""The files of a model folder."""

from pathlib import Path

from wsi_npc.files import file_digest

CARD = "model.json"
ENCODER = "encoder.json"  # in place of a card, in the folder of a fetched encoder
WEIGHTS = "weights.safetensors"
ONNX = "model.onnx"
ONNX_DATA = "model.onnx.data"  # only beside a graph whose weights would not fit in one file
FAMILIARITY = "familiarity.safetensors"
RANGES = "ranges.json"


def model_file_digests(folder: Path) -> dict[str, str]:
    """Of the files that decide a model's answers."""
    names = (WEIGHTS, ONNX, ONNX_DATA, FAMILIARITY, RANGES)
    return {name: file_digest(folder / name) for name in names if (folder / name).is_file()}

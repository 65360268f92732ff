"""The files of a model folder."""

import hashlib
from pathlib import Path

CARD = "model.json"
ENCODER = "encoder.json"  # in place of a card, in the folder of a fetched encoder
WEIGHTS = "weights.safetensors"
ONNX = "model.onnx"
ONNX_DATA = "model.onnx.data"  # only beside a graph whose weights would not fit in one file
FAMILIARITY = "familiarity.safetensors"
RANGES = "ranges.json"


def file_digest(path: Path) -> str:
    """Equals `digest(path.read_bytes())`, without holding gigabytes in memory."""
    with path.open("rb") as file:
        length = path.stat().st_size.to_bytes(8)
        return hashlib.file_digest(file, lambda: hashlib.sha256(length)).hexdigest()[:24]


def model_file_digests(folder: Path) -> dict[str, str]:
    """Of the files that decide a model's answers."""
    names = (WEIGHTS, ONNX, ONNX_DATA, FAMILIARITY, RANGES)
    return {name: file_digest(folder / name) for name in names if (folder / name).is_file()}

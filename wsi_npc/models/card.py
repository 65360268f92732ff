"""model.json: everything about a trained model except its weights. Reading it needs no torch."""

import json
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from wsi_npc.cohort.provenance import Provenance
from wsi_npc.errors import InputError
from wsi_npc.files import digest, write_json
from wsi_npc.models.operating_point import OperatingPoint
from wsi_npc.schema import Strict, explain_invalid
from wsi_npc.settings import Scale

FORMAT_VERSION = 1
CARD, WEIGHTS, ONNX, FAMILIARITY = "model.json", "weights.safetensors", "model.onnx", "familiarity.safetensors"
RANGES = "ranges.json"
SYNTHETIC_NOTICE = "The model was trained on synthetic slides. Its results say nothing about real tissue."
DSR_VGG_VARIANTS: dict[str, dict[str, bool]] = {
    "dsr-vgg": {},
    "dsr-vgg-no-shortcut": {"shortcut": False},
    "dsr-vgg-plain-conv": {"separable": False},
}


class Architecture(Strict):
    backbones: list[str]
    hidden: int
    dropout: float
    input_size: int
    hub_configs: dict[str, dict[str, Any]] = {}


class Normalisation(Strict):
    mean: list[float]
    std: list[float]


class Calibration(Strict):
    """Probabilities are softmax(logits / temperature); the label is the largest probability / threshold."""

    temperature: float = Field(default=1.0, gt=0)
    thresholds: list[float] | None = None


class ModelCard(Strict):
    format_version: int = FORMAT_VERSION
    classes: list[str] = Field(min_length=2)
    input_size: int
    patch_size: int
    mpp: float | None
    objective: float | None
    patch_um: float | None
    architecture: Architecture
    normalisation: list[Normalisation]
    parameters: int
    gmac: float
    recipe: dict[str, Any]
    seed: int
    fold: int | None
    calibration: Calibration = Calibration()
    operating_point: OperatingPoint | None = None
    trained_on: Provenance
    synthetic: bool
    training_seconds: float
    run_digest: str
    file_digests: dict[str, str]

    @property
    def scale(self) -> Scale:
        return Scale(self.patch_size, self.mpp, self.objective)

    @property
    def name(self) -> str:
        return " + ".join(self.architecture.backbones)

    @property
    def identity(self) -> str:
        """Changes with anything that changes the model's answers."""
        return digest(self.file_digests, self.classes, self.scale, self.calibration, self.operating_point)[:12]

    def write(self, folder: Path) -> None:
        write_json(folder / CARD, self.model_dump(mode="json"))

    def check_files(self, folder: Path) -> None:
        for name in (ONNX, FAMILIARITY, *self.file_digests.keys() & {RANGES}):
            self.read_file(folder, name)

    def read_file(self, folder: Path, name: str) -> bytes:
        path = folder / name
        if not path.is_file() or digest(data := path.read_bytes()) != self.file_digests.get(name):
            raise InputError(f"{path} is missing, damaged or from another model. Copy the whole model folder again.")
        return data


def read_card(folder: Path) -> ModelCard:
    if not (folder / CARD).is_file():
        raise InputError(
            f"There is no model at {folder}. No carcinoma weights ship with wsi-npc: train a model with "
            "`wsi-npc train`, or name one with --model. `wsi-npc demo` shows the steps."
        )
    try:
        fields = dict(json.loads((folder / CARD).read_bytes()))
        if fields.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
            raise InputError(f"{folder} was written by a newer wsi-npc. Upgrade wsi-npc to use it.")
        return ModelCard.model_validate(fields)
    except (ValueError, TypeError) as error:
        problem = explain_invalid(error) if isinstance(error, ValidationError) else error
        raise InputError(f"{folder / CARD} is damaged ({problem}). Copy the model folder again.") from error

"""Recipes: validated YAML files that say what to train and how."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BeforeValidator, Field, ValidationError, model_validator

from wsi_npc.errors import InputError
from wsi_npc.models.card import DSR_VGG_VARIANTS
from wsi_npc.schema import Strict, explain_invalid
from wsi_npc.settings import StrPath

_LARGEST_OWN_SIZE = 512

Names = Annotated[list[str], BeforeValidator(lambda value: value.split("+") if isinstance(value, str) else value)]
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Share = Annotated[float, Field(ge=0, le=1)]
Strength = Annotated[float, Field(ge=0, le=2)]


class Augmentation(Strict):
    flips: Annotated[Literal["none", "horizontal", "all"], AnyCase] = "none"
    rotation: float = Field(default=0, ge=0, le=180)
    shift: Share = 0
    zoom: Share = 0
    stain: Strength = 0
    contrast: Strength = 0
    saturation: Strength = 0
    blur: Share = 0


class Recipe(Strict):
    """The keys are described in docs/training.md."""

    model: Names = Field(default=["dsr-vgg"], min_length=1, max_length=2)
    pretrained: bool = True
    weights: Names = Field(default_factory=list)
    frozen: bool = False
    hidden: int = Field(default=0, ge=0, le=16_384)
    dropout: float = Field(default=0.2, ge=0, lt=1)
    input_size: int | None = Field(default=None, ge=16, le=1024)

    epochs: int = Field(default=20, ge=1, le=100_000)
    batch_size: int = Field(default=32, ge=2, le=65_536)
    initialisation: Annotated[Literal["random", "pass-through"], AnyCase] = "random"
    optimiser: Annotated[Literal["adamw", "muon"], AnyCase] = "adamw"
    learning_rate: float = Field(default=3e-4, gt=0)
    weight_decay: float = Field(default=1e-4, ge=0)
    schedule: Annotated[Literal["cosine", "warmup-linear"], AnyCase] = "cosine"
    label_smoothing: Share = 0
    small_crop_share: Share = 0
    settled_blocks: int = Field(default=0, ge=0, le=5)
    renormalise: bool = False
    refit_head: bool = False

    weighted_sampling: bool = False
    slide_balance: Share = 0
    class_weights: bool = False
    cut_largest_to: Share | None = None
    grow_smallest_to: Share | None = None
    augment: Augmentation = Augmentation()
    augment_only_grown: bool = False

    fit_temperature: bool = False
    fit_thresholds: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> "Recipe":
        if self.weights and len(self.weights) != len(self.model):
            raise ValueError("`weights` needs one file for each model")
        return self

    @property
    def is_dsr_vgg(self) -> bool:
        return set(self.model) <= set(DSR_VGG_VARIANTS)

    def size_for(self, patch_size: int) -> int:
        """The store's own patch size, unless DSR-VGG cannot take it or a batch would not fit in memory."""
        return self.input_size or (224 if patch_size > _LARGEST_OWN_SIZE else max(patch_size, 64))


def shipped_folder(name: str) -> Path:
    """The wheel carries configs/ and pipelines/ inside the package; a checkout has them beside it."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.parent / name


def find_yaml(name: StrPath, folder: str, kind: str, beside: Path = Path()) -> Path:
    shipped = shipped_folder(folder)
    for path in (beside / name, shipped / f"{name}.yaml", shipped / name, shipped.parent / name):
        if path.is_file():
            return path
    known = ", ".join(sorted(path.stem for path in shipped.glob("*.yaml")))
    raise InputError(f"There is no {kind} {str(name)!r}. Give a YAML file or one of: {known}.")


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        fields = yaml.safe_load(path.read_bytes())
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(fields, dict):
        raise InputError(f"{path} must hold `key: value` lines.")
    return {str(key): value for key, value in fields.items()}


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Apply changes, where `augment.stain: 0` and `augment: {stain: 0}` both change one nested key."""
    result = dict(base)
    for dotted, change in changes.items():
        key, _, rest = dotted.partition(".")
        value = {rest: change} if rest else change
        inner = result.get(key)
        result[key] = merged(inner if isinstance(inner, dict) else {}, value) if isinstance(value, dict) else value
    return result


def _fields(path: Path, chain: tuple[Path, ...] = ()) -> dict[str, Any]:
    if path.resolve() in chain:
        raise InputError(f"{path} extends itself. Rename it, or remove its `extends`.")
    fields = read_yaml(path)
    parent = fields.pop("extends", None)
    inherited = (
        _fields(find_yaml(str(parent), "configs", "recipe", path.parent), (*chain, path.resolve())) if parent else {}
    )
    return merged(inherited, fields)


def load_recipe(
    name: StrPath | Recipe = "default", changes: Mapping[str, Any] | None = None, beside: Path = Path()
) -> Recipe:
    fields = name.model_dump() if isinstance(name, Recipe) else _fields(find_yaml(name, "configs", "recipe", beside))
    try:
        return Recipe.model_validate(merged(fields, changes or {}))
    except ValidationError as error:
        keys = ", ".join(Recipe.model_fields)
        raise InputError(f"The recipe {name} is not valid: {explain_invalid(error)}. Its keys are {keys}.") from error

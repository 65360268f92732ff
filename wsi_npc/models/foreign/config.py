"""WSInfer's config.json, which says what a model's patches and classes are."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator

from wsi_npc.cohort.names import id_key
from wsi_npc.errors import InputError
from wsi_npc.models.architecture import Normalisation
from wsi_npc.schema import Strict, explain_invalid
from wsi_npc.settings import MPP_RANGE, PATCH_SIZE_RANGE

CONFIG = "config.json"


def _square(size: object) -> object:
    if not isinstance(size, list):
        return size
    if len(size) not in (1, 2) or size[0] != size[-1]:
        raise ValueError("patches must stay square")
    return size[0]


def _for_each_colour(values: object) -> object:
    listed = values if isinstance(values, list) else [values]
    return listed * 3 if len(listed) == 1 else listed


Side = Annotated[int, Field(ge=PATCH_SIZE_RANGE[0], le=PATCH_SIZE_RANGE[1])]
_COLOURS = Field(min_length=3, max_length=3)


class ResizeArguments(Strict):
    size: Annotated[Side, BeforeValidator(_square)]
    interpolation: Literal["bilinear", 2] = "bilinear"
    antialias: Literal[True] = True


class NormalizeArguments(Strict):
    mean: Annotated[list[float], _COLOURS, BeforeValidator(_for_each_colour)]
    std: Annotated[list[Annotated[float, Field(gt=0)]], _COLOURS, BeforeValidator(_for_each_colour)]


class Resize(Strict):
    name: Literal["Resize"]
    arguments: ResizeArguments


class ToTensor(Strict):
    name: Literal["ToTensor"]
    arguments: Strict | None = None


class Normalize(Strict):
    name: Literal["Normalize"]
    arguments: NormalizeArguments


class ForeignConfig(BaseModel):
    """Other keys, such as a citation, are passed over."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, str_strip_whitespace=True)

    spec_version: Literal["1.0", 1] = "1.0"
    architecture: str = Field(min_length=1)
    num_classes: int
    class_names: list[Annotated[str, Field(min_length=1)]] = Field(min_length=1)
    patch_size_pixels: Side
    spacing_um_px: float = Field(ge=MPP_RANGE[0], le=MPP_RANGE[1])
    transform: list[Annotated[Resize | ToTensor | Normalize, Field(discriminator="name")]]

    @field_validator("transform")
    @classmethod
    def _in_order(cls, steps: list[Any]) -> list[Any]:
        names = [step.name for step in steps]
        if "ToTensor" not in names or len(set(names)) < len(names):
            raise ValueError("it needs ToTensor, and takes each step once")
        if "Normalize" in names[: names.index("ToTensor")]:
            raise ValueError("Normalize must follow ToTensor")
        return steps

    @model_validator(mode="after")
    def _a_name_for_each_class(self) -> Self:
        if not self.num_classes == len(self.class_names) == len(set(map(id_key, self.class_names))):
            raise ValueError(f"class_names must have a different name for each of the {self.num_classes} classes")
        return self

    @property
    def classes(self) -> list[str]:
        """A model with one output scores its class against everything else."""
        return self.class_names if self.num_classes > 1 else [f"not {self.class_names[0]}", *self.class_names]

    @property
    def input_size(self) -> int:
        sizes = [step.arguments.size for step in self.transform if isinstance(step, Resize)]
        return sizes[0] if sizes else self.patch_size_pixels

    @property
    def normalisation(self) -> Normalisation:
        for step in self.transform:
            if isinstance(step, Normalize):
                return Normalisation(mean=step.arguments.mean, std=step.arguments.std)
        return Normalisation(mean=[0] * 3, std=[1] * 3)


def read_config(path: Path) -> ForeignConfig:
    if not path.is_file():
        raise InputError(
            f"{path} is missing. It gives the model's class_names, patch_size_pixels, spacing_um_px and transform, "
            "as WSInfer's models have them; docs/encoders.md has an example."
        )
    try:
        return ForeignConfig.model_validate(json.loads(path.read_bytes()))
    except ValidationError as error:
        raise InputError(f"{path} is not a WSInfer config: {explain_invalid(error)}. Correct it.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}). Correct it, or copy it again.") from error
